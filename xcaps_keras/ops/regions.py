"""From a finding's map to its boxes: smoothing, a threshold, and connected regions."""

from typing import NamedTuple

import numpy as np
from keras import ops

from xcaps_keras.ops.attention import enclosing_boxes, scale_maps
from xcaps_keras.ops.squash import Tensor


class Regions(NamedTuple):
    """The strongest region comes first. Where a map has too few, the rest are all zeros."""

    boxes: Tensor  # [n, count, 4]: top, left, bottom, right, as shares of the image
    peaks: Tensor  # [n, count, 2]: row and column, likewise
    strengths: Tensor  # [n, count]: the map's value at the peak


def finish_maps(maps: Tensor, sigma: float) -> Tensor:
    """Smooth square `maps` [n, size, size] by `sigma`, a share of the side, and scale to 0..1."""
    if sigma:
        cells = np.arange(maps.shape[-1]) / maps.shape[-1]
        weights = np.exp(-0.5 * ((cells[:, None] - cells) / sigma) ** 2)
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype("float32")
        maps = ops.einsum("xw,nyw->nyx", weights, ops.einsum("yh,nhw->nyw", weights, maps))
    return scale_maps(maps)


def find_regions(maps: Tensor, threshold: float, count: int) -> Regions:
    """The `count` highest connected regions where `maps` [n, h, w] reach `threshold`."""
    shape = maps.shape[1:]
    centres = ((np.indices(shape).reshape(2, -1).T + 0.5) / shape).astype("float32")
    # Among equal values the most central is the peak, so a flat map points at no corner.
    ranks = maps - 1e-5 * np.linalg.norm(centres - 0.5, axis=1).reshape(shape)
    remaining = ops.cast(maps >= threshold, "float32")
    found = []
    for _ in range(count):
        # Keras's argmax works on the bits of a number, which LiteRT can't.
        peak = ops.top_k(ops.reshape(ranks * remaining, (-1, len(centres))), 1)[1][:, 0]
        seed = ops.reshape(ops.one_hot(peak, len(centres)), (-1, *shape)) * remaining
        region = _flood(seed, remaining)
        remaining -= region
        exists = ops.max(seed, axis=(1, 2))[:, None]
        found.append(
            (
                enclosing_boxes(region > 0),
                ops.take(centres, peak, axis=0) * exists,
                ops.max(maps * region, axis=(1, 2)),
            )
        )
    return Regions(*(ops.stack(part, axis=1) for part in zip(*found, strict=True)))


def placed_in(frames: Tensor, regions: Regions) -> Regions:
    """The regions of crops, as shares of the images that boxes `frames` [n, 4] cut them from."""
    start, extent = frames[:, None, :2], frames[:, None, 2:] - frames[:, None, :2]
    exists = ops.cast(regions.boxes[..., 2:3] > 0, "float32")
    first, last, peaks = (
        (start + extent * points) * exists
        for points in (regions.boxes[..., :2], regions.boxes[..., 2:], regions.peaks)
    )
    return Regions(ops.concatenate([first, last], axis=-1), peaks, regions.strengths)


def _flood(seed: Tensor, allowed: Tensor) -> Tensor:
    """Grow `seed` through its eight neighbours until it fills its part of `allowed`."""
    # The maps become the channels of one image, since pooling is vectorised over channels alone.
    seed, allowed = (ops.transpose(each, (1, 2, 0))[None] for each in (seed, allowed))

    def grow(region: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        wider = ops.max_pool(region, 3, strides=1, padding="same") * allowed
        return wider, ops.any(wider > region)

    filled = ops.while_loop(lambda _, grew: grew, grow, (seed, ops.convert_to_tensor(True)))[0]
    return ops.transpose(filled[0], (2, 0, 1))
