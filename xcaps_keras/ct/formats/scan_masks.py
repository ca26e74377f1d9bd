"""A user's mask of a nodule, placed in its scan by physical position."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.body import SEARCH_MM, Body
from xcaps_keras.ct.formats.placing import body_on
from xcaps_keras.ct.scans import Scan, format_point
from xcaps_keras.ct.volumes import read_volume

_REACH_MM = 120.0


def body_near(file: Path, scan: Scan, point: np.ndarray) -> Body:
    """The masked object at an LPS point.

    The mask may hold several nodules, and may cover only a part of the scan.
    """
    mask, affine = read_volume(file)
    # Only the surroundings are labelled: labels for a whole scan take four times its mask's memory.
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    index = np.linalg.solve(affine, [*point, 1])[:3]
    low, high = (np.maximum(index + side * _REACH_MM / steps, 0).astype(int) for side in (-1, 1))
    labels = mask[tuple(map(slice, low[::-1], high[::-1] + 1))]
    shifted = affine.copy()
    shifted[:3, 3] += affine[:3, :3] @ low

    voxels = np.argwhere(labels > 0)
    distances = np.linalg.norm(shifted[:3, 3] + voxels[:, ::-1] @ affine[:3, :3].T - point, axis=1)
    body = None
    if distances.min(initial=np.inf) <= SEARCH_MM:
        nearest = tuple(voxels[distances.argmin()])
        # Whole numbers are labels, of nodules that may touch; fractions are one soft mask.
        is_labelled = (labels[tuple(voxels.T)] % 1 == 0).all()
        same = labels == labels[nearest] if is_labelled else labels > 0
        regions, _ = ndimage.label(same, np.ones((3, 3, 3)))
        body = body_on(scan, regions == regions[nearest], shifted)
    if body is None:
        raise InputError(
            f"{file} marks nothing within {SEARCH_MM:g} mm of {format_point(point)}. Check the "
            "position, and that the mask has the scan's origin and orientation."
        )
    return body
