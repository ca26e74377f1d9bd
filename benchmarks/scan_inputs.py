"""Larger inputs made from one real scan."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
from PIL import Image
from scipy import ndimage

from xcaps_keras.ct.scans import Voxel, read_scan

_DENSE_HU, _LUNG_HU, _OPEN_AIR_HU = -400, -600, -950
_AROUND_PIXELS = 25
_PATCH_REACH_MM = 28.0


def write_inputs(folder: Path, files: Mapping[int, tuple[Path, Path]]) -> None:
    """For each count, a table of candidates and their patches. A shorter list starts a longer.

    They are as a detector might give them: dense spots, mostly vessels, with lung around them.
    """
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


def write_large_series(source: Path, folder: Path, slices: int, side: int) -> None:
    """The same chest on a finer grid, as DICOM."""
    scan = read_scan(source)
    header = pydicom.dcmread(scan.dicom_slices[0].file)
    header.SeriesInstanceUID, header.Rows, header.Columns = pydicom.uid.generate_uid(), side, side
    header.PixelSpacing = [
        round(mm * size / side, 5) for mm, size in zip(scan.spacing, scan.shape, strict=True)
    ]
    header.RescaleIntercept, header.PixelRepresentation = 0, 1
    folder.mkdir()
    for number, at in enumerate(np.linspace(0, len(scan.origins) - 1.001, slices)):
        below, share = int(at), at % 1
        image = (1 - share) * scan.read_slice(below) + share * scan.read_slice(below + 1)
        finer = Image.fromarray(image.astype(np.float32)).resize(
            (side, side), Image.Resampling.BILINEAR
        )
        origin = (1 - share) * scan.origins[below] + share * scan.origins[below + 1]
        header.ImagePositionPatient, header.InstanceNumber = origin.round(4).tolist(), number
        header.SOPInstanceUID = pydicom.uid.generate_uid()
        header.PixelData = np.asarray(finer).astype("<i2").tobytes()
        header.save_as(folder / f"{number}.dcm")
