"""Candidates as a detector might give them: dense spots, mostly vessels, with lung around them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from xcaps_keras.ct.scans import Voxel, read_scan

_DENSE_HU, _LUNG_HU, _OPEN_AIR_HU = -400, -600, -950
_AROUND_PIXELS = 25
_PATCH_REACH_MM = 28.0


def write_inputs(folder: Path, files: Mapping[int, tuple[Path, Path]]) -> None:
    """For each count, a table of candidates and their patches. A shorter list starts a longer."""
    scan = read_scan(folder)
    assert scan.series is not None, "Give a DICOM folder."
    voxels = []
    for index in range(len(scan.origins)):
        image = scan.read_slice(index)
        lung = ((image < _LUNG_HU) & (image > _OPEN_AIR_HU)).astype(np.float32)
        spots = (image > _DENSE_HU) & (ndimage.uniform_filter(lung, _AROUND_PIXELS) > 0.5)
        labels = ndimage.label(spots)[0][spots]
        firsts = np.argwhere(spots)[np.unique(labels, return_index=True)[1]]
        voxels += [Voxel(index, row, column) for row, column in firsts.tolist()]
    drawn = np.resize(np.random.default_rng(0).permutation(len(voxels)), max(files))
    chosen = [voxels[at] for at in drawn]
    patches = {voxel: scan.patch(voxel, _PATCH_REACH_MM) for voxel in sorted(chosen)}
    for count, (table, arrays) in files.items():
        points = [scan.point_of(voxel) for voxel in chosen[:count]]
        frame = pd.DataFrame(points, columns=["coordX", "coordY", "coordZ"])
        frame.assign(seriesuid=scan.series.uid).to_csv(table, index=False)
        np.savez(arrays, images=[patches[voxel] for voxel in chosen[:count]], spacing=scan.spacing)
