"""Move outlines between a scan's voxels and any other grid, by physical position."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from xcaps_keras.ct.body import Body
from xcaps_keras.ct.scans import Scan, Voxel

Mask = tuple[np.ndarray, np.ndarray]  # [slice, row, column]; the affine of (column, row, slice)
_NUDGE = 1e-3  # of a voxel: a centre on the border between two belongs to the later one


def voxels_of(body: Body) -> np.ndarray:
    """[n, 3]: slice, row and column in the scan."""
    return np.argwhere(body.inside) + np.array(body.corner)


def body_of(voxels: np.ndarray) -> Body:
    corner = voxels.min(axis=0)
    inside = np.zeros(np.ptp(voxels, axis=0) + 1, bool)
    inside[tuple((voxels - corner).T)] = True
    return Body(Voxel(*corner.tolist()), inside)


def points_of(voxels: np.ndarray, scan: Scan) -> np.ndarray:
    return scan.origins[voxels[:, 0]] + voxels[:, :0:-1] @ scan.axes[:, :2].T


def nearest_voxels(points: np.ndarray, axes: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """(slice, row, column) on a grid whose slices each have their own origin, in any order."""
    normal = np.cross(axes[:, 0], axes[:, 1])
    heights = origins @ normal
    order = np.argsort(heights)
    slices = order[np.searchsorted((heights[order][1:] + heights[order][:-1]) / 2, points @ normal)]
    columns_rows = (points - origins[slices]) @ np.linalg.pinv(axes[:, :2]).T
    return np.column_stack([slices, np.rint(columns_rows[:, ::-1])]).astype(int)


def body_on(scan: Scan, masks: Sequence[Mask]) -> Body | None:
    """The scan's voxels that the masks cover: none if they lie outside."""
    # A mask thinner than the scan's slices can fall between their centres.
    for place in (_voxels_under, _voxels_nearest):
        if len(voxels := np.concatenate([place(scan, *mask) for mask in masks])):
            return body_of(voxels)
    return None


def _voxels_under(scan: Scan, inside: np.ndarray, affine: np.ndarray) -> np.ndarray:
    steps, origin = affine[:3, :3], affine[:3, 3]
    ends = [(-0.5, side - 0.5) for side in inside.shape[::-1]]
    corners = origin + np.array(list(itertools.product(*ends))) @ steps.T
    reached = nearest_voxels(corners, scan.axes, scan.origins)
    low = np.maximum(reached.min(axis=0) - 1, 0)
    high = np.minimum(reached.max(axis=0) + 2, (len(scan.origins), *scan.shape))
    to_mask = np.linalg.inv(steps)
    found = [np.empty((0, 3), int)]
    for index in range(low[0], high[0]) if (high > low).all() else ():
        plane = np.mgrid[index : index + 1, low[1] : high[1], low[2] : high[2]].reshape(3, -1).T
        places = (to_mask @ (points_of(plane, scan) - origin).T)[::-1] + _NUDGE
        found.append(plane[ndimage.map_coordinates(inside, places, order=0, mode="grid-constant")])
    return np.concatenate(found)


def _voxels_nearest(scan: Scan, inside: np.ndarray, affine: np.ndarray) -> np.ndarray:
    points = affine[:3, 3] + np.argwhere(inside)[:, ::-1] @ affine[:3, :3].T
    voxels = nearest_voxels(points, scan.axes, scan.origins)
    off_mm = np.abs((points - scan.origins[voxels[:, 0]]) @ scan.normal)
    is_held = (voxels[:, 1:] >= 0).all(axis=1) & (voxels[:, 1:] < scan.shape).all(axis=1)
    return voxels[is_held & (off_mm <= scan.axes[:, 2] @ scan.normal / 2 + _NUDGE)]


def affine_of_box(affine: np.ndarray, box: tuple[slice, ...]) -> np.ndarray:
    """The affine of a part of a mask."""
    shifted = affine.copy()
    shifted[:3, 3] += affine[:3, :3] @ [side.start for side in box[::-1]]
    return shifted


def shared_voxels(one: Body, other: Body) -> int:
    low = np.maximum(one.corner, other.corner)
    high = np.minimum(*(np.add(body.corner, body.inside.shape) for body in (one, other)))
    if (high <= low).any():
        return 0
    first, second = (
        body.inside[tuple(map(slice, low - body.corner, high - body.corner))]
        for body in (one, other)
    )
    return int(np.count_nonzero(first & second))
