"""Train one fold of any model, from its lock to its summary."""

import json
import logging
import math
from collections.abc import Callable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import atomic, write_json
from xcaps_keras.core.policy import precision_policy
from xcaps_keras.core.runs import MODEL_FILE, SUMMARY_FILE
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.training.checkpoints import CHECKPOINT_FILE, Checkpoint
from xcaps_keras.core.training.devices import choose_precision, report_devices, true_float32
from xcaps_keras.core.training.epochs import Epochs
from xcaps_keras.core.training.faults import explained_failures, fold_lock
from xcaps_keras.core.training.history import HistoryWriter
from xcaps_keras.core.training.memory import peak_memory_mib, release_unused_memory
from xcaps_keras.core.training.steps import Steps
from xcaps_keras.core.training.strategy import (
    get_strategy,
    is_writer,
    sum_over_replicas,
    wait_for_workers,
)
from xcaps_keras.core.training.task import Task

logger = logging.getLogger(__name__)

Export = Callable[[keras.Model, dict[str, Any], Path], None]


def train_fold(
    make_task: Callable[[], Task],
    settings: TrainingSettings,
    folder: Path,
    *,
    resume: bool,
    export: Export,
) -> dict[str, Any]:
    """Train into `folder` and return its summary, which only on the writer has `calibration`."""
    strategy = get_strategy()
    devices = strategy.num_replicas_in_sync
    if settings.batch_size % devices:
        raise InputError(
            f"batch_size {settings.batch_size} can't be split evenly over {devices} devices. "
            f"Set it to a multiple of {devices}."
        )
    lock = fold_lock(folder) if is_writer() else nullcontext()
    with explained_failures(folder), lock, true_float32():
        if not resume:
            refuse_used_fold(folder)
        if (folder / SUMMARY_FILE).exists():
            logger.info("%s is already finished.", folder)
            return json.loads((folder / SUMMARY_FILE).read_bytes())
        checkpoint = Checkpoint.open(folder)
        precision = choose_precision(settings.precision)
        report_devices(strategy, precision)
        task = _train(make_task, settings, strategy, precision, checkpoint)
        summary = {
            "epochs": len(checkpoint.progress.history),
            "best_epoch": checkpoint.progress.best_epoch,
            "seconds": round(checkpoint.progress.seconds, 1),
            "precision": precision,
            "devices": devices,
        }
        if is_writer():
            summary["calibration"] = _publish(task, checkpoint, export)
            summary["peak_memory_mib"] = peak_memory_mib()
            write_json(folder / SUMMARY_FILE, summary)
        wait_for_workers()
        if is_writer():
            checkpoint.path.unlink()
    return summary


def refuse_used_fold(folder: Path) -> None:
    if (folder / SUMMARY_FILE).exists():
        raise InputError(
            "is already trained. Choose another --out, or delete that fold.", file=folder
        )
    if (folder / CHECKPOINT_FILE).exists():
        raise InputError(
            "holds an unfinished training. Add --resume to go on with it, or choose another --out.",
            file=folder,
        )


def _train(
    make_task: Callable[[], Task],
    settings: TrainingSettings,
    strategy: tf.distribute.Strategy,
    precision: str,
    checkpoint: Checkpoint,
) -> Task:
    folder, step = checkpoint.path.parent, checkpoint.progress.step
    if sum_over_replicas(step) != step * strategy.num_replicas_in_sync:
        raise InputError(
            f"The workers see different checkpoints in {folder}. Put the run on a file system "
            "that they share."
        )
    if step:
        logger.info("Resuming %s after step %d.", folder, step)
    keras.utils.set_random_seed(settings.seed)
    with precision_policy(precision):
        with strategy.scope():
            task = make_task()
        steps = Steps(task, settings, strategy, precision, first_step=step)
        _report_size(steps)
        checkpoint.restore(steps.variables)
        with closing(HistoryWriter(folder)) if is_writer() else nullcontext() as history:
            Epochs(steps, settings, checkpoint, history).run()
    return task


def _report_size(steps: Steps) -> None:
    def count(variables: list[Any]) -> int:
        return sum(math.prod(variable.shape) for variable in variables)

    model = steps.task.model
    # A checkpoint holds the best weights too, and lies beside the last one while it is written.
    disk_bytes = 2 * 4 * (count(steps.variables) + count(model.weights))
    logger.info(
        "%s of the model's %s weights are trained. The fold needs about %s MB of disk.",
        *(f"{count(model.trainable_weights):,}", f"{count(model.weights):,}"),
        f"{math.ceil(disk_bytes / 1e6):,}",
    )


def _publish(task: Task, checkpoint: Checkpoint, export: Export) -> dict[str, Any]:
    """Save and export the best weights in float32, and return their calibration."""
    folder = checkpoint.path.parent
    logger.info("Saving the weights of epoch %d to %s.", checkpoint.progress.best_epoch, folder)
    release_unused_memory()  # the optimizer and the training graph
    with precision_policy("float32"):
        model = task.build_model()
        model.set_weights(checkpoint.best_weights())
        calibration = task.finish(model, folder)
        release_unused_memory()
        with atomic(folder / MODEL_FILE) as scratch:
            model.save(scratch)
        export(model, calibration, folder / "saved_model" / "1")
    if calibration.get("collapsed"):
        logger.warning(
            "%s collapsed: its output hardly depends on the input, so its predictions are useless. "
            "Train again with another --seed, a lower learning_rate or more --epochs.",
            folder,
        )
    return calibration
