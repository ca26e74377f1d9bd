"""Run a nodule model over its test nodules, and probe its explanations."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.progress import progress
from xcaps_keras.core.report.plan import Plan
from xcaps_keras.core.report.results import Picture, Result
from xcaps_keras.core.schema import CALCIFICATION, MALIGNANCY, SIZE
from xcaps_keras.ct.table import NoduleTable
from xcaps_keras.nodules.data.scanners import as_other_scanner
from xcaps_keras.nodules.evaluate.baselines import constant_guess, diameter_alone, safest_rating
from xcaps_keras.nodules.evaluate.explanation_checks import (
    SCANNER_CHANGES,
    check_outputs,
    correct_in_turn,
    move_centre,
    recover_from_concepts,
)
from xcaps_keras.nodules.evaluate.faithfulness import Probes, faithfulness_metrics, probe
from xcaps_keras.nodules.evaluate.metrics import FORMS, NoduleCases, nodule_metrics
from xcaps_keras.nodules.evaluate.pictures import (
    dose_pictures,
    nodule_pictures,
    sweep_picture,
)
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.nodules.model.signs import signs_of
from xcaps_keras.nodules.model.slices import VIEWS, Slice, View, predict_slices

MOVE_MM = 3.0


def score_ratings(plan: Plan[NoduleTable]) -> Result:
    run, table = plan.run, plan.table
    attributes = table.attributes
    tested = table.nodules.loc[[nodule for part in plan.parts for nodule in part.test]]
    scored = _cohort_or_all(tested).index
    diameter = cache(_diameter)

    parts, rows, failures = [], [], []
    views: dict[str, View] = {}
    sweep: list[Picture] = []
    probes: list[Probes] = []
    for part in progress(plan.parts, f"Scoring {run.path.name}", unit="fold"):
        model = NoduleModel.load(run, part.folds, part.earlier_folds)
        predictions = model.predict_table(table, part.test)
        failures += predictions.failures
        if predictions.frame.empty:
            continue
        frame = predictions.frame.set_index("nodule")
        truth = _with_sizes(table, table.nodules.loc[frame.index], diameter).assign(fold=part.label)
        chosen = frame.index.isin(scored)
        rows.append(_with_truth(frame, truth, chosen, attributes))
        if not chosen.any():
            continue
        outputs = {name: values[chosen] for name, values in predictions.outputs.items()}
        frame, truth = frame[chosen], truth[chosen]
        slices = [Slice.of(table.patch(nodule)) for nodule in frame.index]
        known = table if plan.baselines_fitted_on == "scored data" else plan.training
        training = _with_sizes(known, _cohort_or_all(known.nodules.loc[part.train]), diameter)
        safest = _safest(training, known.readings, truth, [MALIGNANCY, *attributes])
        parts.append(_cases(table, model, slices, frame, outputs, truth, training, safest))
        probes += probe(model, slices, frame, MALIGNANCY)
        for position, nodule in enumerate(frame.index):
            views[nodule] = {name: outputs[name][position] for name in VIEWS if name in outputs}
        sweep = sweep or _sweep(model, table, frame[MALIGNANCY].idxmax())
    if not parts:
        raise InputError(f"No nodule of {table.source} could be scored. {' '.join(failures[:1])}")

    cases = NoduleCases.pool(parts)
    checked = faithfulness_metrics(probes, MALIGNANCY)
    return Result(
        nodule_metrics(cases, list(attributes), signs_of(model.concepts)) | checked,
        cases.truth["patient"],
        pd.concat(rows, ignore_index=True),
        pictures=nodule_pictures(cases, views)
        | {"sweep": sweep, "malignancy_doses": dose_pictures(checked)},
        notes=[_cohort_note(tested)],
        failures=failures,
        ranked=cases.truth[["fold"]].assign(
            finding=MALIGNANCY, truth=cases.malignant, score=cases.model["p_malignant"]
        ),
    )


def _cohort_or_all(nodules: pd.DataFrame) -> pd.DataFrame:
    return nodules[nodules["cohort"]] if nodules["cohort"].any() else nodules


def _cohort_note(tested: pd.DataFrame) -> str:
    rule = "three or four readers, and a mean malignancy other than 3"
    if cohort := tested["cohort"].sum():
        return f"Of {len(tested):,} test nodules, the {cohort:,} in the cohort are scored: {rule}."
    return (
        f"No test nodule is in the cohort ({rule}), so all {len(tested):,} are scored. Those with "
        "a mean of 3 are neither benign nor malignant, and are left out of AUC and accuracy."
    )


def _diameter(table: NoduleTable, nodule: str) -> float:
    # An unreadable test nodule is reported by the model; a training one only thins a baseline.
    with suppress(InputError):
        if table.has_masks:
            return table.patch(nodule).diameter_mm()
    return np.nan


def _with_sizes(
    table: NoduleTable, nodules: pd.DataFrame, diameter: Callable[[NoduleTable, str], float]
) -> pd.DataFrame:
    return nodules.assign(**{SIZE: [diameter(table, nodule) for nodule in nodules.index]})


def _with_truth(
    frame: pd.DataFrame, truth: pd.DataFrame, scored: np.ndarray, attributes: Sequence[str]
) -> pd.DataFrame:
    scores = truth.filter([MALIGNANCY, *attributes, SIZE, CALCIFICATION]).add_prefix("true_")
    about = truth[["fold", "readers"]].assign(scored=scored)
    return pd.concat([frame, about, scores], axis=1).reset_index(names="nodule")


def _cases(
    table: NoduleTable,
    model: NoduleModel,
    slices: Sequence[Slice],
    frame: pd.DataFrame,
    outputs: Mapping[str, np.ndarray],
    truth: pd.DataFrame,
    training: pd.DataFrame,
    safest: pd.DataFrame,
) -> NoduleCases:
    readings = table.readings[table.readings["nodule"].isin(frame.index)]
    checks = check_outputs(outputs, frame.index, readings)
    if model.concepts:
        concepts = frame[list(model.concepts)]
        checks["recovered"] = recover_from_concepts(concepts, frame[MALIGNANCY], truth["patient"])
    if not model.needs_outline:
        checks["moved"] = _malignancy_off_centre(model, slices) - frame[MALIGNANCY]
        random = np.random.default_rng(0)
        for name, change in SCANNER_CHANGES.items():
            changed = [replace(x, image=as_other_scanner(x.image, *change, random)) for x in slices]
            checks[name] = predict_slices(model, changed)[MALIGNANCY] - frame[MALIGNANCY]
    corrected, corrected_chance = _corrected(model, slices, outputs, truth)
    return NoduleCases(
        truth,
        frame,
        constant_guess(training, truth, [MALIGNANCY, *table.attributes, SIZE, CALCIFICATION]),
        safest,
        diameter_alone(training, truth),
        checks,
        corrected,
        corrected_chance,
        readings,
    )


def _safest(
    training: pd.DataFrame, readings: pd.DataFrame, test: pd.DataFrame, scores: Sequence[str]
) -> pd.DataFrame:
    readings = readings[readings["nodule"].isin(training.index)]
    fitted_on = ((training, True), (training, False), (readings, True))
    constants = [safest_rating(rows, test, scores, rounded) for rows, rounded in fitted_on]
    return pd.concat(constants, axis=1, keys=FORMS)


def _corrected(
    model: NoduleModel,
    slices: Sequence[Slice],
    outputs: Mapping[str, np.ndarray],
    truth: pd.DataFrame,
) -> list[pd.DataFrame]:
    """Malignancy and `p_malignant` as the readers' values replace the model's, one by one."""
    assumed = {
        concept: truth[concept].clip(*scale).to_numpy()  # a blank keeps the model's value
        for concept, scale in model.concepts.items()
        if concept in truth
    }
    if not assumed:
        return [pd.DataFrame(index=truth.index)] * 2
    steps = correct_in_turn(outputs, predict_slices(model, slices, assumed))
    return [pd.DataFrame(each, truth.index, list(model.concepts))[list(assumed)] for each in steps]


def _malignancy_off_centre(model: NoduleModel, slices: Sequence[Slice]) -> np.ndarray:
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, len(slices))
    moves = MOVE_MM * np.stack([np.sin(angles), np.cos(angles)], axis=1)
    images = [
        move_centre(each.image, each.spacing, move)
        for each, move in zip(slices, moves, strict=True)
    ]
    return model.predict(images, [each.spacing for each in slices], checked=True)[MALIGNANCY]


def _sweep(model: NoduleModel, table: NoduleTable, nodule: str) -> list[Picture]:
    if not model.concepts:
        return []
    shown = Slice.of(table.patch(nodule))
    sweep = model.sweep(shown.image, shown.spacing, shown.outline if model.needs_outline else None)
    return [] if sweep is None else [sweep_picture(nodule, list(model.concepts), sweep)]
