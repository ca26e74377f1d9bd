"""From a data set and settings to a run folder with trained folds."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import keras

from xcaps_keras.core.commands import command_line
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.runs import DataRecord, Run, RunConfig, Split
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.training.loop import refuse_used_fold, train_fold
from xcaps_keras.core.training.run_setup import package_versions, set_up_run, settings_to_keep
from xcaps_keras.core.training.task import Task
from xcaps_keras.registry import TaskName

logger = logging.getLogger(__name__)


class Study(Protocol):
    """A method's table and settings, made ready for training."""

    table: Any  # has `source`, `kind`, `notes` and `fingerprint()`
    settings: TrainingSettings

    def splits(self) -> dict[int, Split]: ...

    def task(self, split: Split) -> Task:
        """What the loop trains on one fold."""

    def export(self, network: keras.Model, calibration: dict[str, Any], folder: Path) -> None:
        """Write a finished fold's SavedModel."""


def train_study(
    make_study: Callable[[Mapping[str, Any]], Study],
    task: TaskName,
    model: str,
    preset: str,
    asked: Mapping[str, Any],
    out: PathLike | None,
    fold: int | Literal["all"],
    *,
    resume: bool,
) -> Path:
    def record_of(study: Study) -> RunConfig:
        table = study.table
        return RunConfig(
            task=task,
            model=model,
            preset=preset,
            settings=study.settings.model_dump(mode="json"),
            data=DataRecord(source=table.source, kind=table.kind, fingerprint=table.fingerprint()),
            versions=package_versions(),
        )

    study = make_study(asked)
    record = record_of(study)
    name = f"{model}-{preset}-{Path(record.data.source).stem}"
    folder = Path(out or Path("runs", name)).expanduser()
    if kept := settings_to_keep(folder, record, asked):
        logger.info("%s keeps the settings that it was begun with: %s.", folder, kept)
        study = make_study(kept | dict(asked))
        record = record_of(study)
    for note in study.table.notes:
        logger.info(note)
    run = set_up_run(folder, record, study.splits)
    folds = distinct_folds(run) if fold == "all" else [fold]
    if not resume:  # now, not after the earlier folds have trained
        for each in folds:
            refuse_used_fold(run.fold_folder(each))
    for each in folds:
        split = run.splits[each]
        logger.info(
            "Fold %d: %d %s to train on, %d to validate on, %d held out.",
            *(each, len(split.train), task, len(split.validation), len(split.test)),
        )
        make_task = partial(study.task, split)
        train_fold(
            make_task, study.settings, run.fold_folder(each), resume=resume, export=study.export
        )
    logger.info("Next: %s", command_line("evaluate", folder))
    return folder


def distinct_folds(run: Run) -> list[int]:
    """A user's own split is the same in every fold, and is trained once."""
    splits = list(run.splits.values())
    return [fold for fold, split in run.splits.items() if splits.index(split) == fold]
