"""From a fold's scores on its validation images to probabilities and thresholds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score, roc_curve

from xcaps_keras.core.calibration import fit_platt
from xcaps_keras.radiographs.model.graph import LOWEST_SCORE, SCORES
from xcaps_keras.radiographs.settings import RadiographSettings

_COLLAPSED_SPREAD = 1e-3


def calibrate(
    outputs: Mapping[str, np.ndarray], targets: np.ndarray, settings: RadiographSettings
) -> dict[str, Any]:
    """Uncalibrated `outputs` and `targets` are [image, finding]; NaN marks an unknown label."""
    raw = outputs["probabilities"]
    result: dict[str, Any] = {
        "thresholds": {},
        "validation": {},
        "collapsed": bool(len(raw) > 1 and np.ptp(raw, axis=0).max() < _COLLAPSED_SPREAD),
        **({"platt": {}} if settings.calibrate else {}),
    }
    for index, finding in enumerate(settings.findings):
        known = ~np.isnan(targets[:, index])
        truth, scores = targets[known, index], raw[known, index].astype(float)
        if settings.calibrate:
            lines = result["platt"][finding] = {
                name: fit_platt(truth, outputs[name][known, index])
                for name in SCORES
                if name in outputs
            }
            slope, intercept = lines["probabilities"]
            scores = expit(slope * _logits(scores) + intercept)
        threshold = result["thresholds"][finding] = choose_threshold(truth, scores, settings)
        result["validation"][finding] = _record(truth, scores, threshold)
    return result


def choose_threshold(truth: np.ndarray, scores: np.ndarray, settings: RadiographSettings) -> float:
    """The highest cut that reaches `target_sensitivity`, or else that with the best sensitivity
    plus specificity among those that keep `least_specificity`. It is 0.5 without both classes."""
    if len(set(truth)) < 2:
        return 0.5
    false_rates, true_rates, cuts = roc_curve(truth, scores, drop_intermediate=False)
    cuts[0] = 1.0  # in place of infinity: no image is called
    if settings.target_sensitivity:
        best = np.argmax(true_rates >= settings.target_sensitivity - 1e-9)
    else:
        allowed = false_rates <= 1 - settings.least_specificity + 1e-9
        merit = np.where(allowed, true_rates - false_rates, -np.inf)[1:]
        best = 1 + np.argmax(merit) if allowed[1] else np.intp(0)
    return float(cuts[best : best + 2].mean())  # midway to the next score below


def _record(truth: np.ndarray, scores: np.ndarray, threshold: float) -> dict[str, Any]:
    called = scores >= threshold
    return {
        "positives": int((truth == 1).sum()),
        "negatives": int((truth == 0).sum()),
        "true_calls": int(called[truth == 1].sum()),
        "false_calls": int(called[truth == 0].sum()),
        "auc": float(roc_auc_score(truth, scores)) if len(set(truth)) == 2 else None,
    }


def _logits(scores: np.ndarray) -> np.ndarray:
    return logit(np.clip(scores.astype(float), LOWEST_SCORE, 1 - LOWEST_SCORE))
