"""The outline at a point, from any file of outlines."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.body import SEARCH_MM, Body
from xcaps_keras.ct.formats.placing import body_of, points_of, voxels_of
from xcaps_keras.ct.scans import Scan, format_point


def body_near(file: Path, scan: Scan, point: np.ndarray) -> Body:
    """The connected object nearest to an LPS point. The file may hold others too."""
    from xcaps_keras.ct.formats.reading import read_outlines  # slow to import

    found = read_outlines(file, scan)
    bodies = [mark.body for mark in found.marks if mark.body is not None]
    body = min(bodies, key=lambda one: one.distance_to(point, scan), default=None)
    if body is None or body.distance_to(point, scan) > SEARCH_MM:
        causes = "".join(f" {note}" for note in found.notes[:3])
        raise InputError(
            f"marks nothing within {SEARCH_MM:g} mm of {format_point(point)}.{causes} Check the "
            "position, and that the mask has the scan's origin and orientation.",
            file=file,
        )
    voxels = voxels_of(body)
    parts = ndimage.label(body.inside, np.ones((3, 3, 3)))[0][body.inside]
    nearest = np.linalg.norm(points_of(voxels, scan) - point, axis=1).argmin()
    return body_of(voxels[parts == parts[nearest]])
