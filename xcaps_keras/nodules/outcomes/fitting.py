"""What a fold learns from proven outcomes: curves from its concepts, and size alone beside them."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from xcaps_keras.core.runs import Run
from xcaps_keras.core.schema import Scale
from xcaps_keras.ct.outcome_column import OUTCOME
from xcaps_keras.ct.table import NoduleTable
from xcaps_keras.nodules.model.curves import Curves
from xcaps_keras.nodules.outcomes.curves import fit_outcome_curves
from xcaps_keras.nodules.outcomes.predictions import DIAMETER, predict_cases

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel

logger = logging.getLogger(__name__)

FEWEST_OF_A_CLASS = 3


def outcome_calibration(
    model: "NoduleModel", table: NoduleTable, nodules: Sequence[str]
) -> dict[str, Any]:
    """What a fold that learned ratings adds to its calibration, if there are outcomes too."""
    if not (table.has_outcomes and model.concepts):
        return {}
    truth = table.nodules.loc[list(nodules)].dropna(subset=OUTCOME)
    if not can_be_fitted(truth[OUTCOME]):
        logger.warning(
            "This fold has fewer than %d benign or malignant outcomes to learn from, so it "
            "predicts ratings alone.",
            FEWEST_OF_A_CLASS,
        )
        return {}
    predicted = predict_cases(model, table, list(truth.index)).frame
    return fit_outcome(predicted, truth, model.concepts, model.curves)


def can_be_fitted(outcomes: pd.Series) -> bool:
    return bool(min((outcomes == 0).sum(), (outcomes == 1).sum()) >= FEWEST_OF_A_CLASS)


def fit_outcome(
    predicted: pd.DataFrame,
    truth: pd.DataFrame,
    scales: Mapping[str, Scale],
    rated: Curves | None = None,
) -> dict[str, Any]:
    """`predicted` has the nodules to learn from, and `truth` their patients and outcomes.

    `rated` are the model's curves to malignancy, where it has any.
    """
    truth = truth.loc[predicted.index]
    curves = fit_outcome_curves(
        predicted[list(scales)].to_numpy(float),
        truth[OUTCOME].to_numpy(int),
        truth["patient"],
        scales,
        rated,
    )
    return {
        "outcome_curves": curves.to_json(),
        # For calibrated probabilities, this gives the highest sum of sensitivity and specificity.
        "outcome_threshold": float(truth[OUTCOME].mean()),
        "outcome_size": fit_size(predicted[DIAMETER], truth[OUTCOME]),
    }


def fit_size(diameters_mm: pd.Series, outcomes: pd.Series) -> list[float] | None:
    """The slope and intercept of a logistic regression on the log diameter, if one is possible."""
    known = diameters_mm.notna()
    if outcomes[known].nunique() < 2:
        return None
    fitted = LogisticRegression(C=100).fit(np.log(diameters_mm[known]).to_frame(), outcomes[known])
    return [fitted.coef_.item(), fitted.intercept_.item()]


def size_chance(diameters_mm: pd.Series, fit: Sequence[float] | None) -> pd.Series:
    slope, intercept = fit or (np.nan, np.nan)
    return expit(slope * np.log(diameters_mm) + intercept)


def learned_outcomes(run: Run) -> bool:
    return all(
        "outcome_curves" in run.summary(fold)["calibration"] for fold in run.finished_folds()
    )


def outcome_chance(
    calibrations: Sequence[Mapping[str, Any]], predicted: pd.DataFrame
) -> np.ndarray:
    """`p_outcome` as these folds together give it, from predicted concept scores."""
    curves = Curves.mean([Curves.from_json(each["outcome_curves"]) for each in calibrations])
    return softmax(curves.logits(predicted[list(curves.scales)]), axis=1)[:, 1]
