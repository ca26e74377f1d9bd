"""Radiographs as batches inside `tf.data`."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from xcaps_keras.radiographs.data.views import View, read_views
from xcaps_keras.radiographs.settings import RadiographSettings


def load_views(
    load: Callable[[list[View]], np.ndarray],
    spec: tf.TensorSpec,
    paths: Sequence[str],
    indices: tf.Tensor,
    *changes: tf.Tensor,
) -> tf.Tensor:
    """What `load` gives for `paths[indices]`. `changes` are the other fields of their views."""

    def batch(indices: np.ndarray, *changes: np.ndarray) -> np.ndarray:
        rows = zip(indices, *(flags.tolist() for flags in changes), strict=True)
        return load([View(paths[index], *flags) for index, *flags in rows])

    loaded = tf.numpy_function(batch, [indices, *changes], spec.dtype)
    return tf.ensure_shape(loaded, (indices.shape[0], *spec.shape))


def load_images(
    settings: RadiographSettings, paths: Sequence[str], indices: tf.Tensor, *changes: tf.Tensor
) -> tf.Tensor:
    spec = tf.TensorSpec((settings.source_size, settings.source_size, 1))
    return load_views(lambda views: read_views(views, settings), spec, paths, indices, *changes)


def mirror(images: tf.Tensor, where: tf.Tensor) -> tf.Tensor:
    """Swap left and right in those of [n, h, w, channels] `where` [n] is true."""
    return tf.where(where[:, None, None, None], tf.reverse(images, [2]), images)
