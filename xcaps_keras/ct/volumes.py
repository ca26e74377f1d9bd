"""CT image files in one orientation and one unit, whatever they were saved in."""

import math
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.folders import check_name, files_under
from xcaps_keras.core.schema import AIR_HU, DENSEST_HU
from xcaps_keras.ct.checksums import check_packed_voxels
from xcaps_keras.ct.nifti import NIFTI_SUFFIXES, is_nifti, open_nifti
from xcaps_keras.ct.volume_header import VolumeHeader, checked_size, damaged

if TYPE_CHECKING:
    import SimpleITK as sitk

VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, ".nrrd", ".nhdr", ".mhd", ".mha")
# Naming the reader saves ITK from trying each of its thirty on every file.
_ITK_READERS = {"nrrd": "NrrdImageIO", "meta": "MetaImageIO"}
_AXIS_ORDERS = np.array(list(permutations(range(3))))


def volume_suffix(path: Path) -> str | None:
    return next((one for one in VOLUME_SUFFIXES if path.name.lower().endswith(one)), None)


def volume_files(path: Path) -> list[Path]:
    return list(filter(volume_suffix, files_under(path))) if path.is_dir() else [path]


def volume_format(path: Path) -> Literal["nifti", "nrrd", "meta"] | None:
    """By the file's content, whatever its name."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(b"NRRD"):
        return "nrrd"
    if is_nifti(path):
        return "nifti"
    is_meta = start.startswith((b"ObjectType", b"NDims")) or volume_suffix(path) in (".mhd", ".mha")
    return "meta" if is_meta else None


def open_volume(path: Path) -> VolumeHeader:
    """Read the header alone."""
    if not path.is_file():
        raise InputError("does not exist. Correct the path.", file=path)
    check_name(path)
    try:
        found = volume_format(path)
        if found == "nifti":
            return open_nifti(path)
        import SimpleITK as sitk  # slow to import, and NIfTI and DICOM need none of it

        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        reader.SetImageIO(_ITK_READERS.get(found or "", ""))
        reader.ReadImageInformation()
    except (RuntimeError, OSError) as error:
        raise damaged(path, error) from error
    size = checked_size(path, reader.GetSize(), reader.GetNumberOfComponents())

    def load() -> np.ndarray:
        check_packed_voxels(path, math.prod(size))
        try:
            return _itk_voxels(reader.Execute(), size, path)
        except RuntimeError as error:
            raise damaged(path) from error

    return VolumeHeader(path, size, itk_affine(reader), load)


def header_of_image(image: "sitk.Image", name: Path) -> VolumeHeader:
    size = checked_size(name, image.GetSize(), image.GetNumberOfComponentsPerPixel())
    return VolumeHeader(name, size, itk_affine(image), lambda: _itk_voxels(image, size, name))


def read_volume(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The voxels as [slice, row, column] in LPS order, and the 4 x 4 affine from (column, row,
    slice) to LPS millimetres. A 2D image has one slice."""
    return to_lps(*read_stored(path))


def read_stored(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """As `read_volume`, in the file's own axis order."""
    header = open_volume(path)
    return header.read(), header.affine


def axis_order(affine: np.ndarray) -> np.ndarray:
    """The stored axes that run most nearly along x, y and z."""
    directions = np.abs(affine[:3, :3]) / np.linalg.norm(affine[:3, :3], axis=0)
    return _AXIS_ORDERS[directions[range(3), _AXIS_ORDERS].sum(axis=1).argmax()]


def to_lps(voxels: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Swap and flip axes so that columns run left, rows posterior and slices superior."""
    order = axis_order(affine)
    voxels = voxels.T.transpose(order)
    affine = affine[:, [*order, 3]]
    for axis in range(3):
        if affine[axis, axis] < 0:
            voxels = np.flip(voxels, axis)
            affine[:, 3] += affine[:, axis] * (voxels.shape[axis] - 1)
            affine[:, axis] *= -1
    return voxels.T, affine


def from_lps(voxels: np.ndarray, stored_affine: np.ndarray) -> np.ndarray:
    """Undo `to_lps`."""
    order = axis_order(stored_affine)
    flipped = tuple(axis for axis in range(3) if stored_affine[axis, order[axis]] < 0)
    return np.flip(voxels.T, flipped).transpose(np.argsort(order)).T


def clip_hounsfield(voxels: np.ndarray) -> np.ndarray:
    return np.clip(voxels.astype(np.float32), AIR_HU, DENSEST_HU)


def crop(
    plane: np.ndarray, corner: np.ndarray, shape: tuple[int, ...], fill: float = AIR_HU
) -> np.ndarray:
    """A float32 window on a slice, with `fill` where it passes the slice's edge."""
    window = np.full(shape, fill, np.float32)
    low = np.clip(corner, 0, plane.shape)
    high = np.clip(corner + shape, low, plane.shape)
    if (high > low).all():
        inside = tuple(map(slice, low - corner, high - corner))
        window[inside] = plane[tuple(map(slice, low, high))]
    return window


def itk_affine(image: Any) -> np.ndarray:
    """Of an image, or of a reader that has read its header."""
    stored = image.GetDimension()
    axes = min(stored, 3)
    affine = np.eye(4)
    steps = np.reshape(image.GetDirection(), (stored, stored)) * image.GetSpacing()
    affine[:axes, :axes] = steps[:axes, :axes]
    affine[:axes, 3] = image.GetOrigin()[:axes]
    return affine


def _itk_voxels(image: "sitk.Image", size: tuple[int, ...], name: Path) -> np.ndarray:
    import SimpleITK as sitk

    voxels = sitk.GetArrayFromImage(image)
    if voxels.dtype.kind == "c":
        raise InputError("holds complex numbers. Save one 2D or 3D grey image.", file=name)
    return voxels.reshape(size[::-1])
