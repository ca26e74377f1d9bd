"""What `xcaps check` finds, and the two ways in which it goes on after an error."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar

import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.leaks import refuse_leaked_column
from xcaps_keras.core.progress import progress
from xcaps_keras.core.row_faults import FaultyRowsError, collecting
from xcaps_keras.core.schema import SPLIT

T = TypeVar("T")

_ROWS_SHOWN = 25
_FILES_AT_ONCE = 256
_EXAMPLES = 5


@dataclass
class CheckReport:
    path: str
    holds: str = "nothing that can be read"
    counts: dict[str, int] = field(default_factory=dict)
    balance: dict[str, dict[str, int]] = field(default_factory=dict)  # label -> value -> count
    notes: list[str] = field(default_factory=list)  # the data can be used all the same
    errors: list[str] = field(default_factory=list)
    series: list[str] = field(default_factory=list)  # the UIDs of any CT series

    def __str__(self) -> str:
        width = max(map(len, [*self.counts, *self.balance]), default=0)
        sections = {
            "Counts": [f"{name:{width}}  {count:,}" for name, count in self.counts.items()],
            "Labels": [
                f"{name:{width}}  " + "   ".join(f"{v}: {count:,}" for v, count in values.items())
                for name, values in self.balance.items()
            ],
            "Notes": self.notes,
            "Errors": self.errors,
        }
        blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
        verdict = [] if self.errors else ["No errors."]
        return "\n\n".join([f"{self.path} holds {self.holds}.", *blocks, *verdict])

    def note_each(self, problem: str, names: Sequence[str]) -> None:
        if len(names):
            more = ", ..." if len(names) > _EXAMPLES else ""
            self.notes.append(f"{problem} ({len(names):,}): {', '.join(names[:_EXAMPLES])}{more}")

    def count_split(
        self, parts: pd.Series, patients: pd.Series, keys: pd.Series | None = None
    ) -> None:
        """A user's `split` column must keep patients and pixel `keys` apart, as `train` demands."""
        for part, count in parts.value_counts().items():
            self.counts[f"{part} part"] = int(count)
        if parts.name == SPLIT:
            self.read_rows(lambda: refuse_leaked_column(parts, patients, keys))
        else:
            sides = parts.groupby(patients).nunique()
            shared = [*sides.index[sides > 1]]
            self.note_each("Patients of the test part whose other images are not used", shared)

    def read_rows(self, read: Callable[[], T]) -> T | None:
        """What `read` gives without the rows that it refuses, which become errors."""
        result, failure = None, []
        with collecting() as faults:
            try:
                result = read()
            except FaultyRowsError:
                pass  # no row is left
            except InputError as error:
                failure = [str(error)]
        self.notes += faults.notes
        self.errors += [*faults.messages(_ROWS_SHOWN), *failure]
        return result

    def read_files(
        self, read: Callable[[str], T], names: Sequence[str], at_once: int = 8
    ) -> dict[str, T]:
        """What `read` gives for each name that it doesn't refuse."""

        def attempt(name: str) -> T | InputError:
            try:
                return read(name)
            except InputError as error:
                return InputError(error.cause, file=error.file)  # a traceback holds the pixels

        results = {}
        with ThreadPoolExecutor(min(at_once, os.cpu_count() or 1)) as pool:
            starts = range(0, len(names), _FILES_AT_ONCE)
            groups = (pool.map(attempt, names[at : at + _FILES_AT_ONCE]) for at in starts)
            outcomes = progress(chain.from_iterable(groups), "Reading", len(names), "file")
            for name, outcome in zip(names, outcomes, strict=True):
                if isinstance(outcome, InputError):
                    self.errors.append(str(outcome))
                else:
                    results[name] = outcome
        return results
