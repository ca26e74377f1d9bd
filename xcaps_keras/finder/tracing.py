"""From a point in or near a nodule to its outline in 3D.

The point only picks the object. The outline is then traced again from the object's largest
section, so that clicks anywhere in one nodule end with the same outline.
"""

import math

import numpy as np

from xcaps_keras.ct.body import SEARCH_MM, Body, distance_to
from xcaps_keras.ct.scans import Scan
from xcaps_keras.finder.networks import Network
from xcaps_keras.finder.sections import Outliner, Section

_ON_MM = 1.0  # a point this near to a section lies on it
_NEARLY_LARGEST = 0.6
_MOST_COMPARED = 9
_NECK = 0.4  # of the largest area; what widens again after such a neck is another object
_REGROWTH = 1.4
_LONGEST_GAP_MM = 10.5


def trace(network: Network, scan: Scan, point: np.ndarray) -> Body | None:
    """`None` if nothing is near the point."""
    outliner = Outliner(network, scan)
    first = _first_section(outliner, point)
    if first is None:
        return None
    stack = _stack(outliner, first)
    seed = _largest(outliner, stack, first, point)
    if seed is first:
        return _body(stack)
    again = _stack(outliner, seed)
    body, rough = _body(again), _body(stack)
    # An outline that has left the point has slid onto a neighbour.
    slack_mm = max(2 * _ON_MM, float(np.linalg.norm(scan.axes[:, 2])), seed.width_mm / 4) + 0.01
    if body.distance_to(point, scan) > rough.distance_to(point, scan) + slack_mm:
        return rough
    return body


def _first_section(outliner: Outliner, point: np.ndarray) -> Section | None:
    scan = outliner.scan

    def distance(section: Section) -> float:
        return distance_to(point, scan, section.slice, section.pixels)

    voxel = scan.voxel_at(point)
    [found] = outliner.at([voxel])
    if not found or distance_to(scan.point_of(voxel), scan, found.slice, found.pixels) > _ON_MM:
        within = np.flatnonzero(np.abs(scan.heights - point @ scan.normal).round(3) <= SEARCH_MM)
        around = outliner.at([scan.voxel_on(int(index), point) for index in within])
        near = [section for section in around if section and distance(section) <= SEARCH_MM]
        found = max(
            near, key=lambda each: math.sqrt(each.area_mm2 / math.pi) - distance(each), default=None
        )
    if found is None:
        return None
    # From close by, a large ground-glass nodule looks like lung, and its core like the nodule.
    wider = outliner.from_afar(found)
    settled = outliner.settled([found, wider] if wider else [found])
    held = [each for each in settled if distance(each) <= distance(found) + 2 * _ON_MM]
    return max(held, key=lambda each: each.area_mm2, default=found)


def _stack(outliner: Outliner, seed: Section) -> list[Section]:
    """The sections that follow from the seed, upwards and downwards."""
    heights = outliner.scan.heights
    stack, ends = [seed], {1: seed, -1: seed}
    while ends:
        widest_mm = max(section.width_mm for section in stack)
        largest = max(stack, key=lambda section: section.area_mm2)
        steps = {
            way: (end, end.slice + way)
            for way, end in ends.items()
            if 0 <= end.slice + way < len(heights)
            and abs(heights[end.slice + way] - heights[end.slice]) <= _LONGEST_GAP_MM
            # A nodule is about as deep as it is wide. A vessel would lead on and on.
            and abs(heights[end.slice] - heights[largest.slice]) <= widest_mm
            and abs(heights[end.slice] - heights[seed.slice]) <= 2 * widest_mm
        }
        found = outliner.following(list(steps.values()), widest_mm) if steps else []
        ends = {
            way: section
            for (way, (end, _)), section in zip(steps.items(), found, strict=True)
            if section and not _is_past_a_neck(section, end, largest, way)
        }
        stack += ends.values()
    return stack


def _is_past_a_neck(section: Section, before: Section, largest: Section, way: int) -> bool:
    has_narrowed = (
        way * (before.slice - largest.slice) > 0 and before.area_mm2 < _NECK * largest.area_mm2
    )
    return has_narrowed and section.area_mm2 > _REGROWTH * before.area_mm2


def _largest(
    outliner: Outliner, stack: list[Section], first: Section, point: np.ndarray
) -> Section:
    """The largest section, with each slice judged by itself and not by the way that led to it."""
    scan = outliner.scan

    def could_hold_point(section: Section) -> bool:
        distance = np.linalg.norm(scan.point_of(section.centre) - point)
        return bool(distance <= section.width_mm + SEARCH_MM)

    near = sorted(filter(could_hold_point, stack), key=lambda each: -each.area_mm2) or [first]
    large = [each for each in near if each.area_mm2 >= _NEARLY_LARGEST * near[0].area_mm2]
    settled = outliner.settled(large[:_MOST_COMPARED])
    return max(filter(could_hold_point, settled), key=lambda each: each.area_mm2, default=first)


def _body(stack: list[Section]) -> Body:
    return Body.of_sections({section.slice: section.pixels for section in stack})
