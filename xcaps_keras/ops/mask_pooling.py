"""Descriptions of a soft mask, and of the features in and around it. All float32."""

import numpy as np
from keras import ops

from xcaps_keras.ops.squash import Tensor

REGIONS = 3
SHAPE_FEATURES = 4
_LEAST_AREA = 0.5  # in pixels; keeps an empty mask's averages finite


def pool_regions(features: Tensor, mask: Tensor) -> Tensor:
    """Means [batch, 3, channel] of square `features` inside `mask`, at its rim and outside.

    `mask` [batch, side, side, 1] is averaged down to the features' grid.
    """
    side, channels = features.shape[2:]
    inside = ops.cast(mask, "float32")
    if mask.shape[1] != side:
        inside = ops.average_pool(inside, mask.shape[1] // side)
    rim = ops.average_pool(inside, 5, strides=1, padding="same") * (1 - inside)
    weights = ops.reshape(ops.stack([inside, rim, 1 - inside], axis=1), (-1, REGIONS, side**2))
    least = _LEAST_AREA * (side / mask.shape[1]) ** 2
    weights /= ops.sum(weights, axis=-1, keepdims=True) + least
    return ops.matmul(weights, ops.reshape(ops.cast(features, "float32"), (-1, side**2, channels)))


def describe_shape(mask: Tensor) -> Tensor:
    """Log diameter, diameter, elongation and raggedness of `mask` [batch, side, side, 1].

    Each is scaled to be about 0 for a middling round nodule and to vary by about 1.
    """
    side = mask.shape[1]
    mask = ops.reshape(ops.cast(mask, "float32"), (-1, side * side))
    rows, columns = np.indices((side, side), dtype="float32").reshape(2, -1) - (side - 1) / 2
    monomials = np.stack([rows, columns, rows**2, columns**2, rows * columns], axis=-1)
    area = ops.sum(mask, axis=-1) + _LEAST_AREA
    row, column, row2, column2, cross = ops.unstack(
        ops.matmul(mask, monomials) / area[:, None], num=5, axis=-1
    )
    tall, wide, skew = row2 - row**2, column2 - column**2, cross - row * column
    spread = tall + wide + 1 / 6  # a pixel's own variance
    elongation = ops.sqrt(((tall - wide) ** 2 + 4 * skew**2) / spread**2 + 1e-4)
    raggedness = ops.log(2 * np.pi * spread / area)  # 0 for a disc
    diameter = ops.sqrt(area * 4 / np.pi) / (side / 4)
    return ops.stack([2 * ops.log(diameter), 2 * diameter - 2, 5 * elongation - 1, raggedness], -1)
