"""The files that an evaluation writes."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd

from xcaps_keras.core.files import write_json, write_text
from xcaps_keras.core.outputs import replacing
from xcaps_keras.core.report.attachments import (
    FIGURES_FOLDER,
    TABLES_FOLDER,
    figure_files,
    table_files,
)
from xcaps_keras.core.report.bootstrap import RESAMPLES, summarise
from xcaps_keras.core.report.comparison import compare
from xcaps_keras.core.report.folds import (
    fold_rows,
    fold_table,
    over_folds,
    over_seeds,
    roc_pictures,
)
from xcaps_keras.core.report.labels import LABELS
from xcaps_keras.core.report.latex import latex_tables
from xcaps_keras.core.report.pages import number, render_page
from xcaps_keras.core.report.published import PUBLISHED
from xcaps_keras.core.report.results import Result
from xcaps_keras.core.tables import write_table
from xcaps_keras.registry import TaskName

FORMAT_VERSION = 1
METRICS_FILE = "metrics.json"
PREDICTIONS_FILE = "predictions.csv"
BOXES_FILE = "predictions.boxes.csv"
REPORT_FILE = "report.html"
FOLDS_FILE = "folds.csv"
LATEX_FILE = "tables.tex"
UNREADABLE_FILE = "unreadable.txt"  # the only one that names the files of images
_HEADLINE = ("mae", "within_one", "attribute_mae", "dice", "miou", "pointing")


def report_folder(folder: Path, overwrite: bool) -> AbstractContextManager[Path]:
    """Around an evaluation: refuse before it begins if its main files would replace another's."""
    names = [REPORT_FILE, METRICS_FILE, PREDICTIONS_FILE, FOLDS_FILE, LATEX_FILE]
    leftovers = [BOXES_FILE, UNREADABLE_FILE, f"{FIGURES_FOLDER}/*", f"{TABLES_FOLDER}/*"]
    return replacing("evaluate", folder, names, overwrite=overwrite, leftovers=leftovers)


def write_report(folder: Path, task: TaskName, results: Mapping[str, Result]) -> dict[str, Any]:
    """Write the metrics, predictions and page of the named runs, and return the metrics."""
    first = next(iter(results.values()))
    metrics = summarise(
        {
            "format_version": FORMAT_VERSION,
            "disclaimer": first.disclaimer,
            "task": task,
            "resamples": RESAMPLES,
            "runs": [{"name": name, **result.metrics} for name, result in results.items()],
            "comparison": compare(task, results) if len(results) > 1 else None,
            "published": PUBLISHED[task],
        }
    )
    for run in metrics["runs"]:
        run["over_folds"] = over_folds(run)
    metrics["over_seeds"] = over_seeds(metrics["runs"], results)
    pictures = {name: result.pictures for name, result in results.items()}
    curves = roc_pictures(results)
    tables = table_files(metrics) | {FOLDS_FILE: fold_table(metrics["runs"])}
    tables[PREDICTIONS_FILE] = _stack({name: each.predictions for name, each in results.items()})
    if boxes := {name: each.boxes for name, each in results.items() if each.boxes is not None}:
        tables[BOXES_FILE] = _stack(boxes)
    for name, table in tables.items():
        write_table(table, folder / name)
    (folder / FIGURES_FOLDER).mkdir(exist_ok=True)
    for name, content in figure_files(pictures, curves).items():
        (folder / name).write_bytes(content)
    if failures := [failure for result in results.values() for failure in result.failures]:
        write_text(folder / UNREADABLE_FILE, "\n".join(dict.fromkeys(failures)) + "\n")
    write_json(folder / METRICS_FILE, metrics)
    write_text(folder / LATEX_FILE, latex_tables(metrics))
    shown = {"pictures": pictures, "curves": curves, "labels": LABELS, "fold_rows": fold_rows}
    render_page("core/report/templates/report.html", folder / REPORT_FILE, **shown, **metrics)
    return metrics


def _stack(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return next(iter(tables.values()))
    return pd.concat(table.assign(run=name) for name, table in tables.items())


def headline(run: Mapping[str, Any]) -> str:
    """A run's main figures beside its baselines', as lines for the terminal."""
    data = run["data"]
    patients = f" of {data['patients']:,} patients" if data["knows_patients"] else ""
    lines = [f"{run['name']}: {data['cases']:,} cases{patients}"]
    model = run["summary"]["model"]
    calls = ("sensitivity", "specificity") if "outcome" in run else ()
    for metric in filter(model.__contains__, ("auc", *calls, *_HEADLINE)):
        value, low, high = (number(model[metric][key]) for key in ("value", "low", "high"))
        baselines = [
            f"{LABELS[name]} {number(scores[metric]['value'])}"
            for name, scores in run["summary"].items()
            if name != "model" and metric in scores
        ]
        figure = value if model[metric]["value"] is None else f"{value} ({low} to {high})"
        lines.append(f"  {LABELS[metric]:<14}{figure:<25}{'; '.join(baselines)}".rstrip())
        if metric == "auc" and len(run.get("findings", ())) > 1:
            lines.append("  That is the mean over the findings. The report has each one's AUC.")
    if auc := run["over_folds"].get("auc"):
        spread = f"{number(auc['mean'])} ± {number(auc['sd'])}"
        lines.append(f"  AUC, mean ± SD over {auc['count']} folds: {spread}")
    if checks := run.get("faithfulness"):
        failed = ", ".join(f"{name} {number(checks[name])}" for name in checks["failed"])
        verdict = f"failed ({failed})" if failed else "passed"
        lines.append(f"  Checks that the scores shown are the reason: {verdict}")
    return "\n".join(lines)
