"""What the finder's networks are shown. Training and prediction both take it from here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from xcaps_keras.ct.windows import CT_WINDOWS

_FAINT_WINDOW = (-1000.0, -500.0)  # ground glass may be only 100 HU denser than its lung
_LEVELS_HU = np.arange(-1024, 1025)
_WINDOWED = np.stack(
    [np.interp(_LEVELS_HU, window, (0, 1)) for window in (_FAINT_WINDOW, *CT_WINDOWS)], -1
).astype(np.float32)
WINDOWS = _WINDOWED.shape[1]


@dataclass(frozen=True)
class Scale:
    """A network that marks lesions of one range of sizes, on any plane through a scan."""

    name: str
    pixel_mm: float
    side: int  # of the planes that it learns from, and judges a place on
    core_logit: float  # two peaks are one lesion's if the logit stays above this between them


NODULES = Scale("nodules", 1.0, 56, 1.5)
MASSES = Scale("masses", 3.0, 64, 0.0)
OUTPUT_STEP = 2  # such a network answers for every second pixel
POOLED = 8  # and its deepest features stand for this many

OUTLINER = "outliner"
OUTLINER_SIDE, OUTLINER_CHANNELS = 32, WINDOWS + 8
_SQUARES = np.linspace(-6, 6, OUTLINER_SIDE, dtype=np.float32) ** 2
_CENTRE_MARK = np.exp(-np.add.outer(_SQUARES, _SQUARES) / 2)


def windowed(hounsfield: np.ndarray) -> np.ndarray:
    """With a last axis of windows, each from 0 to 1."""
    levels = np.rint(hounsfield) if hounsfield.dtype.kind == "f" else hounsfield
    return _WINDOWED.take(levels.astype(np.intp) - _LEVELS_HU[0], axis=0, mode="clip")


def grid(side: int) -> np.ndarray:
    """Each pixel's row and column [side, side, 2], counted from the middle."""
    return np.moveaxis(np.indices((side, side), np.float32), 0, -1) - (side - 1) / 2


def halved(image: np.ndarray) -> np.ndarray:
    """The mean of each two by two pixels."""
    return (image[::2, ::2] + image[1::2, ::2] + image[::2, 1::2] + image[1::2, 1::2]) / 4


def field_for(long_axis_mm: float) -> float:
    """A field that holds the nodule and a rim of its surroundings, whatever its size."""
    return 1.6 * long_axis_mm + 12


def inner_distance_mm(field_mm: float) -> float:
    """How much nearer to the nodule's middle the outliner's second slice should lie."""
    return field_mm / 16


# Four samples to each of the outliner's pixels, so that a wide view is not speckled.
FINE_GRID = grid(2 * OUTLINER_SIDE) / (2 * OUTLINER_SIDE)


@dataclass(frozen=True, eq=False)
class View:
    """The outliner's square on an axial slice."""

    centre: tuple[float, float]  # row and column
    spacing: tuple[float, float]
    field_mm: float
    warp: np.ndarray | None = None  # [2, 2]: turns and mirrors the view

    @cached_property
    def _places(self) -> np.ndarray:
        offsets = FINE_GRID if self.warp is None else FINE_GRID @ self.warp
        return np.moveaxis(offsets * self.field_mm / self.spacing + self.centre, -1, 0)

    def cut(self, image: np.ndarray, mode: str = "mirror") -> np.ndarray:
        return halved(ndimage.map_coordinates(image, self._places, np.float32, 1, mode))

    def paste(self, values: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Plain views' values [n, side, side] on the pixels that they cover, and their corner."""
        reach = self.field_mm / 2 / np.array(self.spacing)
        low = np.maximum(np.ceil(self.centre - reach), 0).astype(int)
        high = np.minimum(np.floor(self.centre + reach) + 1, shape).astype(int)
        by_row, by_column = (
            _linear((np.arange(*ends) - centre) * mm * OUTLINER_SIDE / self.field_mm)
            for *ends, centre, mm in zip(low, high, self.centre, self.spacing, strict=True)
        )
        return by_row @ values @ by_column.T, low


def outliner_input(
    now: np.ndarray, inner: np.ndarray, middle: np.ndarray, rise: float
) -> np.ndarray:
    """The input that asks for a nodule's section on the view `now`.

    `middle` is the view through the nodule's middle, and `inner` lies a little nearer to it than
    `now` does. `rise` is the distance from `middle` to `now`, as a share of the field.
    """
    marks = np.stack([_CENTRE_MARK, np.full_like(_CENTRE_MARK, min(3 * abs(rise), 2))], -1)
    others = [windowed(each)[..., :3] for each in (inner, middle)]
    return np.concatenate([windowed(now), *others, marks], -1)


def _linear(offsets: ArrayLike) -> np.ndarray:
    """The weights [n, side] that interpolate at offsets from a view's middle."""
    places = np.clip(np.add(offsets, (OUTLINER_SIDE - 1) / 2), 0, OUTLINER_SIDE - 1)
    return np.maximum(1 - np.abs(places[:, None] - np.arange(OUTLINER_SIDE)), 0).astype(np.float32)
