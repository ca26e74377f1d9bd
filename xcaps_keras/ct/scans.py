"""A whole CT scan as axial slices in LPS order, each at its own position."""

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xcaps_keras.core.dicom_files import is_dicom
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.folders import archive_advice
from xcaps_keras.core.schema import AIR_HU
from xcaps_keras.ct.checks import check_hounsfield, check_spacing
from xcaps_keras.ct.dicom import DicomFolder, Series, Slice, index_folder
from xcaps_keras.ct.passes import one_pass
from xcaps_keras.ct.volume_header import StatedSpacing, VolumeHeader, check_size
from xcaps_keras.ct.volumes import (
    axis_order,
    clip_hounsfield,
    crop,
    from_lps,
    header_of_image,
    open_volume,
    to_lps,
    volume_format,
    volume_suffix,
)

if TYPE_CHECKING:
    import SimpleITK as sitk

RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
IN_MEMORY = Path("the SimpleITK image")  # as a source, for messages
_PIXELS_KEPT = 2**26  # each look for a mass reads 200 mm of slices, and the next reads them again
_CAUSES_NAMED = 3
_EVEN_WITHIN = 0.05  # of the usual gap
_MISSING_FROM = 1.5  # times the gaps around it


class Voxel(NamedTuple):
    slice: int
    row: int
    column: int


