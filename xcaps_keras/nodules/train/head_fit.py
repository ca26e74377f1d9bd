"""Fitting a network's curve head to the training nodules, before and after the network learns."""

import keras
import numpy as np

from xcaps_keras.nodules.data.samples import NoduleSamples
from xcaps_keras.nodules.model.curve_fit import fit_curves
from xcaps_keras.nodules.model.xcaps import HEAD
from xcaps_keras.nodules.settings import NoduleSettings

_RATED_WEIGHT = 9
_NODULES, _STIFFNESS, _RIDGE = 1000, 7.0, 12.0  # the penalties, as against that many nodules


def fit_head(
    network: keras.Model,
    settings: NoduleSettings,
    samples: NoduleSamples,
    indices: np.ndarray,
    predicted: np.ndarray | None = None,
) -> None:
    """Fit to the readers' concepts and, where given, to the network's own `predicted` scores.

    The readers' count most. A predicted score holds traces of the other concepts, so a curve that
    is fitted to predictions alone takes their credit, and misleads a user who corrects one.
    """
    rated = samples.scores[indices]
    if predicted is None:
        middles = np.mean(list(settings.concepts.values()), axis=1)
        versions = [(np.where(np.isnan(rated), middles, rated), 1.0)]
    else:
        corrected = np.where(np.isnan(rated), predicted, rated)
        versions = [(predicted, 1.0), (corrected, _RATED_WEIGHT * settings.correction_weight)]
    trust = samples.columns["trust"][indices]
    weights = np.concatenate([trust * weight for _, weight in versions])
    curves = fit_curves(
        np.concatenate([scores for scores, _ in versions]),
        np.tile(samples.columns["distribution"][indices], (len(versions), 1)),
        settings.concepts,
        weights / weights.sum() * _NODULES,
        stiffness=_STIFFNESS,
        ridge=_RIDGE,
        score_weight=settings.score_weight,
    )
    network.get_layer(HEAD).set_curves(curves.heights, curves.bias)
