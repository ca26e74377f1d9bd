"""What a nodule model has to beat: a constant, a ruler, and a radiologist."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression

from xcaps_keras.core.report.metrics import round_half_up, within_one
from xcaps_keras.core.schema import MALIGNANCY, SIZE
from xcaps_keras.ct.table import UNDECIDED


def is_malignant(score: pd.Series) -> pd.Series:
    """1 above a score of 3 and 0 below it; NaN at 3, which is neither."""
    decided = score.notna() & ~np.isclose(score, UNDECIDED)
    return (score > UNDECIDED).astype(float).where(decided)


def constant_guess(
    training: pd.DataFrame, test: pd.DataFrame, scores: Sequence[str]
) -> pd.DataFrame:
    """Each score's median, the constant with the lowest MAE, and the commoner class."""
    commoner = float(is_malignant(training[MALIGNANCY]).mean() > 0.5)
    guess = dict(training.filter(scores).median(), p_malignant=commoner)
    return pd.DataFrame(guess, index=test.index)


def safest_rating(
    training: pd.DataFrame, test: pd.DataFrame, scores: Sequence[str], rounded: bool = True
) -> pd.DataFrame:
    """Each score's constant with the highest ±1 accuracy, which is often not its median."""
    guess = {}
    for score, values in training.filter(scores).items():
        counts = values.value_counts().sort_index()
        given = counts.index.to_numpy(float)
        # The best reach can always be moved up until it begins at a score.
        tried = (round_half_up(given) if rounded else given) + 1
        hits = [within_one(given, each, rounded) @ counts for each in tried]
        guess[score] = tried[np.argmax(hits)] if hits else np.nan
    return pd.DataFrame(guess, index=test.index)


def diameter_alone(training: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """Linear and logistic regression on the log of the outline's diameter; NaN without one."""
    guess = pd.DataFrame(np.nan, index=test.index, columns=[MALIGNANCY, "p_malignant"])
    training, test = training.dropna(subset=SIZE), test.dropna(subset=SIZE)
    classes = is_malignant(training[MALIGNANCY]).dropna()
    if classes.nunique() < 2 or test.empty:
        return guess
    known, asked = np.log(training[[SIZE]]), np.log(test[[SIZE]])
    linear = LinearRegression().fit(known, training[MALIGNANCY])
    logistic = LogisticRegression().fit(known.loc[classes.index], classes)
    guess.loc[test.index, MALIGNANCY] = linear.predict(asked).clip(1, 5)
    guess.loc[test.index, "p_malignant"] = logistic.predict_proba(asked)[:, 1]
    return guess


def other_readers_mean(readings: pd.DataFrame, score: str) -> pd.Series:
    """For each reading, the mean score of its nodule's other readers; NaN if there are none."""
    by_nodule = readings.groupby("nodule")[score]
    others = by_nodule.transform("count") - 1
    return (by_nodule.transform("sum") - readings[score]) / others.where(others > 0)
