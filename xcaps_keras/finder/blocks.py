"""A part of a scan on cubic voxels, so that every scanner and every plane look alike.

A place is (height, row, column) in millimetres, along the scan's own axes from its first voxel.
"""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, sparse

from xcaps_keras.core.schema import AIR_HU, DENSEST_HU
from xcaps_keras.ct.scans import Scan

# What lies above and below a scan is taken for lung, so that a nodule at its end is no tube.
BEYOND_HU = -850.0


@dataclass(frozen=True, eq=False)
class Block:
    values: np.ndarray  # [height, row, column]
    low: np.ndarray  # the place of its first voxel
    step: float  # mm

    def at(self, places: np.ndarray) -> np.ndarray:
        return interpolated(self.values, (places - self.low) / self.step)

    def places(self, indices: ArrayLike) -> np.ndarray:
        return self.low + np.multiply(indices, self.step)


def interpolated(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The values at fractional indices [..., axis]. Past the array's edge, the edge repeats."""
    return ndimage.map_coordinates(values, np.moveaxis(indices, -1, 0), np.float32, 1, "nearest")


def frame_of(scan: Scan) -> np.ndarray:
    """The LPS directions of a place's three numbers, as rows."""
    columns, rows = (scan.axes[:, :2] / scan.spacing[::-1]).T
    return np.array([scan.normal, rows, columns])


def place_of(points: np.ndarray, scan: Scan) -> np.ndarray:
    return (points - scan.origins[0]) @ frame_of(scan).T


def point_at(places: np.ndarray, scan: Scan) -> np.ndarray:
    return scan.origins[0] + places @ np.linalg.inv(frame_of(scan)).T


def places_on(scan: Scan, slices: ArrayLike, box: tuple[slice, ...]) -> np.ndarray:
    """The places [..., row, column, 3] of a box of pixels, on one slice or on several."""
    across = np.pad(np.moveaxis(np.mgrid[box], 0, -1) * scan.spacing, ((0, 0), (0, 0), (1, 0)))
    return place_of(scan.origins[np.asarray(slices)], scan)[..., None, None, :] + across


def bounds_of(scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    corners = place_of(scan.origins, scan)
    across = np.array([0, *(np.subtract(scan.shape, 1) * scan.spacing)])
    return corners.min(axis=0), corners.max(axis=0) + across


def resample(scan: Scan, low: ArrayLike, high: ArrayLike, step: float, multiple: int = 1) -> Block:
    """Hounsfield units, as int16, between two places.

    The block starts and ends on a `multiple` of steps from the scan's first voxel, so that a
    network that pools them answers the same for a place, whichever block it lies in.
    """
    first = np.floor(np.round(np.divide(low, step * multiple), 3)) * multiple
    count = (np.floor(np.round(np.divide(high, step * multiple), 3)) + 1) * multiple - first
    levels, rows, columns = (
        step * (start + np.arange(length)) for start, length in zip(first, count, strict=True)
    )
    corners = place_of(scan.origins, scan).round(2)

    @cache
    def tents(axis: int, corner: float) -> tuple[slice, sparse.csr_array]:
        pixel_mm = scan.spacing[axis]
        pixels = ((rows, columns)[axis] - corner) / pixel_mm
        return _tents(pixels, max(step / pixel_mm, 1), scan.shape[axis])

    @lru_cache(maxsize=8)
    def plane(index: int) -> np.ndarray:
        (down, by_row), (across, by_column) = (tents(n, corners[index, n + 1]) for n in (0, 1))
        pixels = scan.read_slice(index)[down, across].astype(np.float32)
        above_air = pixels.clip(AIR_HU, DENSEST_HU, out=pixels) - np.float32(AIR_HU)
        return (by_column @ (by_row @ above_air).T).T + np.float32(AIR_HU)

    values = np.empty(count.astype(int), np.int16)
    for level, shares in enumerate(_slice_shares(corners[:, 0], levels, step)):
        beyond = np.float32((1 - shares.sum()) * BEYOND_HU)
        mixed = sum(shares[index] * plane(index) for index in np.flatnonzero(shares).tolist())
        values[level] = np.rint(mixed + beyond)
    return Block(values, first * step, step)


def _tents(centres: np.ndarray, width: float, size: int) -> tuple[slice, sparse.csr_array]:
    """The pixels in use, and their weights in a smooth mean around each centre."""
    pixels = np.arange(np.floor(centres[0] - width), centres[-1] + width + 1).astype(int)
    weights = np.maximum(1 - np.abs(centres[:, None] - pixels) / width, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    is_there = (pixels >= 0) & (pixels < size)
    used = slice(max(pixels[0], 0), max(pixels[0], 0) + int(is_there.sum()))
    return used, sparse.csr_array(weights[:, is_there].astype(np.float32))


def _slice_shares(heights: np.ndarray, levels: np.ndarray, step: float) -> np.ndarray:
    """[level, slice]. A level's shares add up to less than one beyond the scan's ends."""
    if len(heights) == 1:
        return np.ones((len(levels), 1), np.float32)
    # One slice to a step is enough, and the others need not be read.
    stride = max(int(step / np.median(np.diff(heights))), 1) if step > 1 else 1
    read = np.unique([*range(0, len(heights), stride), len(heights) - 1])
    gaps, offsets = np.diff(heights[read]), levels[:, None] - heights[read]
    widths = np.where(offsets > 0, [*gaps, gaps[-1]], [gaps[0], *gaps]).clip(step)
    weights = np.maximum(1 - np.abs(offsets) / widths, 0)
    beyond = np.maximum((heights[0] - levels) / gaps[0], (levels - heights[-1]) / gaps[-1])
    totals = np.maximum(weights.sum(axis=1), 1e-9) / np.clip(1 - beyond, 1e-9, 1)
    shares = np.zeros((len(levels), len(heights)), np.float32)
    shares[:, read] = np.where(beyond[:, None] < 1, weights / totals[:, None], 0)
    return shares
