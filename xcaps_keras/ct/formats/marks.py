"""What the user marked in a scan, whatever file it came in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.body import Body
from xcaps_keras.ct.nodule import ReaderVerdict

MAX_NODULES = 500  # in one scan; MONAI's detector gives at most 300


@dataclass(frozen=True, eq=False)
class Mark:
    name: str  # the user's, or empty
    point: np.ndarray  # LPS mm
    body: Body | None = None  # the user's own outline
    label: int | None = None  # its value in the mask
    detector_score: float | None = None
    notes: tuple[str, ...] = ()
    fault: str | None = None  # why it can't be explained
    candidate: Any = None  # the finder's own account of it, where a search made the mark
    assumed: Mapping[str, float] = field(default_factory=dict)  # the reader's values of concepts
    verdict: ReaderVerdict | None = None


@dataclass(frozen=True)
class Marks:
    marks: list[Mark]
    notes: list[str] = field(default_factory=list)  # about the file as a whole


def numbered(marks: list[Mark]) -> list[Mark]:
    """Each with a label and a name. A label image's own values are kept."""
    if not all(mark.label for mark in marks):
        marks = [replace(mark, label=label) for label, mark in enumerate(marks, start=1)]
    return [replace(mark, name=mark.name or str(mark.label)) for mark in marks]


def verdict_text(verdict: ReaderVerdict | None) -> str:
    """For a format that has only a free text to keep it in."""
    return f"A reader {verdict} this nodule." if verdict else ""


def verdict_in(text: str) -> ReaderVerdict | None:
    return next((each for each in get_args(ReaderVerdict) if verdict_text(each) in text), None)


def faulty(name: str, fault: str, label: int | None = None) -> Mark:
    return Mark(name, np.full(3, np.nan), label=label, fault=fault)


def unplaced_note(names: list[str]) -> list[str]:
    listed = ", ".join(name or "one without a name" for name in names)
    return [f"Markups that were never placed are left out: {listed}."] if names else []


def check_count(count: int, file: Path | str, things: str = "nodules") -> None:
    if count > MAX_NODULES:
        raise InputError(
            f"has more than {MAX_NODULES} {things}, the limit for one scan. Keep only the "
            "nodules that you want explained, or score many points with `xcaps predict`.",
            file=file,
        )
