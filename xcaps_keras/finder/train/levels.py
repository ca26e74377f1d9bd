"""The logits from which a finder takes something for a lesion, set on validation data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from xcaps_keras.core.progress import progress
from xcaps_keras.ct.scans import Scan
from xcaps_keras.finder.blocks import place_of
from xcaps_keras.finder.marking import NOTHING
from xcaps_keras.finder.networks import Card, Levels, Performance
from xcaps_keras.finder.sightings import Markers, Sighting
from xcaps_keras.finder.train import trials
from xcaps_keras.finder.train.hosts import Host
from xcaps_keras.finder.train.material import WholeScan
from xcaps_keras.finder.train.samples import Material
from xcaps_keras.finder.views import MASSES, NODULES, Scale

# Masses are rare, but get a part of the 1.5, since a mass that is missed is the worst fault.
_FALSE_MARKS_A_SCAN = {NODULES: 1.35, MASSES: 0.15}
_LOWEST_SEARCH = -1.5
_NORMAL_CLICKS, _NORMAL_WARNED = 300, 0.97
_KEPT_ON_ONE_SLICE = 0.95
_MARK_BELOW_SEARCH = {NODULES: (3.5, 0.75), MASSES: (1.0, 0.5)}
_MOST_SCANS = 40


def fit_card(folder: Path, material: Material, scans: Sequence[WholeScan], count: int) -> Card:
    """The validation nodules are pasted at `count` places in the validation scans, and some masses.

    Each goes to several places if need be, since the place matters about as much as the nodule.
    """
    markers = Markers(folder)
    random = np.random.default_rng(0)
    pairs = list(zip(scans, material.hosts, strict=True))[:_MOST_SCANS]
    hosts = material.hosts[:_MOST_SCANS]
    nodules = trials.real_nodules(material.lesions)[:count]
    pastes = {
        NODULES: trials.dealt_out(list(islice(cycle(nodules), count)), hosts),
        MASSES: trials.dealt_out(trials.masses(material, count // 20 + 1, random), hosts),
    }
    false: list[Sighting] = []
    seen: dict[Scale, list[tuple[float, float]]] = {scale: [] for scale in pastes}
    normal: dict[Scale, list[float]] = {scale: [] for scale in pastes}
    for at, (whole, host) in enumerate(progress(pairs, "Setting thresholds", unit="scan")):
        scan = whole.read()
        scan = replace(scan, read_slice=lru_cache(maxsize=None)(scan.read_slice))
        false += _false_marks(markers, scan, host)
        for scale, hands in pastes.items():
            places = _normal_places(
                host, scale, min(2 * count, _NORMAL_CLICKS) // len(pairs) + 1, random
            )
            normal[scale] += [markers.near(scale, scan, place).logit for place in places]
            for group in trials.scattered(hands[at], host, random):
                pasted = trials.with_pastes(scan, host, group)
                seen[scale] += [_logits(markers, scale, pasted, each.centre) for each in group]

    false_logits = {
        scale: np.array([each.logit for each in false if each.scale is scale]) for scale in seen
    }
    levels = {
        scale: levels_for(
            scale,
            false_logits[scale],
            len(pairs),
            np.array(normal[scale]),
            np.array(seen[scale])[:, 1],
        )
        for scale in seen
    }
    false_marks = sum(np.sum(false_logits[scale] >= levels[scale].search) for scale in seen)
    performance = Performance(
        sensitivity=float(np.mean(np.array(seen[NODULES])[:, 0] >= levels[NODULES].search)),
        false_marks_per_scan=float(false_marks / len(pairs)),
        basis=f"{len(nodules)} nodules pasted into the {_scans(len(pairs))} that set its threshold",
    )
    return Card(levels={scale.name: levels[scale] for scale in levels}, performance=performance)


def _scans(count: int) -> str:
    return "one scan" if count == 1 else f"{count} scans"


def _false_marks(markers: Markers, scan: Scan, host: Host) -> Iterator[Sighting]:
    marks = np.vstack([host.nodules, host.unsure])
    for sighting in markers.in_scan(scan)[0]:
        if (cdist([sighting.region.centre], marks[:, :3]) > marks[:, 3]).all():
            yield sighting


def _logits(markers: Markers, scale: Scale, scan: Scan, place: np.ndarray) -> tuple[float, float]:
    """In the whole scan, and on its nearest slice alone."""
    heights = scan.heights - scan.heights[0]
    index = int(np.abs(heights - place[0]).argmin())
    alone = replace(
        scan, read_slice=lambda _: scan.read_slice(index), origins=scan.origins[[index]]
    )
    on_slice = place - place_of(scan.origins[index], scan)
    in_scan = markers.near(scale, scan, place)
    return in_scan.logit, markers.near(scale, alone, on_slice * (0, 1, 1)).logit


def _normal_places(host: Host, scale: Scale, count: int, random: np.random.Generator) -> np.ndarray:
    """Vessels in the lung and, for masses, plain lung and the solid organs beside it too."""
    places = host.on_vessels
    if scale is MASSES:
        near = random.choice(host.by_walls, 100 * count) + random.normal(0, 15, (100 * count, 3))
        organs = near[(host.outside.at(near) > 5) & (np.abs(host.coarse.at(near) - 150) < 150)]
        kinds = [each[:count] for each in (organs, host.in_lungs, host.on_vessels)]
        places = random.permutation(np.vstack(kinds))
    marks = np.vstack([host.nodules, host.unsure])
    return places[(cdist(places, marks[:, :3]) > marks[:, 3] + 10).all(axis=1)][:count]


def levels_for(
    scale: Scale, false: np.ndarray, scans: int, normal: np.ndarray, on_one_slice: np.ndarray
) -> Levels:
    """From the logits of the `false` marks in some scans, of `normal` clicks, and of lesions.

    Pasted lesions are plainer than real ones, so the levels go as low as what is normal allows.
    """
    ranked = np.sort([*false, NOTHING])[::-1]
    allowed = _FALSE_MARKS_A_SCAN[scale] * scans + 0.5
    by_false = np.interp(allowed, np.arange(len(ranked) + 1), [ranked[0] + 1, *ranked])
    search = max(by_false, _LOWEST_SEARCH)
    mark, one_slice = np.clip(
        [
            np.quantile([*normal, NOTHING], _NORMAL_WARNED),
            np.quantile(on_one_slice, 1 - _KEPT_ON_ONE_SLICE),
        ],
        *(search - np.array(_MARK_BELOW_SEARCH[scale])),
    )
    return Levels(search=round(search, 3), mark=round(mark, 3), one_slice=round(one_slice, 3))
