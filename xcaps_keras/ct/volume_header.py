"""What a volume file says about itself, which is checked before its voxels are read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from xcaps_keras.core import limits
from xcaps_keras.core.errors import InputError

_FLATTEST = 0.05  # the volume between three axes of length 1; a gantry's tilt leaves 0.85


@dataclass(frozen=True, eq=False)
class VolumeHeader:
    path: Path
    size: tuple[int, ...]  # columns, rows, slices
    affine: np.ndarray  # from those to LPS millimetres
    load: Callable[[], np.ndarray]
    remarks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        axes = self.affine[:3, :3]
        if self.size[2] == 1 and not axes[:, 2].any():
            axes[:, 2] = np.cross(axes[:, 0], axes[:, 1])
        if not np.isfinite(self.affine).all():
            raise unplaced(self.path)
        if not abs(np.linalg.det(axes)) > _FLATTEST * np.linalg.norm(axes, axis=0).prod():
            raise unplaced(self.path)

    @property
    def has_origin(self) -> bool:
        """An image that was saved from a bare array has none."""
        return bool(self.affine[:3, 3].any())

    @property
    def is_blank(self) -> bool:
        used = self.affine[:3, : 3 if self.size[2] > 1 else 2]
        is_unit = np.isin(np.abs(used), (0, 1)).all()
        return bool(is_unit and (not self.has_origin or self.remarks))

    @property
    def notes(self) -> tuple[str, ...]:
        blank = (
            "The header looks blank: it gives voxels of exactly 1 mm, and no position. Unless the "
            "scan was resampled to 1 mm, sizes and scores are wrong: save it with its own header."
        )
        return (blank, *self.remarks) if self.is_blank else self.remarks

    def read(self) -> np.ndarray:
        """The voxels as [slice, row, column], in the file's own order."""
        try:
            return self.load()
        except MemoryError as error:
            raise InputError(
                f"{self.path} has {_sides(self.size)} voxels, too many for the free memory. Crop "
                "it to the chest, or resample it."
            ) from error


def checked_size(path: Path, size: Sequence[int], channels: int) -> tuple[int, ...]:
    """Columns, rows and slices, of one grey image within the limit."""
    if min(size, default=0) < 1:
        raise damaged(path)
    if channels != 1 or math.prod(size[3:]) != 1 or len(size) < 2:
        raise InputError(
            f"{path} has several channels or time points. Save one 2D or 3D grey image."
        )
    size = (*map(int, size), 1)[:3]
    check_size(path, size)
    return size


def check_size(path: Path, size: tuple[int, ...]) -> None:
    if math.prod(size) > limits.MAX_VOLUME_VOXELS or max(size) > limits.MAX_VOLUME_SIDE:
        raise InputError(
            f"{path} has {_sides(size)} voxels, over the limit of {limits.MAX_VOLUME_VOXELS:,}, "
            f"or {limits.MAX_VOLUME_SIDE:,} a side. Crop it to the chest, or resample it."
        )


def damaged(path: Path, cause: Exception | None = None) -> InputError:
    if isinstance(cause, InputError):
        return cause
    if isinstance(cause, PermissionError):
        return InputError(f"{path} may not be read. Change its permissions.")
    return InputError(
        f"{path} can't be read as an image: it is damaged, cut short or in another format. "
        "Save it again as NIfTI, NRRD or MHD."
    )


def unplaced(path: Path) -> InputError:
    return InputError(
        f"{path} has an impossible header: a voxel size or direction is zero or not a number. "
        "Convert the scan again."
    )


def _sides(size: Sequence[int]) -> str:
    return " x ".join(map(str, size))
