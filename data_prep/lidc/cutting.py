"""One nodule's image and masks, cut from its DICOM series."""

from pathlib import Path

import numpy as np

from data_prep.lidc.database import Reading
from data_prep.lidc.nodules import Nodule
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import atomic
from xcaps_keras.core.schema import AIR_HU
from xcaps_keras.ct.checks import check_hounsfield
from xcaps_keras.ct.dicom import Series, Slice
from xcaps_keras.ct.volumes import crop

_SLICE_SIDE = 512
_SAME_SLICE_MM = 0.1


def image_name(nodule: Nodule) -> str:
    return f"images/{nodule.id}.nii.gz"


def mask_name(nodule: Nodule, reading: Reading) -> str:
    return f"masks/{nodule.id}-{reading.id}.nii.gz"


def write_nodule(nodule: Nodule, series: Series, out: Path) -> None:
    """The image is written last, so a nodule that has one is complete."""
    grid = series.grid
    if (grid.rows, grid.columns) != (_SLICE_SIDE, _SLICE_SIDE):
        raise InputError(
            f"its slices are {grid.columns} x {grid.rows}, and the outlines were drawn on "
            f"{_SLICE_SIDE} x {_SLICE_SIDE}. Use the original files."
        )
    slices = _match_slices(nodule, series)
    masks, corner = nodule.draw()
    depth, side = masks.shape[1:3]
    image = np.full(masks.shape[1:], AIR_HU, np.int16)
    for index in slices.keys() & range(corner[0], corner[0] + depth):
        pixels = slices[index].read()
        check_hounsfield(pixels, slices[index].file)
        image[index - corner[0]] = np.rint(crop(pixels, corner[1:], (side, side)))

    # The middle slice keeps its true position, where the scan's slices are unevenly spaced too.
    axes = grid.axes
    axes[:, 2] = 0, 0, np.median(np.diff(nodule.scan.slice_z))
    origin = slices[corner[0] + depth // 2].origin + axes @ (corner[2], corner[1], -(depth // 2))
    for reading, mask in zip(nodule.readings, masks, strict=True):
        _write(mask.astype(np.uint8), axes, origin, out / mask_name(nodule, reading))
    _write(image, axes, origin, out / image_name(nodule))


def _match_slices(nodule: Nodule, series: Series) -> dict[int, Slice]:
    """The files by the annotations' slice index. Positions decide, so a gap shifts nothing."""
    slice_z = nodule.scan.slice_z
    distances = np.abs(slice_z[:, None] - [one.origin[2] for one in series.slices])
    present = np.flatnonzero(distances.min(axis=1) < _SAME_SLICE_MM)
    slices = {int(index): series.slices[distances[index].argmin()] for index in present}
    if missing := sorted(nodule.annotated_slices() - slices.keys()):
        heights = ", ".join(f"{z:g}" for z in slice_z[missing])
        raise InputError(
            f"its slice at z = {heights} mm is missing or damaged. Download the scan of "
            f"{nodule.scan.patient} again, and repeat the command."
        )
    return slices


def _write(voxels: np.ndarray, axes: np.ndarray, origin: np.ndarray, file: Path) -> None:
    import SimpleITK as sitk  # it takes 90 MiB, and every training imports this package

    spacing = np.linalg.norm(axes, axis=0)
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((axes / spacing).ravel().tolist())
    image.SetOrigin(origin.tolist())
    with atomic(file) as scratch:
        sitk.WriteImage(image, scratch)
