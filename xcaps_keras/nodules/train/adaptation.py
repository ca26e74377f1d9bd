"""Training on outcomes alone: another run's concepts, kept exactly, under new curves."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from filelock import FileLock

from xcaps_keras.core.commands import command_line
from xcaps_keras.core.config import resolve_settings, settings_of
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike, atomic, write_json
from xcaps_keras.core.runs import SUMMARY_FILE, DataRecord, Run, RunConfig
from xcaps_keras.core.schema import SPLIT
from xcaps_keras.core.splits import make_splits
from xcaps_keras.core.training.faults import LOCK_FILE
from xcaps_keras.core.training.loop import refuse_used_fold
from xcaps_keras.core.training.run_setup import package_versions, set_up_run
from xcaps_keras.core.training.study import distinct_folds
from xcaps_keras.core.upgrade import CONCEPTS_FOLDER
from xcaps_keras.ct.outcome_column import OUTCOME
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.nodules.outcomes.candidates import CandidateTable
from xcaps_keras.nodules.outcomes.fitting import FEWEST_OF_A_CLASS, can_be_fitted, fit_outcome
from xcaps_keras.nodules.outcomes.predictions import OutcomeTable, predict_cases
from xcaps_keras.nodules.settings import NoduleSettings
from xcaps_keras.nodules.train.transfer import open_initial_run

logger = logging.getLogger(__name__)

_ADVISED_NODULES = 100
_FAILURES_NAMED = 5
_SETTINGS_USED = ("initial_run", "split_seed", "validation_share")


def adapt_to_outcomes(
    table: OutcomeTable,
    model: str,
    preset: str,
    asked: Mapping[str, Any],
    out: PathLike | None,
    fold: int | Literal["all"],
    *,
    resume: bool,
) -> Path:
    """Write a run that needs no other: a copy of `initial_run`, and curves for each fold."""
    source, settings = _source_and_settings(table, model, preset, asked)
    truth = table.nodules.dropna(subset=OUTCOME)
    _check_classes(table, truth, "")
    for note in table.notes:
        logger.info(note)
    if len(truth) < _ADVISED_NODULES:
        logger.warning(
            "Curves fitted on %d nodules are uncertain: give %d or more if you can.",
            *(len(truth), _ADVISED_NODULES),
        )
    scans = str(table.scans) if isinstance(table, CandidateTable) else ""
    keys = None if isinstance(table, CandidateTable) else table.pixel_keys[truth.index]
    record = RunConfig(
        task="nodules",
        model=model,
        preset=source.config.preset,
        settings=settings.model_dump(mode="json"),
        data=DataRecord(
            source=table.source, kind=table.kind, fingerprint=table.fingerprint(), scans=scans
        ),
        versions=package_versions(),
        adapted=True,
    )
    run = set_up_run(
        Path(out or Path("runs", f"{model}-{preset}-{Path(table.source).stem}")).expanduser(),
        record,
        lambda: make_splits(
            truth["patient"], truth[OUTCOME], settings, given=truth.get(SPLIT), keys=keys
        ),
    )
    # Nothing is stopped early, so the validation patients are learned from as well.
    learned = {}
    for each in distinct_folds(run) if fold == "all" else [fold]:
        if not resume:
            refuse_used_fold(run.fold_folder(each))
        if not run.is_finished(each):
            learned[each] = [*run.splits[each].train, *run.splits[each].validation]
            _check_classes(table, truth.loc[learned[each]], f" to train fold {each} on")
    if learned:
        _fit_folds(run, NoduleModel.load(_keep_concepts(source, run)), table, learned)
    logger.info("Next: %s", command_line("evaluate", run.path))
    return run.path


def _source_and_settings(
    table: OutcomeTable, model: str, preset: str, asked: Mapping[str, Any]
) -> tuple[Run, NoduleSettings]:
    wanted = resolve_settings("nodules", model, preset, asked)
    assert isinstance(wanted, NoduleSettings)
    if model != "xcaps" or not wanted.initial_run:
        raise InputError(
            f"{table.source} has outcomes but no ratings, so no concepts can be learned from it. "
            "Give --model xcaps --set initial_run=shipped, to keep the shipped model's concepts "
            "and fit curves from them to your outcomes."
        )
    source = open_initial_run(wanted).network_run
    if source.config.model != "xcaps":
        raise InputError(
            f"initial_run {source.path} is a {source.config.model} run, which has no concepts. "
            "Give an xcaps run, or `shipped`."
        )
    source.finished_folds()
    kept = settings_of(source).model_copy(
        update={key: getattr(wanted, key) for key in _SETTINGS_USED}
    )
    assert isinstance(kept, NoduleSettings)
    if unused := [key for key in asked if getattr(wanted, key) != getattr(kept, key)]:
        logger.warning(
            "No network is trained on outcomes alone, so %s has no effect.", " or ".join(unused)
        )
    return source, kept


def _check_classes(table: OutcomeTable, truth: pd.DataFrame, purpose: str) -> None:
    if not can_be_fitted(truth[OUTCOME]):
        malignant = int(truth[OUTCOME].sum())
        raise InputError(
            f"{table.source} has {malignant} malignant and {len(truth) - malignant} benign "
            f"nodules{purpose}, and curves need at least {FEWEST_OF_A_CLASS} of each. Give more: "
            f"about {_ADVISED_NODULES} in all is a good start."
        )


def _keep_concepts(source: Run, run: Run) -> Run:
    """Copy the source into the run, unless a fold was already fitted to an earlier copy."""
    copy = run.path / CONCEPTS_FOLDER
    with FileLock(run.path / LOCK_FILE):
        if any(map(run.is_finished, run.splits)):
            return Run.open(copy)
        files = _model_files(source)
        with atomic(copy) as scratch:
            for file in files:
                target = scratch / file.relative_to(source.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
    return source


def _model_files(run: Run) -> list[Path]:
    """Subfolders hold what prediction never reads: logs, exports and evaluations."""
    folders = [run.path, *map(run.fold_folder, run.finished_folds())]
    entries = (entry for folder in folders for entry in folder.iterdir())
    return [entry for entry in entries if entry.is_file() and not entry.name.startswith(".")]


def _fit_folds(
    run: Run, model: NoduleModel, table: OutcomeTable, learned: Mapping[int, list[str]]
) -> None:
    # All of them, whichever folds are asked for: a score's last digits depend on its batch.
    predicted = predict_cases(model, table, sorted(table.nodules.dropna(subset=OUTCOME).index))
    if failures := predicted.failures:
        lines = [f"{len(failures)} of the inputs could not be read:", *failures[:_FAILURES_NAMED]]
        raise InputError("\n  ".join(lines) + "\nCorrect or remove their rows, and train again.")
    frame = predicted.frame
    if "warning" in frame and (doubted := frame.index[frame["warning"] != ""].tolist()):
        logger.warning(
            "%d of the positions look like no nodule, such as %s, and are learned from all the "
            "same. `xcaps predict` lists them.",
            *(len(doubted), ", ".join(doubted[:_FAILURES_NAMED])),
        )
    for fold, nodules in learned.items():
        logger.info(
            "Fold %d: fitting curves on %d nodules, with %d held out.",
            *(fold, len(nodules), len(run.splits[fold].test)),
        )
        calibration = fit_outcome(frame.loc[nodules], table.nodules, model.concepts, model.curves)
        write_json(run.fold_folder(fold) / SUMMARY_FILE, {"calibration": calibration})
