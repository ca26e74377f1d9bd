"""Whether the CT's densities in and around an outline allow it to be a lung nodule."""

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, QhullError

from xcaps_keras.ct.scans import Scan, Voxel

AERATED_BELOW_HU = -400
_AIR_BELOW_HU = -970
_BONE_FROM_HU = 200
_LEAST_CONTRAST_HU = 100
_LEAST_LUNG_AROUND = 0.1
_LEAST_BULGE = 0.35
_AROUND_MM = 7.0
_CORE_MM = 2.0
_SMALLEST_MM = 2.0


def doubt_at(scan: Scan, centre: Voxel, pixels: np.ndarray | None) -> str | None:
    """`doubt_about` an outline's `pixels` [n, 2] on the centre's slice, or about having none."""
    offsets = np.zeros((0, 2), int) if pixels is None else pixels - centre[1:]
    reach_mm = np.abs(offsets * scan.spacing).max(initial=0) + _AROUND_MM
    patch = scan.patch(centre, reach_mm, fill=np.nan)
    outlined = np.zeros(patch.shape, bool)
    outlined[tuple((offsets + np.array(patch.shape) // 2).T)] = True
    return doubt_about(patch, outlined, float(np.sqrt(np.prod(scan.spacing))))


def doubt_about(patch: np.ndarray, outlined: np.ndarray, pixel_mm: float) -> str | None:
    """Why the outlined part of a patch (HU) is no nodule, or `None` if it may be one.

    NaN marks what lies beyond the scan's edge, which is no sign of lung or of air.
    """
    if 2 * pixel_mm * np.sqrt(outlined.sum() / np.pi) < _SMALLEST_MM:
        return f"nothing can be outlined in {_tissue(_central_density(patch, pixel_mm))}"

    inside = float(np.median(patch[outlined]))
    around = ~outlined & (ndimage.distance_transform_edt(~outlined) * pixel_mm <= _AROUND_MM)
    around &= ~np.isnan(patch)
    lung = around & (patch < AERATED_BELOW_HU)
    if lung.sum() <= _LEAST_LUNG_AROUND * around.sum():
        return f"it is {_tissue(inside)}, with no lung around it"
    if inside - np.median(patch[lung]) < _LEAST_CONTRAST_HU:
        return f"it is {_tissue(inside)}, hardly denser than its surroundings"
    if _bulge(outlined, lung) < _LEAST_BULGE:
        return f"it is {_tissue(inside)}, and doesn't bulge into the lung"
    if np.median(patch[lung]) < _AIR_BELOW_HU:
        return "it borders on open air, not on lung"
    return None


def _bulge(outlined: np.ndarray, lung: np.ndarray) -> float:
    """The outline's share inside the lung's convex hull: high on a wall's nodule, not on a wall."""
    try:
        sides = ConvexHull(np.argwhere(lung)).equations
    except QhullError:  # the lung's pixels are on one line
        return 0.0
    beyond = np.argwhere(outlined) @ sides[:, :2].T + sides[:, 2]
    return float(np.mean(beyond.max(axis=1) < 1e-6))


def _central_density(patch: np.ndarray, pixel_mm: float) -> float:
    offsets = np.indices(patch.shape) - (np.array(patch.shape)[:, None, None] - 1) / 2
    return float(np.nanmedian(patch[np.hypot(*offsets) * pixel_mm <= max(_CORE_MM, pixel_mm)]))


def _tissue(density: float) -> str:
    limits = {"air": _AIR_BELOW_HU, "lung": AERATED_BELOW_HU, "soft tissue": _BONE_FROM_HU}
    name = next((name for name, limit in limits.items() if density < limit), "bone or contrast")
    return f"{name} ({density:.0f} HU)"
