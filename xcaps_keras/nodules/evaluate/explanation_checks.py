"""Per-nodule measures of whether a model's explanations and confidence can be trusted."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from xcaps_keras.core.report.metrics import round_half_up
from xcaps_keras.core.schema import FOLDS, MALIGNANCY, MALIGNANCY_LEVELS, SIZE

# Imitations of other scanner settings: how much of its detail is added to a slice, and noise in HU.
SCANNER_CHANGES = {"noise": (0.0, 100.0), "sharpening": (1.5, 50.0)}
STEADY_WITHIN = 0.3


def check_outputs(
    outputs: Mapping[str, np.ndarray], nodules: pd.Index, readings: pd.DataFrame
) -> pd.DataFrame:
    """A row per nodule, with a column for each check that the model's outputs allow."""
    sets = outputs["prediction_set"].astype(bool)
    checks = {
        "spread": outputs["spread"],
        "set_size": sets.sum(axis=1),
        "set_coverage": (sets * _reader_shares(readings).loc[nodules].to_numpy()).sum(axis=1),
    }
    if "contributions" in outputs:
        rebuilt = outputs["bias"] + outputs["contributions"].sum(axis=1, dtype=float)
        checks["logit_error"] = np.abs(rebuilt - outputs["logits"]).max(axis=1)
    if "segmentation" in outputs and "outline" in outputs:
        checks["dice"] = dice(outputs["segmentation"] >= 0.5, outputs["outline"] >= 0.5)
    return pd.DataFrame(checks, index=nodules, dtype=float)


def _reader_shares(readings: pd.DataFrame) -> pd.DataFrame:
    """The chance that a reader drawn at random gave each malignancy level, by nodule."""
    levels = round_half_up(readings[MALIGNANCY]).astype(int)
    shares = pd.get_dummies(levels).groupby(readings["nodule"]).mean()
    return shares.reindex(columns=MALIGNANCY_LEVELS, fill_value=0.0)


def dice(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Of boolean masks [n, rows, columns]; NaN where no reader drew."""
    shared, mine, theirs = (mask.sum(axis=(1, 2)) for mask in (predicted & true, predicted, true))
    return 2 * shared / np.where(theirs > 0, mine + theirs, np.nan)


def recover_from_concepts(
    concepts: pd.DataFrame, malignancy: pd.Series, patients: pd.Series
) -> pd.Series:
    """The model's malignancy as a linear function of its own concept scores gives it.

    A capsule holds more than its length, and what this misses is what the scores don't show.
    Each patient's values come from a fit on other patients, and no label is used.
    """
    if patients.nunique() < FOLDS:
        return pd.Series(np.nan, index=concepts.index)
    if SIZE in concepts:
        concepts = concepts.assign(**{SIZE: np.log(concepts[SIZE])})
    recovered = cross_val_predict(
        LinearRegression(), concepts, malignancy, groups=patients, cv=GroupKFold(FOLDS)
    )
    return pd.Series(recovered, index=concepts.index)


def correct_in_turn(
    outputs: Mapping[str, np.ndarray], all_corrected: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Malignancy and `p_malignant` [n, concept], with each concept and those before it corrected.

    A contribution depends on its own concept alone, so two predictions give every step exactly.
    The last step is the model's own answer.
    """
    changes = np.cumsum(all_corrected["contributions"] - outputs["contributions"], axis=1)
    shares = softmax(outputs["logits"][:, None] + changes, axis=-1)
    shares[:, -1] = all_corrected["distribution"]
    return shares @ np.array(MALIGNANCY_LEVELS), shares @ np.array([0, 0, 0.5, 1, 1])


def move_centre(image: np.ndarray, spacing: tuple[float, float], by_mm: np.ndarray) -> np.ndarray:
    """Pad one side of each axis, so that the centre moves with no blur from interpolation."""
    pixels = np.round(2 * by_mm / spacing).astype(int)
    return np.pad(image, [(max(-count, 0), max(count, 0)) for count in pixels], mode="edge")
