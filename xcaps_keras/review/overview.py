"""The whole scan from the front and from the side, with each nodule's place on it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.report.images import image_uri, windowed
from xcaps_keras.ct.formats.placing import nearest_voxels
from xcaps_keras.ct.scans import Scan

_DENSITIES_HU = (-1000, 1000)
_MOST_SLICES = 160  # each is read from disk


@dataclass(frozen=True)
class Projection:
    """Lengths are millimetres from the picture's top left corner."""

    title: str
    sides: tuple[str, str]  # the patient's, at the picture's left and right
    uri: str
    width: float
    height: float
    places: list[tuple[float, float]]


def projections(scan: Scan, points: Sequence[np.ndarray]) -> list[Projection]:
    """Mean densities, which look like the radiographs that every reader knows."""
    heights = scan.heights
    if len(heights) < 3:
        return []
    chosen = np.unique(np.linspace(0, len(heights) - 1, _MOST_SLICES).round().astype(int))
    fronts, sides, read = [], [], []
    for index in chosen.tolist():
        with suppress(InputError):  # a damaged slice far from the nodules only blurs this picture
            plane = np.clip(scan.read_slice(index).astype(np.float32), *_DENSITIES_HU)
            fronts.append(plane.mean(axis=0))
            sides.append(plane.mean(axis=1))
            read.append(heights[index])
    voxels = nearest_voxels(np.array(points), scan.axes, scan.origins)
    downs, height = heights[-1] - heights[voxels[:, 0]], float(np.ptp(heights))
    views = [
        ("From the front", ("R", "L"), fronts, scan.spacing[1], voxels[:, 2]),
        ("From the left", ("A", "P"), sides, scan.spacing[0], voxels[:, 1]),
    ]
    made = []
    for title, letters, lines, step, indices in views:
        levels = np.linspace(heights[-1], heights[0], max(round(height / step), 2))
        picture = np.transpose([np.interp(levels, read, line) for line in np.transpose(lines)])
        low, high = np.percentile(picture, (1, 99.8))
        uri = image_uri(windowed(picture, (low, max(high, low + 1))), "jpeg")
        places = list(zip(((indices + 0.5) * step).tolist(), downs.tolist(), strict=True))
        made.append(Projection(title, letters, uri, picture.shape[1] * step, height, places))
    return made
