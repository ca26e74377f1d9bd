"""A trained run's calibration, fitted again to other labelled images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from xcaps_keras.core.report.metrics import calibration_bin
from xcaps_keras.radiographs.model.calls import Calls
from xcaps_keras.radiographs.model.outputs import SCORES, Calibration, calibrated, of_folds
from xcaps_keras.radiographs.settings import RadiographSettings
from xcaps_keras.radiographs.train.calibration import calibrate, is_normal

PARTS = 5


def refitted(
    old: Sequence[Calibration],
    raw: Mapping[str, np.ndarray],
    targets: np.ndarray,
    settings: RadiographSettings,
) -> list[dict[str, Any]]:
    """A finding without both a positive and a negative in `targets` keeps its `old` fit."""
    has_both = has_both_classes(targets)
    findings = tuple(np.array(settings.findings)[has_both].tolist())
    kinds = [name for name in SCORES if of_folds(name) in raw]
    scores = {name: raw[name][..., has_both] for name in map(of_folds, kinds)}
    new = calibrate(
        scores, targets[:, has_both], settings.model_copy(update={"findings": findings})
    )
    unchanged = {finding: dict.fromkeys(kinds, (1.0, 0.0)) for finding in settings.findings}
    return [
        {**before}
        | {key: before.get(key, {}) | after[key] for key in ("thresholds", "validation")}
        | {"platt": before.get("platt", unchanged) | after["platt"]}
        for before, after in zip(old, new, strict=True)
    ]


def has_both_classes(targets: np.ndarray) -> np.ndarray:
    return (targets == 1).any(axis=0) & (targets == 0).any(axis=0)


def before_and_after(
    old: Sequence[Calibration],
    raw: Mapping[str, np.ndarray],
    targets: np.ndarray,
    patients: pd.Series,
    settings: RadiographSettings,
) -> pd.DataFrame:
    """A row for each refitted finding and for `before` and `after`. The patients are dealt into
    `PARTS`, and each part is scored by a fit to the others."""
    findings = settings.findings
    scores = {name: raw[name] for name in map(of_folds, SCORES) if name in raw}
    codes, names = pd.factorize(patients, sort=True)
    parts = np.random.default_rng(0).permutation(len(names))[codes] % PARTS

    def answers(fit: Sequence[Calibration]) -> np.ndarray:
        probabilities = calibrated(scores, findings, fit)["probabilities"]
        thresholds = [*Calls(findings, fit).thresholds.values()]
        return np.stack([probabilities, probabilities >= thresholds])

    before = answers(old)
    after = before.copy()
    for part in set(parts.tolist()):
        rest = parts != part
        if has_both_classes(targets[rest]).any():
            others = {name: values[rest] for name, values in scores.items()}
            after[:, ~rest] = answers(refitted(old, others, targets[rest], settings))[:, ~rest]
    rows = [
        {"finding": findings[index], "fit": when}
        | _figures(targets[:, index], *answered[..., index])
        | {"normal_films_with_any_call": answered[1, is_normal(targets)].any(axis=1).mean()}
        for index in np.flatnonzero(has_both_classes(targets))
        for when, answered in (("before", before), ("after", after))
    ]
    return pd.DataFrame(rows)


def _figures(truth: np.ndarray, probabilities: np.ndarray, called: np.ndarray) -> dict[str, Any]:
    known = ~np.isnan(truth)
    gaps = pd.Series(probabilities - truth)[known]
    bins = calibration_bin(pd.Series(probabilities)[known])
    return {
        "positives": int((truth == 1).sum()),
        "negatives": int((truth == 0).sum()),
        "auc": roc_auc_score(truth[known], probabilities[known]),
        "calibration_error": gaps.groupby(bins).sum().abs().sum() / known.sum(),
        "sensitivity": called[truth == 1].mean(),
        "specificity": 1 - called[truth == 0].mean(),
    }
