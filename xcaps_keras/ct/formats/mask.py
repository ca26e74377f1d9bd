"""The outlines as one label image on the scan's own grid."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from xcaps_keras.ct.formats.placing import nearest_voxels, points_of, voxels_of
from xcaps_keras.ct.nifti import write_nifti
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import Scan

_EVEN_WITHIN = 0.25  # of a gap: how far a slice may lie from its place on an even grid
_FINEST = 0.25  # of the usual gap


def stored_labels(nodules: Sequence[Nodule], scan: Scan) -> np.ndarray:
    """[slice, row, column] in the order of the scan's file.

    A voxel in two outlines goes to the nodule that is not in doubt, or else to the smaller.
    """
    largest = max((nodule.label for nodule in nodules), default=0)
    labels = np.zeros(scan.stored_size[::-1], np.min_scalar_type(largest))
    outlined = [(each, voxels_of(each.body)) for each in nodules if each.body is not None]
    outlined.sort(key=lambda pair: (not pair[0].is_doubtful, -len(pair[1])))
    for nodule, voxels in outlined:
        stored = nearest_voxels(points_of(voxels, scan), scan.stored_axes, scan.stored_origins)
        labels[tuple(stored.T)] = nodule.label
    return labels


def write_mask(file: Path, labels: np.ndarray, scan: Scan) -> None:
    """NIfTI holds only even slices, so the mask of an uneven scan is resampled to stay in place."""
    axes, origins = scan.stored_axes.copy(), scan.stored_origins
    if len(origins) > 1:
        along = np.linalg.norm(origins - origins[0], axis=1)
        gaps, places = np.diff(along), np.linspace(0, along[-1], len(along))
        if np.abs(along - places).max() > _EVEN_WITHIN * np.median(gaps):
            step = max(gaps.min(), _FINEST * np.median(gaps))
            places = np.linspace(0, along[-1], round(along[-1] / step) + 1)
            labels = labels[np.abs(places[:, None] - along).argmin(axis=1)]
        axes[:, 2] = (origins[-1] - origins[0]) / (len(places) - 1)
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes, origins[0]])
    write_nifti(file, labels, affine)
