"""Refuse voxel sizes and values that no CT has."""

import math
from pathlib import Path

import numpy as np

from xcaps_keras.core.errors import InputError

_FINEST_MM, _COARSEST_PIXEL_MM, _WIDEST_GAP_MM = 0.1, 5.0, 50.0
_ROUNDING = 1e-3
# Lung, air or fat is in any view of a nodule. Scaled, z-scored and unsigned pixels stay above.
_DARKEST_AT_MOST_HU = -30.0
_LUNG_BELOW_HU, _MOST_AT_FLOOR = -700.0, 0.03
_SAMPLED_VOXELS = 200_000
_TEXTURED_FROM = 50  # distinct values; fewer are a drawing, which may hold any densities


class LabelImageError(InputError):
    """A volume holds labels and no CT, so a walk over a folder of scans passes it over."""


def check_spacing(affine: np.ndarray, size: tuple[int, ...], path: Path) -> None:
    """A size in metres would have a 55 mm patch cut 80,000 pixels wide."""
    steps = np.linalg.norm(affine[:3, :3], axis=0)[: 3 if size[2] > 1 else 2]
    finest, pixel, widest = np.sort(steps)[[0, 1, -1]]
    if (
        finest < _FINEST_MM - _ROUNDING
        or pixel > _COARSEST_PIXEL_MM + _ROUNDING
        or widest > _WIDEST_GAP_MM
    ):
        raise InputError(
            f"has a voxel spacing of {' x '.join(f'{step:.3g}' for step in steps)} mm, "
            f"which no CT has: a pixel size is {_FINEST_MM:g} to {_COARSEST_PIXEL_MM:g} mm, and "
            f"slices are at most {_WIDEST_GAP_MM:g} mm apart. Give it in millimetres.",
            file=path,
        )


def check_hounsfield(voxels: np.ndarray, path: Path) -> None:
    low, high = float(voxels.min()), float(voxels.max())
    if not math.isfinite(low + high):
        raise InputError("has NaN or infinite values. Replace them with air, -1024.", file=path)
    if low > _DARKEST_AT_MOST_HU:
        raise (LabelImageError if low >= 0 and _is_flat(voxels) else InputError)(
            f"is not in Hounsfield units: its values run from {low:.4g} to {high:.4g}, and "
            "lung is about -850. Give the CT before any scaling or windowing.",
            file=path,
        )
    if cause := _shift(voxels, low):
        raise InputError(
            f"is not in Hounsfield units: {cause}. Convert it again, and apply the rescale "
            "slope and intercept once.",
            file=path,
        )
    if low > _LUNG_BELOW_HU and (_sample(voxels) == low).mean() > _MOST_AT_FLOOR:
        raise InputError(
            f"is cut off at {low:.4g} Hounsfield units, and lung is about -850. Give the CT before "
            "any windowing.",
            file=path,
        )


def _is_flat(voxels: np.ndarray) -> bool:
    """In labels most neighbours are equal, and in a CT on any scale they are not."""
    rows = voxels[:: math.ceil(len(voxels) / 32)]
    return bool(10 * np.count_nonzero(rows[..., 1:] != rows[..., :-1]) < rows.size)


def _shift(voxels: np.ndarray, padding: float) -> str | None:
    """Padding outside the field of view is dark on any scale, so it says nothing."""
    sample = _sample(voxels)
    values = sample[sample > padding]
    if not values.size:
        return None
    tissue = values[(values > 850) & (values < 1250)]
    if (values < -200).mean() < 0.05 and _is_much(tissue, values):
        return "apart from padding it has no air or lung, and its soft tissue is near +1000"
    below_air = values[values < -1200]
    if _is_much(below_air, values) and np.ptp(np.percentile(below_air, [25, 75])) > 30:
        is_padding = np.isin(below_air, np.percentile(below_air, [25, 75], method="nearest"))
        if is_padding.mean() < 0.25:  # else it has two or more values of padding
            return "much of it is far below air, which is -1000"
    return None


def _sample(voxels: np.ndarray) -> np.ndarray:
    step = math.ceil((voxels.size / _SAMPLED_VOXELS) ** (1 / voxels.ndim))
    return voxels[(slice(None, None, step),) * voxels.ndim]


def _is_much(part: np.ndarray, values: np.ndarray) -> bool:
    return part.size > 0.15 * values.size and len(np.unique(part)) > _TEXTURED_FROM
