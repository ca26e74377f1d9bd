"""Whole scans, which show all that is no nodule, and into which nodules are pasted."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, Delaunay
from scipy.spatial.distance import cdist

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import atomic
from xcaps_keras.ct.scans import Scan
from xcaps_keras.finder.blocks import Block, bounds_of, place_of, resample
from xcaps_keras.finder.froc import Reference
from xcaps_keras.finder.lungs import find_lungs
from xcaps_keras.finder.views import MASSES, NODULES

_PLACES_KEPT = 20_000
_MEDIASTINUM_MM = 55  # to each side of the midline
_MARGIN_MM = 60  # of air and wall around the lungs


@dataclass(frozen=True, eq=False)
class Host:
    fine: Block
    coarse: Block
    outside: Block  # mm from the nearest lung
    heights: np.ndarray  # of the scan's own slices
    in_lungs: np.ndarray  # places [n, 3]
    by_walls: np.ndarray  # those within a few millimetres of the pleura or the hilum
    on_vessels: np.ndarray  # those that are dense
    nodules: np.ndarray  # [n, 4]: the place and radius of each true nodule
    unsure: np.ndarray  # the same, of the marks that too few readers made
    mistakes: np.ndarray = field(
        default_factory=lambda: np.empty((0, 3))
    )  # a network's false marks

    @classmethod
    def of(cls, scan: Scan, reference: Reference, scratch: Path | None = None) -> Self:
        """With a `scratch` file, the fine voxels stay on disk, so that many scans fit in memory."""
        low, high = bounds_of(scan)
        coarse = resample(scan, low - 10, high + 10, MASSES.pixel_mm)
        lungs = find_lungs(coarse, (low[0], high[0])).inside.values > 0
        if not lungs.any():
            raise InputError(f"{scan.source} shows no lungs. Leave it out of the training scans.")
        outside = ndimage.distance_transform_edt(~lungs, coarse.step).astype(np.float32)
        random = np.random.default_rng(0)

        def places(where: np.ndarray) -> np.ndarray:
            return coarse.places(random.permutation(np.argwhere(where))[:_PLACES_KEPT])

        in_lungs = places(lungs)
        near = in_lungs.min(axis=0) - _MARGIN_MM, in_lungs.max(axis=0) + _MARGIN_MM
        first, last = np.clip(near, low - 10, high + 10)
        fine = resample(scan, first, last, NODULES.pixel_mm)
        if scratch is not None:
            with atomic(scratch) as file:
                np.save(file, fine.values)
            fine = Block(np.asarray(np.load(scratch, mmap_mode="r")), fine.low, fine.step)
        distances = Block(outside, coarse.low, coarse.step)

        def placed(marks: np.ndarray) -> np.ndarray:
            # A mark deep in a lesion on the wall stands for all of it, whatever size it states.
            centres = place_of(marks[:, :3], scan)
            return np.column_stack([centres, np.maximum(marks[:, 3], 1.5 * distances.at(centres))])

        return cls(
            fine,
            coarse,
            distances,
            place_of(scan.origins, scan)[:, 0],
            in_lungs,
            places(lungs & ~ndimage.binary_erosion(lungs, iterations=2)),
            places(ndimage.binary_erosion(lungs) & (coarse.values > -550)),
            np.column_stack([place_of(reference.nodules[:, :3], scan), reference.nodules[:, 3]]),
            placed(reference.excluded),
        )

    @cached_property
    def gap_mm(self) -> float:
        return float(np.median(np.diff(self.heights)))

    @cached_property
    def midline(self) -> float:
        return float(np.quantile(self.in_lungs[:, 2], (0.02, 0.98)).mean())

    @cached_property
    def lung_bounds(self) -> np.ndarray:
        return np.quantile(self.in_lungs, (0.002, 0.998), axis=0)

    @cached_property
    def beyond_cavity(self) -> Block:
        """Millimetres from the space inside the ribs: the lungs' hull, and all that is below it."""
        lungs = self.outside.values == 0
        voxels = np.moveaxis(np.indices(lungs.shape), 0, -1)
        corners = np.argwhere(lungs & ~ndimage.binary_erosion(lungs))
        hull = Delaunay(corners[ConvexHull(corners).vertices]).find_simplex(voxels) >= 0
        cavity = np.maximum.accumulate(ndimage.binary_erosion(hull)[::-1])[::-1]
        distances = ndimage.distance_transform_edt(~cavity, self.outside.step)
        return replace(self.outside, values=distances.astype(np.float32))

    @cached_property
    def by_mediastinum(self) -> np.ndarray:
        is_above_diaphragm = self.by_walls[:, 0] > np.quantile(self.in_lungs[:, 0], 0.3)
        is_medial = np.abs(self.by_walls[:, 2] - self.midline) < _MEDIASTINUM_MM
        return self.by_walls[is_medial & is_above_diaphragm]

    @cached_property
    def by_hila(self) -> np.ndarray:
        places = self.by_mediastinum
        low, high = np.quantile(self.in_lungs[:, :2], (0.3, 0.82), axis=0)
        return places[((places[:, :2] > low) & (places[:, :2] < high)).all(axis=1)]

    def marked(self, places: np.ndarray, nodules: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Which of a plane's places lie in a true nodule, and which are near to any mark."""
        inside, near = np.zeros((2, *places.shape[:-1]), bool)
        few = places[2::4, 2::4].reshape(-1, 3)
        slack_mm = np.linalg.norm(few[1] - few[0])
        for marks, is_true in ((self.nodules, nodules), (self.unsure, False)):
            for mark in marks[cdist(marks[:, :3], few).min(axis=1) < 1.5 * marks[:, 3] + slack_mm]:
                distances = cdist([mark[:3]], places.reshape(-1, 3)).reshape(near.shape)
                near |= distances < 1.5 * mark[3] + 2
                inside |= is_true & (distances < 0.7 * mark[3])
        return inside, near
