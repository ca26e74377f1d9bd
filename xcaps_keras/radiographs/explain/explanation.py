"""Explain one radiograph: each finding's probability, its map and its boxes."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike, write_json
from xcaps_keras.core.outputs import guarded
from xcaps_keras.core.runs import Run
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.explain.page import write_page
from xcaps_keras.radiographs.model.familiarity import DOUBTS
from xcaps_keras.radiographs.model.predictor import Arrays, RadiographModel
from xcaps_keras.radiographs.wording import DISCLAIMER, FEW_POSITIVES

logger = logging.getLogger(__name__)

_FILES = _JSON, _PAGE = ("explanation.json", "report.html")
_WEAK_AUC = 0.7


def explain_radiograph(
    run: Run, image: PathLike, out: PathLike | None, *, overwrite: bool = False
) -> dict[str, Any]:
    """Return the explanation; write `explanation.json` and `report.html` if `out` is given."""
    path = Path(image)
    if path.is_dir():
        raise InputError(
            f"{path} is a folder, and {run.name} explains one radiograph. Give an image file, "
            "or use `xcaps predict` for a folder."
        )
    with (
        nullcontext() if out is None else guarded("explain", Path(out), _FILES, overwrite=overwrite)
    ):
        pixels = read_radiograph(path)
        model = RadiographModel.load(run)
        outputs = model.predict([pixels])
        explanation = _content(path.name, pixels, model, outputs)
        if explanation["warning"]:
            logger.warning("%s", explanation["warning"])
        if out is not None:
            write_json(Path(out) / _JSON, explanation)
            write_page(Path(out) / _PAGE, explanation, pixels, model, outputs)
    return explanation


def _content(
    name: str, pixels: np.ndarray, model: RadiographModel, outputs: Arrays
) -> dict[str, Any]:
    boxes, records = model.box_table([name], outputs), model.track_record
    findings: dict[str, dict[str, Any]] = {}
    for index, (finding, threshold) in enumerate(model.thresholds.items()):
        probability = float(outputs["probabilities"][0, index])
        own_boxes = boxes[boxes["finding"] == finding].drop(columns=["image", "finding"])
        findings[finding] = {
            "probability": probability,
            "threshold": threshold,
            "present": probability >= threshold,
            **{key: float(outputs[key][0, index]) for key in ("coarse", "fine") if key in outputs},
            "boxes": own_boxes.to_dict("records"),
            "validation": records.get(finding),
            "caution": _caution(records.get(finding)),
        }
    doubt = DOUBTS[outputs["unfamiliar"][0]]
    warning = f"Don't trust this answer: the image {doubt}." if doubt else None
    return {
        "image": name,
        "width": pixels.shape[1],
        "height": pixels.shape[0],
        "model": model.model_name,
        "calibrated": model.settings.calibrate,
        "warning": warning,
        "sentence": warning or _sentence(findings),
        "findings": findings,
        "disclaimer": DISCLAIMER,
    }


def _caution(record: dict[str, Any] | None) -> str | None:
    """Why the model's word on a finding is worth little, whatever the image."""
    if record is None:
        return None
    if record["auc"] is None or record["positives"] < FEW_POSITIVES * record["folds"]:
        return "too few cases to check"
    if record["auc"] < _WEAK_AUC:
        return "poor at this finding"
    return "misses most cases" if 2 * record["true_calls"] < record["positives"] else None


def _sentence(findings: dict[str, dict[str, Any]]) -> str:
    ranked = sorted(findings.items(), key=lambda item: -item[1]["probability"])
    present = [f"{name} ({each['probability']:.2f})" for name, each in ranked if each["present"]]
    if present:
        return f"At or above the threshold: {', '.join(present)}."
    return f"No finding reaches its threshold; the model knows only {', '.join(findings)}."
