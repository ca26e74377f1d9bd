"""Which of a table's patients each fold of a run has learned from."""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import pandas as pd

from xcaps_keras.core.runs import Run

KNOWN_AS = "known_as"  # an optional column: a case's name in a public collection
PIXELS_FILE = "pixels.json"  # each training case's digest, for a run that comes without its data

# (table, ids) -> for each case, its id and digests: that of its pixels, then those of near copies
Pixels = Callable[[Any, Sequence[str]], Iterable[tuple[str, Sequence[Hashable]]]]

# A patient of LIDC-IDRI, or one of the nodule ids that `xcaps prepare lidc` gives: 0003-14-1.
_LIDC = re.compile(
    r"LIDC[-_ ]?IDRI[-_ ]?(\d{4})|(?<![\d-])(0\d{3}|10[01]\d)-[1-9]\d{0,3}-\d{1,2}(?![\d-])", re.I
)


def cases_of(table: Any) -> pd.DataFrame:
    return table.nodules if hasattr(table, "nodules") else table.images


@dataclass(frozen=True)
class Learned:
    """What a run was trained and validated on. It stores the ids of its cases, and no patients."""

    run: Run
    table: Any | None  # its training table, if that is still there
    pixels: Pixels

    def folds_by_patient(self, table: Any, ids: Sequence[str]) -> dict[str, set[int]]:
        """For the patients of these cases, the folds that learned from them."""
        cases = cases_of(table).loc[list(ids)]
        folds: dict[str, set[int]] = {patient: set() for patient in cases["patient"]}
        aliases = cases.get(KNOWN_AS, cases["patient"])
        names = (
            (case, [("patient", name), ("case", case), ("case", aka), *_public(case, name, aka)])
            for case, name, aka in zip(ids, cases["patient"], aliases, strict=True)
        )
        patients, known = cases["patient"].to_dict(), self._folds_by_mark
        for case, marks in chain(names, self.pixels(table, ids)):
            folds[patients[case]].update(*(known[mark] for mark in known.keys() & marks))
        return folds

    @cached_property
    def _folds_by_mark(self) -> dict[Hashable, set[int]]:
        by_case: dict[str, set[int]] = {}
        for fold in self.run.finished_folds():
            for case in (*self.run.splits[fold].train, *self.run.splits[fold].validation):
                by_case.setdefault(case, set()).add(fold)
        marks: Iterable[tuple[str, Sequence[Hashable]]]
        if self.table is None:
            file = self.run.path / PIXELS_FILE
            stored = json.loads(file.read_bytes()) if file.is_file() else {}
            marks = ((case, [("case", case), *_public(case), stored.get(case)]) for case in by_case)
        else:
            patients = cases_of(self.table)["patient"][list(by_case)].items()
            names = ((case, [("patient", name), *_public(case, name)]) for case, name in patients)
            pixels = self.pixels(self.table, list(by_case))
            marks = chain(names, ((case, digests[:1]) for case, digests in pixels))
        by_mark: dict[Hashable, set[int]] = {}
        for case, own in marks:
            for mark in own:
                by_mark.setdefault(mark, set()).update(by_case[case])
        return by_mark


def _public(*names: str) -> list[tuple[str, str]]:
    return [("LIDC", found[1] or found[2]) for name in names if (found := _LIDC.search(str(name)))]
