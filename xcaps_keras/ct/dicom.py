"""CT series in a folder of DICOM files, found by their headers and never by their paths."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from xcaps_keras.core import limits
from xcaps_keras.core.dicom_files import (
    TagError,
    frame_holder,
    is_dicom,
    numbers_in,
    read_dataset,
    text_in,
)
from xcaps_keras.core.dicom_pixels import check_syntax, decoding, modality_values, rescale_of
from xcaps_keras.core.folders import files_under
from xcaps_keras.core.progress import progress
from xcaps_keras.core.schema import AIR_HU

if TYPE_CHECKING:
    from pydicom import Dataset

SAME_POSITION_MM = 1e-3
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"
# Segmentations, reports and radiotherapy objects, whose headers are long and slow to parse.
_DERIVED_CLASS = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.(66|88|481)\.")
# In the ImageType. A maximum or minimum over a slab has neither a nodule's size nor its density.
_PROJECTIONS = re.compile(r"LOCALIZER|(?<![A-Z])(MIP|MIN[ _]?IP)(?![A-Z])")
_CLASS_WITHIN_BYTES = 256
_HEADERS_KEPT = 4096
# The units of dual-energy maps (PS3.3, C.11.1.1.2), which are stored as CT too.
_OTHER_UNITS = ("MGML", "Z_EFF", "ED", "EDW", "HU_MOD", "PCT")
_INT16 = np.iinfo(np.int16)
# What tells one pass over the body from another, the surest first.
_PASS_TAGS = (
    "AcquisitionNumber",
    "TemporalPositionIdentifier",
    "ConvolutionKernel",
    "AcquisitionTime",
)
_FRAME_PASS_TAGS = ("TemporalPositionIndex", "StackID", "FrameAcquisitionNumber")
# Nothing that identifies a person is read.
_TAGS = [
    "SOPInstanceUID",
    "SeriesInstanceUID",
    "SeriesNumber",
    "Modality",
    "ImageType",
    "Manufacturer",
    "InstanceNumber",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "PixelSpacing",
    "RescaleSlope",
    "RescaleIntercept",
    "RescaleType",
    "Rows",
    "Columns",
    "BitsAllocated",
    "SamplesPerPixel",
    "NumberOfFrames",
    "SharedFunctionalGroupsSequence",
    "PerFrameFunctionalGroupsSequence",
    *_PASS_TAGS,
]


@dataclass(frozen=True)
class Grid:
    """What the slices of one series share."""

    rows: int
    columns: int
    spacing: tuple[float, ...]  # mm between rows, and between columns
    cosines: tuple[float, ...]  # the LPS directions along a row, then down a column

    @property
    def axes(self) -> np.ndarray:
        """As columns: the LPS step to the next column, to the next row, and their unit normal."""
        across, down = np.reshape(self.cosines, (2, 3))
        return np.column_stack([across * self.spacing[1], down * self.spacing[0], self.normal])

    @property
    def normal(self) -> np.ndarray:
        return np.cross(self.cosines[:3], self.cosines[3:])


@dataclass(frozen=True)
class Slice:
    file: Path
    series_uid: str
    series_number: str
    manufacturer: str
    instance: float
    origin: tuple[float, ...]  # LPS mm of the first pixel
    grid: Grid
    frame: int | None = None  # from 0, in a file with several
    uid: str = ""
    pass_marks: tuple[str, ...] = ()  # the values of the tags that tell passes apart

    def read(self) -> np.ndarray:
        """Hounsfield units in the stored order, with air where the scanner padded the image."""
        with decoding(self.file):
            if self.frame is None:
                dataset = read_dataset(self.file)
            else:
                dataset = _read_frames(self.file, self.file.stat().st_mtime_ns)
            rescale = frame_holder(dataset, self.frame, "PixelValueTransformationSequence")
            values, padding = modality_values(dataset, self.frame or 0, rescale)
        # Past int16 is no density, but a negative padding value that was stored as unsigned.
        values[padding | (values > _INT16.max)] = AIR_HU
        whole = np.maximum(values, _INT16.min, out=values).astype(np.int16)
        return whole if (whole == values).all() else values


@dataclass(frozen=True)
class Series:
    uid: str
    slices: list[Slice]  # one per position, sorted along the normal
    every_slice: Sequence[Slice] = ()  # with those that repeat a position
    skipped: Sequence[str] = ()  # the cause for each unusable file in its folders
    pass_number: int = 1

    @property
    def grid(self) -> Grid:
        return self.slices[0].grid


@dataclass(frozen=True)
class DicomFolder:
    series: list[Series]
    skipped: dict[Path, str]  # files that look like CT slices and can't be used, with the cause


def index_folder(root: Path, files: Sequence[Path] | None = None) -> DicomFolder:
    """Every CT series under `root`, or in that file, or among these `files`. No pixel is read."""
    by_series: dict[str, list[Slice]] = defaultdict(list)
    skipped = {}
    if files is None:
        files = files_under(root) if root.is_dir() else [root]
    for file in progress(files, "Reading headers", unit="file"):
        found = _kept_slices(file, _state_of(file))
        if isinstance(found, list):
            by_series[found[0].series_uid] += found
        elif found:
            skipped[file] = found

    usable = {}
    for uid, slices in sorted(by_series.items()):
        [(grid, _)] = Counter(one.grid for one in slices).most_common(1)
        odd = {one.file for one in slices if not _is_alike(one.grid, grid)}
        skipped |= dict.fromkeys(odd, "its size or orientation differs from its series'")
        # A file that was copied twice is one slice.
        alike = [one for one in slices if _is_alike(one.grid, grid)]
        once = {(one.uid, one.instance, one.origin, one.pass_marks): one for one in alike[::-1]}
        every = list(once.values())[::-1]
        usable[uid] = every
    causes = defaultdict(list)
    for file, cause in skipped.items():
        causes[file.parent].append(cause)
    series = []
    for uid, every in usable.items():
        folders = sorted({one.file.parent for one in every})
        lost = [cause for folder in folders for cause in causes[folder]]
        series.append(Series(uid, in_order(every), every, lost))
    return DicomFolder(series, skipped)


def read_slices(file: Path) -> list[Slice] | str | None:
    """A CT file's slices, or why it is damaged, or `None` for any other kind of file."""
    try:
        if not is_dicom(file):
            return "it is not DICOM, or is cut short" if file.suffix.lower() == ".dcm" else None
        with file.open("rb") as stream:
            if _DERIVED_CLASS.search(stream.read(_CLASS_WITHIN_BYTES)):
                return None
            stream.seek(0)
            header = read_dataset(stream, stop_before_pixels=True, specific_tags=_TAGS)
            return _slices_in(file, header, stream)
    except TagError as error:
        return str(error)
    except OSError as error:
        return error.strerror or "its header is cut short"
    except Exception:  # pydicom parses values lazily, and damage surfaces as any type of error
        return "its header is damaged or cut short"


