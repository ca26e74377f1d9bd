"""DICOM Segmentation objects as input (PS3.3, C.8.20): binary, fractional or label map."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels.utils import get_expected_length
from scipy import ndimage

from xcaps_keras.core.dicom_files import TagError, frame_holder, numbers_in, text_in
from xcaps_keras.core.dicom_pixels import stored_values
from xcaps_keras.ct.formats.frames import Frame, body_of_frames
from xcaps_keras.ct.formats.lesions import meaning_of
from xcaps_keras.ct.formats.marks import verdict_in
from xcaps_keras.ct.formats.segments import Segments
from xcaps_keras.ct.volume_header import check_size

_BITS = {"BINARY": (1, 8), "FRACTIONAL": (8,), "LABELMAP": (8, 16)}
_BACKGROUND = "125040"  # the code of a label map's segment for all that is not outlined


def read_segmentation(seg: Dataset, file: Path, found: Segments) -> None:
    _check_pixels(seg, file)
    names, meanings, verdicts = {}, {}, {}
    background = seg.get("PixelPaddingValue") or 0 if seg.SegmentationType == "LABELMAP" else None
    for each in seg.SegmentSequence:
        [category] = each.get("SegmentedPropertyCategoryCodeSequence") or [Dataset()]
        [kind] = each.get("SegmentedPropertyTypeCodeSequence") or [Dataset()]
        if each.SegmentNumber == background or kind.get("CodeValue") == _BACKGROUND:
            background = each.SegmentNumber
            continue
        # Readers' segments of one nodule share a tracking id, and differ in their labels.
        label = str(each.get("SegmentLabel") or "")
        names[each.SegmentNumber] = str(each.get("TrackingID") or label)
        words = f"{label} {kind.get('CodeMeaning', '')}"
        meanings[each.SegmentNumber] = meaning_of(words, text_in(category, "CodeValue"))
        verdicts[each.SegmentNumber] = verdict_in(str(each.get("SegmentDescription") or ""))

    others = {number for number, meaning in meanings.items() if meaning == "other"}
    frames = defaultdict(list)
    for number, frame in _frames(seg, others | {background}, file):
        frames[number].append(frame)
    if unknown := frames.keys() - names.keys():
        raise TagError(f"its SegmentSequence doesn't describe segment {min(unknown)}")
    measures = frame_holder(seg, 0, "PixelMeasuresSequence")
    step, thickness = (
        abs(numbers_in(measures, keyword, 1, default=0)[0])
        for keyword in ("SpacingBetweenSlices", "SliceThickness")
    )
    for number, name in sorted(names.items()):
        if number in others:
            found.others.append(name)
        elif not frames[number]:
            found.empty.append(name)
        else:
            body = body_of_frames(frames[number], found.scan, step, thickness)
            found.add(name, body, meanings[number], reading=file, verdict=verdicts[number])


def _check_pixels(seg: Dataset, file: Path) -> None:
    kind, bits = text_in(seg, "SegmentationType"), seg.BitsAllocated
    if bits not in _BITS.get(kind, ()):
        raise TagError(f"its SegmentationType is {kind[:20]!r}, and its BitsAllocated {bits}")
    check_size(file, (seg.Columns, seg.Rows, 1))
    if int(seg.get("NumberOfFrames") or 1) != len(seg.PerFrameFunctionalGroupsSequence):
        raise TagError("its NumberOfFrames is not that of its PerFrameFunctionalGroupsSequence")
    if not seg.file_meta.TransferSyntaxUID.is_compressed:
        length, expected = len(seg.PixelData), get_expected_length(seg)
        if length not in (expected, expected + expected % 2):
            raise TagError(
                f"its PixelData has {length:,} bytes, and its Rows, Columns, NumberOfFrames and "
                f"BitsAllocated need {expected:,}"
            )


def _frames(seg: Dataset, unwanted: set[int | None], file: Path) -> Iterator[tuple[int, Frame]]:
    """A segment's number, and its pixels on one plane. Unwanted segments are not even decoded."""
    kind = seg.SegmentationType
    numbers: dict[int, int | None] = dict.fromkeys(range(len(seg.PerFrameFunctionalGroupsSequence)))
    if kind != "LABELMAP":
        holders = (frame_holder(seg, at, "SegmentIdentificationSequence") for at in numbers)
        named = enumerate(holder.ReferencedSegmentNumber for holder in holders)
        numbers = {at: number for at, number in named if number not in unwanted}
    check_size(file, (seg.Columns, seg.Rows, len(numbers)))
    full = seg.get("MaximumFractionalValue") if kind == "FRACTIONAL" else 1
    if not full:
        raise TagError("it is FRACTIONAL, and has no MaximumFractionalValue")
    values: set[int] = set()
    for index, number in numbers.items():
        plane = _plane(seg, index)
        present = set(np.unique(plane[plane > 0]).tolist())
        values |= present
        if number is None:
            for label in (present | ({0} if not plane.all() else set())) - unwanted:
                yield label, _frame(seg, index, plane == label)
        elif (inside := plane >= full / 2).any():
            yield number, _frame(seg, index, inside)
    if kind == "BINARY" and len(values) > 1:
        raise TagError(f"its SegmentationType is BINARY, but it holds {len(values) + 1} values")
    if kind == "FRACTIONAL" and values and not full / 2 <= max(values) <= full:
        raise TagError(f"its MaximumFractionalValue is {full}, and its largest value {max(values)}")


def _plane(seg: Dataset, index: int) -> np.ndarray:
    if seg.BitsAllocated > 1 or seg.file_meta.TransferSyntaxUID.is_compressed:
        return stored_values(seg, index)
    # A frame of single bits may begin within a byte, where pydicom can't begin.
    size = seg.Rows * seg.Columns
    start, skip = divmod(index * size, 8)
    packed = np.frombuffer(seg.PixelData, np.uint8)[start : start + size // 8 + 2]
    return np.unpackbits(packed, bitorder="little")[skip : skip + size].reshape(seg.Rows, -1)


def _frame(seg: Dataset, index: int, inside: np.ndarray) -> Frame:
    def numbers(group: str, keyword: str, count: int) -> np.ndarray:
        return np.array(numbers_in(frame_holder(seg, index, group), keyword, count))

    cosines = numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    axes = cosines.reshape(2, 3).T * numbers("PixelMeasuresSequence", "PixelSpacing", 2)[::-1]
    if not np.cross(*axes.T).any():
        raise TagError("its PixelSpacing or its ImageOrientationPatient is 0")
    [(rows, columns)] = ndimage.find_objects(inside.view(np.uint8))
    origin = numbers("PlanePositionSequence", "ImagePositionPatient", 3)
    return Frame(inside[rows, columns].copy(), axes, origin + axes @ (columns.start, rows.start))
