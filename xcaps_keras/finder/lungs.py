"""Where a scan's lungs are, and whether it holds all of them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from xcaps_keras.finder.blocks import Block

Coverage = Literal["whole", "part", "none"]

_LUNG_HU = (-975, -400)  # open air and bowel gas are darker
_TISSUE_FROM_HU = -300
_SMALLEST_ML = 40
_LEAST_ENCLOSED = 0.5
_CLOSED_MM = 6
_CUT_CM2 = 20  # of lung at the scan's edge; the trachea or the tip of a lung has less
_SHORTEST_MM = 100


@dataclass(frozen=True, eq=False)
class Lungs:
    inside: Block  # 1 in the lungs and their vessels
    coverage: Coverage


def find_lungs(chest: Block, ends: tuple[float, float]) -> Lungs:
    """From a coarse block of a whole scan, whose first and last slices are at heights `ends`."""
    levels = chest.low[0] + chest.step * np.arange(len(chest.values))
    is_scanned = (levels >= ends[0] - 1e-3) & (levels <= ends[1] + 1e-3)
    values = chest.values[is_scanned]
    aerated = _aerated(values, chest.step)
    steps = round(_CLOSED_MM / chest.step)
    closed = ndimage.binary_closing(np.pad(aerated, steps, "edge"), iterations=steps)
    inside = np.zeros(chest.values.shape, np.uint8)
    inside[is_scanned] = closed[(slice(steps, -steps),) * 3]
    return Lungs(Block(inside, chest.low, chest.step), _coverage(aerated, values, chest.step))


def _aerated(values: np.ndarray, step: float) -> np.ndarray:
    """Large spongy regions with tissue on both sides. A cushion has it on one side only."""
    is_air = values < _LUNG_HU[1]
    spongy = is_air & (ndimage.uniform_filter(values, (1, 3, 3)) > _LUNG_HU[0])
    cores, count = ndimage.label(ndimage.binary_erosion(spongy, np.ones((1, 3, 3))))
    tissue = ndimage.binary_erosion(values > _TISSUE_FROM_HU)
    enclosed = _between(tissue, 1) | _between(tissue, 2)
    sizes, held = (
        np.bincount(each, minlength=count + 1) for each in (cores.ravel(), cores[enclosed])
    )
    is_lung = (sizes * step**3 >= 1000 * _SMALLEST_ML) & (held >= _LEAST_ENCLOSED * sizes)
    is_lung[0] = False
    return ndimage.binary_dilation(is_lung[cores], iterations=2, mask=is_air)


def _between(marked: np.ndarray, axis: int) -> np.ndarray:
    after = np.maximum.accumulate(marked, axis)
    return after & np.flip(np.maximum.accumulate(np.flip(marked, axis), axis), axis)


def _coverage(aerated: np.ndarray, values: np.ndarray, step: float) -> Coverage:
    areas = aerated.sum(axis=(1, 2)) * step**2 / 100
    if not areas.any():
        return "none"
    # Where the field of view cuts a lung, no tissue lies beyond it.
    tissue = values > _TISSUE_FROM_HU
    bare = aerated & ~(_between(tissue, 1) & _between(tissue, 2))
    is_cut = max(areas[0], areas[-1]) > _CUT_CM2 or bare.sum() > 0.05 * aerated.sum()
    return "part" if is_cut or np.count_nonzero(areas) * step < _SHORTEST_MM else "whole"
