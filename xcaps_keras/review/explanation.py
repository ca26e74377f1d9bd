"""The content of `explanation.json`: a nodule's malignancy, and each concept's part in it."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.schema import DISCLAIMER, MALIGNANCY, MALIGNANCY_LEVELS
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.patches import Patch
from xcaps_keras.nodules.model.signs import signs_of
from xcaps_keras.nodules.outcomes import OUTCOME_DISCLAIMER
from xcaps_keras.review import wording

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel

logger = logging.getLogger(__name__)

_SIMILAR_NODULES = 5
_SUMMARIES = (
    *(MALIGNANCY, "distribution", "p_malignant", "p_malignant_calibrated", wording.OUTCOME),
    *("confidence", "spread"),
)
Outputs = Mapping[str, np.ndarray]


def content_of(nodule: Nodule, model: "NoduleModel") -> dict[str, Any]:
    assert model.run is not None
    detected = {} if nodule.detector_score is None else {"detector_score": nodule.detector_score}
    return {
        "sentence": nodule.sentence,
        "nodule": nodule.name,
        "label": nodule.label,
        **facts_of(nodule),
        **detected,
        "also_marked_as": list(nodule.also_marked_as),
        "similar": similar_to(nodule, model)[0],
        "run": model.run.name,
        "disclaimer": disclaimer_of(model),
    }


def facts_of(nodule: Nodule) -> dict[str, Any]:
    """All that the sentence is made from."""
    return {
        **nodule.scores,
        **nodule.description,
        "lung_rads_rule": nodule.category and nodule.category.rule,
        "diameter_mm": nodule.diameter_mm,
        "outline": nodule.body and ("user" if nodule.is_own_outline else "model"),
        "p_nodule": nodule.p_nodule,
        "nodule_found": not nodule.is_doubtful,
        "reader_verdict": nodule.reader_verdict,
        "warnings": nodule.warnings,
        "point_lps": nodule.point.round(2).tolist(),
        "centre_lps": nodule.centre.round(2).tolist(),
    }


def disclaimer_of(model: "NoduleModel") -> str:
    return DISCLAIMER if model.outcome_curves is None else OUTCOME_DISCLAIMER


def scores_of(
    model: "NoduleModel", own: Outputs, corrected: Outputs, assumed: Mapping[str, float]
) -> dict[str, Any]:
    """From the outputs without and with the `assumed` concepts. A baseline has no reasons."""
    scores = {name: corrected[name].tolist() for name in _SUMMARIES if name in corrected}
    scores["prediction_set"] = np.array(MALIGNANCY_LEVELS)[corrected["prediction_set"]].tolist()
    if not model.concepts:
        return scores

    def by_concept(values: np.ndarray) -> dict[str, Any]:
        return dict(zip(model.concepts, values.tolist(), strict=True))

    attributes = by_concept(corrected["concepts"]) | dict(assumed)
    bias, contributions = (corrected[name].astype(float) for name in ("bias", "contributions"))
    scores |= {
        "attributes": attributes,
        "words": {n: wording.words_for(n, s, model.concepts[n]) for n, s in attributes.items()},
        "often_called": [w for name, w in often_called(model, own).items() if name not in assumed],
        "logits": corrected["logits"].tolist(),
        "bias": bias.tolist(),
        "contributions": by_concept(contributions),
        "baseline": float(wording.expected_malignancy(bias)),
        "effects": by_concept(wording.effects(bias, contributions)),
        "assumed": dict(assumed),
        "malignancy_without_assumptions": float(own[MALIGNANCY]),
    }
    if model.outcome_curves is not None:
        scores |= wording.outcome_content(model.outcome_curves, attributes, own["concepts"])
    return scores


def often_called(model: "NoduleModel", own: Outputs) -> dict[str, str]:
    """By concept, the signs that many readers would call present at the model's own scores."""
    scores = dict(zip(model.concepts, own["concepts"], strict=True))
    signs = signs_of(model.concepts)
    return {
        each.concept: each.words for each in signs if each.is_often_called(scores[each.concept])
    }


def similar_to(
    nodule: Nodule, model: "NoduleModel"
) -> tuple[list[dict[str, Any]], dict[str, Patch]]:
    """The nearest training nodules, with their scores and patches while their table is there."""
    ids = model.similar(nodule.outputs["capsules"], _SIMILAR_NODULES)
    similar: list[dict[str, Any]] = [{"nodule": name, MALIGNANCY: None} for name in ids]
    if not ids or model.run is None:
        return similar, {}
    # Only now, since tables take long to import and the shipped model keeps none.
    from xcaps_keras.ct.table import read_nodule_table

    try:
        table = read_nodule_table(model.run.config.data.source, attributes={})
        patches = {name: table.patch(name) for name in ids if name in table.nodules.index}
    except InputError as error:
        logger.info("The similar nodules are listed without their pictures: %s", error)
        return similar, {}
    for entry in similar:
        if entry["nodule"] in patches:
            entry[MALIGNANCY] = float(table.nodules.at[entry["nodule"], MALIGNANCY])
    return similar, patches
