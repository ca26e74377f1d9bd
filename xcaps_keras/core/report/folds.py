"""Each fold's figures, and their mean and standard deviation over folds and over seeds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from xcaps_keras.core.report.charts import compared_roc_picture
from xcaps_keras.core.report.comparison import same_cases
from xcaps_keras.core.report.results import Picture, Result

MAIN_METRICS = (
    *("auc", "accuracy", "sensitivity", "specificity", "mae", "within_one", "kappa", "dice"),
    *("miou", "pointing"),
)

RunMetrics = Mapping[str, Any]  # a run's part of `metrics.json`


def fold_rows(run: RunMetrics) -> dict[str, dict[str, Any]]:
    """The main metrics of each fold, or of each set of folds that answered together."""
    located = run.get("localisation", {}).get("by_fold", {})
    rows = {fold: located.get(fold, {}) | row for fold, row in run["by_fold"].items()}
    return {fold: {"cases": row["cases"]} | _values(row) for fold, row in rows.items()}


def fold_table(runs: Iterable[RunMetrics]) -> pd.DataFrame:
    return pd.DataFrame(
        {"run": run["name"], "fold": fold, **row}
        for run in runs
        for fold, row in fold_rows(run).items()
    )


def over_folds(run: RunMetrics) -> dict[str, dict[str, Any]]:
    """An average of folds is another model than one fold, and is not counted."""
    return _mean_and_sd([row for fold, row in fold_rows(run).items() if fold.isdecimal()])


def over_seeds(runs: Sequence[RunMetrics], results: Mapping[str, Result]) -> list[dict[str, Any]]:
    """For each group of runs that differ only in their seed, and were scored on the same cases."""
    groups: list[list[RunMetrics]] = []
    for run in runs:
        for group in groups:
            first, this = results[group[0]["name"]], results[run["name"]]
            if first.recipe == this.recipe and same_cases(first, this):
                group.append(run)
                break
        else:
            groups.append([run])
    return [
        {
            "runs": [run["name"] for run in group],
            "summary": _mean_and_sd([_values(run["summary"]["model"]) for run in group]),
        }
        for group in groups
        if len(group) > 1
    ]


def roc_pictures(results: Mapping[str, Result]) -> list[Picture]:
    """For each finding: the runs on one plot or, for one run, its folds."""
    ranked = [
        result.ranked.assign(run=name)
        for name, result in results.items()
        if result.ranked is not None
    ]
    by = "run" if len(results) > 1 else "fold"
    return [
        compared_roc_picture(f"{finding}, by {by}", rows, by)
        for finding, rows in (pd.concat(ranked).groupby("finding", sort=False) if ranked else ())
        if rows[by].nunique() > 1
    ]


def _values(scores: Mapping[str, Any]) -> dict[str, float | None]:
    return {name: scores[name]["value"] for name in MAIN_METRICS if name in scores}


def _mean_and_sd(rows: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    return {
        str(name): {"mean": float(each.mean()), "sd": float(each.std()), "count": int(each.count())}
        for name, each in pd.DataFrame(rows, dtype=float).filter(MAIN_METRICS).items()
        if each.count() > 1
    }
