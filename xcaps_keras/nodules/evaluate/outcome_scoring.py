"""Score a run against proven outcomes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.report.plan import Part, Plan
from xcaps_keras.core.report.results import Result
from xcaps_keras.core.runs import Run
from xcaps_keras.core.schema import DISCLAIMER, MALIGNANCY
from xcaps_keras.ct.outcome_column import OUTCOME
from xcaps_keras.nodules.evaluate.faithfulness import Probes, faithfulness_metrics, probe
from xcaps_keras.nodules.evaluate.outcome_metrics import (
    P_DIAMETER,
    P_MALIGNANT,
    P_OUTCOME,
    RATINGS_THRESHOLD,
    OutcomeCases,
    outcome_metrics,
    outcome_pictures,
)
from xcaps_keras.nodules.evaluate.pictures import dose_pictures
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.nodules.model.slices import View
from xcaps_keras.nodules.outcomes import OUTCOME_DISCLAIMER
from xcaps_keras.nodules.outcomes.fitting import (
    fit_size,
    learned_outcomes,
    outcome_chance,
    size_chance,
)
from xcaps_keras.nodules.outcomes.predictions import DIAMETER, OUTLINED, predict_cases


def score_outcomes(plan: Plan[Any], threshold: float | None) -> Result:
    """A run that learned outcomes answers with `p_outcome`, and any other with `p_malignant`."""
    run, table = plan.run, plan.table
    known = table.nodules.dropna(subset=OUTCOME)
    is_adapted = learned_outcomes(run)
    answer = P_OUTCOME if is_adapted else MALIGNANCY
    frames, failures = [], []
    probes: list[Probes] = []
    views: dict[str, View] = {}
    for model, parts in _models(run, plan.parts):
        tested = [nodule for part in parts for nodule in part.test if nodule in known.index]
        predicted = predict_cases(model, table, tested)
        failures += predicted.failures
        if predicted.frame.empty:
            continue
        views |= predicted.views
        probes += probe(model, predicted.slices, predicted.frame, answer)
        for part in parts:
            frame = predicted.frame[predicted.frame.index.isin(part.test)].assign(fold=part.label)
            frames.append(_by_own_folds(run, part, frame) if is_adapted else frame)
    if not frames:
        cause = failures[0] if failures else f"Every {OUTCOME} is blank: fill them in."
        raise InputError(f"No nodule of {table.source} could be scored. {cause}")

    frame = pd.concat(frames)
    truth = known.loc[frame.index]
    if not is_adapted:
        frame["threshold"] = RATINGS_THRESHOLD
        frame[P_DIAMETER] = size_chance(frame[DIAMETER], fit_size(frame[DIAMETER], truth[OUTCOME]))
    if threshold is not None:
        frame["threshold"] = threshold
    cases = OutcomeCases(truth, frame, P_OUTCOME if is_adapted else P_MALIGNANT)
    checked = faithfulness_metrics(probes, answer)
    rows = frame.assign(call=cases.called.astype(int), true_outcome=truth[OUTCOME].astype(int))
    return Result(
        outcome_metrics(cases) | checked,
        truth["patient"],
        rows.reset_index(names="nodule"),
        pictures=outcome_pictures(cases, views) | {f"{answer}_doses": dose_pictures(checked)},
        notes=_notes(cases),
        failures=failures,
        disclaimer=OUTCOME_DISCLAIMER if is_adapted else DISCLAIMER,
        ranked=frame[["fold"]].assign(
            finding=OUTCOME, truth=truth[OUTCOME], score=frame[cases.score]
        ),
    )


def _models(run: Run, parts: Sequence[Part]) -> Iterator[tuple[NoduleModel, Sequence[Part]]]:
    """Folds that differ in their curves alone share one model, so it is loaded once."""
    if run.config.adapted:
        for concept_folds, alike in groupby(parts, lambda part: part.earlier_folds):
            yield NoduleModel.load(run, None, concept_folds), list(alike)
    else:
        yield from ((NoduleModel.load(run, part.folds), [part]) for part in parts)


def _by_own_folds(run: Run, part: Part, frame: pd.DataFrame) -> pd.DataFrame:
    """The answer, its threshold and size alone, as the part's folds fitted them."""
    fitted = [run.summary(fold)["calibration"] for fold in part.folds]
    sizes = [each["outcome_size"] for each in fitted if each["outcome_size"]]
    size_fit = np.mean(sizes, axis=0).tolist() if sizes else None
    return frame.assign(
        **{P_OUTCOME: outcome_chance(fitted, frame)},
        threshold=np.mean([each["outcome_threshold"] for each in fitted]),
        **{P_DIAMETER: size_chance(frame[DIAMETER], size_fit)},
    )


def _notes(cases: OutcomeCases) -> list[str]:
    predicted, notes = cases.predicted, []
    if cases.truth[OUTCOME].nunique() < 2:
        notes.append("All the scored nodules have one outcome, so there is no AUC.")
    elif not cases.has_diameters:
        notes.append("Size alone is not scored: there are no masks, and this run measures no size.")
    if unoutlined := int((predicted[DIAMETER].notna() & ~predicted[OUTLINED]).sum()):
        notes.append(
            f"{unoutlined:,} of the {len(predicted):,} nodules have no outline in the data, so "
            "their diameter is the size that the model measured."
        )
    if "warning" in predicted and (doubted := int((predicted["warning"] != "").sum())):
        notes.append(
            f"{doubted:,} of the positions have a warning, and are scored all the same: see "
            "`warning` in predictions.csv."
        )
    return notes


def with_ratings(outcomes: Result, ratings: Result) -> Result:
    """Both scorings as one. Where their keys meet, the ratings' figures move under `ratings`."""
    displaced = {key: value for key, value in ratings.metrics.items() if key in outcomes.metrics}
    summary = outcomes.metrics["summary"]
    summary = summary | {"model": ratings.metrics["summary"]["model"] | summary["model"]}
    further = [name for name in outcomes.predictions if name not in ratings.predictions]
    rows = ratings.predictions.merge(outcomes.predictions[["nodule", *further]], "left", "nodule")
    return replace(
        outcomes,
        metrics=ratings.metrics | outcomes.metrics | {"summary": summary, "ratings": displaced},
        predictions=rows,
        pictures=outcomes.pictures | ratings.pictures,
        notes=[*outcomes.notes, *(f"Against ratings: {note}" for note in ratings.notes)],
        failures=ratings.failures,
    )
