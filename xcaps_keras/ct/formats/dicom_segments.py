"""DICOM Segmentation objects as input: binary, fractional or label map."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.filereader import read_partial
from scipy import ndimage

from xcaps_keras.core.dicom_files import is_dicom, read_dataset
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.folders import files_under
from xcaps_keras.ct.formats import segments
from xcaps_keras.ct.formats.marks import Marks, check_count
from xcaps_keras.ct.formats.placing import affine_of_box, body_of, voxels_under
from xcaps_keras.ct.formats.segments import Segment
from xcaps_keras.ct.scans import Scan
from xcaps_keras.ct.volumes import check_size

_SPACE, _SPACE_TAG = "FrameOfReferenceUID", 0x00200052
_JUST_INSIDE = 0.98  # a frame doesn't claim a slice that lies exactly on its border


def read_dicom_segments(path: Path, scan: Scan) -> Marks:
    """One SEG file, or all of this scan's under a folder."""
    files, notes = _files_for(path, scan)
    found, faults = [], []
    for reading, file in enumerate(files):
        for name, voxels in _read(file, scan):
            if not len(voxels):
                faults.append(segments.outside(name))
                continue
            parts = segments.far_parts(body_of(voxels), scan, file)
            for number, part in enumerate(parts, start=1):
                called = f"{name} part {number}" if name and len(parts) > 1 else name
                if (width := segments.width_mm(part, scan)) > segments.WIDEST_MM:
                    notes.append(segments.too_wide(f"Segment {called}", width))
                else:
                    found.append(Segment(called, part, reading))
        check_count(len(found), path, "segments")
    return Marks(segments.marks_of(found, scan) + faults, notes)


def _files_for(path: Path, scan: Scan) -> tuple[list[Path], list[str]]:
    by_space = defaultdict(list)
    for file in filter(is_dicom, files_under(path) if path.is_dir() else [path]):
        header = _header(file)
        if header.get("Modality") == "SEG":
            by_space[header.get(_SPACE)].append(file)
    if not by_space:
        raise InputError(
            f"{path} holds no DICOM Segmentation. Give a SEG file or a folder of them, or one "
            "file of markups, positions or labels."
        )
    own = _header(scan.series.slices[0].file).get(_SPACE) if scan.series else None
    if own is None and len(by_space) > 1:
        raise InputError(
            f"{path} holds segmentations of {len(by_space)} scans. Give only this scan's."
        )
    files = by_space.pop(own or next(iter(by_space)), [])
    if not files:
        raise InputError(
            f"{path} was drawn on another scan: its frame of reference is not that of "
            f"{scan.source}. Give the scan that it belongs to."
        )
    others = sum(map(len, by_space.values()))
    return files, [f"Segmentations of other scans are left out: {others}."] if others else []


def _header(file: Path) -> pydicom.Dataset:
    try:
        with file.open("rb") as stream:  # a report's content is slow even to pass over
            return read_partial(stream, lambda tag, *_: tag > _SPACE_TAG, force=True)
    except Exception as error:  # damage surfaces as any type of error
        raise InputError(f"{file} is a damaged DICOM file. Remove it, or copy it again.") from error


def _read(file: Path, scan: Scan) -> list[tuple[str, np.ndarray]]:
    """Each segment's name, and the scan's voxels under it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            seg = read_dataset(file)
            check_size(file, (seg.Columns, seg.Rows, int(seg.get("NumberOfFrames", 1))))
            voxels = defaultdict(list)
            for number, inside, affine in _frames(seg):
                for box in ndimage.find_objects(inside[None].view(np.uint8)):
                    placed = affine_of_box(affine, box)
                    voxels[number].append(voxels_under(scan, inside[None][box], placed))
            # Readers' segments of one nodule share a tracking id, and differ in their labels.
            names = {
                each.SegmentNumber: str(each.get("TrackingID") or each.get("SegmentLabel") or "")
                for each in seg.SegmentSequence
            }
            return [(names[number], np.vstack(voxels[number])) for number in sorted(voxels)]
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{file} is a DICOM Segmentation that can't be read ({str(error)[:200]}). Export it "
            "again, or give a label image."
        ) from error


def _frames(seg: pydicom.Dataset) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """A segment's number, its pixels on one frame, and that frame's affine."""
    [shared] = seg.get("SharedFunctionalGroupsSequence") or [pydicom.Dataset()]
    frames = seg.PerFrameFunctionalGroupsSequence

    def group(frame: pydicom.Dataset, name: str) -> Any:
        return getattr(frame if name in frame else shared, name)[0]

    planes = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    origins = np.array(
        [group(f, "PlanePositionSequence").ImagePositionPatient for f in frames], float
    )
    for frame, plane, origin in zip(frames, planes, origins, strict=True):
        measures = group(frame, "PixelMeasuresSequence")
        cosines = group(frame, "PlaneOrientationSequence").ImageOrientationPatient
        across, down = np.array(cosines, float).reshape(2, 3)
        normal = np.cross(across, down)
        # Slices may overlap, and empty frames are left out, so neither number alone is the step.
        apart = np.abs((origins - origin) @ normal)
        stated = measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 1
        depth = _JUST_INSIDE * apart[apart > 1e-2].min(initial=abs(float(stated)))
        row_mm, column_mm = map(float, measures.PixelSpacing)
        affine = np.eye(4)
        affine[:3] = np.column_stack([across * column_mm, down * row_mm, normal * depth, origin])
        if seg.SegmentationType == "LABELMAP":
            for number in set(np.unique(plane).tolist()) - {seg.get("PixelPaddingValue", 0)}:
                yield number, plane == number, affine
        else:
            number = group(frame, "SegmentIdentificationSequence").ReferencedSegmentNumber
            yield number, plane >= seg.get("MaximumFractionalValue", 1) / 2, affine
