"""Epoch after epoch, from a checkpoint until the last one or an early stop."""

import logging
import math
import time
from typing import NoReturn

from tqdm import tqdm

from xcaps_keras.core.errors import TrainingError
from xcaps_keras.core.progress import progress as progress_bar
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.training.checkpoints import Checkpoint
from xcaps_keras.core.training.faults import Interruption
from xcaps_keras.core.training.history import HistoryWriter
from xcaps_keras.core.training.steps import Steps
from xcaps_keras.core.training.strategy import has_peers, sum_over_replicas, wait_for_workers

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_CURVES = 120  # drawing takes as long as a short epoch
_WARM_STEPS, _TIMED_STEPS = 2, 5  # the first steps trace and compile


class Epochs:
    """Advances `checkpoint`. Every worker runs it, and all but one have no `history` to write."""

    def __init__(
        self,
        steps: Steps,
        settings: TrainingSettings,
        checkpoint: Checkpoint,
        history: HistoryWriter | None,
    ) -> None:
        self._steps = steps
        self._settings = settings
        self._checkpoint = checkpoint
        self._history = history
        self._progress = checkpoint.progress
        self._folder = checkpoint.path.parent
        self._epoch_steps = steps.count("train")
        self._saved_at = self._drawn_at = time.monotonic()
        self._first_steps: list[float] = []  # when each ended

    def run(self) -> None:
        progress = self._progress
        with Interruption() as interruption:
            while not progress.is_done(self._settings):
                self._train_epoch(interruption)
            self._write_history(draw=True)
            if sum_over_replicas(interruption.requested):
                self._stop(interruption)

    def _train_epoch(self, interruption: Interruption) -> None:
        progress, settings = self._progress, self._settings
        epoch = len(progress.history) + 1
        began, first_step = time.monotonic(), progress.step
        with progress_bar(
            None,
            f"{self._folder.name} epoch {epoch}/{settings.epochs}",
            self._epoch_steps,
            "step",
            initial=progress.step % self._epoch_steps,
            disable=not self._history,
        ) as bar:
            while True:
                rate = progress.learning_rate(settings, self._epoch_steps)
                started = time.monotonic()
                losses, stop = self._steps.train(rate, interruption.requested)
                self._require_finite(losses["loss"], "training")
                progress.add_step(losses, time.monotonic() - started)
                bar.update()
                self._foretell()
                # Workers agree on a stop within the next step. A lone process needn't wait.
                stop |= interruption.requested and not has_peers()
                if progress.step == epoch * self._epoch_steps:
                    break
                due = time.monotonic() - self._saved_at >= 60 * settings.checkpoint_minutes
                if stop or due:
                    self._save()
                if stop:
                    self._stop(interruption)
        self._end_epoch(rate)
        self._report((time.monotonic() - began) / (progress.step - first_step))
        if stop:
            self._stop(interruption)

    def _foretell(self) -> None:
        """Say once, after a few steps, how long the training will take."""
        ends = self._first_steps
        if len(ends) == _WARM_STEPS + _TIMED_STEPS or self._progress.history:
            return
        ends.append(time.monotonic())
        if len(ends) == _WARM_STEPS + _TIMED_STEPS:
            epoch = (ends[-1] - ends[_WARM_STEPS - 1]) / _TIMED_STEPS * self._epoch_steps
            logger.info(
                "At the pace of the first steps, an epoch takes %s, and the training at most %s.",
                tqdm.format_interval(epoch),
                tqdm.format_interval(epoch * self._settings.epochs),
            )

    def _end_epoch(self, rate: float) -> None:
        progress = self._progress
        losses = self._steps.validate()
        self._require_finite(losses["loss"], "validation")
        progress.end_epoch(self._settings, self._steps.task.size("train"), losses, rate)
        self._save(is_best=not progress.stale_epochs)
        if not progress.is_done(self._settings):
            self._write_history(draw=time.monotonic() - self._drawn_at > SECONDS_BETWEEN_CURVES)

    def _save(self, is_best: bool = False) -> None:
        now = time.monotonic()
        self._progress.seconds += now - self._saved_at
        self._saved_at = now
        if self._history:
            best = self._steps.optimizer.validated_weights if is_best else None
            self._checkpoint.save(self._steps.variables, best)

    def _write_history(self, draw: bool) -> None:
        if not self._history:
            return
        self._history.write(self._progress.history)
        if draw:
            self._history.draw(self._progress.history, self._progress.best_epoch)
            self._drawn_at = time.monotonic()

    def _report(self, seconds_per_step: float) -> None:
        progress, settings = self._progress, self._settings
        row = progress.history[-1]
        steps_left = settings.epochs * self._epoch_steps - progress.step
        time_left = f", at most {tqdm.format_interval(steps_left * seconds_per_step)} left"
        logger.info(
            "%s epoch %d/%d: loss %.4f, validation %.4f%s, %.1f samples/s%s",
            self._folder.name,
            row["epoch"],
            settings.epochs,
            row["loss"],
            row["val_loss"],
            "" if progress.stale_epochs else " (best)",
            row["samples"] / row["seconds"],
            "" if progress.is_done(settings) else time_left,
        )

    def _require_finite(self, loss: float, part: str) -> None:
        if not math.isfinite(loss):
            raise TrainingError(
                f"The {part} loss of {self._folder} became {loss} in epoch "
                f"{len(self._progress.history) + 1}. Train into a new --out with a lower "
                "learning_rate, or with precision=float32 if it was a 16-bit type."
            )

    def _stop(self, interruption: Interruption) -> NoReturn:
        logger.warning(
            "Stopped %s after step %d and saved it. Repeat the command with --resume to go on.",
            self._folder,
            self._progress.step,
        )
        wait_for_workers()
        interruption.leave()
