"""What the outliner and the screen are shown. Training and prediction both cut it here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from xcaps_keras.ct.windows import CT_WINDOWS

OUTLINER_SIDE, OUTLINER_CHANNELS = 32, 8
FIRST_FIELD_MM = 32.0  # until the nodule's size is known
SCREEN_SIDE, SCREEN_FIELD_MM = 40, 32.0
SCREEN_RANGE_HU = (-1000.0, 400.0)  # all that its training images hold

_SQUARES = np.linspace(-6, 6, OUTLINER_SIDE, dtype=np.float32) ** 2
_CENTRE_MARK = np.exp(-np.add.outer(_SQUARES, _SQUARES) / 2)


def field_for(long_axis_mm: float) -> float:
    """A field that holds the nodule and a rim of its surroundings, whatever its size."""
    return 1.6 * long_axis_mm + 12


@dataclass(frozen=True, eq=False)
class View:
    centre: tuple[float, float]  # row and column
    spacing: tuple[float, float]
    field_mm: float
    side: int = OUTLINER_SIDE
    warp: np.ndarray | None = None  # [2, 2]: turns and mirrors the view

    @cached_property
    def _places(self) -> np.ndarray:
        offsets = (np.indices((self.side,) * 2) - (self.side - 1) / 2) * self.field_mm / self.side
        offsets = offsets if self.warp is None else (offsets.T @ self.warp).T
        return offsets / _by_axis(self.spacing) + _by_axis(self.centre)

    def cut(self, image: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(image, self._places, np.float32, order=1, mode="mirror")

    def cut_mask(self, mask: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(mask.view(np.uint8), self._places, np.float32, order=1)

    def paste(self, values: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """A plain view's values on the pixels of the slice that it covers, and their corner."""
        reach = self.field_mm / 2 / np.array(self.spacing)
        low = np.maximum(np.ceil(self.centre - reach), 0).astype(int)
        high = np.minimum(np.floor(self.centre + reach) + 1, shape).astype(int)
        offsets = (np.indices(high - low) + _by_axis(low - self.centre)) * _by_axis(self.spacing)
        places = offsets * self.side / self.field_mm + (self.side - 1) / 2
        return ndimage.map_coordinates(values, places, order=1, mode="nearest"), low


def clicked(view: View, image: np.ndarray) -> np.ndarray:
    """The outliner's input that asks for the nodule at the view's centre."""
    channels = [*_windows(view.cut(image)), _CENTRE_MARK]
    blanks = [np.zeros_like(_CENTRE_MARK)] * (OUTLINER_CHANNELS - len(channels))
    return np.stack([*channels, *blanks], -1)


def continued(
    view: View, image: np.ndarray, before: np.ndarray, outline: np.ndarray, gap_mm: float
) -> np.ndarray:
    """The input that asks how a nodule, with `outline` on the slice `before`, goes on."""
    mask = view.cut_mask(outline)
    gap = np.full_like(mask, min(4 * gap_mm / view.field_mm, 1.5))
    now, then = _windows(view.cut(image)), _windows(view.cut(before))[:2]
    return np.stack([*now, np.zeros_like(mask), *then, mask, gap], -1)


def screened(view: View, image: np.ndarray) -> np.ndarray:
    """The screen's input, in Hounsfield units."""
    low, high = map(int, SCREEN_RANGE_HU)
    return view.cut(image.clip(low, high))[..., None]


def _by_axis(pair: ArrayLike) -> np.ndarray:
    return np.reshape(pair, (2, 1, 1))


def _windows(patch: np.ndarray) -> list[np.ndarray]:
    return [np.clip((patch - low) / (high - low), 0, 1) for low, high in CT_WINDOWS]
