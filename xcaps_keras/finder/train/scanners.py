"""Other scanners' looks: their kernels, their noise and their slice thickness."""

from functools import cache

import numpy as np
from scipy import ndimage

_THICKNESSES_MM = (2.0, 2.5, 2.5, 3.0, 4.0, 5.0, 6.0)  # the last is 5 mm, seen on a slant


def rescanned(images: np.ndarray, pixel_mm: float, random: np.random.Generator) -> np.ndarray:
    """Planes [..., row, column] under one random kernel and dose."""
    kernel = random.random()
    if kernel < 0.5:
        sigma = random.uniform(0.4, 0.9) / pixel_mm
        blurred = ndimage.gaussian_filter(images, sigma, truncate=2.5, axes=(-2, -1))
        images = blurred if kernel < 0.25 else images + random.uniform(0, 1.5) * (images - blurred)
    deviation = 75 * random.random() ** 3 / max(pixel_mm, 1)
    noise = deviation * random.standard_normal(images.shape, np.float32)
    # Lungs are denser when the patient breathes out, and darker with emphysema.
    breath = random.normal(10, 25) if random.random() < 0.85 else random.uniform(0, 160)
    airiness = np.clip(-images / 850, 0, 1) * np.clip((images + 1000) / 100, 0, 1)
    return images + noise + np.float32(breath) * airiness + np.float32(random.normal(0, 10))


def resampled(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """With the blur that a search adds, as it brings a scan to cubic voxels and cuts planes."""
    return ndimage.gaussian_filter(image, random.uniform(0.35, 0.6), radius=1)


def reformatted(image: np.ndarray, pixel_mm: float, random: np.random.Generator) -> np.ndarray:
    """As if its rows had been interpolated between thick slices."""
    thickness = float(random.choice(_THICKNESSES_MM)) / pixel_mm
    return _through_slices(len(image), thickness, int(random.integers(4)) / 4) @ image


@cache
def _through_slices(rows: int, thickness: float, phase: float) -> np.ndarray:
    centres = np.arange(-phase * thickness, rows + thickness, thickness).clip(0, rows - 1)
    distances = np.abs(np.arange(rows)[:, None] - centres)
    into = np.clip(thickness / 2 + 0.5 - distances, 0, 1)
    back = np.maximum(1 - distances / max(thickness, 1), 0) + 1e-9
    return ((back / back.sum(1, keepdims=True)) @ (into / into.sum(0)).T).astype(np.float32)
