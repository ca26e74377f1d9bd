"""Opening data with proven outcomes, for `train` and `evaluate`."""

from collections.abc import Callable
from typing import Any

from data_prep.lidc.database import series_patients
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.kinds import Kind
from xcaps_keras.core.tables import has_columns
from xcaps_keras.ct.outcome_column import OUTCOME
from xcaps_keras.recognition import recognise
from xcaps_keras.registry import NODULES, Lazy, Task

# Radiographs have no use for the code behind these.
adapt_to_outcomes = Lazy("nodules.train.adaptation:adapt_to_outcomes")
_read_candidate_table = Lazy("nodules.outcomes.candidates:read_candidate_table")
_read_in_scans = Lazy("review.candidates:read_in_scans")


def opener_of(task: Task, scans: PathLike | None) -> Callable[..., Any]:
    """The task's `open_table`, which then also opens a candidates CSV with outcomes."""

    def open_table(path: PathLike, **options: Any) -> Any:
        source = recognise(path)
        if source.kind is not Kind.CANDIDATES or source.kind.task != task.name:
            return task.open_table(path, **options)
        if not has_columns(source.table, [OUTCOME]):
            raise InputError(
                f"{path} holds candidates but no `{OUTCOME}` column. Add one, with benign or "
                "malignant in each row, or use `xcaps predict`, which needs no labels."
            )
        return _read_candidate_table(source.table, scans, series_patients(), _read_in_scans)

    return open_table


def check_scans(data: PathLike, scans: PathLike | None) -> None:
    if scans is not None and recognise(data).kind is not Kind.CANDIDATES:
        raise InputError(f"--scans is for a candidates CSV, and {data} is none. Leave it out.")


def outcomes_alone(task: Task, data: PathLike, scans: PathLike | None) -> Any:
    """The table at `data` if it has outcomes and no ratings to learn from; else None."""
    check_scans(data, scans)
    source = recognise(data)
    may_have = source.kind is Kind.NODULE_TABLE and has_columns(source.table, [OUTCOME])
    if task is not NODULES or not (may_have or source.kind is Kind.CANDIDATES):
        return None
    table = opener_of(task, scans)(data, attributes={})
    return None if table.has_ratings else table
