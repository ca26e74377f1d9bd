"""What a volume file says about itself, which is checked before its voxels are read."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from xcaps_keras.core import limits
from xcaps_keras.core.errors import InputError

_FLATTEST = 0.05  # the volume between three axes of length 1; a gantry's tilt leaves 0.85
_UNORIENTED = "The header gives no orientation, so the patient's left and right are not known."

StatedSpacing = float | Sequence[float] | str | None  # mm, in the order of the file's axes


@dataclass(frozen=True, eq=False)
class VolumeHeader:
    path: Path
    size: tuple[int, ...]  # columns, rows, slices
    affine: np.ndarray  # from those to LPS millimetres
    load: Callable[[], np.ndarray]
    remarks: tuple[str, ...] = ()
    has_directions: bool = True
    stated: tuple[float, ...] | None = None  # the user's voxel size, in place of a blank header's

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
        """Programs write voxels of 1 mm at no position where they were given neither."""
        used = self.affine[:3, : 3 if self.size[2] > 1 else 2]
        is_unit = np.isin(np.abs(used), (0, 1)).all() and self.stated is None
        return bool(is_unit and not (self.has_origin and self.has_directions))

    @property
    def notes(self) -> tuple[str, ...]:
        return self.remarks if self.has_directions else (*self.remarks, _UNORIENTED)

    def with_spacing(self, spacing: StatedSpacing) -> "VolumeHeader":
        """A blank header takes the stated voxel size, or is refused. Any other keeps its own."""
        steps = None if spacing is None else parse_spacing(spacing)
        if not self.is_blank:
            return self
        if steps is None or (len(steps) == 2 and self.size[2] > 1):
            example = "0.7,0.7,2.5" if self.size[2] > 1 else "0.7"
            raise InputError(
                f"has a blank header: it gives voxels of 1 mm, and no position. "
                "Save it with the scan's own header, or state its voxel size in millimetres, as "
                f"in --spacing {example}, or in a nodule table's `spacing` column.",
                file=self.path,
            )
        steps = (*steps, 1.0)[:3]
        if self.size[2] > 1 and steps[1] == steps[2] < steps[0]:
            raise InputError(
                "seems to have its slices along its first axis, as that has the "
                "largest --spacing. Save it with the axes in the order column, row, slice.",
                file=self.path,
            )
        affine = self.affine.copy()
        affine[:3] *= (np.abs(affine[:3, :3]) @ steps)[:, None]
        remark = f"The voxel size, {_sides(steps[: 3 if self.size[2] > 1 else 2])} mm, was stated."
        remarks = (*self.remarks, remark)
        return replace(self, affine=affine, remarks=remarks, has_directions=False, stated=steps)

    def read(self) -> np.ndarray:
        """The voxels as [slice, row, column], in the file's own order."""
        try:
            return self.load()
        except MemoryError as error:
            raise InputError(
                f"has {_sides(self.size)} voxels, too many for the free memory. Crop "
                "it to the chest, or resample it.",
                file=self.path,
            ) from error


def parse_spacing(spacing: float | Sequence[float] | str) -> tuple[float, ...]:
    """Two or three millimetres. One number stands for all three."""
    try:
        parts = re.split(r"[,x\s]+", spacing.strip()) if isinstance(spacing, str) else spacing
        steps = np.array(parts, float).ravel()
    except (TypeError, ValueError):
        steps = np.empty(0)
    if not (1 <= len(steps) <= 3 and np.isfinite(steps).all() and steps.min() > 0):
        raise InputError(
            f"--spacing is {spacing!r}. Give one, two or three sizes in millimetres, such as "
            "0.7,0.7,2.5."
        )
    return tuple(steps.tolist()) * (3 if len(steps) == 1 else 1)


def checked_size(path: Path, size: Sequence[int], channels: int) -> tuple[int, ...]:
    """Columns, rows and slices, of one grey image within the limit."""
    if min(size, default=0) < 1:
        raise damaged(path)
    if channels != 1 or math.prod(size[3:]) != 1 or len(size) < 2:
        raise InputError(
            "has several channels or time points. Save one 2D or 3D grey image.", file=path
        )
    size = (*map(int, size), 1)[:3]
    check_size(path, size)
    return size


def check_size(path: Path, size: tuple[int, ...]) -> None:
    if math.prod(size) > limits.MAX_VOLUME_VOXELS or max(size) > limits.MAX_VOLUME_SIDE:
        raise InputError(
            f"has {_sides(size)} voxels, over the limit of {limits.MAX_VOLUME_VOXELS:,}, "
            f"or {limits.MAX_VOLUME_SIDE:,} a side. Crop it to the chest, or resample it.",
            file=path,
        )
    if math.prod(sides := sorted(size)[-2:]) > limits.MAX_IMAGE_PIXELS:
        raise InputError(
            f"has slices of {_sides(sides)} pixels, over the limit of "
            f"{limits.MAX_IMAGE_PIXELS:,}. Crop it to the chest, or resample it.",
            file=path,
        )


def damaged(path: Path, cause: Exception | None = None) -> InputError:
    if isinstance(cause, InputError):
        return cause
    if isinstance(cause, PermissionError):
        return InputError("may not be read. Change its permissions.", file=path)
    return InputError(
        "can't be read as an image: it is damaged, cut short or in another format. "
        "Save it again as NIfTI, NRRD or MHD.",
        file=path,
    )


def unplaced(path: Path) -> InputError:
    return InputError(
        "has an impossible header: a voxel size or direction is zero or not a number. "
        "Convert the scan again.",
        file=path,
    )


def _sides(size: Sequence[float]) -> str:
    return " x ".join(f"{side:.10g}" for side in size)
