"""Outlines that come as separate planes, as DICOM has them, placed on the scan's voxels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xcaps_keras.ct.body import Body
from xcaps_keras.ct.formats.placing import body_on
from xcaps_keras.ct.scans import Scan

_SAME_PLANE_MM = 0.05
_THICKEST_MM = 10.0
_JUST_INSIDE = 0.98


@dataclass(frozen=True, eq=False)
class Frame:
    inside: np.ndarray  # bool [row, column]
    axes: np.ndarray  # as columns, in LPS mm: the step to the next column, and to the next row
    origin: np.ndarray

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.axes.T)
        return normal / np.linalg.norm(normal)


def body_of_frames(
    frames: Sequence[Frame], scan: Scan, step: float | None = None, thickness: float | None = None
) -> Body | None:
    """`step` and `thickness` are what the file states, if it does."""
    depth = _depth(frames, step, thickness)
    masks = []
    for frame in frames:
        affine = np.eye(4)
        affine[:3] = np.column_stack([frame.axes, frame.normal * depth, frame.origin])
        masks.append((frame.inside[None], affine))
    return body_on(scan, masks)


def _depth(frames: Sequence[Frame], step: float | None, thickness: float | None) -> float:
    """How much of the scan a frame stands for. Slices may overlap, and empty ones are left out."""
    apart = np.diff(np.sort([frame.origin @ frames[0].normal for frame in frames]))
    apart = apart[apart > _SAME_PLANE_MM]
    nearest, stated = apart.min(initial=np.inf), step or thickness
    is_regular = (apart < nearest + _SAME_PLANE_MM).sum() > (1 if stated else 0)
    if (is_regular and nearest <= _THICKEST_MM) or nearest < (stated or 0) + _SAME_PLANE_MM:
        return float(nearest)
    # A lone frame doesn't claim the overlapping slices that lie exactly on its borders.
    return step or _JUST_INSIDE * (thickness or _SAME_PLANE_MM)
