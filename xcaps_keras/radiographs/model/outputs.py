"""What a radiograph model answers, and the last step to it: calibrating and averaging its folds.

`xp` is NumPy, or `keras.ops` where a SavedModel takes the same step.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xcaps_keras.radiographs.settings import RadiographSettings

Arrays = dict[str, np.ndarray]
Calibration = Mapping[str, Any]  # a fold's, as its summary holds it

SCORES = ("probabilities", "coarse", "fine")
LOWEST_SCORE = 1e-6  # and the distance of the highest from 1, so that logits are finite
LOCATIONS = ("maps", "boxes", "box_scores", "peaks")
MEANINGS = {
    "probabilities": "0..1 for each finding; distilled, if the model has two levels",
    "coarse": "0..1 for each finding, from the whole image",
    "fine": "0..1 for each finding, from its own crop",
    "maps": "0..1 for each finding, stretched over the whole image",
    "boxes": "x, y, width and height in the input's pixels, by finding; zeros pad the list",
    "box_scores": "the finding's probability times the map's peak in the box",
    "peaks": "x and y of the map's peak in each box, in the input's pixels",
    "unfamiliar": "1 if the image is no upright frontal chest radiograph with bone bright, else 0",
}


def at_level(name: str, level: int) -> str:
    return f"level{level}_{name}"


def of_folds(name: str) -> str:
    """The name of uncalibrated scores [image, fold, finding]."""
    return f"fold_{name}"


def without_maps(outputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values for name, values in outputs.items() if not name.endswith("maps")}


def is_picture(images: Any, xp: Any = np) -> Any:
    """False for a prepared image of one grey level, which gets no score."""
    return xp.max(images, axis=(1, 2, 3)) > 0


def calibrated(
    raw: Mapping[str, Any],
    findings: Sequence[str],
    calibrations: Sequence[Calibration],
    xp: Any = np,
) -> dict[str, Any]:
    """Each kind of score [image, finding]: through each fold's Platt line, then averaged."""
    scores = {name: raw[of_folds(name)] for name in SCORES if of_folds(name) in raw}
    if calibrations and all("platt" in each for each in calibrations):
        for name, values in scores.items():
            lines = [[each["platt"][x][name] for x in findings] for each in calibrations]
            slopes, intercepts = np.moveaxis(np.array(lines, np.float32), -1, 0)
            values = xp.clip(values, LOWEST_SCORE, 1 - LOWEST_SCORE)
            logits = xp.log(values / (1 - values)) * slopes + intercepts
            scores[name] = 1 / (1 + xp.exp(-xp.clip(logits, -80, -np.log(LOWEST_SCORE).item())))
    return {name: xp.mean(values, axis=1) for name, values in scores.items()}


def finished(
    raw: Mapping[str, Any],
    settings: RadiographSettings,
    calibrations: Sequence[Calibration],
    xp: Any = np,
) -> dict[str, Any]:
    """Scores, maps and boxes, from what the graph gave."""
    outputs = calibrated(raw, settings.findings, calibrations, xp)
    for level in settings.levels:
        outputs |= {at_level(name, level): raw[at_level(name, level)] for name in LOCATIONS}
        name = at_level("box_scores", level)
        outputs[name] = outputs["probabilities"][..., None] * raw[name]
    return outputs | {name: outputs[at_level(name, settings.default_level)] for name in LOCATIONS}


def joined(batches: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
