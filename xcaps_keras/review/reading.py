"""From a scan and its marks to nodules: outlined, measured and rated. Nothing is written here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.schema import OUTLINES, OUTLINES_NOTICE, SIZE
from xcaps_keras.ct.body import Body
from xcaps_keras.ct.formats.marks import Mark
from xcaps_keras.ct.measures import diameter_on, measure, width_mm
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.patches import LARGER_SLICE_AREA
from xcaps_keras.ct.scans import Scan, Voxel, format_point
from xcaps_keras.finder.finder import Finder
from xcaps_keras.review import lung_rads, wording
from xcaps_keras.review.composition import composition_of, side_of
from xcaps_keras.review.explanation import facts_of, scores_of

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel

_WIDEST_READ = 0.8  # of the model's field; a wider nodule is shown to it smaller
_SMALLEST_RATED_MM = 3.0


@dataclass(frozen=True)
class Reader:
    model: "NoduleModel"
    finder: Finder
    keep_slice: bool = False  # read each point as given, and not its outline's largest slice
    min_score: float | None = None  # in place of the finder's own threshold

    @property
    def threshold(self) -> float:
        """The score from which a search's candidate is a nodule."""
        return self.finder.threshold if self.min_score is None else self.min_score

    def read(
        self, scan: Scan, marks: Iterable[Mark], on_fault: Callable[[Mark], None] | None = None
    ) -> list[Nodule]:
        """A nodule for each mark. One that can't be read goes to `on_fault`, or else raises."""
        nodules = []
        for mark in marks:
            try:
                nodules.append(self._nodule(scan, mark))
            except InputError as error:
                if on_fault is None:
                    raise
                on_fault(replace(mark, fault=error.about("A file of the scan")))
        return nodules

    def _nodule(self, scan: Scan, mark: Mark) -> Nodule:
        if mark.fault:
            raise InputError(mark.fault)
        given, is_own = scan.voxel_at(mark.point), mark.body is not None
        if mark.candidate is None:
            verdict = self.finder.examine(scan, mark.point, mark.body)
        else:
            verdict = self.finder.examine_candidate(scan, mark.candidate)
        body, (doubt, notes) = verdict.body, self._standing(mark, verdict.doubt)
        voxel = given if self.keep_slice or body is None else body.centre
        section = body.sections.get(voxel.slice) if body else None
        if self.model.needs_outline and section is None:
            raise InputError(
                f"The outline marks nothing on the slice of {format_point(mark.point)}, and this "
                "run needs it. Leave out --keep-slice, or give a point on another slice."
            )
        shown = _Shown.of(self.model, scan, voxel, section, is_own)
        if body is not None and section is not None:
            shown = replace(shown, diameter_mm=diameter_on(body, scan, voxel.slice))
        if body is not None and not self.keep_slice:
            others = _larger_slices(body, voxel.slice, self.model.slices - 1)
            beside = [scan.patch(voxel._replace(slice=at), shown.reach_mm) for at in others]
            shown = replace(shown, beside=beside)
        outputs = shown.predict(self.model, {})
        corrected = shown.predict(self.model, mark.assumed) if mark.assumed else outputs
        if self.model.run and self.model.run.config.data.kind == OUTLINES:
            notes.append(OUTLINES_NOTICE)
        nodule = Nodule(
            mark.label or 1,
            mark.name,
            mark.point,
            scan.point_of(voxel),
            body=body,
            is_own_outline=is_own,
            side=side_of(voxel, scan),
            p_nodule=verdict.p_nodule,
            detector_score=mark.detector_score,
            doubt=doubt,
            reader_verdict=mark.verdict,
            scores=scores_of(self.model, outputs, corrected, mark.assumed),
            shown=(shown.image, shown.spacing),
            beside=shown.beside,
            outputs=outputs,
        )
        if body is not None:
            nodule = _measured(nodule, body, scan)
        nodule = replace(nodule, notes=(*nodule.notes, *notes, *mark.notes, *scan_notes(scan)))
        if not self.model.concepts:
            return nodule
        return replace(nodule, sentence=wording.sentence(facts_of(nodule)))

    def _standing(self, mark: Mark, doubt: str | None) -> tuple[str | None, list[str]]:
        """Why it is not counted as a nodule; or else the finder's doubt, as a note beside it.

        Dismissing a lesion is far worse than accepting a vessel, so a person's word comes first.
        """
        if mark.verdict == "rejected":
            return wording.REJECTED, []
        if mark.verdict == "kept" or mark.body is not None:
            reason = "a reader kept it" if mark.verdict else "you outlined it"
        elif mark.candidate is None:
            return doubt, []
        elif mark.candidate.score < self.threshold:
            return wording.weak_text(mark.candidate.score, self.threshold), []
        else:
            reason = "of its score in the search"
        note = f"It is listed as a nodule because {reason}, but the finder has a doubt. {doubt}"
        return None, [note] if doubt else []


