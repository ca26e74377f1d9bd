"""How far a round section runs on as a tube: a vessel does, and a nodule doesn't."""

import numpy as np
from scipy import ndimage

from xcaps_keras.ct.scans import Scan, Voxel
from xcaps_keras.finder.plausibility import AERATED_BELOW_HU

_LUNG_HU, _BLOOD_HU = -850.0, 100.0
_WIDEST_MM = 14.0  # a wider vessel is part of the hilum, and can't be followed apart from it
_FOLLOWED_WIDTHS = 2.5  # each way
_THINNEST = 0.6  # of the section's radius: a thinner vessel may merely feed a nodule
_WALL_MARGIN_MM = 1.5


def tube_length_mm(scan: Scan, centre: Voxel, pixels: np.ndarray, diameter: float) -> float:
    """The length, in any direction, of what is joined to the section and about as dense and thick.

    It is 0 where that says nothing: for ground glass, and for what lies on a wall.
    """
    density = min(np.quantile(scan.read_slice(centre.slice)[tuple(pixels.T)], 0.9), _BLOOD_HU)
    if density < AERATED_BELOW_HU or diameter > _WIDEST_MM:
        return 0.0
    reach_mm = _FOLLOWED_WIDTHS * diameter
    rises = scan.heights - scan.heights[centre.slice]
    slices = np.flatnonzero(np.abs(rises) <= reach_mm)
    patches = (scan.patch(centre._replace(slice=int(at)), reach_mm + 2) for at in slices)
    radii = np.array([_radii(patch > (density + _LUNG_HU) / 2, scan) for patch in patches])

    middle, level = np.array(radii.shape[1:]) // 2, centre.slice - slices[0]
    section = np.clip(pixels - centre[1:] + middle, 0, 2 * middle)
    start = (level, *section[radii[level][tuple(section.T)].argmax()])
    radius = min(radii[start], diameter / 2 + 0.5)
    thick = radii > max(_THINNEST * radius, 1.01 * max(scan.spacing))
    # Between thick slices, a slanting vessel steps sideways.
    gap_mm = float(np.median(np.diff(rises[slices]))) if len(slices) > 1 else 0.0
    step = 2 * round(gap_mm / 3 / max(scan.spacing)) + 1
    parts, _ = ndimage.label(ndimage.maximum_filter(thick, (1, step, step)), np.ones((3, 3, 3)))
    if not thick[start]:
        return 0.0

    joined = np.argwhere(thick & (parts == parts[start]))
    offsets = np.column_stack(
        [rises[slices[joined[:, 0]]], (joined[:, 1:] - middle) * scan.spacing]
    )
    distances = np.linalg.norm(offsets, axis=1)
    beside = radii[tuple(joined[distances < 1.5 * diameter].T)]
    if beside.max(initial=0) > diameter + _WALL_MARGIN_MM or not distances.any():
        return 0.0
    offsets, distances = offsets[distances <= reach_mm], distances[distances <= reach_mm]
    return float(np.ptp(offsets @ offsets[distances.argmax()]) / distances.max())


def _radii(dense: np.ndarray, scan: Scan) -> np.ndarray:
    """The radius of the largest dense disc around each pixel."""
    if dense.all():
        return np.full(dense.shape, np.inf)
    return ndimage.distance_transform_edt(dense, scan.spacing)
