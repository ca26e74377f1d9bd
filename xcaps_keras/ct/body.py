"""A nodule's outline in 3D, on the voxels of its scan."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from xcaps_keras.ct.scans import Scan, Voxel

SEARCH_MM = 5.0  # how far from a nodule's edge a point may lie


@dataclass(frozen=True, eq=False)
class Body:
    corner: Voxel  # where `inside` starts in the scan
    inside: np.ndarray  # bool [slice, row, column], with at least one voxel
    # Each slice's area in pixels, with partial ones counted in part. Without it, all are whole.
    partial_areas: Mapping[int, float] | None = None

    @classmethod
    def of_shares(cls, corner: Voxel, shares: np.ndarray) -> Self:
        """From the share of each voxel that the nodule fills, of which one is at least a half."""
        voxels = np.argwhere(shares >= 0.5)
        low, high = voxels.min(axis=0), voxels.max(axis=0) + 1
        areas = dict(enumerate(shares.sum(axis=(1, 2)).tolist(), corner.slice))
        return cls(
            Voxel(*(low + corner).tolist()),
            shares[tuple(map(slice, low, high))] >= 0.5,
            {at: area for at, area in areas.items() if area},
        )

    @property
    def sections(self) -> dict[int, np.ndarray]:
        """The pixels [n, 2] of each slice that has any."""
        return {
            self.corner.slice + at: np.argwhere(plane) + self.corner[1:]
            for at, plane in enumerate(self.inside)
            if plane.any()
        }

    @property
    def areas(self) -> Mapping[int, float]:
        """In pixels, by slice."""
        return self.partial_areas or {at: len(pixels) for at, pixels in self.sections.items()}

    @property
    def largest_slice(self) -> int:
        areas = self.inside.sum(axis=(1, 2))
        if self.partial_areas:
            first = self.corner.slice
            areas = (areas > 0) * [
                self.partial_areas.get(first + at, 0) for at in range(len(areas))
            ]
        largest = np.flatnonzero(areas == areas.max())
        return self.corner.slice + int(largest[len(largest) // 2])

    @property
    def centre(self) -> Voxel:
        """The middle of the box around the largest section, where models read a nodule."""
        pixels = self.sections[self.largest_slice]
        return Voxel(self.largest_slice, *((pixels.min(axis=0) + pixels.max(axis=0)) // 2).tolist())

    def distance_to(self, point: np.ndarray, scan: Scan) -> float:
        """Millimetres from an LPS point to the nearest voxel's centre."""
        return min(distance_to(point, scan, at, pixels) for at, pixels in self.sections.items())


def positions_of(scan: Scan, index: int, pixels: np.ndarray) -> np.ndarray:
    """The LPS positions [n, 3] of rows and columns [n, 2] of a slice."""
    return scan.origins[index] + pixels[:, ::-1] @ scan.axes[:, :2].T


def distance_to(point: np.ndarray, scan: Scan, index: int, pixels: np.ndarray) -> float:
    return float(np.linalg.norm(positions_of(scan, index, pixels) - point, axis=1).min())


def middle_of(pixels: np.ndarray) -> tuple[int, int]:
    """The row and column, among `pixels`, that lies nearest to their mean."""
    row, column = pixels[np.linalg.norm(pixels - pixels.mean(axis=0), axis=1).argmin()]
    return int(row), int(column)
