"""Turn outlined segments into marks: one for each nodule."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from xcaps_keras.ct.body import Body, middle_of
from xcaps_keras.ct.formats.marks import Mark, check_count, faulty
from xcaps_keras.ct.formats.placing import body_of, shared_voxels, voxels_of
from xcaps_keras.ct.scans import Scan, Voxel

TOUCHING = np.ones((3, 3, 3), bool)
WIDEST_MM = 160.0  # anything wider is an organ
_APART_MM = 10.0


@dataclass(frozen=True, eq=False)
class Segment:
    name: str
    body: Body
    reading: int = 0  # segments of one file are one person's or program's work
    label: int | None = None
    notes: tuple[str, ...] = ()


def outside(name: str, label: int | None = None) -> Mark:
    fault = "Its outline lies outside the scan. Check that it was drawn on this scan."
    return faulty(name, fault, label)


def too_wide(name: str, width_mm: float) -> str:
    return f"{name} is left out: it is {width_mm:.0f} mm across, so it is no nodule."


def width_mm(body: Body, scan: Scan) -> float:
    return float(np.ptp(_box_mm(body, scan), axis=0).max())


def far_parts(body: Body, scan: Scan, file: Path) -> list[Body]:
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


def marks_of(segments: Sequence[Segment], scan: Scan) -> list[Mark]:
    """Segments that overlap are one nodule: the voxels that at least half of its readings hold."""
    overlaps = np.zeros((len(segments),) * 2, bool)
    for first, second in combinations(range(len(segments)), 2):
        overlaps[first, second] = shared_voxels(segments[first].body, segments[second].body) > 0
    return [_merged([segments[index] for index in group], scan) for group in _groups(overlaps)]


def _merged(segments: list[Segment], scan: Scan) -> Mark:
    first = segments[0]
    body, notes = first.body, tuple(note for segment in segments for note in segment.notes)
    if len(segments) > 1:
        readings = {segment.reading for segment in segments}
        held = [
            np.unique(np.vstack([voxels_of(s.body) for s in segments if s.reading == one]), axis=0)
            for one in readings
        ]
        voxels, votes = np.unique(np.vstack(held), axis=0, return_counts=True)
        body = body_of(voxels[votes >= min(len(readings) / 2, votes.max())])
    name = " + ".join(dict.fromkeys(filter(None, (segment.name for segment in segments))))
    return Mark(name, _middle(body, scan), body, first.label, notes=notes)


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
