"""The whole scan from the front and from the side, with each nodule's place on it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.report.images import image_uri, windowed
from xcaps_keras.ct.formats.placing import nearest_voxels
from xcaps_keras.ct.scans import Scan

_DENSITIES_HU = (-1000, 1000)
_THUMBNAIL_PIXELS = 224
_LINES = (0, 1, -1)
_MOST_SLICES = 160  # each is read from disk


@dataclass(frozen=True)
class Projection:
    """Lengths are millimetres from the picture's top left corner."""

    title: str
    sides: tuple[str, str]  # the patient's, at the picture's left and right
    image: Image.Image
    width: float
    height: float
    places: list[tuple[float, float]]

    @property
    def uri(self) -> str:
        return image_uri(self.image, "jpeg")

    def label_places(self, radii: Sequence[float], em: float) -> list[np.ndarray]:
        """Beside each place's ring, and a line off where an earlier label is in the way."""
        labels: list[np.ndarray] = []
        for (x, y), radius in zip(self.places, radii, strict=True):
            spots = np.array(
                [(x + max(radius, em / 3) + em / 5, y + em / 3 + n * em) for n in _LINES]
            )
            is_taken = (abs(spots[:, None] - np.reshape(labels, (-1, 2))) < 0.9 * em).all(2).any(1)
            labels.append(spots[is_taken.argmin()])
        return labels


def front_view(scan: Scan) -> Image.Image:
    """Small. A scan too short for a projection shows its first slice."""
    views = projections(scan, [])
    image = views[0].image if views else windowed(scan.read_slice(0), _DENSITIES_HU)
    image.thumbnail((_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS))
    return image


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
    voxels = nearest_voxels(np.reshape(points, (-1, 3)), scan.axes, scan.origins)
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
        image = windowed(picture, (low, max(high, low + 1)))
        places = list(zip(((indices + 0.5) * step).tolist(), downs.tolist(), strict=True))
        made.append(Projection(title, letters, image, picture.shape[1] * step, height, places))
    return made
