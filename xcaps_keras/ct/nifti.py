"""NIfTI-1 and NIfTI-2 files, placed in space as nibabel places them."""

import gzip
import math
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import atomic
from xcaps_keras.ct.volume_header import (
    VolumeHeader,
    checked_size,
    damaged,
    unplaced,
)

NIFTI_SUFFIXES = (".nii.gz", ".nii")
SYNTHETIC = "Synthetic chest CT from xcaps sample: no patient"  # as a header's description
_GZIP = b"\x1f\x8b"
_MOST_DEFLATED = 1032  # times; gzip can pack no tighter
_VERSIONS = {348: 1, 540: 2}  # by the header's length, which comes first
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres and microns; millimetres otherwise
_SWAP_RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MOST_TRAILING_BYTES = 2**24
_FORMS_AGREE_MM, _SIZES_AGREE = 1.0, 0.02
_FAULTS = (OSError, EOFError, zlib.error, ValueError, KeyError, OverflowError)


def is_nifti(path: Path) -> bool:
    """By content: browsers unpack a .nii.gz and keep its name."""
    try:
        with _open(path) as stream:
            return _version(stream.read(4)) is not None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False


def open_nifti(path: Path) -> VolumeHeader:
    import nibabel  # slow to import, and DICOM needs none of it

    try:
        with _open(path) as stream:
            start = stream.read(max(_VERSIONS))
        kind = nibabel.Nifti2Header if _version(start) == 2 else nibabel.Nifti1Header
        header = kind(start[: kind.sizeof_hdr], check=False)
        colours = 1 if header.get_data_dtype().kind in "iuf" else 3
        size = checked_size(path, header.get_data_shape(), colours)
        affine, notes = _placed(header, size, path)
    except (
        *_FAULTS,
        nibabel.spatialimages.HeaderDataError,
        nibabel.wrapstruct.WrapStructError,
    ) as error:
        raise damaged(path, error) from error
    if header["descrip"].item().startswith(SYNTHETIC.encode()):
        notes.append("This scan is synthetic: it shows no patient.")
    has_directions = bool(header["sform_code"] or header["qform_code"])
    load = partial(_voxels, path, header, size)
    return VolumeHeader(path, size, affine, load, tuple(notes), has_directions)


def write_nifti(file: Path, voxels: np.ndarray, affine: np.ndarray, description: str = "") -> None:
    """`voxels` is [slice, row, column], and `affine` leads to LPS millimetres."""
    import nibabel

    image = nibabel.Nifti1Image(voxels.T, None)
    image.set_sform(_SWAP_RAS_LPS @ affine, "scanner")
    image.set_qform(_SWAP_RAS_LPS @ affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = description
    with atomic(file) as scratch, scratch.open("wb") as plain:
        is_packed = file.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 1, plain, mtime=0) if is_packed else plain as stream:
            image.to_file_map(image.make_file_map({"image": stream}))


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        is_packed = file.read(len(_GZIP)) == _GZIP
    return gzip.open(path) if is_packed else path.open("rb")


def _version(start: bytes) -> int | None:
    little, big = int.from_bytes(start[:4], "little"), int.from_bytes(start[:4], "big")
    return _VERSIONS.get(little) or _VERSIONS.get(big)


def _placed(header: Any, size: tuple[int, ...], path: Path) -> tuple[np.ndarray, list[str]]:
    """The affine to LPS millimetres: the sform, else the qform, else the voxel size alone."""
    steps = np.abs(header["pixdim"][1:4])
    if size[2] == 1 and not steps[2] > 0:
        steps[2] = 1
    if not header["sform_code"] and not (steps > 0).all():  # nibabel would take 1 mm
        raise unplaced(path)
    header["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *steps]
    affine = header.get_best_affine()
    notes = []
    if header["sform_code"] and header["qform_code"] and _forms_differ(header, size):
        sides = np.linalg.norm(affine[:3, :3], axis=0)
        is_blank = np.allclose(sides, 1) and not affine[:3, 3].any()  # the user states its size
        if not (is_blank or np.allclose(sides, steps, rtol=_SIZES_AGREE)):
            raise InputError(
                "has a header whose sform and qform give different voxel sizes, so it is not known "
                "which is right. Convert the scan again, or correct one of the two.",
                file=path,
            )
        notes.append(
            "The header's sform and qform place the scan differently. The sform is used, as in "
            "nibabel; a position from a program that uses the qform means another place."
        )
    affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    return _SWAP_RAS_LPS @ affine, notes


def _forms_differ(header: Any, size: tuple[int, ...]) -> bool:
    try:
        difference = header.get_sform() - header.get_qform()
    except ValueError:
        return False  # nobody can have used such a qform
    corners = np.array([[0, 0, 0, 1], *np.c_[np.diag(size) - np.eye(3), np.ones(3)]])
    return bool(np.abs(corners @ difference.T).max() > _FORMS_AGREE_MM)


def _voxels(path: Path, header: Any, size: tuple[int, ...]) -> np.ndarray:
    from nibabel.spatialimages import HeaderDataError
    from nibabel.volumeutils import array_from_file

    stored = header.get_data_dtype()
    try:
        slope, intercept = header.get_slope_inter()
        with _open(path) as stream:
            ratio = _MOST_DEFLATED if isinstance(stream, gzip.GzipFile) else 1
            if math.prod(size) * stored.itemsize > ratio * path.stat().st_size:
                raise EOFError
            offset = max(header.get_data_offset(), header.single_vox_offset)
            voxels = array_from_file(size, stored, stream, offset, mmap=False).T
            # gzip checks its sum only at the end of the stream.
            if ratio > 1 and len(stream.read(_MOST_TRAILING_BYTES)) == _MOST_TRAILING_BYTES:
                raise EOFError
    except (*_FAULTS, HeaderDataError) as error:
        raise damaged(path, error) from error
    if slope is None or (slope, intercept) == (1, 0):
        return voxels.astype(stored.newbyteorder("="), copy=False)
    scaled = voxels.astype(np.float32)
    scaled *= slope
    scaled += intercept
    return scaled
