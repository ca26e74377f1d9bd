"""Cropping and blanking by an activation map.

Maps are [n, h, w], and images [n, h, w, channels], of pixels or of features. A box is
(top, left, bottom, right), as shares of the image's height and width.
"""

import numpy as np
from keras import ops

from xcaps_keras.ops.squash import Tensor

_FLAT = 1e-4  # a map that varies by less than this share of its values holds only rounding


def scale_maps(maps: Tensor) -> Tensor:
    """Stretch each map over 0..1. A flat map becomes 1 everywhere: the whole image."""
    low = ops.min(maps, axis=(-2, -1), keepdims=True)
    high = ops.max(maps, axis=(-2, -1), keepdims=True)
    flat = high - low <= _FLAT * ops.abs(high)
    scaled = (maps - low) / ops.where(flat, 1.0, high - low)
    # A division may be compiled to a product, which can leave the peak a little under 1.
    return ops.where(ops.logical_or(flat, maps == high), 1.0, scaled)


def enclosing_boxes(masks: Tensor) -> Tensor:
    """The smallest box [n, 4] around each mask's true cells; all zeros around none."""
    top, bottom = _extent(ops.any(masks, axis=2))
    left, right = _extent(ops.any(masks, axis=1))
    return ops.stack([top, left, bottom, right], axis=-1)


def gliding_boxes(maps: Tensor, level: float, softness: float) -> Tensor:
    """Boxes around where `maps` in 0..1 reach `level`, which move smoothly with the maps.

    A row or column within `softness / 2` of the level counts in part. Under a plain threshold, a
    far cell that just reaches it would move an edge all the way there.
    """
    high = min(level + softness / 2, 1.0)
    counted = ops.clip((maps - high) / softness + 1, 0.0, 1.0)
    top, bottom = _extent(ops.max(counted, axis=2))
    left, right = _extent(ops.max(counted, axis=1))
    return ops.stack([top, left, bottom, right], axis=-1)


def crop(images: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Cut each image's box out, and resize it to `size` x `size`."""
    top, left, bottom, right = ops.unstack(boxes, num=4, axis=-1)
    rows = _interpolation(top, bottom, images.shape[1], size)
    columns = _interpolation(left, right, images.shape[2], size)
    return ops.einsum("nxw,nywc->nyxc", columns, ops.einsum("nyh,nhwc->nywc", rows, images))


def paste(maps: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Put the maps of crops back at their boxes, in `size` x `size` maps that are 0 elsewhere."""
    start, extent = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    image_in_crop = ops.concatenate([-start / extent, (1 - start) / extent], axis=-1)
    centres = _centres(size)
    inside = ops.logical_and(centres >= boxes[:, :2, None], centres <= boxes[:, 2:, None])
    inside = ops.logical_and(inside[:, 0, :, None], inside[:, 1, None, :])
    return ops.where(inside, crop(maps[..., None], image_in_crop, size)[..., 0], 0.0)


def resize_maps(maps: Tensor, size: int, interpolation: str = "bilinear") -> Tensor:
    return ops.image.resize(maps[..., None], (size, size), interpolation)[..., 0]


def blank(images: Tensor, masks: Tensor) -> Tensor:
    """Zero is mid-grey for prepared pixels, and the mean for standardised features."""
    return images * (1 - ops.cast(masks, images.dtype))[..., None]


def _centres(size: int) -> Tensor:
    return (ops.arange(size, dtype="float32") + 0.5) / size


def _extent(filled: Tensor) -> tuple[Tensor, Tensor]:
    """Where `filled` [n, size], in 0..1, starts and ends: the mean over all levels to cut it at."""
    size = filled.shape[-1]
    filled, up_to = ops.cast(filled, "float32")[:, None], np.tri(size, dtype="float32")
    after_start, before_end = (ops.sum(ops.max(filled * x, -1), -1) for x in (up_to, up_to.T))
    return ops.minimum(size - after_start, before_end) / size, before_end / size


def _interpolation(start: Tensor, end: Tensor, source: int, target: int) -> Tensor:
    """Linear weights [n, target, source], widened against aliasing where they shrink."""
    extent = (end - start)[:, None]
    wanted = ops.clip(start[:, None] + extent * _centres(target), 0.5 / source, 1 - 0.5 / source)
    reach = ops.maximum(extent / target, 1 / source)[..., None]
    weights = ops.relu(1 - ops.abs(wanted[..., None] - _centres(source)) / reach)
    return weights / ops.sum(weights, axis=-1, keepdims=True)