def scan_notes(scan: Scan) -> list[str]:
    """The warnings that hold for every nodule of the scan."""
    apart = float(np.median(np.diff(scan.heights))) if len(scan.origins) > 1 else 0.0
    thick = (
        f"The slices are {apart:.3g} mm apart, and screening needs "
        f"{lung_rads.THICKEST_SLICES_MM:g} mm or less. Small nodules may be missed or look like "
        "ground glass, and volumes are less exact."
    )
    return [*scan.notes, *([thick] if round(apart, 1) > lung_rads.THICKEST_SLICES_MM else [])]


def _measured(nodule: Nodule, body: Body, scan: Scan) -> Nodule:
    if gap := scan.gap_beside(min(body.sections), max(body.sections)):
        note = (
            f"It touches a gap of {gap:.3g} mm between the slices, so it is not measured, and its "
            "largest slice may be missing. Restore the missing slices."
        )
        return replace(nodule, notes=(note,))
    nodule = replace(nodule, measured=measure(body, scan))
    diameter = nodule.mean_diameter_mm
    assert diameter is not None
    made_of = composition_of(body, scan, diameter)
    notes = [] if nodule.is_doubtful else _notes(body, scan, nodule.measured.values["long_axis_mm"])
    return replace(
        nodule,
        nodule_type=made_of.nodule_type,
        solid_diameter_mm=made_of.solid_diameter_mm,
        category=lung_rads.category_of(made_of, diameter),
        notes=tuple(notes),
    )


@dataclass(frozen=True, eq=False)
class _Shown:
    """What the model is given for one nodule."""

    image: np.ndarray  # an axial patch, centred on the nodule
    spacing: tuple[float, float]  # as the model is told it: finer than the scan's, for a mass
    reach_mm: float
    outline: np.ndarray | None = None
    beside: Sequence[np.ndarray] = ()  # the same patch on other slices of the nodule
    diameter_mm: float | None = None  # of the circle with the outline's area
    gives_size: bool = False  # where the image alone would give it wrongly

    @classmethod
    def of(
        cls,
        model: "NoduleModel",
        scan: Scan,
        voxel: Voxel,
        section: np.ndarray | None,
        is_own: bool,
    ) -> "_Shown":
        reach_mm = 0.75 * model.field_mm  # fills the field at any angle
        if section is None:
            return cls(scan.patch(voxel, reach_mm), scan.spacing, reach_mm)
        zoom = max(1.0, width_mm(section, scan.spacing) / (_WIDEST_READ * model.field_mm))
        offsets = section - voxel[1:]
        reach_mm = max(zoom * reach_mm, 2 * np.abs(offsets * scan.spacing).max())
        image = scan.patch(voxel, reach_mm)
        outline = np.zeros(image.shape, bool)
        outline[tuple((offsets + np.array(image.shape) // 2).T)] = True
        spacing = (scan.spacing[0] / zoom, scan.spacing[1] / zoom)
        return cls(image, spacing, reach_mm, outline, gives_size=is_own or zoom > 1)

    def predict(self, model: "NoduleModel", assume: Mapping[str, float]) -> dict[str, np.ndarray]:
        masks = [self.outline] if model.needs_outline and self.outline is not None else None
        if self.gives_size and self.diameter_mm and SIZE in model.concepts:
            assume = {SIZE: float(np.clip(self.diameter_mm, *model.concepts[SIZE])), **assume}
        outputs = model.predict(
            [self.image], [self.spacing], masks, assume, beside=[self.beside], checked=True
        )
        return {name: values[0] for name, values in outputs.items()}


def _larger_slices(body: Body, own: int, count: int) -> list[int]:
    """Up to `count` of them besides its `own`, spread evenly."""
    areas = {at: len(pixels) for at, pixels in body.sections.items()}
    least = LARGER_SLICE_AREA * max(areas.values())
    larger = [at for at, area in areas.items() if area >= least and at != own]
    groups = np.array_split(sorted(larger), count) if count else []
    return [int(group[len(group) // 2]) for group in groups if len(group)]


def _notes(body: Body, scan: Scan, long_axis_mm: float | None) -> list[str]:
    notes = []
    if long_axis_mm and long_axis_mm > wording.MASS_ABOVE_MM:
        notes.append(
            f"With a long axis above {wording.MASS_ABOVE_MM:g} mm, this is a mass. The model "
            "learned from nodules up to about that size, so its ratings are less sure here."
        )
    if long_axis_mm and long_axis_mm < _SMALLEST_RATED_MM:
        notes.append(
            f"The long axis is under {_SMALLEST_RATED_MM:g} mm. The model learned from larger "
            "nodules, so its ratings are less sure here."
        )
    slices = len(scan.origins)
    if slices > 1 and {0, slices - 1} & body.sections.keys():
        notes.append(
            "The outline reaches the scan's first or last slice, so the nodule may be larger."
        )
    return notes