@lru_cache(_HEADERS_KEPT)
def _kept_slices(file: Path, _state: tuple[int, ...]) -> list[Slice] | str | None:
    """A second look at a scan, as for its next nodule, reads no unchanged file again."""
    return read_slices(file)


def _state_of(file: Path) -> tuple[int, ...]:
    try:
        state = file.stat()
    except OSError:
        return ()
    return state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns


def in_order(slices: Sequence[Slice]) -> list[Slice]:
    """Of two slices at one position, the lower InstanceNumber stays, as in pylidc."""
    normal = slices[0].grid.axes[:, 2]
    by_position: dict[int, Slice] = {}
    for one in sorted(slices, key=lambda one: one.instance):
        by_position.setdefault(round(normal @ one.origin / SAME_POSITION_MM), one)
    return [by_position[position] for position in sorted(by_position)]


def _slices_in(file: Path, header: "Dataset", stream: BinaryIO) -> list[Slice] | str | None:
    modality = text_in(header, "Modality").upper()
    if not modality and file.suffix.lower() == ".dcm":
        return "its header is cut short"
    if modality != "CT" or _is_other_picture(header):
        return None
    if header.Rows * header.Columns > limits.MAX_IMAGE_PIXELS:
        return (
            f"it claims {header.Columns:,} x {header.Rows:,} pixels, over the limit of "
            f"{limits.MAX_IMAGE_PIXELS:,}"
        )
    frames = int(max(numbers_in(header, "NumberOfFrames", default=1)[0], 1))
    check_syntax(header)
    if not _pixels_are_whole(header, frames, stream):
        return "its pixels are cut short"
    if header.get("SamplesPerPixel", 1) != 1:
        return "it is a colour picture"
    described = len(header.get("PerFrameFunctionalGroupsSequence") or ())
    if frames > max(described, 1):
        return "its frames have no positions (convert it to NIfTI)"
    if not described:
        return [_slice(file, header, None)]
    return [_slice(file, header, frame) for frame in range(frames)]


