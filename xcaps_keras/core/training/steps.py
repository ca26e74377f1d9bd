"""The compiled training and validation steps of one task under one strategy."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from xcaps_keras.core.progress import progress
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.training.batches import batches, steps_per_epoch
from xcaps_keras.core.training.optimizer import Optimizer
from xcaps_keras.core.training.task import Batch, Part, Task


class Steps:
    """Each function is traced once, and each part has one iterator for all epochs."""

    def __init__(
        self,
        task: Task,
        settings: TrainingSettings,
        strategy: tf.distribute.Strategy,
        precision: str,
        first_step: int = 0,
    ) -> None:
        self.task = task
        self._settings = settings
        self._strategy = strategy
        self._names: list[str] = []
        with strategy.scope():
            self.optimizer = Optimizer(task.model, settings, precision == "mixed_float16")
        self._training_batches = self._iterator("train", first_step)
        self._validation_batches = self._iterator("validation", 0)
        # No step branches on a tensor in Python, and AutoGraph would only slow the tracing.
        graph = tf.function(autograph=False)
        self._train = graph(self._train_graph)
        self._validate = graph(self._validation_graph)
        self._swap = graph(lambda: strategy.run(self.optimizer.swap_averages))

    @property
    def variables(self) -> list[Any]:
        """Every variable that a step changes."""
        return [*self.task.model.variables, *self.optimizer.variables]

    def count(self, part: Part) -> int:
        return steps_per_epoch(self.task.size(part), self._settings.batch_size)

    def train(self, rate: float, stop: bool = False) -> tuple[dict[str, float], bool]:
        """Train on the next batch. Returns its summed losses, and whether any worker must stop."""
        sums, stops = self._train(self._training_batches, np.array([rate, stop], np.float32))
        return dict(zip(self._names, sums.numpy().tolist(), strict=True)), bool(stops.numpy())

    def validate(self) -> dict[str, float]:
        """The mean validation losses, with the averaged weights if that is on."""
        self._swap()
        sums: Counter[str] = Counter()
        for _ in progress(range(self.count("validation")), "Validating", unit="step"):
            losses = self._validate(self._validation_batches)
            sums.update({name: value.numpy().item() for name, value in losses.items()})
        self._swap()
        size = self.task.size("validation")
        return {name: total / size for name, total in sums.items()}

    def _iterator(self, part: Part, first_step: int) -> Iterator[Batch]:
        dataset = self._strategy.distribute_datasets_from_function(
            lambda context: batches(self.task, part, self._settings, context, first_step)
        )
        return iter(dataset)

    def _train_graph(
        self, iterator: Iterator[Batch], controls: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        def on_replica(batch: Batch, rate: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                sums = self._summed_losses(batch, training=True)
                # By the whole batch, so a sample weighs the same on any replica and in any step.
                loss = sums["loss"] / self._settings.batch_size
            self.optimizer.minimize(tape, loss, rate)
            self._names = list(sums)
            return tf.stack([*sums.values(), stop])

        results = self._strategy.run(on_replica, (next(iterator), controls[0], controls[1]))
        totals = self._strategy.reduce("SUM", results, axis=None)
        return totals[:-1], totals[-1]

    def _validation_graph(self, iterator: Iterator[Batch]) -> dict[str, tf.Tensor]:
        sums = self._strategy.run(self._summed_losses, (next(iterator), False))
        return {name: self._strategy.reduce("SUM", each, axis=None) for name, each in sums.items()}

    def _summed_losses(self, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        losses = self.task.losses(batch, training)
        names = dict.fromkeys(["loss", *losses])
        return {name: tf.reduce_sum(losses[name] * batch["weight"]) for name in names}
