"""Radiotherapy structure sets as input (PS3.3, C.8.8.5 to C.8.8.8): contours on planes."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from pydicom import Dataset

from xcaps_keras.core.dicom_files import TagError, numbers_in, text_in
from xcaps_keras.ct.formats.frames import Frame, body_of_frames
from xcaps_keras.ct.formats.lesions import meaning_of
from xcaps_keras.ct.formats.marks import Mark, faulty
from xcaps_keras.ct.formats.placing import nearest_voxels
from xcaps_keras.ct.formats.segments import WIDEST_MM, Segments
from xcaps_keras.ct.scans import Scan

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_FLAT_WITHIN_MM = 0.5
_NOT_IN_SLICES = (
    "Its contours are not closed, or don't lie in the scan's slices. Give a point in it."
)


def read_structures(structures: Dataset, file: Path, found: Segments) -> None:
    types = {
        each.get("ReferencedROINumber"): text_in(each, "RTROIInterpretedType")
        for each in structures.get("RTROIObservationsSequence", ())
    }
    drawn: dict[int, list[Dataset]] = defaultdict(list)
    for each in structures.ROIContourSequence:
        drawn[each.ReferencedROINumber] += each.get("ContourSequence") or ()
    spaces = {
        text_in(roi, "ReferencedFrameOfReferenceUID") for roi in structures.StructureSetROISequence
    }
    if len(spaces - {""}) > 1:
        raise TagError("its structures differ in their ReferencedFrameOfReferenceUID")
    for roi in structures.StructureSetROISequence:
        name, contours = str(roi.get("ROIName") or ""), drawn[roi.ROINumber]
        meaning = meaning_of(name, types.get(roi.ROINumber, ""))
        if meaning == "other":
            found.others.append(name)
            continue
        shapes = [(text_in(each, "ContourGeometricType"), _points(each)) for each in contours]
        rings = [points for kind, points in shapes if kind in _CLOSED and len(points) > 2]
        if not shapes:
            found.empty.append(name)
        elif all(kind == "POINT" for kind, _ in shapes):
            found.plain += [Mark(name, points[0]) for _, points in shapes]
        elif max(np.ptp(points, axis=0).max() for _, points in shapes) > WIDEST_MM:
            found.others.append(name)
        elif frames := _filled(rings, found.scan):
            # Structures that overlap are several people's, or several breaths', view of one lesion.
            body = body_of_frames(frames, found.scan)
            found.add(name, body, meaning, reading=(file, roi.ROINumber), may_be_aid=True)
        else:
            found.plain.append(faulty(name, _NOT_IN_SLICES))


def _points(contour: Dataset) -> np.ndarray:
    values = numbers_in(contour, "ContourData")
    [count] = numbers_in(contour, "NumberOfContourPoints", 1, default=len(values) // 3)
    if len(values) != 3 * count:
        raise TagError("a contour's ContourData doesn't hold its NumberOfContourPoints")
    return np.reshape(values, (-1, 3))


def _filled(rings: list[np.ndarray], scan: Scan) -> list[Frame]:
    """The pixels within an odd number of a plane's rings, so that an inner ring cuts a hole."""
    from matplotlib.path import Path as Polygon  # slow to import

    for pair in ([0, 1], [0, 2], [1, 2]) if rings else ():
        axes = scan.axes[:, pair]
        normal = np.cross(*axes.T) / np.linalg.norm(np.cross(*axes.T))
        if max(np.ptp(ring @ normal) for ring in rings) < _FLAT_WITHIN_MM:
            break
    else:
        return []
    heights = np.array([(ring @ normal).mean() for ring in rings])
    order = np.argsort(heights)
    frames = []
    for plane in np.split(order, np.flatnonzero(np.diff(heights[order]) > 0.1) + 1):
        origin = scan.origins[nearest_voxels(rings[plane[0]][:1], scan.axes, scan.origins)[0, 0]]
        origin = origin + normal * (heights[plane[0]] - origin @ normal)
        corners = [(rings[at] - origin) @ np.linalg.pinv(axes).T for at in plane]
        low = np.floor(np.vstack(corners).min(axis=0))
        high = np.ceil(np.vstack(corners).max(axis=0))
        centres = np.stack(np.meshgrid(*map(np.arange, low, high + 1)), axis=-1)
        # Contours often pass through pixels' centres. The nudge counts those on one side only.
        within = [Polygon(one).contains_points(centres.reshape(-1, 2) + 0.01) for one in corners]
        inside = np.logical_xor.reduce(within).reshape(centres.shape[:2])
        frames.append(Frame(inside, axes, origin + axes @ low))
    return frames
