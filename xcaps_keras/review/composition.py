"""What a nodule is made of, and where it lies, from the CT's densities alone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from xcaps_keras.ct.body import Body, positions_of
from xcaps_keras.ct.measures import measure
from xcaps_keras.ct.nodule import NoduleType, mean_diameter
from xcaps_keras.ct.scans import Scan, Voxel

_SOLID_FROM_HU = -300
_CALCIUM_FROM_HU = 300  # well above a vessel that is filled with contrast
_CAVITY_BELOW_HU = -900
_RIM_MM = 1.5  # is mixed with the lung around it, so only the core inside it is judged
_SUBSOLID_FROM_SHARE = 0.25  # of the core
_CALCIFIED_FROM_SHARE = 0.9
_LEAST_CALCIUM_SHARE = 0.01  # of the voxels; less is noise, or a touch of bone
_TISSUE_FROM_HU = -500
_NARROWEST_CHEST_MM = 220.0


@dataclass(frozen=True)
class Composition:
    nodule_type: NoduleType
    solid_diameter_mm: float
    calcium: Literal["none", "some", "throughout"]


def composition_of(body: Body, scan: Scan, mean_diameter_mm: float) -> Composition:
    densities = _densities(body, scan)
    at = body.largest_slice - body.corner.slice
    depth = ndimage.distance_transform_edt(np.pad(body.inside[at], 1), scan.spacing)[1:-1, 1:-1]
    core = densities[at][depth >= min(_RIM_MM, depth.max())]
    calcium: Literal["none", "some", "throughout"] = "none"
    if (densities[body.inside] >= _CALCIUM_FROM_HU).mean() >= _LEAST_CALCIUM_SHARE:
        is_whole = (core >= _CALCIUM_FROM_HU).mean() >= _CALCIFIED_FROM_SHARE
        calcium = "throughout" if is_whole else "some"
    is_hazy = (core < _SOLID_FROM_HU) & (core >= _CAVITY_BELOW_HU)
    if is_hazy.mean() < _SUBSOLID_FROM_SHARE:
        return Composition("solid", mean_diameter_mm, calcium)
    solid = _solid_part(body, densities)
    if solid is None:
        return Composition("non-solid", 0.0, calcium)
    sizes = measure(solid, scan).values
    diameter = mean_diameter(sizes["long_axis_mm"] or 0, sizes["short_axis_mm"] or 0)
    return Composition("part-solid", min(diameter, mean_diameter_mm), calcium)


def side_of(voxel: Voxel, scan: Scan) -> Literal["left", "right"] | None:
    """From the middle of the body, which a scan's origin need not be. A crop shows no middle."""
    if not scan.is_oriented or scan.shape[1] * scan.spacing[1] < _NARROWEST_CHEST_MM:
        return None
    tissue = np.argwhere(scan.read_slice(voxel.slice)[::4, ::4] > _TISSUE_FROM_HU) * 4
    if not len(tissue):
        return None
    # The outer edges, since the heart or a mass would pull a mean to its own side.
    middle = np.percentile(positions_of(scan, voxel.slice, tissue)[:, 0], [2, 98]).mean()
    return "left" if scan.point_of(voxel)[0] > middle else "right"


def _densities(body: Body, scan: Scan) -> np.ndarray:
    """Hounsfield units on the voxels of `body.inside`."""
    slices, *box = (
        slice(first, first + side)
        for first, side in zip(body.corner, body.inside.shape, strict=True)
    )
    return np.stack([scan.read_slice(at)[tuple(box)] for at in range(slices.start, slices.stop)])


def _solid_part(body: Body, densities: np.ndarray) -> Body | None:
    """The largest dense part. Whatever is under three pixels wide is a vessel, or noise."""
    cross = ndimage.generate_binary_structure(2, 1)[None]
    parts, count = ndimage.label(
        ndimage.binary_opening(body.inside & (densities >= _SOLID_FROM_HU), cross)
    )
    return Body(body.corner, parts == np.bincount(parts[parts > 0]).argmax()) if count else None
