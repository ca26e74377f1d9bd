"""From CT slices to a model's input: one function for training, prediction and export."""

import math
from functools import partial
from itertools import repeat

import numpy as np
import tensorflow as tf

from xcaps_keras.core.schema import AIR_HU, DENSEST_HU
from xcaps_keras.nodules.data.samples import NoduleSamples, stack_slices
from xcaps_keras.nodules.data.scanners import as_any_scanner
from xcaps_keras.nodules.settings import NoduleSettings

OUTLINE_GROWTH = math.sqrt(2)  # 20.7% a side: the box still holds the nodule at any rotation
OUTLINE_HU = 0.0  # what an outline is filled with, for a model that sees nothing else


def cut_patches(
    images: tf.Tensor,
    masks: tf.Tensor,
    centres: tf.Tensor,
    spacings: tf.Tensor,
    settings: NoduleSettings,
    warps: tf.Tensor | None = None,
    shifts: tf.Tensor | float = 0.0,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Patches in Hounsfield units and their masks, both [n, side, side, 1] and moved together.

    `images` and `masks` are [n, rows, columns]; `centres` (pixels) and `spacings` (mm) are [n, 2].
    `warps` [n, 2, 2] turn the view, and `shifts` [n, 2] move it by shares of its side. The masks
    affect the patches only where `settings.needs_outline`. Outside the image lies air.
    """
    if settings.pixels == "outline":
        images = AIR_HU + masks * (OUTLINE_HU - AIR_HU)
    if settings.crop == "outline":
        centres, sides = _outline_boxes(masks)
    else:
        sides = settings.field_mm / spacings
    size = settings.patch_size
    steps = (sides / size)[:, :, None] * (tf.eye(2) if warps is None else warps)
    corners = centres + shifts * sides - tf.reduce_sum(steps, axis=-1) * (size - 1) / 2
    # The op maps an output (x, y) to an input (x, y), where x counts columns.
    zeros = tf.zeros_like(corners[:, 0])
    x_terms = [steps[:, 1, 1], steps[:, 1, 0], corners[:, 1]]
    y_terms = [steps[:, 0, 1], steps[:, 0, 0], corners[:, 0]]
    above_air = tf.clip_by_value(images, AIR_HU, DENSEST_HU) - AIR_HU
    cut = partial(
        tf.raw_ops.ImageProjectiveTransformV3,
        transforms=tf.stack([*x_terms, *y_terms, zeros, zeros], axis=-1),
        output_shape=[size, size],
        fill_value=0.0,
        interpolation="BILINEAR",
    )
    return cut(images=above_air[..., None]) + AIR_HU, cut(images=masks[..., None])


def warp(angles: tf.Tensor, flips: tf.Tensor, shears: tf.Tensor | float = 0.0) -> tf.Tensor:
    """Matrices [n, 2, 2] that turn by `angles`, and mirror the columns where `flips` is -1."""
    cosines, sines = tf.cos(angles), tf.sin(angles)
    top = [cosines, (shears * cosines - sines) * flips]
    bottom = [sines, (shears * sines + cosines) * flips]
    return tf.stack([tf.stack(top, -1), tf.stack(bottom, -1)], -2)


def load_samples(
    samples: NoduleSamples,
    indices: tf.Tensor,
    seeds: tf.Tensor,
    settings: NoduleSettings,
    augment: bool,
    feature_draws: int = 0,
) -> dict[str, tf.Tensor]:
    """A batch with its targets. Each sample's randomness comes from its own seed.

    That includes `feature_draws` numbers in 0..1, for dropout.
    """

    def read(indices: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, ...]:
        images, masks = zip(*samples.read(indices), strict=True)
        slices = [image.astype(np.float32) for image in images]
        if augment:
            slices = list(map(as_any_scanner, slices, repeat(settings), seeds))
        stacked, centres = stack_slices(slices, AIR_HU)
        return stacked, stack_slices(masks, 0)[0], centres

    images, masks, centres = tf.numpy_function(read, [indices, seeds], [tf.float32] * 3, False)
    images, masks = (tf.ensure_shape(each, [None, None, None]) for each in (images, masks))
    centres = tf.ensure_shape(centres, [None, 2])
    batch = {name: tf.gather(values, indices) for name, values in samples.columns.items()}
    counts = [1] * 6 + [4, len(settings.concepts), feature_draws]
    draws = tf.map_fn(
        lambda seed: tf.random.stateless_uniform([sum(counts)], seed, -1, 1),
        seeds,
        fn_output_signature=tf.TensorSpec([sum(counts)]),
    )
    *scalars, moves, picks, features = tf.split(draws, counts, axis=-1)
    angle, flip, half_turn, shear, zoom, share = (each[:, 0] for each in scalars)
    warps, shifts = None, 0.0
    if augment:
        angles = angle * math.radians(settings.rotation_degrees)
        angles += tf.where(half_turn > 0, math.pi, 0.0)  # with a mirror, this flips the rows
        warps = warp(angles, tf.where(flip > 0, 1.0, -1.0), shear * settings.shear)
        warps *= (1 + zoom * settings.zoom)[:, None, None]
        shifts = (moves[:, :2] + moves[:, 2:]) / 2 * settings.shift  # small ones are likelier
    patches, masks = cut_patches(
        images, masks, centres, batch.pop("spacing"), settings, warps, shifts
    )
    # Users correct any number of concepts, so the share that is set varies from none to all.
    corrections = tf.where(picks < 1.5 * share[:, None] + 0.5, batch["lengths"], math.nan)
    batch |= {"corrections": corrections, "feature_draws": (features + 1) / 2}
    return batch | {"patch": patches, "mask": masks}


def _outline_boxes(masks: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The centres [n, 2] and grown sides [n, 2] of the masks' boxes, in pixels."""
    centres, sides = [], []
    for other_axis in (2, 1):
        filled = tf.reduce_max(masks, other_axis) > 0.5
        places = tf.range(tf.shape(filled)[1], dtype=tf.float32)
        first = tf.reduce_min(tf.where(filled, places, places[-1]), axis=1)
        last = tf.reduce_max(tf.where(filled, places, 0.0), axis=1)
        centres.append((first + last) / 2)
        sides.append((last - first + 1) * OUTLINE_GROWTH)
    return tf.stack(centres, -1), tf.stack(sides, -1)
