"""Curves from concept scores to an outcome, which hold up when there are few nodules."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from xcaps_keras.core.schema import Scale
from xcaps_keras.nodules.model.curve_fit import fit_curves
from xcaps_keras.nodules.model.curves import Curves

_RIDGES = (0.03, 0.1, 0.3, 1.0, 3.0)
_STIFFNESS_A_RIDGE = 10
_BORROWED_SHARES = (0.0, 0.5, 0.8)
_BORROWING_BONUS = 2.0  # in log-likelihood: where the outcomes can't decide, the ratings do
_INNER_FOLDS = 4

Choice = tuple[float, float]  # a ridge, and the share that is borrowed


def fit_outcome_curves(
    scores: np.ndarray,
    outcomes: np.ndarray,
    patients: pd.Series,
    scales: Mapping[str, Scale],
    rated: Curves | None,
) -> Curves:
    """Curves of their own, mixed with the `rated` ones, which many more nodules have shaped.

    Cross-validation by patient chooses how flat the former are, and how much is borrowed.
    """
    losses: dict[Choice, float] = defaultdict(float)
    folds = min(_INNER_FOLDS, patients.nunique())
    for known, held in GroupKFold(folds).split(scores, groups=patients) if folds > 1 else ():
        for choice, curves in _choices(scores[known], outcomes[known], scales, rated).items():
            logs = log_softmax(curves.logits(scores[held]), axis=1)
            losses[choice] -= logs[np.arange(len(held)), outcomes[held]].sum()
    best = min(
        losses,
        key=lambda each: losses[each] - _BORROWING_BONUS * each[1],
        default=(max(_RIDGES), 0.0),
    )
    return _choices(scores, outcomes, scales, rated, best[:1])[best]


def _choices(
    scores: np.ndarray,
    outcomes: np.ndarray,
    scales: Mapping[str, Scale],
    rated: Curves | None,
    ridges: Sequence[float] = _RIDGES,
) -> dict[Choice, Curves]:
    rescaled = None if rated is None else _rescaled(rated, scores, outcomes)
    choices = {}
    for ridge in ridges:
        targets, stiffness = np.eye(2)[outcomes], _STIFFNESS_A_RIDGE * ridge
        own = fit_curves(
            scores, targets, scales, stiffness=stiffness, ridge=ridge, roughly=len(ridges) > 1
        )
        other = rescaled or own
        for share in _BORROWED_SHARES:
            points = own.points + share * (other.points - own.points)
            choices[ridge, share] = Curves(
                own.scales, points, own.bias + share * (other.bias - own.bias)
            )
    return choices


def _rescaled(rated: Curves, scores: np.ndarray, outcomes: np.ndarray) -> Curves | None:
    """The same shapes, as steep as the outcomes bear out; None if they point the other way."""
    if outcomes.min() == outcomes.max():
        return None
    unit = Curves.of_heights(rated.scales, rated.heights, np.zeros(2))
    fitted = LogisticRegression().fit(np.diff(unit.logits(scores)), outcomes)
    slope, shift = fitted.coef_.item(), fitted.intercept_.item()
    if slope <= 0:
        return None
    curves = Curves(unit.scales, slope * unit.points, np.array([-shift, shift]) / 2)
    return curves.measured_from(curves.contributions(np.median(scores, axis=0)))