@dataclass(frozen=True, eq=False)
class Scan:
    source: Path
    read_slice: Callable[[int], np.ndarray]
    shape: tuple[int, int]  # rows, columns
    axes: np.ndarray  # as columns, in LPS mm: the step to the next column, row and (usually) slice
    origins: np.ndarray  # [slice, 3]: LPS mm of each slice's first pixel
    stored_axes: np.ndarray  # the same two, and the size, in the order that the file has
    stored_origins: np.ndarray
    stored_size: tuple[int, ...]
    notes: tuple[str, ...] = ()
    series: Series | None = None  # of a DICOM scan, with its slices in the stored order
    is_oriented: bool = True  # whether the header says where the patient's sides are

    @cached_property
    def spacing(self) -> tuple[float, float]:
        """Millimetres between rows, and between columns."""
        column_mm, row_mm = np.linalg.norm(self.axes[:, :2], axis=0)
        return float(row_mm), float(column_mm)

    @cached_property
    def normal(self) -> np.ndarray:
        normal = np.cross(self.axes[:, 0], self.axes[:, 1])
        return normal / np.linalg.norm(normal)

    @cached_property
    def heights(self) -> np.ndarray:
        """Each slice's position along the normal, ascending."""
        return self.origins @ self.normal

    @cached_property
    def gaps(self) -> dict[int, float]:
        """The slices above which some are missing, each with the millimetres to the next."""
        steps = np.diff(self.heights)
        return {k: float(mm) for k, mm in enumerate(steps) if mm > _MISSING_FROM * self._usual[k]}

    def gap_beside(self, first: int, last: int) -> float | None:
        """The widest gap in mm among or next to these slices. It may hide part of an outline."""
        return max((mm for k, mm in self.gaps.items() if first - 1 <= k <= last), default=None)

    @property
    def stored_affine(self) -> np.ndarray:
        """From the file's (column, row, slice) to LPS mm, as if its slices were evenly spaced."""
        affine = np.eye(4)
        affine[:3] = np.column_stack([self.stored_axes, self.stored_origins[0]])
        return affine

    @property
    def dicom_slices(self) -> tuple[Slice, ...]:
        """In the stored order. A scan that is not DICOM has none."""
        return () if self.series is None else tuple(self.series.slices)

    def to_stored(self, voxels: np.ndarray) -> np.ndarray:
        """An array on this scan's [slice, row, column], as a view in the file's own order."""
        return from_lps(voxels, self.stored_affine)

    def dicom_slice(self, index: int) -> Slice | None:
        """The DICOM image that is this axial slice, if one is."""
        if self.series is None or axis_order(self.stored_axes)[2] != 2:
            return None
        return self.series.slices[index if self.stored_axes[2, 2] > 0 else -1 - index]

    def describe(self) -> str:
        (rows, columns), (row_mm, column_mm) = self.shape, self.spacing
        return (
            f"{len(self.origins)} axial slices, {self.axes[:, 2] @ self.normal:.3g} mm apart, of "
            f"{columns} x {rows} pixels of {column_mm:.3g} x {row_mm:.3g} mm"
        )

    def point_of(self, voxel: Voxel) -> np.ndarray:
        return self.origins[voxel.slice] + self.axes[:, :2] @ (voxel.column, voxel.row)

    def point_of_stored(self, index: ArrayLike) -> np.ndarray:
        """The LPS position of (column, row, slice), counted from 0 in the file's own order."""
        index = np.asarray(index, float)
        nearest = np.rint(index)
        if ((nearest < 0) | (nearest >= self.stored_size)).any():
            raise InputError(
                f"is {' x '.join(map(str, self.stored_size))}, and voxel {format_point(index)} is "
                "outside it. Give column, row and slice, from 0.",
                file=self.source,
            )
        within_slice = index - (0, 0, nearest[2])
        return self.stored_origins[int(nearest[2])] + self.stored_axes @ within_slice

    def voxel_at(self, point: ArrayLike) -> Voxel:
        """The voxel nearest to an LPS point, which must lie in the scan and not in a gap."""
        point = np.asarray(point, float)
        if not self._holds(point):
            raise InputError(self._outside_message(point), file=self.source)
        if gap := self._gap_around(float(point @ self.normal)):
            raise InputError(
                f"has no slice at {format_point(point)}: there is a gap from "
                f"{gap[0]:.1f} to {gap[1]:.1f} mm. Restore the missing slice.",
                file=self.source,
            )
        return self.voxel_on(self._nearest_slice(point), point)

    def voxel_on(self, index: int, point: np.ndarray) -> Voxel:
        """The voxel of that slice straight above or below the point, whatever the gantry's tilt."""
        column, row = self._to_pixels @ (point - self.origins[index])
        return Voxel(index, _nearest(row), _nearest(column))

    def patch(self, centre: Voxel, reach_mm: float, fill: float = AIR_HU) -> np.ndarray:
        """Hounsfield units within `reach_mm` of the centre, with air past the scan's edge."""
        reach = np.ceil(reach_mm / np.array(self.spacing)).astype(int)
        window = crop(self.read_slice(centre.slice), centre[1:] - reach, tuple(2 * reach + 1), fill)
        return clip_hounsfield(window)

    @cached_property
    def _to_pixels(self) -> np.ndarray:
        return np.linalg.pinv(self.axes[:, :2])

    def _nearest_slice(self, point: np.ndarray) -> int:
        return int(np.abs(self.heights - point @ self.normal).round(3).argmin())

    def _holds(self, point: np.ndarray) -> bool:
        margin = self.axes[:, 2] @ self.normal / 2
        if not self.heights[0] - margin <= point @ self.normal <= self.heights[-1] + margin:
            return False
        voxel = self.voxel_on(self._nearest_slice(point), point)
        return 0 <= voxel.row < self.shape[0] and 0 <= voxel.column < self.shape[1]

    @cached_property
    def _usual(self) -> np.ndarray:
        """The step that is expected above each slice. A thicker part of the scan is no gap."""
        steps = np.pad(np.diff(self.heights), 1, mode="edge")
        return np.maximum(np.median(steps[1:-1]), np.min([steps[:-2], steps[1:-1], steps[2:]], 0))

    def _gap_around(self, height: float) -> tuple[float, float] | None:
        below = int(np.searchsorted(self.heights, height)) - 1
        if below not in self.gaps:
            return None
        low, high = self.heights[below : below + 2]
        return (low, high) if min(height - low, high - height) > self._usual[below] / 2 else None

    def _outside_message(self, point: np.ndarray) -> str:
        ends = [(0, side - 1) for side in (len(self.origins), *self.shape)]
        corners = [self.point_of(Voxel(k, r, c)) for k in ends[0] for r in ends[1] for c in ends[2]]
        spans = zip("xyz", np.min(corners, axis=0), np.max(corners, axis=0), strict=True)
        extent = ", ".join(f"{axis} {low:.1f} to {high:.1f}" for axis, low, high in spans)
        fix = "Give the position in LPS millimetres, or use --ras or --voxel"
        if self._holds(point * RAS_TO_LPS):
            fix = "With x and y negated it would fit: swap LPS (--at) and RAS (--ras)"
        return (
            f"has nothing at the LPS point {format_point(point)}: that is outside its span of "
            f"{extent} mm. {fix}."
        )


