"""The order, seeds and sharding of samples: a pure function of the seed and the epoch."""

import math

import tensorflow as tf

from xcaps_keras.core.cores import usable_cores
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.training.task import Batch, Part, Task

MAX_PARALLEL_LOADS = 8  # each holds a batch in memory
PREFETCHED_STEPS = 2


def steps_per_epoch(size: int, batch_size: int) -> int:
    return math.ceil(size / batch_size)


def epoch_plan(
    size: int, batch_size: int, seed: int, epoch: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Indices [slots], seeds [slots, 2] and weights [slots] that fill whole batches.

    The last batch is filled with repeats of weight 0, so shapes are static and no replica is empty.
    """
    count = steps_per_epoch(size, batch_size) * batch_size
    slots = tf.range(count, dtype=tf.int64)
    epoch_seed = tf.stack([tf.constant(seed, tf.int64), tf.cast(epoch, tf.int64)])
    order_seed, sample_seed = tf.unstack(tf.random.split(epoch_seed))
    order = tf.random.experimental.stateless_shuffle(slots[:size], order_seed)
    seeds = tf.random.stateless_uniform([count, 2], sample_seed, 0, 2**30, tf.int64)
    return tf.gather(order, slots % size), seeds, tf.cast(slots < size, tf.float32)


def batches(
    task: Task,
    part: Part,
    settings: TrainingSettings,
    context: tf.distribute.InputContext,
    first_step: int = 0,
) -> tf.data.Dataset:
    """One worker's per-replica batches, for epoch after epoch without end.

    Every validation epoch has the same plan, so its losses differ only by the weights.
    """
    size = task.size(part)
    steps = steps_per_epoch(size, settings.batch_size)
    per_replica = context.get_per_replica_batch_size(settings.batch_size)
    local_replicas = context.num_replicas_in_sync // context.num_input_pipelines

    def shard(column: tf.Tensor) -> tf.Tensor:
        item = column.shape[1:].as_list()
        by_worker = tf.reshape(column, [steps, context.num_input_pipelines, -1, *item])
        return tf.reshape(by_worker[:, context.input_pipeline_id], [-1, per_replica, *item])

    @tf.autograph.experimental.do_not_convert
    def plan(epoch: tf.Tensor) -> tf.data.Dataset:
        columns = epoch_plan(
            size, settings.batch_size, settings.seed, epoch if part == "train" else 0
        )
        return tf.data.Dataset.from_tensor_slices(tuple(map(shard, columns)))

    @tf.autograph.experimental.do_not_convert
    def load(indices: tf.Tensor, seeds: tf.Tensor, weights: tf.Tensor) -> Batch:
        return {**task.load(part, indices, seeds), "weight": weights}

    first_epoch, skipped = divmod(first_step, steps)
    parallel_loads = min(usable_cores(), MAX_PARALLEL_LOADS)
    options = tf.data.Options()
    # Nothing here is left to tune, and freeing an iterator can wait minutes for the tuner's thread.
    options.autotune.enabled = False
    # A load may run the backbone, which would wait for ever for threads that the loads hold.
    options.threading.private_threadpool_size = parallel_loads + 1
    return (
        tf.data.Dataset.counter(first_epoch)
        .flat_map(plan)
        .skip(skipped * local_replicas)
        .map(load, num_parallel_calls=parallel_loads, deterministic=True)
        .prefetch(PREFETCHED_STEPS * local_replicas)
        .with_options(options)
    )
