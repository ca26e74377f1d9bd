"""All the nodules of one scan, each counted once however often it was marked."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from tqdm import tqdm

from xcaps_keras.ct.formats.marks import Mark, Marks
from xcaps_keras.ct.formats.placing import shared_voxels
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import Scan
from xcaps_keras.review.reading import Reader

_SAME_FROM_DICE = 0.5
_ALL_IN_DOUBT = (
    "None of the positions looks like a nodule. Check that they belong to this scan, and that "
    "RAS coordinates were not taken for LPS."
)


@dataclass(frozen=True)
class Survey:
    nodules: list[Nodule]  # in the order of their labels
    failures: list[Mark] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # about the scan, and its marks as a whole

    @property
    def found(self) -> list[Nodule]:
        """The most suspicious first."""
        found = (each for each in self.nodules if not each.is_doubtful)
        return sorted(found, key=lambda each: -(each.p_outcome or each.malignancy))

    @property
    def doubtful(self) -> list[Nodule]:
        """The most like a nodule first."""
        return sorted(
            (each for each in self.nodules if each.is_doubtful), key=lambda n: -n.p_nodule
        )


def survey(reader: Reader, scan: Scan, marks: Marks) -> Survey:
    """The marks must be `numbered`."""
    failures: list[Mark] = []
    shown = tqdm(marks.marks, "Explaining", unit="nodule", leave=False, disable=None)
    nodules = _with_overlaps(_distinct(reader.read(scan, shown, failures.append)))
    is_lost = len(nodules) > 1 and all(n.is_doubtful and not n.is_own_outline for n in nodules)
    return Survey(nodules, failures, [*scan.notes, *marks.notes, *[_ALL_IN_DOUBT] * is_lost])


def _distinct(nodules: Sequence[Nodule]) -> list[Nodule]:
    """The first mark speaks for its nodule, unless it is in doubt and a later one is not."""
    kept: dict[int, Nodule] = {}
    for nodule in sorted(nodules, key=lambda each: each.is_doubtful):
        first = next((each for each in kept.values() if _are_one(each, nodule)), None)
        if first is None:
            kept[nodule.label] = nodule
            continue
        reading = "no nodule" if nodule.is_doubtful else f"{nodule.malignancy:.1f} of 5"
        note = (
            f"Marked twice: {nodule.title} lands on this nodule too, and is not listed again. "
            f"From there it reads as {reading}."
        )
        names = (*first.also_marked_as, nodule.name)
        kept[first.label] = replace(first, also_marked_as=names, notes=(*first.notes, note))
    return [kept[label] for label in sorted(kept)]


def _with_overlaps(nodules: list[Nodule]) -> list[Nodule]:
    def notes(one: Nodule) -> list[str]:
        others = (other for other in nodules if other is not one and _dice(one, other))
        return [f"Its outline overlaps that of {o.title}: they may be one nodule." for o in others]

    return [replace(each, notes=(*each.notes, *notes(each))) for each in nodules]


def _are_one(one: Nodule, other: Nodule) -> bool:
    return np.allclose(one.centre, other.centre, atol=1e-3) or _dice(one, other) >= _SAME_FROM_DICE


def _dice(one: Nodule, other: Nodule) -> float:
    if not (one.body and other.body and (shared := shared_voxels(one.body, other.body))):
        return 0.0
    return 2 * shared / int(one.body.inside.sum() + other.body.inside.sum())