def format_point(point: np.ndarray) -> str:
    return f"({', '.join(f'{round(value, 1) + 0:g}' for value in point)})"


def read_scan(
    path: "PathLike | sitk.Image",
    series: str | None = None,
    spacing: StatedSpacing = None,
    files: Sequence[Path] | None = None,
) -> Scan:
    """Read DICOM, a NIfTI, NRRD or MHD file, or a SimpleITK image.

    `series` is a DICOM series' UID or number, followed by `:2` for its second pass. `spacing`
    is the voxel size of a volume whose header is blank. `files` narrows a folder to those.
    """
    if not isinstance(path, str | os.PathLike):
        if not hasattr(path, "GetDirection"):
            raise InputError(f"A scan is a path or a SimpleITK image, not {type(path).__name__}.")
        return _scan_of_volume(header_of_image(path, IN_MEMORY).with_spacing(spacing))
    path = Path(path).expanduser()
    is_volume = volume_suffix(path) or volume_format(path)
    if path.is_dir() or (not is_volume and is_dicom(path)):
        return _read_dicom(path, "" if series is None else str(series), files)
    if series is not None and path.exists():
        raise InputError("is one file, and --series is for DICOM folders. Leave it out.", file=path)
    if path.exists() and not is_volume:
        fix = "For DICOM, give the folder of the slices; for a radiograph, give no position."
        raise InputError(
            f"is not a NIfTI, NRRD or MHD file. {archive_advice([path]) or fix}", file=path
        )
    return _scan_of_volume(open_volume(path).with_spacing(spacing))


def is_ct_file(path: Path, spacing: StatedSpacing = None) -> bool:
    """Tells a scan from a mask of the same name, as LUNA16 has them."""
    try:
        read_scan(path, spacing=spacing)
    except InputError:
        return False
    return True


