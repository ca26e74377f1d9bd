"""The logits from which a finder takes something for a lesion, set on validation data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from xcaps_keras.core.progress import progress
from xcaps_keras.ct.scans import Scan
from xcaps_keras.finder.blocks import frame_of
from xcaps_keras.finder.finder import Finder, Sighting
from xcaps_keras.finder.marking import NOTHING
from xcaps_keras.finder.networks import Card, Levels, Performance
from xcaps_keras.finder.train import trials
from xcaps_keras.finder.train.hosts import Host
from xcaps_keras.finder.train.material import WholeScan
from xcaps_keras.finder.train.samples import Material
from xcaps_keras.finder.views import MASSES, NODULES, Scale

_FALSE_MARKS_A_SCAN = {NODULES: 1.0, MASSES: 0.25}
_MOST_FOUND = 0.97  # finding more of the pasted lesions than this only adds false marks
_MARKS_KEPT = 0.95
_MARK_BELOW_SEARCH = (0.75, 2.0)
_CAUTION = 0.4
_MOST_SCANS = 40


def fit_card(folder: Path, material: Material, scans: Sequence[WholeScan], count: int) -> Card:
    """`count` of the validation nodules are pasted into the validation scans, and some masses."""
    unset = Levels(search=0, mark=0, one_slice=0)
    finder = Finder(folder, Card(levels={scale.name: unset for scale in _FALSE_MARKS_A_SCAN}))
    random = np.random.default_rng(0)
    pairs = list(zip(scans, material.hosts, strict=True))[:_MOST_SCANS]
    pastes = {
        NODULES: trials.real_nodules(material.lesions)[:count],
        MASSES: trials.masses(material, count // 4 + 1, random),
    }
    false: list[Sighting] = []
    seen: dict[Scale, list[tuple[float, float]]] = {scale: [] for scale in pastes}
    for at, (whole, host) in enumerate(progress(pairs, "Setting thresholds", unit="scan")):
        scan = whole.read()
        scan = replace(scan, read_slice=lru_cache(maxsize=None)(scan.read_slice))
        false += _false_marks(finder, scan, host)
        for scale, all_of_them in pastes.items():
            for group in trials.scattered(all_of_them[at :: len(pairs)], host, random):
                pasted = trials.with_pastes(scan, host, group)
                seen[scale] += [_logits(finder, scale, pasted, each.centre) for each in group]

    false_logits = {
        scale: np.array([each.logit for each in false if each.scale is scale]) for scale in seen
    }
    levels = {
        scale: levels_for(np.array(seen[scale]), false_logits[scale], rate, len(pairs))
        for scale, rate in _FALSE_MARKS_A_SCAN.items()
    }
    false_marks = sum(np.sum(false_logits[scale] >= levels[scale].search) for scale in seen)
    performance = Performance(
        sensitivity=float(np.mean(np.array(seen[NODULES])[:, 0] >= levels[NODULES].search)),
        false_marks_per_scan=float(false_marks / len(pairs)),
        basis=f"{len(seen[NODULES])} nodules pasted into the {_scans(len(pairs))} that set its "
        "threshold",
    )
    return Card(levels={scale.name: levels[scale] for scale in levels}, performance=performance)


def _scans(count: int) -> str:
    return "one scan" if count == 1 else f"{count} scans"


def _false_marks(finder: Finder, scan: Scan, host: Host) -> Iterator[Sighting]:
    marks = np.vstack([host.nodules, host.unsure])
    for sighting in finder.sightings(scan)[0]:
        if (cdist([sighting.region.centre], marks[:, :3]) > marks[:, 3]).all():
            yield sighting


def _logits(finder: Finder, scale: Scale, scan: Scan, place: np.ndarray) -> tuple[float, float]:
    """In the whole scan, and on its nearest slice alone."""
    heights = scan.heights - scan.heights[0]
    index = int(np.abs(heights - place[0]).argmin())
    alone = replace(
        scan, read_slice=lambda _: scan.read_slice(index), origins=scan.origins[[index]]
    )
    on_slice = place - (scan.origins[index] - scan.origins[0]) @ frame_of(scan).T
    return finder.near(scale, scan, place).logit, finder.near(
        scale, alone, on_slice * (0, 1, 1)
    ).logit


def levels_for(true: np.ndarray, false: np.ndarray, rate: float, scans: int) -> Levels:
    """A search's level allows `rate` false marks a scan. Other scans have more scars and bumps
    than a few may show, so it is raised a little where there are few."""
    ranked = np.sort([*false, NOTHING])[::-1]
    by_false = np.interp(rate * scans + 0.5, np.arange(len(ranked) + 1), [ranked[0] + 1, *ranked])
    search = max(by_false + _CAUTION / np.sqrt(scans), np.quantile(true[:, 0], 1 - _MOST_FOUND) - 1)
    least, most = search - np.array(_MARK_BELOW_SEARCH[::-1])
    mark, one_slice = np.clip(np.quantile(true, 1 - _MARKS_KEPT, axis=0), least, most)
    return Levels(search=round(search, 3), mark=round(mark, 3), one_slice=round(one_slice, 3))
