"""Several runs side by side, in tables with a row for each run."""

from collections.abc import Mapping
from typing import Any

from xcaps_keras.core.report.bootstrap import differences
from xcaps_keras.core.report.results import Result
from xcaps_keras.core.schema import MALIGNANCY
from xcaps_keras.registry import TaskName

Metrics = Mapping[str, Mapping[str, Any]]  # by run
_REASONS = (
    *("fixed_range", "rebuilt_error", "wrong_way", "size_effect"),
    *("corrected_auc", "corrected_mae", "failed"),
)


def compare(task: TaskName, results: Mapping[str, Result]) -> dict[str, Any]:
    runs = {name: result.metrics for name, result in results.items()}
    first, *others = runs
    are_alike = all(same_cases(results[first], results[name]) for name in others)
    summary = {name: run["summary"]["model"] for name, run in runs.items()}
    paired = others if are_alike else []
    return {
        "same_cases": are_alike,
        "summary": summary,
        "minus_first": {name: differences(summary[name], summary[first]) for name in paired},
        **(_nodule_tables(runs) if task == "nodules" else _radiograph_tables(runs)),
    }


def same_cases(first: Result, second: Result) -> bool:
    return (
        first.patients.to_dict() == second.patients.to_dict()
        and first.metrics["data"]["kind"] == second.metrics["data"]["kind"]
        and ("outcome" in first.metrics) == ("outcome" in second.metrics)
        and set(first.metrics.get("findings", ())) == set(second.metrics.get("findings", ()))
    )


def _nodule_tables(runs: Metrics) -> dict[str, Any]:
    def row(run: Mapping[str, Any], predictor: str, metric: str) -> dict[str, Any]:
        if "attributes" not in run:  # scored on outcomes alone
            return {}
        scores = run["attributes"] | {MALIGNANCY: run.get("ratings", run)["summary"]}
        return {name: of[predictor][metric] for name, of in scores.items() if predictor in of}

    metrics, first = ("within_one", "mae"), next(iter(runs.values()))
    tables = {
        metric: {name: row(run, "model", metric) for name, run in runs.items()}
        for metric in metrics
    }
    return tables | {
        "constant": {metric: row(first, "constant", metric) for metric in metrics},
        "faithfulness": {
            name: _reasons(run) for name, run in runs.items() if "faithfulness" in run
        },
    }


def _reasons(run: Mapping[str, Any]) -> dict[str, Any]:
    found = run["faithfulness"] | run.get("explanation", {})
    return {key: found[key] for key in _REASONS if key in found}


def _radiograph_tables(runs: Metrics) -> dict[str, Any]:
    return {
        "auc": {
            name: {finding: scores["model"]["auc"] for finding, scores in run["findings"].items()}
            for name, run in runs.items()
        },
        "mean_auc": {name: run["mean_auc"] for name, run in runs.items()},
        "localisation": {
            name: {
                level: scores
                for level, scores in run["localisation"]["overall"].items()
                if level not in ("blind_prior", "swapped")
            }
            for name, run in runs.items()
            if run["localisation"]
        },
    }
