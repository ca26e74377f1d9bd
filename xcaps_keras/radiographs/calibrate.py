"""`xcaps calibrate`: a copy of a run whose probabilities, calls and warnings suit other films."""

import json
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike, write_json
from xcaps_keras.core.outputs import replacing
from xcaps_keras.core.report.overlap import PIXELS_FILE
from xcaps_keras.core.report.plan import plan_evaluation
from xcaps_keras.core.runs import CONFIG_FILE, SPLITS_FILE, SUMMARY_FILE, Run
from xcaps_keras.core.tables import write_table
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.evaluate.names import (
    FITTED_FILE,
    labelled_findings,
    with_public_names,
    with_run_names,
)
from xcaps_keras.radiographs.model.calls import NEVER, Calls
from xcaps_keras.radiographs.model.familiarity import FEWEST_IMAGES, Familiarity
from xcaps_keras.radiographs.model.predictor import LITE_FILE, RadiographModel
from xcaps_keras.radiographs.train.refit import before_and_after, has_both_classes, refitted
from xcaps_keras.radiographs.wording import few_positives_warning

logger = logging.getLogger(__name__)

FIGURES_FILE = "calibration.csv"
NORMAL_CALL_SHARE = 0.15  # for a run that states none


def calibrate_run(
    run: Run,
    data: PathLike,
    out: Path,
    open_table: Callable[..., RadiographTable],
    normal_call_share: float | None,
    overwrite: bool,
) -> pd.DataFrame:
    if out.resolve() == run.path.resolve() or any(out.glob("fold-*/saved_model")):
        raise InputError("holds a trained run. Give --out a new folder.", file=out)
    folders = [f"{run.fold_folder(fold).name}/" for fold in run.finished_folds()]
    names = [CONFIG_FILE, SPLITS_FILE, FIGURES_FILE, FITTED_FILE, *folders]
    leftovers = ["fold-*/*", f"{Path(LITE_FILE).parent}/*", PIXELS_FILE]
    with replacing("calibrate", out, names, overwrite=overwrite, leftovers=leftovers) as stage:
        table = _unseen(run, data, open_table)
        model = RadiographModel.load(run)
        share = normal_call_share or model.settings.normal_call_share or NORMAL_CALL_SHARE
        changes = {"calibrate": True, "normal_call_share": share, "least_specificity": 0.0}
        settings = model.settings.model_copy(update=changes)
        targets = _targets(table, run, settings.findings)
        raw = model.raw_outputs(table.images["path"].tolist())
        old = model.calls.calibrations
        new = refitted(old, raw, targets, settings)
        figures = before_and_after(old, raw, targets, table.images["patient"], settings)
        _warn(figures, Calls(settings.findings, new))

        _copy(run, stage)
        config = run.config.model_dump(mode="json")
        write_json(stage / CONFIG_FILE, config | {"settings": config["settings"] | changes})
        write_table(figures, stage / FIGURES_FILE)
        _keep_marks(stage, table)
        familiarity = model.familiarity.refitted(raw) if model.familiarity else Familiarity.fit(raw)
        for fold, calibration in zip(run.finished_folds(), new, strict=True):
            folder = stage / run.fold_folder(fold).name
            familiarity.save(folder)
            summary = run.summary(fold) | {"calibration": calibration | {"familiarity": True}}
            write_json(folder / SUMMARY_FILE, summary)
    return figures


def _unseen(
    run: Run, data: PathLike, open_table: Callable[..., RadiographTable]
) -> RadiographTable:
    """The images of the patients that no fold has learned from, whose scores would be too good."""

    def opened(path: PathLike) -> RadiographTable:
        return with_public_names(open_table(path, laterals=run.config.settings["laterals"]), run)

    plan = plan_evaluation(run, data, opened, pixels=RadiographTable.marks)
    unseen = [x for part in plan.parts if part.folds == run.finished_folds() for x in part.test]
    table = with_run_names(plan.table, run)
    table = table.without(~table.images.index.isin(unseen), f"known to {run.name} from training.")
    for note in table.notes:
        logger.warning(note)
    if len(table.images) < FEWEST_IMAGES:
        raise InputError(
            f"{table.source} has {len(table.images)} usable images, and calibration needs "
            f"{FEWEST_IMAGES}. Give about 100, with and without each finding."
        )
    return table


def _targets(table: RadiographTable, run: Run, findings: tuple[str, ...]) -> np.ndarray:
    labelled = labelled_findings(table, run)
    known = table.targets(labelled, dict.fromkeys(labelled, "ignore"))
    one_class = np.array(labelled)[~has_both_classes(known)]
    if len(one_class) == len(labelled):
        raise InputError(
            f"{table.source} has no finding with both positive and negative images. Give both."
        )
    if len(one_class):
        logger.warning("These have one class, and keep the old fit: %s.", ", ".join(one_class))
    return pd.DataFrame(known, columns=labelled).reindex(columns=findings).to_numpy()


def _warn(figures: pd.DataFrame, calls: Calls) -> None:
    positives = figures.groupby("finding")["positives"].first().to_dict()
    if warning := few_positives_warning(positives, "Give more images with these findings."):
        logger.warning(warning)
    if never := [finding for finding in positives if calls.thresholds[finding] == NEVER]:
        logger.warning("Never called, as most calls would be wrong: %s.", ", ".join(never))


def _copy(run: Run, stage: Path) -> None:
    """Without the SavedModels, which hold the old fit."""
    for path in (*map(run.fold_folder, run.finished_folds()), (run.path / LITE_FILE).parent):
        if path.is_dir():
            skipped = shutil.ignore_patterns("saved_model", "logs", ".*")
            shutil.copytree(path, stage / path.name, ignore=skipped, copy_function=shutil.copyfile)
    for file in (run.path / SPLITS_FILE, run.path / PIXELS_FILE, run.path / FITTED_FILE):
        if file.is_file():
            shutil.copyfile(file, stage / file.name)


def _keep_marks(stage: Path, table: RadiographTable) -> None:
    """So that `evaluate` leaves out the patients that the new fit has seen."""
    file = stage / FITTED_FILE
    marks = [each[0] for _, each in table.marks(table.images.index) if each]
    write_json(file, [*(json.loads(file.read_bytes()) if file.is_file() else ()), *marks])
