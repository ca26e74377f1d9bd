"""The figures of docs/finder.md: `python -m benchmarks.finder DATA MORE`.

Each is for patients that the finder has not trained on. `lidc-dicom` and LIDC-IDRI-0295 set its
thresholds.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import finder_outlines, finder_search
from xcaps_keras.ct.measures import measure
from xcaps_keras.ct.scans import Scan, read_scan
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.finder import froc
from xcaps_keras.finder.blocks import point_at
from xcaps_keras.finder.finder import Finder
from xcaps_keras.finder.settings import FinderSettings
from xcaps_keras.finder.train import trials
from xcaps_keras.finder.train.hosts import Host
from xcaps_keras.finder.train.material import parts_of_patients, read_lesions
from xcaps_keras.finder.train.pasting import Paste
from xcaps_keras.finder.train.samples import Material

Figures = dict[str, Any]
_MASSES, _FAINT, _REPEATED = 8, 16, 60
# LPS mm: a model-labelled point in one lesion, and the middle of the other's `Tumor_c40`.
_CANCERS = {"R01-001": (-96.0, -144.0, -65.0), "4D-Lung-113": (60.0, 142.0, -945.0)}


@dataclass(frozen=True)
class Trial:
    finder: Finder
    data: Path
    more: Path
    part: str

    @cached_property
    def parts(self) -> dict[str, str]:
        return parts_of_patients(read_nodule_table(self.more / "lidc-crops"), FinderSettings().fold)

    @cached_property
    def material(self) -> Material:
        lesions = read_lesions(read_nodule_table(self.more / "lidc-crops"), self.parts, self.part)
        hosts = [Host.of(scan, self.reference_of(scan)) for scan in self.scans]
        return Material(list(lesions.values()), hosts)

    @cached_property
    def scans(self) -> list[Scan]:
        """With slices 2.5 and 1.25 mm apart."""
        thin = self.more / "lidc-scans" / "LIDC-IDRI" / "LIDC-IDRI-0295"
        return [_in_memory(self.data / "lidc-dicom"), _in_memory(thin)]

    @cached_property
    def references(self) -> dict[str, froc.Reference]:
        return froc.read_references(self.data / "luna-reference")

    def reference_of(self, scan: Scan) -> froc.Reference:
        assert scan.series is not None
        return self.references[scan.series.uid]

    def real(self) -> Figures:
        scan, thin = self.scans
        reference = self.reference_of(scan)
        marks = [*reference.nodules, *reference.excluded]
        return finder_search.real_marks(self.finder, scan, reference) | {
            "LIDC-IDRI-0295": finder_search.real_marks(self.finder, thin, self.reference_of(thin)),
            "organs": {
                name: self.finder.examine(scan, np.array(at)).p_nodule
                for name, at in finder_search.ORGANS.items()
            },
            "vessels warned": finder_search.vessels_warned(self.finder, scan, marks),
        }

    def with_nodules(self, count: int | None = None) -> Iterator[tuple[Scan, Host, list[Paste]]]:
        hosts, random = self.material.hosts, np.random.default_rng(0)
        hands = trials.dealt_out(trials.real_nodules(self.material.lesions)[:count], hosts)
        for scan, host, pastes in zip(self.scans, hosts, hands, strict=True):
            yield from ((scan, host, group) for group in trials.scattered(pastes, host, random))

    def pasted(self) -> Figures:
        rows = pd.concat(
            finder_search.pasted_rows(self.finder, scan, host, [group])
            for scan, host, group in self.with_nodules()
        )
        return finder_search.by_size_and_texture(rows, self.finder)

    def rare(self) -> Figures:
        scan, host, random = self.scans[0], self.material.hosts[0], np.random.default_rng(0)
        kinds = {
            "masses on the chest wall": (
                trials.masses,
                _MASSES,
                finder_search.by_walls(host, False),
            ),
            "masses on the mediastinum": (
                trials.masses,
                _MASSES,
                finder_search.by_walls(host, True),
            ),
            "faint ground glass": (trials.faint_patches, _FAINT, None),
        }
        figures = {}
        for name, (make, count, places) in kinds.items():
            groups = trials.scattered(make(self.material, count, random), host, random, places)
            rows = finder_search.pasted_rows(self.finder, scan, host, groups, outlined=True)
            figures[name] = finder_search.shares_found(rows, self.finder)
        return figures

    def outlines(self) -> Figures:
        table = read_nodule_table(self.data / "lidc-volumes")
        return finder_outlines.on_patches(self.finder, table, self.parts, self.part)

    def repeats(self) -> Figures:
        first, random = self.scans[0], np.random.default_rng(0)

        def changes(scan: Scan, point: np.ndarray, tries: int) -> list[float]:
            return list(finder_outlines.volume_changes(self.finder, scan, point, tries, random))

        marks = self.reference_of(first).nodules
        real = [change for mark in marks for change in changes(first, mark[:3], 12)]
        pasted: list[float] = []
        for plain, host, group in self.with_nodules(_REPEATED):
            scan = trials.with_pastes(plain, host, group)
            pasted += [c for each in group for c in changes(scan, point_at(each.centre, scan), 1)]
        return {
            name: {
                "tries": len(each),
                "median": np.median(each),
                "over 25%": np.sum(np.array(each) > 0.25),
            }
            for name, each in (("real", real), ("pasted", pasted))
            if each
        }

    def cancers(self) -> Figures:
        figures = {}
        for name, point in _CANCERS.items():
            scan = _in_memory(self.more / "cancer-scans" / name)
            verdict = self.finder.examine(scan, np.array(point))
            candidates, body = self.finder.search(scan).candidates, verdict.body
            on_it = [body is not None and body.distance_to(c.point, scan) < 3 for c in candidates]
            figures[name] = {
                "p_nodule of a click": verdict.p_nodule,
                **(measure(body, scan).values if body else {}),
                "rank in a search": on_it.index(True) + 1 if any(on_it) else None,
                "score": max(
                    (c.score for c, on in zip(candidates, on_it, strict=True) if on), default=0
                ),
                "other marks": sum(
                    c.score >= self.finder.threshold and not on
                    for c, on in zip(candidates, on_it, strict=True)
                ),
            }
        return figures


def _in_memory(path: Path) -> Scan:
    scan = read_scan(path)
    return replace(scan, read_slice=cache(scan.read_slice))


def main() -> None:
    names = ["real", "pasted", "rare", "outlines", "repeats", "cancers"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds lidc-dicom, lidc-volumes, luna-reference")
    parser.add_argument("more", type=Path, help="holds lidc-crops, lidc-scans, cancer-scans")
    parser.add_argument("--finder", type=Path)
    parser.add_argument("--part", choices=("validation", "test"), default="test")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    trial = Trial(Finder.load(arguments.finder), arguments.data, arguments.more, arguments.part)
    for name in arguments.only:
        figures: Callable[[], Figures] = getattr(trial, name)
        print(
            json.dumps({name: figures()}, default=lambda value: round(float(value), 3)), flush=True
        )


if __name__ == "__main__":
    main()
