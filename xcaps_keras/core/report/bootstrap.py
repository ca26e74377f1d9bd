"""Statistics under a bootstrap of patients.

Each statistic is an array of draws: its value on the data, then on each resample; NaN where it is
undefined. One set of patients always gets the same resamples, so the difference of two statistics
is their paired difference. Rows that hold a NaN are left out of a statistic.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

RESAMPLES = 1000
_BLOCK_VALUES = 2**22

Draws = np.ndarray


@dataclass(frozen=True)
class Bootstrap:
    counts: np.ndarray  # [draw, patient]: how often each patient was drawn
    patient_of_row: np.ndarray

    @classmethod
    def over(cls, patients: ArrayLike, resamples: int = RESAMPLES) -> Self:
        """`patients` names the patient of each row."""
        names, patient_of_row = np.unique(np.asarray(patients, str), return_inverse=True)
        random = np.random.default_rng(0)
        counts = np.ones((1 + resamples, len(names)), np.uint8)
        for draw in counts[1:]:
            draw[:] = np.bincount(
                random.integers(len(names), size=len(names)), minlength=len(names)
            )
        return cls(counts, patient_of_row)

    def take(self, rows: ArrayLike) -> Self:
        """The same resamples, for the rows of a mask or a list of positions."""
        return type(self)(self.counts, self.patient_of_row[np.asarray(rows)])

    def total(self, values: ArrayLike) -> Draws:
        known = np.nan_to_num(np.asarray(values, float))
        by_patient = np.bincount(self.patient_of_row, known, self.counts.shape[1])
        patients = np.flatnonzero(by_patient)
        return self._in_blocks(lambda counts: counts[:, patients] @ by_patient[patients])

    def mean(self, values: ArrayLike) -> Draws:
        values = np.asarray(values, float)
        return divide(self.total(values), self.total(~np.isnan(values)))

    def auc(self, truth: ArrayLike, scores: ArrayLike) -> Draws:
        """The chance that a positive (1) outscores a negative (0), ties counting half."""
        truth, scores = _known_together(truth, scores)
        positives, negatives = np.flatnonzero(truth == 1), np.flatnonzero(truth == 0)
        negatives = negatives[np.argsort(scores[negatives])]
        below = np.searchsorted(scores[negatives], scores[positives], "left")
        up_to = np.searchsorted(scores[negatives], scores[positives], "right")

        def weighted_auc(counts: np.ndarray) -> Draws:
            positive = counts[:, self.patient_of_row[positives]]
            passed = np.zeros((len(counts), len(negatives) + 1))
            passed[:, 1:] = counts[:, self.patient_of_row[negatives]].cumsum(axis=1)
            wins = (positive * (passed[:, below] + passed[:, up_to])).sum(axis=1) / 2
            return divide(wins, positive.sum(axis=1) * passed[:, -1])

        return self._in_blocks(weighted_auc)

    def kappa(self, first: ArrayLike, second: ArrayLike) -> Draws:
        """Cohen's kappa with quadratic weights, from the moments of two whole-number ratings."""
        a, b = _known_together(first, second)
        by_chance = self.mean(a**2 + b**2) - 2 * self.mean(a) * self.mean(b)
        return 1 - divide(self.mean((a - b) ** 2), by_chance)

    def r_squared(self, truth: ArrayLike, predicted: ArrayLike) -> Draws:
        a, b = _known_together(truth, predicted)
        return 1 - divide(self.mean((a - b) ** 2), self._covariance(a, a))

    def correlation(self, first: ArrayLike, second: ArrayLike) -> Draws:
        a, b = _known_together(first, second)
        variances = np.abs(self._covariance(a, a) * self._covariance(b, b))
        return divide(self._covariance(a, b), np.sqrt(variances))

    def spearman(self, first: ArrayLike, second: ArrayLike) -> Draws:
        """Rank correlation. Resamples keep the ranks that the rows have in the whole data."""
        pair = _known_together(first, second)
        return self.correlation(*(rankdata(values, nan_policy="omit") for values in pair))

    def _covariance(self, a: np.ndarray, b: np.ndarray) -> Draws:
        return self.mean(a * b) - self.mean(a) * self.mean(b)

    def _in_blocks(self, statistic: Callable[[np.ndarray], Draws]) -> Draws:
        # All draws at once would take gigabytes on a table of CheXpert's size.
        step = 1 + _BLOCK_VALUES // max(len(self.patient_of_row), 1)
        starts = range(0, len(self.counts), step)
        return np.concatenate([statistic(self.counts[start : start + step]) for start in starts])


def divide(numerator: Draws, denominator: Draws) -> Draws:
    """NaN where the denominator is zero, or only rounding error."""
    return numerator / np.where(np.abs(denominator) > 1e-12, denominator, np.nan)


def differences(first: Mapping[str, Draws], second: Mapping[str, Draws]) -> dict[str, Draws]:
    """First less second, for the metrics that both have and whose draws are paired."""
    paired = (name for name in first if name in second and name != "calibration_error")
    return {name: first[name] - second[name] for name in paired}


def summarise(tree: Any) -> Any:
    """Replace all draws in nested dicts and lists by their value and 95% percentile interval."""
    if isinstance(tree, dict):
        return {key: summarise(branch) for key, branch in tree.items()}
    if isinstance(tree, list):
        return [summarise(branch) for branch in tree]
    if not isinstance(tree, np.ndarray):
        return tree
    if np.isnan(tree[0]):
        return {"value": None, "low": None, "high": None}
    figures = np.round([tree[0], *np.nanpercentile(tree, [2.5, 97.5])], 10).tolist()
    return dict(zip(("value", "low", "high"), figures, strict=True))


def _known_together(first: ArrayLike, second: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    a, b = np.asarray(first, float), np.asarray(second, float)
    unknown = np.isnan(a + b)
    return np.where(unknown, np.nan, a), np.where(unknown, np.nan, b)
