"""Explain every mark of a scan, and count a nodule once however often it was marked."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.formats.finding import Finding
from xcaps_keras.ct.formats.marks import Mark, Marks
from xcaps_keras.ct.formats.placing import shared_voxels
from xcaps_keras.review.explanation import Explained
from xcaps_keras.review.wording import answers_in

_SAME_FROM_DICE = 0.5
_ALL_IN_DOUBT = (
    "None of the positions looks like a nodule. Check that they belong to this scan, and that "
    "RAS coordinates were not taken for LPS."
)


@dataclass(frozen=True, eq=False)
class Nodule:
    label: int
    name: str
    explained: Explained

    @property
    def content(self) -> dict[str, Any]:
        return self.explained.content

    @property
    def finding(self) -> Finding:
        return Finding(self.label, self.name, self.content, self.explained.located.body)


@dataclass(frozen=True)
class Survey:
    nodules: list[Nodule]  # in the order of their labels
    failures: list[dict[str, Any]] = field(default_factory=list)  # `nodule`, `label` and `cause`
    notes: list[str] = field(default_factory=list)

    def ranked(self, *, found: bool) -> list[Nodule]:
        """The most suspicious first; of the doubtful, the most like a nodule."""
        key = answers_in(self.nodules[0].content)[0] if found else "p_nodule"
        chosen = [each for each in self.nodules if each.content["nodule_found"] == found]
        return sorted(chosen, key=lambda each: -(each.content.get(key) or 0))


def survey(marks: Marks, explain: Callable[[Mark], Explained]) -> Survey:
    """The marks must be `numbered`."""
    nodules, failures = [], []
    for mark in tqdm(marks.marks, "Explaining", unit="nodule", leave=False, disable=None):
        assert mark.label is not None
        about = {"nodule": mark.name, "label": mark.label}
        try:
            explained = explain(mark)
        except InputError as error:
            failures.append(about | {"cause": str(error)})
            continue
        content: dict[str, Any] = about | explained.content | {"also_marked_as": []}
        content["warnings"] = [*content["warnings"], *mark.notes]
        if mark.detector_score is not None:
            content["detector_score"] = mark.detector_score
        explained = replace(explained, content=content)
        nodules.append(Nodule(mark.label, mark.name, explained))

    nodules = sorted(_distinct(nodules), key=lambda each: each.label)
    for one, other in itertools.permutations(nodules, 2):
        if _dice(one, other):
            one.content["warnings"].append(
                f"Its outline overlaps that of {other.finding.title}: they may be one nodule."
            )
    are_points = len(nodules) > 1 and not any(each.finding.is_own_outline for each in nodules)
    is_lost = are_points and not any(each.content["nodule_found"] for each in nodules)
    return Survey(nodules, failures, [*marks.notes, *([_ALL_IN_DOUBT] if is_lost else [])])


def _distinct(nodules: Sequence[Nodule]) -> list[Nodule]:
    """The first mark speaks for its nodule, unless it is in doubt and a later one is not."""
    kept: list[Nodule] = []
    for nodule in sorted(nodules, key=lambda each: not each.content["nodule_found"]):
        first = next((each for each in kept if _are_one(each, nodule)), None)
        if first is None:
            kept.append(nodule)
            continue
        score = f"{nodule.content['malignancy']:.1f} of 5"
        reading = score if nodule.content["nodule_found"] else "no nodule"
        first.content["also_marked_as"].append(nodule.name)
        first.content["warnings"].append(
            f"Marked twice: {nodule.finding.title} lands on this nodule too, and is not listed "
            f"again. From there it reads as {reading}."
        )
    return kept


def _are_one(one: Nodule, other: Nodule) -> bool:
    first, second = (each.explained.located.centre for each in (one, other))
    return np.allclose(first, second, atol=1e-3) or _dice(one, other) >= _SAME_FROM_DICE


def _dice(one: Nodule, other: Nodule) -> float:
    first, second = one.explained.located.body, other.explained.located.body
    if first is None or second is None or not (shared := shared_voxels(first, second)):
        return 0.0
    return 2 * shared / int(first.inside.sum() + second.inside.sum())
