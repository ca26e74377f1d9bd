"""From scores on labelled images to probabilities, and to thresholds that are set together."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from xcaps_keras.core.calibration import fit_platt
from xcaps_keras.radiographs.model.calls import NEVER
from xcaps_keras.radiographs.model.outputs import SCORES, calibrated, of_folds
from xcaps_keras.radiographs.settings import RadiographSettings
from xcaps_keras.radiographs.wording import FEW_POSITIVES

_SUSPECTED = 1 / 5  # the share of images with a finding, where a reader has reason to look for it
_MOST_ENRICHED = 5  # times its share of all images
_COLLAPSED_SPREAD = 1e-3
_STEP = 1e-4  # past an image's probability, so that rounding doesn't decide its call


def calibrate(
    raw: Mapping[str, np.ndarray], targets: np.ndarray, settings: RadiographSettings
) -> list[dict[str, Any]]:
    """Each fold's calibration. `targets` are [image, finding], with NaN for an unknown label."""
    scores, findings = raw[of_folds("probabilities")], settings.findings
    folds: list[dict[str, Any]] = [
        {"collapsed": bool(len(each) > 1 and np.ptp(each, axis=0).max() < _COLLAPSED_SPREAD)}
        for each in scores.swapaxes(0, 1)
    ]
    for place, fold in enumerate(folds if settings.calibrate else ()):
        fold["platt"] = {
            finding: {
                name: fit_platt(*_known(targets[:, index], raw[of_folds(name)][:, place, index]))
                for name in SCORES
                if of_folds(name) in raw
            }
            for index, finding in enumerate(findings)
        }
    probabilities = calibrated(raw, findings, folds)["probabilities"]
    calls = fit_calls(probabilities, targets, settings, shared=len(folds) > 1)
    return [fold | calls for fold in folds]


def fit_calls(
    probabilities: np.ndarray,
    targets: np.ndarray,
    settings: RadiographSettings,
    normals: Sequence[np.ndarray] | None = None,
    *,
    shared: bool = False,
) -> dict[str, Any]:
    """The thresholds, and how each did. `normals` marks each hospital's normal images; by default
    they are all those without a positive label. `shared` says that several folds get this fit."""
    cases = [_known(*each) for each in zip(targets.T, probabilities.T, strict=True)]
    cuts = np.array([choose_threshold(*case, settings) for case in cases])
    if settings.normal_call_share and not settings.target_sensitivity:
        cuts[[not can_judge(*case) for case in cases]] = NEVER
        for normal in normals or [is_normal(targets)]:
            cuts = _raised_together(cuts, probabilities[normal], settings.normal_call_share)
    records = (
        _record(*case, cut) | {"shared": shared} for case, cut in zip(cases, cuts, strict=True)
    )
    return {
        "thresholds": dict(zip(settings.findings, cuts.tolist(), strict=True)),
        "validation": dict(zip(settings.findings, records, strict=True)),
    }


def is_normal(targets: np.ndarray) -> np.ndarray:
    return ~(targets == 1).any(axis=1) & (targets == 0).any(axis=1)


def can_judge(truth: np.ndarray, scores: np.ndarray) -> bool:
    """Whether most calls are right at the threshold that finds half of the cases.

    Among all images, most calls of a rare finding are wrong even for a good model. So it is judged
    as among the images on which a reader suspects it. One with few positives gets no such credit.
    """
    if len(set(truth)) < 2:
        return False
    false_rates, true_rates, _ = roc_curve(truth, scores, drop_intermediate=False)
    half = np.argmax(true_rates >= 0.5)
    suspected = min(_SUSPECTED, _MOST_ENRICHED * truth.mean())
    share = max(truth.mean(), suspected if truth.sum() >= FEW_POSITIVES else 0)
    return bool(share * true_rates[half] >= (1 - share) * false_rates[half])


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


def _raised_together(cuts: np.ndarray, normal: np.ndarray, share: float) -> np.ndarray:
    """Let each finding call the same number of `normal` images at most: the highest number that
    leaves no more than `share` of them with any call. A clear finding then keeps more cases."""
    rungs = np.vstack([cuts, np.maximum(cuts, np.sort(normal.astype(float), axis=0) + _STEP)])
    findings = np.arange(len(cuts))

    def after(turns: int) -> np.ndarray:  # in a turn, one finding gives up one image
        return rungs[(turns + findings) // len(cuts), findings]

    def is_enough(turns: int) -> bool:
        return bool((normal >= after(turns)).any(axis=1).sum() <= share * len(normal))

    return after(bisect_left(range(normal.size), True, key=is_enough))


def _known(truth: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return truth[~np.isnan(truth)], scores[~np.isnan(truth)].astype(float)


def _record(truth: np.ndarray, scores: np.ndarray, threshold: float) -> dict[str, Any]:
    called = scores >= threshold
    return {
        "positives": int((truth == 1).sum()),
        "negatives": int((truth == 0).sum()),
        "true_calls": int(called[truth == 1].sum()),
        "false_calls": int(called[truth == 0].sum()),
        "auc": float(roc_auc_score(truth, scores)) if len(set(truth)) == 2 else None,
    }
