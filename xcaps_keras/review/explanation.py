"""Explain one nodule of a CT scan: its malignancy, and each concept's part in it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from xcaps_keras.core.config import settings_of
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.runs import Run
from xcaps_keras.core.schema import (
    DISCLAIMER,
    MALIGNANCY,
    MALIGNANCY_LEVELS,
    OUTLINES,
    OUTLINES_NOTICE,
    Scale,
)
from xcaps_keras.ct.body import Body
from xcaps_keras.ct.patches import Patch
from xcaps_keras.ct.scans import Scan
from xcaps_keras.nodules.model.inputs import assumed_scores
from xcaps_keras.nodules.settings import NoduleSettings
from xcaps_keras.review import wording
from xcaps_keras.review.locate import Located, locate

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel

logger = logging.getLogger(__name__)

OUTCOME_DISCLAIMER = (
    "Research software, not a medical device. Its concepts predict radiologists' ratings, and "
    "p_outcome the outcomes that it was fitted to."
)
_SIMILAR_NODULES = 5
_SUMMARIES = (
    *(MALIGNANCY, "distribution", "p_malignant", "p_malignant_calibrated"),
    *("confidence", "spread"),
)


@dataclass(frozen=True, eq=False)
class Explained:
    content: dict[str, Any]  # what explanation.json holds
    located: Located
    similar: dict[str, Patch]


def check_run(run: Run, has_outline: bool, assume: Mapping[str, float] | None = None) -> None:
    """Refuse what `explain_point` would, before the wait for the scan and the model."""
    settings = settings_of(run)
    assert isinstance(settings, NoduleSettings)
    if run.config.model != "xcaps":
        raise InputError(
            f"{run.path} is a {run.config.model} run, which has no concepts to explain by. Give an "
            "xcaps run, or score the point with `xcaps predict` and a candidates table."
        )
    if settings.needs_outline and not has_outline:
        raise InputError(
            f"{run.path} is defined by a nodule's outline. Give one with --mask, or use a `tuned` "
            "run that was trained on CT."
        )
    _by_concept_name(assume or {}, settings.concepts)


def explain_point(
    model: "NoduleModel",
    scan: Scan,
    point: np.ndarray,
    *,
    assume: Mapping[str, float] | None = None,
    body: Body | None = None,
    keep_slice: bool = False,
) -> Explained:
    """Explain the nodule at an LPS point. `body` is the user's own outline."""
    run = model.run
    assert run is not None
    assumed = _by_concept_name(assume or {}, model.concepts)
    located = locate(model, scan, point, body, keep_slice)
    similar, similar_patches = _similar(model, run, located)
    no_pixels = run.config.data.kind == OUTLINES and OUTLINES_NOTICE
    warnings = [located.warning, *located.notes, *scan.notes, no_pixels]
    content = {
        **_scores(model, located, assumed),
        **located.measurements,
        "diameter_mm": located.diameter_mm,
        "outline": located.body and ("model" if body is None else "user"),
        "p_nodule": located.p_nodule,
        "nodule_found": located.warning is None,
        "warnings": [warning for warning in warnings if warning],
        "point_lps": point.round(2).tolist(),
        "centre_lps": located.centre.round(2).tolist(),
        "similar": similar,
        "run": run.name,
        "disclaimer": DISCLAIMER if model.outcome_curves is None else OUTCOME_DISCLAIMER,
    }
    return Explained({"sentence": wording.sentence(content), **content}, located, similar_patches)


def _by_concept_name(
    assume: Mapping[str, float], concepts: Mapping[str, Scale]
) -> dict[str, float]:
    [scores] = assumed_scores(assume, concepts, 1)
    return {name: float(at) for name, at in zip(concepts, scores, strict=True) if np.isfinite(at)}


def _scores(model: "NoduleModel", located: Located, assumed: dict[str, float]) -> dict[str, Any]:
    outputs = located.reading.predict(model, assumed) if assumed else located.outputs
    own = {name: values[0] for name, values in outputs.items()}

    def by_concept(values: np.ndarray) -> dict[str, Any]:
        return dict(zip(model.concepts, values.tolist(), strict=True))

    attributes = by_concept(own["concepts"]) | assumed
    bias, contributions = own["bias"].astype(float), own["contributions"].astype(float)
    scores = {
        **{name: own[name].tolist() for name in _SUMMARIES if name in own},
        "prediction_set": np.array(MALIGNANCY_LEVELS)[own["prediction_set"]].tolist(),
        "attributes": attributes,
        "words": {n: wording.words_for(n, s, model.concepts[n]) for n, s in attributes.items()},
        "logits": own["logits"].tolist(),
        "bias": bias.tolist(),
        "contributions": by_concept(contributions),
        "baseline": float(wording.expected_malignancy(bias)),
        "effects": by_concept(wording.effects(bias, contributions)),
        "assumed": assumed,
        "malignancy_without_assumptions": float(located.outputs[MALIGNANCY][0]),
    }
    if model.outcome_curves is not None:
        unassumed = located.outputs["concepts"][0]
        scores |= wording.outcome_content(model.outcome_curves, attributes, unassumed)
    return scores


def _similar(
    model: "NoduleModel", run: Run, located: Located
) -> tuple[list[dict[str, Any]], dict[str, Patch]]:
    """The nearest training nodules, with their scores and patches while their table is there."""
    ids = model.similar(located.outputs["capsules"][0], _SIMILAR_NODULES)
    similar: list[dict[str, Any]] = [{"nodule": name, MALIGNANCY: None} for name in ids]
    if not ids:
        return similar, {}
    # Only now, since tables take long to import and the shipped model keeps none.
    from xcaps_keras.ct.table import read_nodule_table

    try:
        table = read_nodule_table(run.config.data.source, attributes={})
        patches = {name: table.patch(name) for name in ids if name in table.nodules.index}
    except InputError as error:
        logger.info("The similar nodules are listed without their pictures: %s", error)
        return similar, {}
    for entry in similar:
        if entry["nodule"] in patches:
            entry[MALIGNANCY] = float(table.nodules.at[entry["nodule"], MALIGNANCY])
    return similar, patches
