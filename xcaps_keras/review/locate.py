"""From a point in a scan to the nodule there: its outline, its size, and the model's scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.schema import SIZE
from xcaps_keras.ct.body import Body
from xcaps_keras.ct.measures import UNMEASURED, measure, width_mm
from xcaps_keras.ct.patches import equal_area_diameter
from xcaps_keras.ct.scans import Scan, Voxel, format_point
from xcaps_keras.finder.finder import Finder
from xcaps_keras.review.wording import MASS_ABOVE_MM

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel

_WIDEST_READ = 0.8  # of the model's field; a wider nodule is shown to it smaller
_SMALLEST_RATED_MM = 3.0


@dataclass(frozen=True, eq=False)
class Reading:
    """What the model is given for one nodule."""

    image: np.ndarray  # an axial patch, centred on the nodule
    spacing: tuple[float, float]  # as the model is told it: finer than the scan's, for a mass
    outline: np.ndarray | None
    measured: dict[str, float]  # the size, where the image alone would give it wrongly

    def predict(self, model: "NoduleModel", assume: Mapping[str, float]) -> dict[str, np.ndarray]:
        masks = None if self.outline is None else [self.outline]
        return model.predict([self.image], [self.spacing], masks, {**self.measured, **assume})


@dataclass(frozen=True, eq=False)
class Located:
    centre: np.ndarray  # LPS mm
    voxel: Voxel
    reading: Reading
    outputs: dict[str, np.ndarray]  # each with a first axis of one
    body: Body | None
    diameter_mm: float | None  # of the circle with the outline's area, on the slice that was read
    measurements: dict[str, float | None]
    long_axis: np.ndarray | None  # its two ends, in LPS mm
    short_axis: np.ndarray | None
    p_nodule: float
    warning: str | None  # why it looks like no nodule
    notes: list[str]


def locate(
    model: "NoduleModel",
    scan: Scan,
    point: np.ndarray,
    body: Body | None = None,
    keep_slice: bool = False,
) -> Located:
    """Outline, measure and score the nodule at an LPS point. `body` is the user's own outline.

    The model reads the outline's largest slice or, with `keep_slice`, the point as it is given.
    """
    is_own = body is not None
    given = scan.voxel_at(point)
    verdict = Finder.load().examine(scan, point, body)
    body, p_nodule, warning = verdict.body, verdict.p_nodule, verdict.doubt
    voxel = body.centre if body else given
    section = body.sections[voxel.slice] if body else None

    if keep_slice:
        voxel, section = given, body.sections.get(given.slice) if body else None
    if model.needs_outline and section is None:
        raise InputError(
            f"The outline marks nothing on the slice of {format_point(point)}, and this run needs "
            "it. Leave out --keep-slice, or give a point on another slice."
        )
    reading, diameter = _reading(model, scan, voxel, section, is_own)
    measured = measure(body, scan) if body else UNMEASURED
    return Located(
        scan.point_of(voxel),
        voxel,
        reading,
        reading.predict(model, {}),
        body,
        diameter,
        measured.values,
        measured.long_axis,
        measured.short_axis,
        p_nodule,
        warning,
        [] if body is None or warning else _notes(body, scan, measured.values["long_axis_mm"]),
    )


def _reading(
    model: "NoduleModel", scan: Scan, voxel: Voxel, section: np.ndarray | None, is_own: bool
) -> tuple[Reading, float | None]:
    """The model's input, and the section's equal-area diameter."""
    reach_mm = 0.75 * model.field_mm  # fills the field at any angle
    if section is None:
        return Reading(scan.patch(voxel, reach_mm), scan.spacing, None, {}), None
    zoom = max(1.0, width_mm(section, scan.spacing) / (_WIDEST_READ * model.field_mm))
    offsets = section - voxel[1:]
    image = scan.patch(voxel, max(zoom * reach_mm, 2 * np.abs(offsets * scan.spacing).max()))
    outline = np.zeros(image.shape, bool)
    outline[tuple((offsets + np.array(image.shape) // 2).T)] = True
    diameter = equal_area_diameter(outline, scan.spacing)
    measured = {}
    if SIZE in model.concepts and (is_own or zoom > 1):
        measured[SIZE] = float(np.clip(diameter, *model.concepts[SIZE]))
    spacing = (scan.spacing[0] / zoom, scan.spacing[1] / zoom)
    return Reading(image, spacing, outline if model.needs_outline else None, measured), diameter


def _notes(body: Body, scan: Scan, long_axis_mm: float | None) -> list[str]:
    notes = []
    if long_axis_mm and long_axis_mm > MASS_ABOVE_MM:
        notes.append(
            f"With a long axis above {MASS_ABOVE_MM:g} mm, this is a mass. The model learned from "
            "nodules up to about that size, so its ratings are less sure here."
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
