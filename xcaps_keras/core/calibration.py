"""Platt scaling: a line through a model's log odds that makes them those of true probabilities."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit

_SLOPE_PENALTY = 2.0  # a normal prior of deviation 0.5 on the slope's logarithm


def fit_platt(
    truth: np.ndarray, scores: np.ndarray, surest: float = 1e-6, caution: float = 1.0
) -> tuple[float, float]:
    """The slope and intercept, for `scores` that are kept `surest` away from 0 and 1.

    The slope is positive, so cases keep their order. The intercept has no prior, which would
    overstate a rare finding. With one class, nothing changes. `caution` weighs all that holds the
    slope back.
    """
    positives, negatives = (truth == 1).sum(), (truth == 0).sum()
    if not (positives and negatives):
        return 1.0, 0.0
    # Platt's softened labels, which keep a perfect ranking from claiming certainty.
    doubts = caution / (np.where(truth == 1, positives, negatives) + 2 * caution)
    wanted = np.where(truth == 1, 1 - doubts, doubts)
    logits = logit(np.clip(scores.astype(float), surest, 1 - surest))

    def loss(line: np.ndarray) -> float:
        fitted = np.exp(line[0]) * logits + line[1]
        prior = caution * _SLOPE_PENALTY * line[0] ** 2
        return np.sum(np.logaddexp(0, fitted) - wanted * fitted) + prior

    log_slope, intercept = minimize(loss, np.zeros(2)).x
    return float(np.exp(log_slope)), float(intercept)
