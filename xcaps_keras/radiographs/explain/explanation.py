"""Explain one radiograph: each finding's probability, its map and its boxes."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike, write_json
from xcaps_keras.core.outputs import replacing
from xcaps_keras.core.runs import Run
from xcaps_keras.radiographs.data.headers import unapplied_tags
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.explain.page import write_page
from xcaps_keras.radiographs.model.calls import NEVER
from xcaps_keras.radiographs.model.familiarity import DOUBTS
from xcaps_keras.radiographs.model.outputs import Arrays
from xcaps_keras.radiographs.model.predictor import RadiographModel, refuse_blank
from xcaps_keras.radiographs.wording import DISCLAIMER, FEW_POSITIVES, other_hospital_note, spoken

logger = logging.getLogger(__name__)

_FILES = _PAGE, _JSON = ("report.html", "explanation.json")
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
    if out is None:
        return _explained(run, path, None)
    with replacing("explain", Path(out), _FILES, overwrite=overwrite) as stage:
        return _explained(run, path, stage)


def _explained(run: Run, path: Path, out: Path | None) -> dict[str, Any]:
    pixels = read_radiograph(path)
    model = RadiographModel.load(run)
    outputs = model.predict([path])
    refuse_blank(outputs["valid_input"][0], path)
    explanation = _content(path.name, pixels, model, outputs)
    explanation["header_warnings"] = unapplied_tags(path)
    for sentence in explanation["header_warnings"]:
        logger.warning("%s", sentence)
    if explanation["warning"]:
        logger.warning("%s", explanation["warning"])
    elif explanation["note"]:
        logger.info("%s", explanation["note"])
    if out is not None:
        write_json(out / _JSON, explanation)
        write_page(out / _PAGE, explanation, pixels, model, outputs)
    return explanation


def _content(
    name: str, pixels: np.ndarray, model: RadiographModel, outputs: Arrays
) -> dict[str, Any]:
    boxes = model.box_table([name], outputs)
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
            "judged": threshold < NEVER,
            "boxes_beat_prior": model.calls.has_boxes(finding),
            "validation": (record := model.calls.record(finding)),
            "caution": _caution(record) if threshold < NEVER else "can't be judged",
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
        "note": other_hospital_note("This image looks") if outputs["other_hospital"][0] else None,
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
    if called := [_call(name, each) for name, each in ranked if each["present"]]:
        return f"The model calls {'; '.join(called)}."
    if judged := [spoken(name) for name, each in findings.items() if each["judged"]]:
        return (
            f"The model calls no finding. It judges only {', '.join(judged)}, so the film may "
            "still be abnormal."
        )
    return "This model makes no calls, since most of them were wrong on validation images."


def _call(name: str, finding: dict[str, Any]) -> str:
    text, record = (
        f"{spoken(name)} (probability {finding['probability']:.2f}",
        finding["validation"],
    )
    if record and (calls := record["true_calls"] + record["false_calls"]):
        text += f", and {record['true_calls'] / calls:.0%} of such calls were right"
    return f"{text})"
