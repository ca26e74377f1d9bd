"""From grey levels of any size and scale to the square in -1..1 that a model sees.

`xp` is NumPy, or `keras.ops` where a SavedModel takes the same steps.
"""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

MOST_FRAMES = 6
_PLAIN = 0.012  # a plain line's mean deviation, as a share of the picture's range; above JPEG noise
_SMALLEST = 4  # what would be left under a quarter of a side is no framed picture


class Prepared(NamedTuple):
    image: Any  # [size, size, 1]
    shape: Any  # the original's height and width
    frame: Any  # the part that was kept: top, left, bottom and right, as shares of the sides


def prepare(pixels: np.ndarray, size: int, trim: bool) -> Prepared:
    """With `trim`, frames of any shade come off in turn, so adding one leaves the same picture."""
    box = np.array([0, 0, *pixels.shape])
    for _ in range(MOST_FRAMES if trim else 0):
        box, outer = peeled(pixels, box), box
        if (box == outer).all():
            break
    picture = cut(pixels, box)
    # Taken off first, so that resizing can't round a uniform image into noise to be stretched.
    resized = Image.fromarray(picture - picture.min()).resize(
        (size, size), Image.Resampling.BILINEAR
    )
    frame = (box / np.tile(pixels.shape, 2)).astype(np.float32)
    return Prepared(stretched(np.asarray(resized))[..., None], np.array(pixels.shape), frame)


def stretched(image: Any, xp: Any = np) -> Any:
    image = image - xp.min(image)
    return 2 * image / xp.maximum(xp.max(image), 1e-30) - 1


def peeled(pixels: Any, box: Any, xp: Any = np) -> Any:
    """`box` (top, left, bottom, right) without its plain outer rows and columns: a screenshot's
    frame, a film's margin or a collimator's bars."""
    picture = cut(pixels, box)
    plain = _PLAIN * (xp.max(picture) - xp.min(picture))
    rows, columns = (
        xp.mean(xp.abs(picture - xp.mean(picture, axis, keepdims=True)), axis) > plain
        for axis in (1, 0)
    )
    ends = [-xp.argmax(lines[::-1]) for lines in (rows, columns)]
    inner = box + xp.stack([xp.argmax(rows), xp.argmax(columns), *ends])
    is_large = xp.all(_SMALLEST * (inner[2:] - inner[:2]) >= xp.stack(list(xp.shape(pixels))))
    return xp.where(is_large, inner, box)


def cut(pixels: Any, box: Any) -> Any:
    return pixels[box[0] : box[2], box[1] : box[3]]
