"""Metrics of ratings and of yes-or-no calls, which both tasks use. NaN marks unknown truth."""

from typing import Any

import numpy as np
import pandas as pd

from xcaps_keras.core.report.bootstrap import Bootstrap, Draws, divide

CALIBRATION_BINS = 10

Scores = dict[str, Draws]


def round_half_up(values: Any) -> Any:
    return (values + 0.5) // 1


def within_one(truth: Any, predicted: Any, rounded: bool = True) -> Any:
    """1 or 0 for each pair of scores, and NaN where one is unknown."""
    gap = abs(round_half_up(truth) - round_half_up(predicted) if rounded else truth - predicted)
    return np.where(np.isnan(gap), np.nan, gap <= 1 + 1e-9)


def rating_scores(bootstrap: Bootstrap, truth: pd.Series, predicted: pd.Series) -> Scores:
    return {
        "mae": bootstrap.mean((truth - predicted).abs()),
        "within_one": bootstrap.mean(within_one(truth, predicted)),
        "kappa": bootstrap.kappa(round_half_up(truth), round_half_up(predicted)),
    }


def detection_scores(
    bootstrap: Bootstrap, truth: pd.Series, scores: pd.Series, called: pd.Series
) -> Scores:
    truth = truth.where(scores.notna())
    right = truth == called.astype(float)
    return {
        "auc": bootstrap.auc(truth, scores),
        "accuracy": bootstrap.mean(right.where(truth.notna())),
        "sensitivity": bootstrap.mean(right.where(truth == 1)),
        "specificity": bootstrap.mean(right.where(truth == 0)),
    }


def calibration_bin(probability: pd.Series) -> pd.Series:
    return (probability * CALIBRATION_BINS // 1).clip(upper=CALIBRATION_BINS - 1)


def calibration_scores(bootstrap: Bootstrap, truth: pd.Series, probability: pd.Series) -> Scores:
    error, bins = probability - truth, calibration_bin(probability)
    totals = [bootstrap.total(error.where(bins == index)) for index in range(CALIBRATION_BINS)]
    gaps = divide(np.array(totals), bootstrap.total(error.notna()))
    return {"brier": bootstrap.mean(error**2), "calibration_error": _sum_of_sizes(gaps)}


def _sum_of_sizes(gaps: np.ndarray) -> Draws:
    """Draws whose percentiles bound the true sum of |gap|, from `gaps` [bin, draw].

    Noise adds to a sum of sizes, so its own resamples lie too high. The truth is above the
    estimate by at most the noise's signed sum, and below it by at most the sum of the noise's
    sizes. Half the draws stand for each bound.
    """
    noise = gaps - gaps[:, :1]
    above, below = np.abs(np.sign(gaps[:, 0]) @ noise), np.abs(noise).sum(axis=0)
    moves = np.where(np.arange(gaps.shape[1]) % 2, above, -below)
    return np.clip(np.abs(gaps[:, 0]).sum() + moves, 0, 1)


def mean_of_defined(statistics: list[Draws]) -> Draws:
    """The mean of the statistics that the data defines, such as the findings with two classes."""
    defined = [draws for draws in statistics if not np.isnan(draws[0])]
    return np.mean(defined or statistics, axis=0)
