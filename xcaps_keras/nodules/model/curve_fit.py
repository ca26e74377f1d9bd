"""Fitting the curves from concept scores to ratings, or to an outcome."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from xcaps_keras.core.schema import SIZE, Scale
from xcaps_keras.nodules.model.curves import CONTROL_POINTS, Curves, directions_of, point_shares

_BOUNDS = {1: (0, None), -1: (None, 0), 0: (None, None)}
_SCORE_BEND = 0.2
_SIZE_STIFFER = 100
_SIZE_RIDGE = 0.03  # else the slope is infinite where size alone sorts a small study


def fit_curves(
    scores: np.ndarray,
    targets: np.ndarray,
    scales: Mapping[str, Scale],
    weights: np.ndarray | None = None,
    *,
    stiffness: float = 1.0,
    ridge: float = 0.1,
    score_weight: float = 0.0,
    roughly: bool = False,
) -> Curves:
    """The curves by which `scores` [n, concept] best give the distributions `targets` [n, level].

    The loss is the weighted sum of the cross-entropy and of `score_weight` times the expected
    level's error. `stiffness` penalises a curve's bends and `ridge` its slopes, so that it stays
    plain where there are few nodules. Contributions are measured from the median `scores`.
    A fit that is made `roughly` takes half the time, and is good enough to compare penalties.
    """
    weights = np.ones(len(scores)) if weights is None else np.asarray(weights, float)
    shares = point_shares(scores, scales, CONTROL_POINTS)
    # The unknowns are the rises from each control point to the next, which bounds can hold.
    features = shares[..., :0:-1].cumsum(axis=-1)[..., ::-1].reshape(len(scores), -1)
    centred = features - np.average(features, 0, weights)
    levels = targets.shape[1]
    steps = np.arange(levels) - (levels - 1) / 2
    bends = np.diff(np.eye(CONTROL_POINTS - 1), axis=0)
    # Most concepts grow with size, and would take the credit for it among the few large nodules.
    # So size's curve is kept nearly straight, and its slope alone is nearly free.
    is_size = np.array([name == SIZE for name in scales])
    penalty = np.kron(np.diag(np.where(is_size, _SIZE_STIFFER, 1)), stiffness * bends.T @ bends)
    penalty += np.diag(np.repeat(np.where(is_size, _SIZE_RIDGE, ridge), CONTROL_POINTS - 1))

    def loss_and_gradient(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        rises, bias = unknowns[:-levels], unknowns[-levels:]
        logs = log_softmax(bias + np.outer(centred @ rises, steps), axis=1)
        predicted = np.exp(logs)
        expected = predicted @ steps
        error = expected - targets @ steps
        distance = np.hypot(error, _SCORE_BEND)
        losses = score_weight * distance - (targets * logs).sum(axis=1)
        pull = (score_weight * error / distance)[:, None] * predicted * (steps - expected[:, None])
        by_logit = weights[:, None] * (predicted - targets + pull)
        by_rise = centred.T @ (by_logit @ steps) + penalty @ rises
        loss = weights @ losses + rises @ penalty @ rises / 2
        return loss, np.concatenate([by_rise, by_logit.sum(axis=0)])

    signs = [*np.repeat(directions_of(scales), CONTROL_POINTS - 1), *[0] * levels]
    bounds = [_BOUNDS[sign] for sign in signs]
    # The valley is so flat that SciPy's own tolerances stop wherever a rounding error has led.
    options = {} if roughly else {"ftol": 1e-14, "gtol": 1e-7}
    start = np.zeros(len(bounds))
    best = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options=options).x
    heights = np.pad(best[:-levels].reshape(len(scales), -1), ((0, 0), (1, 0))).cumsum(axis=1)
    average = np.average((shares * heights).sum(axis=-1), 0, weights)
    curves = Curves.of_heights(scales, heights - average[:, None], best[-levels:])
    return curves.measured_from(curves.contributions(np.median(scores, axis=0)))