def scan_of_series(series: Series, source: Path, pass_number: int = 1) -> Scan:
    """An axial series is read a slice at a time, as slices are asked for."""
    skipped = _skipped_notes(series)
    series, notes = one_pass(series, pass_number, source)
    notes = (*skipped, *notes)
    grid, slices = series.grid, series.slices
    size = (grid.columns, grid.rows, len(slices))
    check_size(source, size)
    origins = np.array([one.origin for one in slices])
    gaps = np.diff(origins @ grid.axes[:, 2]) if len(slices) > 1 else np.ones(1)
    usual = np.median(gaps)
    is_even = np.ptp(gaps) <= _EVEN_WITHIN * usual
    uneven = f"The slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart: some may be missing."
    affine = np.eye(4)
    affine[:3] = np.column_stack([grid.axes * (1, 1, usual), origins[0]])
    check_spacing(affine, size, source)

    if axis_order(affine)[2] != 2:  # coronal or sagittal slices: each axial one needs them all
        if not is_even:
            raise InputError(
                f"is not axial. {uneven} Restore them, or give axial slices.", file=source
            )
        if len(slices) > 1:  # their stack may lean
            affine[:3, 2] = (origins[-1] - origins[0]) / (len(slices) - 1)
        plane = np.dtype((np.float32, size[1::-1]))
        planes = (one.read() for one in slices)
        stack = VolumeHeader(source, size, affine, lambda: np.fromiter(planes, plane, len(slices)))
        return replace(_scan_of_volume(stack), notes=notes, series=series)

    blank, upright = to_lps(np.broadcast_to(0, (1, grid.rows, grid.columns)), affine)
    order = slice(None, None, 1 if grid.axes[2, 2] > 0 else -1)
    upward, kept = slices[order], _PIXELS_KEPT // (grid.rows * grid.columns)
    read = lru_cache(kept)(lambda k: to_lps(upward[k].read()[None], affine)[0][0])
    check_hounsfield(read(len(slices) // 2), source)
    shifted = origins[order] + upright[:3, 3] - origins[0]
    stored = (affine[:3, :3], origins, size)
    notes += () if is_even else (uneven,)
    return Scan(source, read, blank.shape[1:], upright[:3, :3], shifted, *stored, notes, series)


def _read_dicom(path: Path, wanted: str, files: Sequence[Path] | None) -> Scan:
    name, _, number = wanted.partition(":")
    if number and not number.isdecimal():
        raise InputError(f"--series is {wanted!r}. After the colon, give a pass's number: 3:2.")
    folder = index_folder(path, files)
    series = _choose_series(folder, name or None, path)
    if path.is_file() and series.slices[0].frame is None:
        raise InputError("is one slice. Give the folder of its scan.", file=path)
    return scan_of_series(series, path, int(number or 1))


def _skipped_notes(series: Series) -> list[str]:
    """Notes reach pages, and a file's name may be a patient's."""
    if not series.skipped:
        return []
    causes = "; ".join(cause for cause, _ in Counter(series.skipped).most_common(_CAUSES_NAMED))
    files = "A file was" if len(series.skipped) == 1 else f"{len(series.skipped)} files were"
    return [f"{files} skipped in the scan's folder ({causes}). `xcaps check` gives the names."]


def _scan_of_volume(header: VolumeHeader) -> Scan:
    check_spacing(header.affine, header.size, header.path)
    stored = header.read()
    check_hounsfield(stored, header.path)
    voxels, affine = to_lps(stored, header.affine)
    placed = (voxels.shape[1:], affine[:3, :3], _origins(affine, len(voxels)))
    as_stored = (header.affine[:3, :3], _origins(header.affine, len(stored)), header.size)
    scan = Scan(header.path, voxels.__getitem__, *placed, *as_stored, header.notes)
    return replace(scan, is_oriented=header.has_directions)


def _origins(affine: np.ndarray, count: int) -> np.ndarray:
    return affine[:3, 3] + np.arange(count)[:, None] * affine[:3, 2]


def _nearest(index: float) -> int:
    # Formats round their headers differently; that mustn't move a point on a pixel's border.
    return math.floor(round(index, 3) + 0.5)


def _choose_series(folder: DicomFolder, wanted: str | None, path: Path) -> Series:
    if not folder.series:
        causes = [f" A file was skipped: {cause}." for cause in folder.skipped.values()]
        fix = archive_advice(path.iterdir() if path.is_dir() else []) or (
            "Scouts, dose reports and MIP images don't count. Give a folder of CT slices in DICOM, "
            "or a NIfTI, NRRD or MHD file; for a radiograph, give no position."
        )
        raise InputError(f"holds no CT slices.{''.join(causes[:1])} {fix}", file=path)
    chosen = [s for s in folder.series if wanted in (None, s.uid, s.slices[0].series_number)]
    if len(chosen) == 1:
        return chosen[0]
    cause = f"holds {len(chosen)} CT series" if chosen else f"has no CT series {wanted}"
    listed = [
        f"\n  {one.uid}  (number {one.slices[0].series_number or '?'}, {len(one.slices)} slices)"
        for one in folder.series
    ]
    raise InputError(f"{cause}. Choose one with --series:{''.join(listed)}", file=path)
