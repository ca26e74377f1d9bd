"""What a nodule model learns after its weights: from validation patients, and for look-up."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xcaps_keras.core.calibration import fit_platt
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import atomic
from xcaps_keras.core.schema import MALIGNANCY
from xcaps_keras.ct.table import UNDECIDED, NoduleTable
from xcaps_keras.nodules.data.samples import NoduleSamples
from xcaps_keras.nodules.model.graph import SUREST
from xcaps_keras.nodules.model.predictor import CAPSULES_FILE, Arrays, NoduleModel

COVERAGE = 0.9
_NODULES_AT_ONCE = 256
_FEWEST = 20
# The readers' mean is far more certain than one reader, so the true slope is near 3, and not 1.
_PLATT_CAUTION = 0.15
_COLLAPSED_BELOW = 0.01  # standard deviation of a predicted score


def calibrate(model: NoduleModel, table: NoduleTable, ids: Sequence[str]) -> dict[str, Any]:
    predictions = model.predict_table(table, ids)
    if predictions.frame.empty:
        raise InputError(f"No validation nodule could be read: {predictions.failures[0]}")
    outputs = predictions.outputs
    rows = {nodule: row for row, nodule in enumerate(predictions.frame["nodule"])}
    readings = table.readings[table.readings["nodule"].isin(rows)]
    owners = readings["nodule"].map(rows).to_numpy()
    levels = np.floor(readings[MALIGNANCY].to_numpy() + 0.5).astype(int) - 1
    # Saturated capsules can still turn, so the score may vary while no concept does.
    spreads = [
        outputs[name].std(axis=0).max() for name in (MALIGNANCY, "concepts") if name in outputs
    ]
    calibration: dict[str, Any] = {
        "collapsed": bool(len(rows) > 1 and min(spreads) < _COLLAPSED_BELOW),
        "set_threshold": conformal_threshold(outputs["distribution"][owners, levels], owners),
    }
    nodules = table.nodules.loc[list(rows)]
    decided = ~np.isclose(nodules[MALIGNANCY], UNDECIDED)
    # A single reader's call is noisier than the readers' mean, which is what is calibrated to.
    chosen = nodules["cohort"].to_numpy() if nodules["cohort"].sum() >= _FEWEST else decided
    malignant = nodules[MALIGNANCY].to_numpy()[chosen] > UNDECIDED
    line = fit_platt(malignant, outputs["p_malignant"][chosen], SUREST, _PLATT_CAUTION)
    calibration["platt"] = list(line)
    if model.curves is not None:
        # Not the mean: a few calcified nodules drag it, so that every other one would seem raised.
        typical = model.curves.contributions(np.median(outputs["concepts"], axis=0))
        calibration["typical_contributions"] = typical.tolist()
    elif "contributions" in outputs:
        calibration["typical_contributions"] = outputs["contributions"].mean(axis=0).tolist()
    return calibration


def conformal_threshold(probabilities: np.ndarray, owners: np.ndarray) -> float:
    """The probability from which a level joins the set, so that sets cover a random reader.

    `probabilities` are those given to each reading's score, and `owners` number their nodules.
    Nodules, not readings, are exchangeable: each weighs 1, as does the nodule yet to come.
    """
    order = np.argsort(probabilities, kind="stable")
    weights = 1 / np.bincount(owners)[owners]
    may_miss = (1 - COVERAGE) * (weights.sum() + 1) - 1 + 1e-9
    if may_miss < 0:
        return 0.0
    return float(probabilities[order][np.searchsorted(weights[order].cumsum(), may_miss, "right")])


def predict_samples(model: NoduleModel, samples: NoduleSamples, indices: np.ndarray) -> Arrays:
    """The `capsules` and `concepts` of training samples."""
    batches = []
    for part in np.array_split(indices, -(-len(indices) // _NODULES_AT_ONCE)):
        images, masks = zip(*samples.read(part), strict=True)
        outputs = model.predict(images, samples.columns["spacing"][part], masks, checked=True)
        batches.append((outputs["capsules"], outputs["concepts"]))
    capsules, concepts = map(np.concatenate, zip(*batches, strict=True))
    return {"capsules": capsules, "concepts": concepts}


def store_capsules(nodules: Sequence[str], capsules: np.ndarray, folder: Path) -> None:
    """Keep the training nodules' capsules, so that `explain` can show similar ones."""
    with atomic(folder / CAPSULES_FILE) as scratch:
        np.savez_compressed(
            scratch, nodules=np.array(nodules, str), capsules=capsules.astype(np.float16)
        )
