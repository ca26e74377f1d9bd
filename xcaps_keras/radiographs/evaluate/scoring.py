"""Run a radiograph model over its test images, and fit the baselines that don't look at them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

from xcaps_keras.core.files import PathLike
from xcaps_keras.core.progress import progress
from xcaps_keras.core.report.plan import Part, Plan, plan_evaluation
from xcaps_keras.core.report.results import Result
from xcaps_keras.core.runs import Run
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.evaluate.alterations import (
    MOST_BORDER_CHANGE,
    blanking_test,
    border_test,
)
from xcaps_keras.radiographs.evaluate.blind_boxes import prior_boxes, relative
from xcaps_keras.radiographs.evaluate.localisation import CASE
from xcaps_keras.radiographs.evaluate.metrics import (
    RadiographCases,
    radiograph_metrics,
    view_alone,
)
from xcaps_keras.radiographs.evaluate.names import (
    labelled_findings,
    with_public_names,
    with_run_names,
    without_fitted,
)
from xcaps_keras.radiographs.evaluate.pictures import radiograph_pictures
from xcaps_keras.radiographs.model.calls import NEVER
from xcaps_keras.radiographs.model.predictor import RadiographModel, RadiographPredictions
from xcaps_keras.radiographs.wording import DISCLAIMER, few_positives_warning


def evaluate_radiographs(
    run: Run,
    data: PathLike | None,
    open_table: Callable[..., RadiographTable],
    *,
    fold: int | None = None,
) -> Result:
    learned, laterals = (run.config.settings[key] for key in ("findings", "laterals"))

    def opened(path: PathLike) -> RadiographTable:
        table = with_public_names(open_table(path, laterals=laterals), run)
        return without_fitted(table, run) if path is data else table

    plan = plan_evaluation(run, data, opened, fold=fold, pixels=RadiographTable.marks)
    table, training = (with_run_names(each, run) for each in (plan.table, plan.training))
    plan = replace(plan, table=table, training=training)
    findings = labelled_findings(table, run)

    models, parts, rows, boxes, failures = {}, [], [], [], []
    doubts: dict[str, str] = {}
    notes: list[str] = []
    for part in progress(plan.parts, f"Scoring {run.name}", unit="part"):
        model = models[part.label] = RadiographModel.load(run, part.folds)
        predictions = model.predict_table(table.subset(part.test), use_cache=True)
        doubts |= predictions.doubts
        failures += predictions.failures
        cases = _cases(plan, part, model, predictions, findings, notes)
        parts.append(cases)
        truth = cases.truth.add_prefix("true_").reset_index(drop=True)
        rows.append(predictions.frame.reset_index(drop=True).assign(fold=part.label).join(truth))
        boxes.append(predictions.boxes.assign(fold=part.label))

    cases = RadiographCases.pool(parts)
    if uncertain := cases.truth.isna().sum(axis=None):
        notes.append(f"{uncertain:,} uncertain or unknown labels are left out of the figures.")
    if unlabelled := [name for name in learned if name not in findings]:
        notes.append(f"The data has no labels for {', '.join(unlabelled)}.")
    thresholds = {label: dict(model.thresholds) for label, model in models.items()}
    if doubts:
        notes.append(
            f"{len(doubts):,} of the images, such as {next(iter(doubts))}, don't look like "
            "upright frontal radiographs. They are in the figures."
        )
    if never := [x for x in findings if any(each[x] == NEVER for each in thresholds.values())]:
        notes.append(f"Never called, as most calls were wrong in validation: {', '.join(never)}.")
    tests = {
        "blanking_test": blanking_test(cases, table, models),
        "border_test": border_test(cases, table, models),
    }
    result = Result(
        radiograph_metrics(cases)
        | {"thresholds": thresholds, "unfamiliar_images": len(doubts), **tests},
        cases.images["patient"],
        pd.concat(rows, ignore_index=True),
        pd.concat(boxes, ignore_index=True),
        radiograph_pictures(cases, table, models),
        list(dict.fromkeys(notes)),
        failures,
        disclaimer=DISCLAIMER,
        ranked=cases.ranked(),
    )
    result = plan.describe(result)
    result.metrics["warnings"] += _warnings(models, findings, tests)
    return result


def _warnings(
    models: Mapping[str, RadiographModel], findings: list[str], tests: dict[str, Any]
) -> list[str]:
    positives: dict[str, int] = {}
    for model, finding in product(models.values(), findings):
        if (record := model.calls.record(finding)) and model.thresholds[finding] < NEVER:
            count = record["positives"] // record["folds"]
            positives[finding] = min(count, positives.get(finding, count))
    warnings = [few_positives_warning(positives)]
    if tests["border_test"]["probability_change"][0] > MOST_BORDER_CHANGE:
        warnings.append(
            "A white border moves this run's probabilities. Crop borders off its inputs, or train "
            "with trim_borders=true."
        )
    return [warning for warning in warnings if warning]


def _certain_labels(
    table: RadiographTable, images: Sequence[str], findings: list[str]
) -> pd.DataFrame:
    return table.labels.reindex(index=images, columns=findings).where(lambda x: x >= 0)


def _cases(
    plan: Plan[RadiographTable],
    part: Part,
    model: RadiographModel,
    predictions: RadiographPredictions,
    findings: list[str],
    notes: list[str],
) -> RadiographCases:
    table, training = plan.table, plan.training
    frames = {"model": predictions.frame, **predictions.levels}
    scores = {name: frame.set_index("image")[findings] for name, frame in frames.items()}
    ids = scores["model"].index
    images = table.images.reindex(index=ids, columns=["patient", "view", "sex", "age"]).assign(
        fold=part.label
    )
    training_labels = _certain_labels(training, part.train, findings)
    scores["view"] = view_alone(training_labels, training.images["view"], images["view"])

    true = table.boxes[table.boxes["finding"].isin(findings)]
    boxed = list(true["finding"].unique())
    found = {"model": predictions.boxes, **predictions.level_boxes}
    boxes = {
        name.replace(" ", "_"): relative(frame[frame["finding"].isin(boxed)], predictions.sizes)
        for name, frame in found.items()
    }
    if boxed:
        boxes["blind_prior"] = prior_boxes(training, part.train, boxed, ids)
    known = training.boxes["finding"][training.boxes["image"].isin(part.train)]
    for finding in sorted(set(boxed) - set(known)):
        notes.append(f"With no training boxes of {finding}, its prior is the image's middle.")
    return RadiographCases(
        images,
        _certain_labels(table, ids, findings),
        scores["model"] >= pd.Series(model.thresholds)[findings],
        scores,
        relative(true[true["image"].isin(ids)], predictions.sizes),
        boxes,
        relative(predictions.boxes.drop_duplicates(CASE), predictions.sizes),
    )
