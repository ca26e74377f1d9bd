"""Whole scans with nodules pasted in at known places, to set a finder's levels and to score it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from xcaps_keras.ct.scans import Scan
from xcaps_keras.finder.blocks import place_of, places_on
from xcaps_keras.finder.train.hosts import Host
from xcaps_keras.finder.train.lesions import Lesion
from xcaps_keras.finder.train.pasting import Paste
from xcaps_keras.finder.train.samples import Material

_APART_MM = 22  # between two nodules' edges
_TRIES = 200
_THROUGH_A_SLICE = np.array([-1, 0, 1]) / 3
_LEAST_IN_LUNG, _AIRWAY_BELOW_HU = 0.6, -970


def scattered(
    pastes: Sequence[Paste],
    host: Host,
    random: np.random.Generator,
    places: np.ndarray | None = None,
) -> Iterator[list[Paste]]:
    """The pastes at random `places` of the lungs, in as many groups as keep them apart."""
    marks = np.vstack([host.nodules, host.unsure[host.unsure[:, 3] > 5]])
    places = host.in_lungs if places is None else places
    group: list[Paste] = []
    for paste in pastes:
        for is_fresh in (False, True):
            taken = np.vstack([marks, *([*each.centre, each.width_mm / 2] for each in group)])
            tried = random.choice(places, _TRIES) + random.uniform(-1.5, 1.5, (_TRIES, 3))
            gaps = np.linalg.norm(tried[:, None] - taken[:, :3], axis=2) - taken[:, 3]
            free = tried[gaps.min(axis=1, initial=np.inf) > paste.width_mm / 2 + _APART_MM]
            moved = (_on_a_slice(paste, centre, host) for centre in free)
            if fitting := next((each for each in moved if _lies_in_lung(each, host)), None):
                group.append(fitting)
                break
            if group and not is_fresh:
                yield group
                group = []
    if group:
        yield group


def real_nodules(lesions: Sequence[Lesion]) -> list[Paste]:
    """Those that three readers marked, as LUNA16 counts them, at their own size and density."""
    agreed = [each for each in lesions if each.readers >= 3] or lesions
    return [Paste(each, np.zeros(3), np.diag(1 / each.steps), each.width_mm) for each in agreed]


def dealt_out(pastes: Sequence[Paste], hosts: Sequence[Host]) -> list[list[Paste]]:
    """Each paste goes to a scan whose slices are most like its own, as thicker ones may hide it."""
    hands: list[list[Paste]] = [[] for _ in hosts]
    for paste in pastes:
        misfits = np.abs(np.log([host.gap_mm / paste.lesion.steps[0] for host in hosts])).round(1)
        hands[np.lexsort([np.array(list(map(len, hands))), misfits])[0]].append(paste)
    return hands


def masses(material: Material, count: int, random: np.random.Generator) -> list[Paste]:
    return [
        Paste.drawn(material.lesion(random, "mass"), np.zeros(3), width_mm, "mass", random)
        for width_mm in np.geomspace(40, 100, count)
    ]


def faint_patches(material: Material, count: int, random: np.random.Generator) -> list[Paste]:
    """Ground glass of 20 to 30 mm that is only 100 HU denser than its lung."""
    drawn = (
        Paste.drawn(material.lesion(random, "faint"), np.zeros(3), width_mm, "faint", random)
        for width_mm in np.linspace(20, 30, count)
    )
    return [replace(paste, contrast_hu=100) for paste in drawn]


def with_pastes(scan: Scan, host: Host, pastes: Sequence[Paste]) -> Scan:
    @lru_cache(maxsize=256)
    def read_slice(index: int) -> np.ndarray:
        image = scan.read_slice(index).copy()
        for paste in pastes:
            if abs(host.heights[index] - paste.centre[0]) < paste.width_mm + 5:
                box, pasted, _ = section_of(paste, scan, host, index)
                image[box] = image[box] + (pasted - scan.read_slice(index)[box])
        return image

    return replace(scan, read_slice=read_slice)


def section_of(
    paste: Paste, scan: Scan, host: Host, index: int
) -> tuple[tuple[slice, ...], np.ndarray, np.ndarray]:
    """A part of a slice, its Hounsfield units with the paste, and the paste's share of them."""
    corner, reach = place_of(scan.origins[index], scan), 0.75 * paste.width_mm + 5
    ends = ((paste.centre - corner)[1:] + np.array([[-reach], [reach]])) / scan.spacing
    box = tuple(map(slice, *np.clip(ends, 0, scan.shape).astype(int)))
    places = places_on(scan, index, box)
    image, outside_mm = scan.read_slice(index)[box].astype(np.float32), host.outside.at(places)
    # The nodule's own slices have blurred it already, so only the rest of the thickness is added.
    own_mm = paste.lesion.steps[0] * paste.width_mm / paste.lesion.width_mm
    extra_mm = np.sqrt(max(host.gap_mm**2 - own_mm**2, 0))
    rises = np.unique(_THROUGH_A_SLICE * extra_mm)
    layers = [paste.onto(image, outside_mm, places + np.array([rise, 0, 0]))[:2] for rise in rises]
    pasted, shares = np.mean(layers, axis=0)
    return box, pasted, shares


def _on_a_slice(paste: Paste, centre: np.ndarray, host: Host) -> Paste:
    """With one of its own slices on one of the scan's. Between two, it would be blurred twice."""
    middle, step_mm = paste.lesion.middle[0], paste.lesion.steps[0]
    height = host.heights[np.abs(host.heights - centre[0]).argmin()]
    return replace(
        paste, centre=np.array([height + (middle - round(middle)) * step_mm, *centre[1:]])
    )


def _lies_in_lung(paste: Paste, host: Host) -> bool:
    around = np.vstack([np.eye(3), -np.eye(3), np.zeros(3)]) * min(paste.width_mm / 3, 12)
    places = paste.centre + around
    is_free = (host.outside.at(places) < 1) & (host.coarse.at(places) < -400)
    return bool(is_free.mean() >= _LEAST_IN_LUNG and host.fine.at(places).min() > _AIRWAY_BELOW_HU)
