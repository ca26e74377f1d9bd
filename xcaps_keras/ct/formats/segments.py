"""Turn outlined segments into marks: one for each nodule."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from xcaps_keras.ct.body import Body, middle_of
from xcaps_keras.ct.formats.lesions import Meaning, is_lobe
from xcaps_keras.ct.formats.marks import Mark, Marks, check_count, faulty
from xcaps_keras.ct.formats.placing import body_of, shared_voxels, voxels_of
from xcaps_keras.ct.nodule import ReaderVerdict
from xcaps_keras.ct.scans import Scan, Voxel

TOUCHING = np.ones((3, 3, 3), bool)
WIDEST_MM = 160.0  # anything wider is an organ
_APART_MM = 10.0
_NAMES_LISTED = 12
_OUTSIDE = "Its outline lies outside the scan. Check that it was drawn on this scan."


@dataclass(frozen=True, eq=False)
class _Segment:
    name: str
    body: Body
    reading: Hashable  # whose work it is
    label: int | None
    is_lesion: bool
    may_be_aid: bool
    verdict: ReaderVerdict | None


@dataclass
class Segments:
    """Collects what a reader finds. What is no nodule is set aside before anything is merged."""

    scan: Scan
    source: Path
    others: list[str] = field(default_factory=list)  # the names of organs and the like
    empty: list[str] = field(default_factory=list)
    plain: list[Mark] = field(default_factory=list)  # marks without an outline
    notes: list[str] = field(default_factory=list)
    _kept: list[_Segment] = field(default_factory=list)

    def add(
        self,
        name: str,
        body: Body | None,
        meaning: Meaning,
        *,
        reading: Hashable = None,
        label: int | None = None,
        may_be_aid: bool = False,
        verdict: ReaderVerdict | None = None,
    ) -> None:
        """`may_be_aid`: a treatment plan draws rings and boxes around its lesions."""
        if body is None:
            self.plain.append(faulty(name, _OUTSIDE, label))
            return
        width = widest_part_mm(body.inside, np.linalg.norm(self.scan.axes, axis=0))
        if width > WIDEST_MM or (meaning is None and is_lobe(name, width)):
            self.others.append(name or f"label {label or 1}")
            return
        parts = _far_parts(body, self.scan, self.source)
        for number, part in enumerate(parts, start=1):
            called = f"{name or label or ''} part {number}".strip() if len(parts) > 1 else name
            own = label if number == 1 else None
            is_lesion = meaning == "lesion"
            self._kept.append(_Segment(called, part, reading, own, is_lesion, may_be_aid, verdict))
        check_count(len(self._kept), self.source, "segments")

    def marks(self) -> Marks:
        """Segments that overlap are one nodule: the voxels that half of its readings hold."""
        lesions = [one.body for one in self._kept if one.is_lesion]
        kept, others = [], list(self.others)
        for one in self._kept:
            is_aid = one.may_be_aid and not one.is_lesion
            if is_aid and any(shared_voxels(one.body, lesion) for lesion in lesions):
                others.append(one.name)
            else:
                kept.append(one)
        overlaps = np.zeros((len(kept),) * 2, bool)
        for first, second in combinations(range(len(kept)), 2):
            overlaps[first, second] = shared_voxels(kept[first].body, kept[second].body) > 0
        marks = [_merged([kept[at] for at in group], self.scan) for group in _groups(overlaps)]
        marks += self.plain
        if last := max((mark.label or 0 for mark in marks), default=0):
            unused = iter(range(last + 1, last + 1 + len(marks)))
            marks = [replace(mark, label=mark.label or next(unused)) for mark in marks]
        advice = " To have one explained, give a point in it."
        left_out = _listed("are no lung nodules, by their name, type or size,", others, advice)
        return Marks(marks, [*self.notes, *left_out, *_listed("are empty", self.empty)])


def widest_part_mm(inside: np.ndarray, steps: np.ndarray) -> float:
    """A stray speck far away makes no organ of a nodule. `steps` begins with the columns'."""
    boxes = ndimage.find_objects(ndimage.label(inside, TOUCHING)[0])
    return float((np.array([[s.stop - s.start for s in box] for box in boxes]) * steps[::-1]).max())


def _listed(cause: str, names: Sequence[str], advice: str = "") -> list[str]:
    listed = ", ".join(name[:40] or "one without a name" for name in names[:_NAMES_LISTED])
    more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
    return [f"Segments that {cause} are left out: {listed}{more}.{advice}"] if names else []


def _far_parts(body: Body, scan: Scan, file: Path) -> list[Body]:
    """The parts of an outline that lie well apart, largest first. Nearby specks stay with them."""
    regions, count = ndimage.label(body.inside, TOUCHING)
    if count == 1:
        return [body]
    check_count(count, file, "separate parts in one segment")
    indices = ndimage.value_indices(regions, ignore_value=0).values()
    parts = [np.column_stack(index) + np.array(body.corner) for index in indices]
    low, high = np.swapaxes([_box_mm(body_of(part), scan) for part in parts], 0, 1)
    gaps = np.maximum(np.maximum(low[:, None] - high, low - high[:, None]), 0)
    groups = _groups(np.linalg.norm(gaps, axis=-1) <= _APART_MM)
    joined = [np.concatenate([parts[index] for index in group]) for group in groups]
    return [body_of(voxels) for voxels in sorted(joined, key=len, reverse=True)]


def _merged(segments: list[_Segment], scan: Scan) -> Mark:
    first = segments[0]
    body = first.body
    if len(segments) > 1:
        readings = {segment.reading for segment in segments}
        held = [
            np.unique(np.vstack([voxels_of(s.body) for s in segments if s.reading == one]), axis=0)
            for one in readings
        ]
        voxels, votes = np.unique(np.vstack(held), axis=0, return_counts=True)
        body = body_of(voxels[votes >= min(len(readings) / 2, votes.max())])
    name = " + ".join(dict.fromkeys(filter(None, (segment.name for segment in segments))))
    skipped = int((~body.inside.any(axis=(1, 2))).sum())
    note = f"Its outline skips {skipped} of its slices, so its volume may be too small."
    # Where readers differ, the nodule is not dismissed.
    verdict = first.verdict if all(one.verdict == first.verdict for one in segments) else None
    notes = (note,) if skipped else ()
    return Mark(name, _middle(body, scan), body, first.label, notes=notes, verdict=verdict)


def _middle(body: Body, scan: Scan) -> np.ndarray:
    """The point inside the largest slice that is nearest to that slice's centre."""
    index = body.largest_slice
    return scan.point_of(Voxel(index, *middle_of(body.sections[index])))


def _box_mm(body: Body, scan: Scan) -> np.ndarray:
    """The lowest and highest corner, along the scan's own axes."""
    ends = np.array([body.corner, np.add(body.corner, body.inside.shape) - 1])
    return np.column_stack([scan.heights[ends[:, 0]], ends[:, 1:] * scan.spacing])


def _groups(linked: np.ndarray) -> list[np.ndarray]:
    count, group_of = connected_components(linked, directed=False) if len(linked) else (0, None)
    return [np.flatnonzero(group_of == group) for group in range(count)]
