"""All the nodules of one scan, marked or searched for, each counted once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from xcaps_keras.core.progress import progress
from xcaps_keras.core.schema import MALIGNANCY
from xcaps_keras.ct.formats.marks import Mark, Marks, numbered
from xcaps_keras.ct.formats.placing import shared_voxels
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import Scan
from xcaps_keras.review.lung_rads import scan_category
from xcaps_keras.review.reading import Reader, scan_notes
from xcaps_keras.review.wording import OUTCOME

_SAME_FROM_DICE = 0.5
_MOST_WEAK = 5
_ALL_IN_DOUBT = (
    "None of the positions looks like a nodule. Check that they belong to this scan, and that "
    "RAS coordinates were not taken for LPS."
)
_LUNG_NOTES = {
    "whole": [],
    "part": ["The scan holds only part of the lungs. The rest could not be searched."],
    "none": ["No lungs were found in this scan. Check that it is a CT of the chest."],
}


@dataclass(frozen=True)
class Survey:
    nodules: list[Nodule]  # in the order of their labels
    notes: list[str]  # about the scan, and its marks as a whole
    is_complete: bool  # as far as is known, no part of the lungs is missing
    failures: list[Mark] = field(default_factory=list)
    lungs: str | None = None  # how much of them a search saw; None where the user gave the marks
    weak: list[Nodule] = field(default_factory=list)  # a search's next best candidates

    @property
    def found(self) -> list[Nodule]:
        """The most suspicious first."""
        found = (each for each in self.nodules if not each.is_doubtful)
        return sorted(found, key=lambda each: -(each.p_outcome or each.malignancy))

    @property
    def doubtful(self) -> list[Nodule]:
        """The most like a nodule first."""
        doubtful = (each for each in self.nodules if each.is_doubtful)
        return sorted(doubtful, key=lambda each: -each.p_nodule)

    @property
    def lung_rads(self) -> str | None:
        return scan_category(self.found, self.is_complete)


def survey(reader: Reader, scan: Scan, marks: Marks) -> Survey:
    """The marks must be `numbered`."""
    nodules, failures = _read(reader, scan, marks)
    nodules = _with_overlaps(_distinct(nodules, _marked_twice))
    is_lost = len(nodules) > 1 and all(n.is_doubtful and not n.reader_verdict for n in nodules)
    notes = [*scan_notes(scan), *marks.notes, *([_ALL_IN_DOUBT] if is_lost else [])]
    return Survey(nodules, notes, not scan.gaps, failures)


def search(reader: Reader, scan: Scan, correct: Callable[[list[Mark]], list[Mark]]) -> Survey:
    """`correct` gives the finder's marks a reader's decisions, before they are read."""
    result = reader.finder.search(scan)
    marks = [Mark("", c.point, detector_score=c.score, candidate=c) for c in result.candidates]
    marks = correct(numbered(marks))
    weak = [
        mark
        for mark in marks
        if reader.finder.weak_threshold <= mark.candidate.score < reader.threshold
    ]
    marks = [
        mark
        for mark in marks
        if mark.candidate.score >= reader.threshold or mark in weak[:_MOST_WEAK] or mark.verdict
    ]
    notes = _LUNG_NOTES[result.lungs]
    read, failures = _read(reader, scan, Marks(marks, notes))

    def place(nodule: Nodule) -> tuple[bool, float]:
        """By the model's own rating, so that a reader's decisions change no nodule's number."""
        is_weak = (nodule.detector_score or 0) < reader.threshold
        rating = nodule.outputs.get(OUTCOME, nodule.outputs[MALIGNANCY])
        return is_weak, 0 if is_weak else -float(rating)

    ranked = sorted(_distinct(read, lambda first, _: first), key=place)
    listed = [replace(each, label=n, name=str(n)) for n, each in enumerate(ranked, start=1)]
    nodules = [each for each in listed if each.reader_verdict or not each.is_doubtful]
    return Survey(
        _with_overlaps(nodules),
        [*scan_notes(scan), *notes],
        result.lungs == "whole" and not scan.gaps,
        [replace(mark, name=f"candidate {mark.name}") for mark in failures],
        result.lungs,
        [replace(each, name="weaker candidate") for each in listed if each not in nodules],
    )


def _read(reader: Reader, scan: Scan, marks: Marks) -> tuple[list[Nodule], list[Mark]]:
    failures: list[Mark] = []
    noted = [replace(mark, notes=(*mark.notes, *marks.notes)) for mark in marks.marks]
    shown = progress(noted, "Explaining", unit="nodule")
    return reader.read(scan, shown, failures.append), failures


def _distinct(nodules: Sequence[Nodule], merge: Callable[[Nodule, Nodule], Nodule]) -> list[Nodule]:
    """A nodule's first mark speaks for it, unless a later one has a verdict or less doubt."""
    kept: dict[int, Nodule] = {}
    for nodule in sorted(nodules, key=lambda each: (not each.reader_verdict, each.is_doubtful)):
        first = next((each for each in kept.values() if _are_one(each, nodule)), None)
        kept[(first or nodule).label] = merge(first, nodule) if first else nodule
    return [kept[label] for label in sorted(kept)]


def _marked_twice(first: Nodule, again: Nodule) -> Nodule:
    reading = "no nodule" if again.is_doubtful else f"{again.malignancy:.1f} of 5"
    note = (
        f"Marked twice: {again.title} lands on this nodule too, and is not listed again. From "
        f"there it reads as {reading}."
    )
    names = (*first.also_marked_as, again.name)
    return replace(first, also_marked_as=names, notes=(*first.notes, note))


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
