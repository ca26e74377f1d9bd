"""Score runs beside their baselines, and write the report."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xcaps_keras.api.options import given, refuse_unknown
from xcaps_keras.api.outcomes import check_scans, opener_of
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.report.writing import (
    REPORT_FILE,
    UNREADABLE_FILE,
    headline,
    report_folder,
    write_report,
)
from xcaps_keras.core.runs import Run

logger = logging.getLogger(__name__)

_FAILURES_NAMED = 5


def evaluate(
    runs: PathLike | Sequence[PathLike],
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    scans: PathLike | None = None,
    threshold: float | None = None,
    fold: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write `metrics.json`, `predictions.csv` and `report.html` to `out`, and return the metrics.

    Each finished fold predicts its own test part; with `data`, the folds that didn't learn from a
    patient together predict that patient. `fold` scores that fold alone. `out` defaults to
    `RUN/evaluation`, or for several runs to the first one's `comparison`, and `data` and `fold` add
    to that name; a shipped model's goes into the current folder. Nodules with an `outcome` are
    scored against it, and called malignant from `threshold`. `scans` is the folder of a candidates
    CSV's scans. Unreadable images are left out, and raise `InputError` once the report is written.
    """
    named = _open_runs([runs] if isinstance(runs, str | os.PathLike) else runs)
    first = next(iter(named.values()))
    folder = Path(_default_folder(first, len(named), data, fold) if out is None else out)
    folder = folder.expanduser()
    options = given(threshold=threshold, fold=fold)
    refuse_unknown(options, first.task.evaluate, first)

    results = {}
    with report_folder(folder, overwrite) as stage:
        for name, run in named.items():
            recorded = run.config.data
            check_scans(recorded.source if data is None else data, scans)
            own_scans = recorded.scans if data is None and recorded.scans else None
            open_table = opener_of(run.task, scans or own_scans)
            results[name] = run.task.evaluate(run, data, open_table, **options)
        metrics = write_report(stage, first.config.task, results)
    if metrics["comparison"] and not metrics["comparison"]["same_cases"]:
        logger.warning(
            "These runs were scored on different cases, so their figures can't be compared. To "
            "compare them, give one --data, or a --fold that they share."
        )
    for scored in metrics["runs"]:
        logger.info("%s", headline(scored))
        for warning in scored["warnings"]:
            logger.warning("%s", warning)
    logger.info("Report: %s", folder / REPORT_FILE)
    if failures := [text for result in results.values() for text in result.failures]:
        raise InputError(
            f"{len(failures)} of the images could not be read or scored, and are left out. "
            f"{folder / UNREADABLE_FILE} lists them all.\n" + "\n".join(failures[:_FAILURES_NAMED])
        )
    return metrics


def _default_folder(first: Run, runs: int, data: PathLike | None, fold: int | None) -> Path:
    """A report on other data, or on one fold, leaves the run's held-out report in its place."""
    words = ["evaluation" if runs == 1 else "comparison"]
    if data is not None and not first.is_shipped:
        words.append(Path(data).resolve().stem)
    if fold is not None:
        words.append(f"fold-{fold}")
    return (Path() if first.is_shipped else first.path) / "-".join(words)


def _open_runs(paths: Sequence[PathLike]) -> dict[str, Run]:
    """The runs by name: the folder's, or as much of its path as tells them apart."""
    if not paths:
        raise InputError("There is no run to evaluate. Give a folder that `xcaps train` wrote.")
    runs = {run.path.resolve(): run for run in map(Run.open, paths)}
    first = next(iter(runs.values()))
    for run in runs.values():
        run.finished_folds()  # fails now, rather than after the other runs are scored
        if run.config.task != first.config.task:
            raise InputError(
                f"{first.path} is a run on {first.config.task} and {run.path} a run on "
                f"{run.config.task}. Evaluate them one at a time."
            )
    own = [folder.parent for folder, run in runs.items() if not run.is_shipped]
    shared = os.path.commonpath(own) if own else ""
    return {
        run.name if run.is_shipped else folder.relative_to(shared).as_posix(): run
        for folder, run in runs.items()
    }
