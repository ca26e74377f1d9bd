"""The ways in which training shows an image: as it is, mirrored, or as another hospital's."""

import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from PIL import Image

from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.data.preparation import prepare, stretched
from xcaps_keras.radiographs.settings import RadiographSettings


class View(NamedTuple):
    path: str
    mirrored: bool = False
    altered: bool = False

    def load(self, settings: RadiographSettings) -> np.ndarray:
        pixels = read_radiograph(self.path)
        image = prepare(pixels, settings.source_size, settings.trim_borders).image
        if self.altered:
            image = alter(image[..., 0])[..., None]
        return image[:, ::-1] if self.mirrored else image


def read_views(views: Sequence[View], settings: RadiographSettings) -> np.ndarray:
    """Prepared images [view, side, side, 1]. An unreadable one raises `InputError`."""
    with ThreadPoolExecutor() as pool:
        return np.stack(list(pool.map(lambda view: view.load(settings), views)))


def alter(image: np.ndarray) -> np.ndarray:
    """A prepared square with other framing, gamma, contrast, sharpness and noise.

    Its own pixels seed the changes, so an image has one altered copy, whose features can be kept.
    """
    from scipy.ndimage import gaussian_filter  # slow to import, and only training needs it

    random, side = np.random.default_rng(zlib.crc32(image.tobytes())), len(image)
    black, white = random.uniform(0, 0.08), random.uniform(0.92, 1)
    grey = np.interp(_reframed((image + 1) / 2, random), (black, white), (0, 1))
    grey **= np.exp(random.uniform(-0.45, 0.55))
    # Digital units even out large shadows, and bring out ribs and edges, each maker in its own way.
    grey -= random.uniform(0, 0.5) * gaussian_filter(grey, side / 10)
    grey += random.uniform(0, 0.8) * (grey - gaussian_filter(grey, side / 50))
    grey += random.uniform(-0.8, 1.2) * (grey - gaussian_filter(grey, side / 200))
    grey += random.normal(0, random.uniform(0, 0.008), grey.shape)
    return stretched(grey).astype(np.float32)


def _reframed(grey: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each edge moves in or out, and the picture tilts. What comes into view repeats the edge."""
    side, margin = len(grey), len(grey) // 4
    top, left, bottom, right = side * (random.uniform(-0.05, 0.09, 4) - 0.5) * (1, 1, -1, -1)
    corners = np.array([(left, top), (left, bottom), (right, bottom), (right, top)])
    tilt = np.radians(random.uniform(-6, 6))
    corners = corners @ [[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]]
    padded = Image.fromarray(np.pad(grey, margin, "edge"))
    quad = (corners + side / 2 + margin).ravel().tolist()
    return np.asarray(
        padded.transform((side, side), Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)
    )
