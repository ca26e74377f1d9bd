"""`xcaps train`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from xcaps_keras.api.outcomes import adapt_to_outcomes, outcomes_alone
from xcaps_keras.core.config import read_config_file
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.schema import FOLDS, OUTLINES
from xcaps_keras.registry import MODELS, NODULES, TASKS, Task, tasks_with
from xcaps_keras.sources import task_of

logger = logging.getLogger(__name__)


def train(
    model: str,
    *,
    preset: str = "tuned",
    data: PathLike | None = None,
    fold: int | Literal["all"] = 0,
    out: PathLike | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    settings: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    scans: PathLike | None = None,
) -> Path:
    """Train one fold or all five, and return the run folder.

    On outcomes without ratings, only curves from the concepts of `initial_run` are fitted.
    `scans` is the folder of a candidates CSV's scans.
    """
    if fold != "all" and fold not in range(FOLDS):
        raise InputError(f"There is no fold {fold!r}. Give 0 to {FOLDS - 1}, or 'all'.")
    task, data = task_and_data(model, data)
    asked = (read_config_file(config) if config else {}) | dict(settings or {})
    asked |= {
        key: value for key, value in [("epochs", epochs), ("seed", seed)] if value is not None
    }
    logger.info("Reading %s, to train %s on %s with the %s preset.", data, model, task.name, preset)
    # After that first line, since TensorFlow takes seconds to import.
    from xcaps_keras.core.training.strategy import get_strategy
    from xcaps_keras.core.training.study import Study, train_study

    get_strategy()  # a cluster must form before TensorFlow does anything else
    if (table := outcomes_alone(task, data, scans)) is not None:
        return adapt_to_outcomes(table, model, preset, asked, out, fold, resume=resume)

    def make_study(settings: Mapping[str, Any]) -> Study:
        return task.study(model, preset, data, settings, task.open_table)

    return train_study(make_study, task.name, model, preset, asked, out, fold, resume=resume)


def task_and_data(model: str, data: PathLike | None) -> tuple[Task, PathLike]:
    """A method has one task, and a baseline follows its data."""
    tasks = tasks_with(model)
    if not tasks:
        raise InputError(f"There is no model {model!r}. Choose from {', '.join(MODELS)}.")
    if data is not None:
        return (tasks[0] if len(tasks) == 1 else TASKS[task_of(data)]), data
    if model in ("xcaps", "capsnet"):
        return NODULES, OUTLINES
    nodules = f" For nodules, give a nodule table or {OUTLINES}." if NODULES in tasks else ""
    raise InputError(
        f"--model {model} needs --data: CheXpert (from Stanford AIMI), RSNA Pneumonia Detection "
        f"(from Kaggle or rsna.org), or a CSV of your own images and findings.{nodules}"
    )