def _is_other_picture(header: "Dataset") -> bool:
    """A scout, a projection through a slab, or a screen such as the dose report."""
    kind = text_in(header, "ImageType").upper()
    is_placed = (
        text_in(header, "ImagePositionPatient") or "SharedFunctionalGroupsSequence" in header
    )
    is_slice = is_placed and header.get("SamplesPerPixel", 1) == 1
    is_screen = "SECONDARY" in kind and "AXIAL" not in kind and not is_slice
    return is_screen or bool(_PROJECTIONS.search(kind))


def _slice(file: Path, header: "Dataset", frame: int | None) -> Slice:
    def numbers(group: str, keyword: str, count: int) -> tuple[float, ...]:
        return numbers_in(frame_holder(header, frame, group), keyword, count)

    origin = numbers("PlanePositionSequence", "ImagePositionPatient", 3)
    spacing = numbers("PixelMeasuresSequence", "PixelSpacing", 2)
    cosines = numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    if min(spacing) <= 0:
        raise TagError("its PixelSpacing is not above 0")
    grid = Grid(header.Rows, header.Columns, spacing, cosines)
    if not 0.9 < np.linalg.norm(grid.normal) < 1.1:
        raise TagError("its ImageOrientationPatient is not two directions at a right angle")
    rescale_of(rescale := frame_holder(header, frame, "PixelValueTransformationSequence"))
    if (unit := text_in(rescale, "RescaleType")) in _OTHER_UNITS:
        raise TagError(f"its RescaleType is {unit}, so its values are not Hounsfield units")
    content = frame_holder(header, frame, "FrameContentSequence")
    marks = [text_in(header, keyword) for keyword in _PASS_TAGS]
    marks += [text_in(content, keyword) for keyword in _FRAME_PASS_TAGS]
    try:
        [instance] = numbers_in(header, "InstanceNumber", 1, default=0)
    except TagError:
        instance = 0
    names = (text_in(header, key) for key in ("SeriesInstanceUID", "SeriesNumber", "Manufacturer"))
    series_uid, number, manufacturer = names
    uid = text_in(header, "SOPInstanceUID")
    return Slice(
        file, series_uid, number, manufacturer, instance, origin, grid, frame, uid, tuple(marks)
    )


@lru_cache(1)
def _read_frames(file: Path, _modified: int) -> "Dataset":
    return read_dataset(file)


def _pixels_are_whole(header: "Dataset", frames: int, stream: BinaryIO) -> bool:
    """The stream stands at the pixels' tag."""
    syntax = header.file_meta.TransferSyntaxUID
    if syntax.is_compressed:
        return _END_OF_FRAGMENTS in stream.read()
    start = stream.tell() + (8 if syntax.is_implicit_VR else 12)
    pixel_bytes = frames * header.Rows * header.Columns * header.BitsAllocated // 8
    return syntax.is_deflated or stream.seek(0, os.SEEK_END) - start >= pixel_bytes


def _is_alike(one: Grid, other: Grid) -> bool:
    values = zip((*one.spacing, *one.cosines), (*other.spacing, *other.cosines), strict=True)
    is_near = all(abs(mine - theirs) < 1e-3 for mine, theirs in values)
    return is_near and (one.rows, one.columns) == (other.rows, other.columns)
