"""A slice as other scanner settings would show it."""

import numpy as np
from scipy.ndimage import gaussian_filter

from xcaps_keras.nodules.settings import NoduleSettings

_SHARPENED_SHARE, _NOISY_SHARE = 0.4, 0.35
_MOST_BLUR = 0.8


def as_other_scanner(
    image: np.ndarray, detail: float, noise_hu: float, random: np.random.Generator
) -> np.ndarray:
    """With `detail` times its difference from a one-pixel blur added; below 0, that blurs it."""
    if detail:
        image = image + np.float32(detail) * (image - gaussian_filter(image, 1))
    if noise_hu:
        image = image + np.float32(noise_hu) * random.standard_normal(image.shape, np.float32)
    return image


def as_any_scanner(image: np.ndarray, settings: NoduleSettings, seed: np.ndarray) -> np.ndarray:
    random = np.random.default_rng(seed.astype(np.uint64))
    is_sharpened, is_noisy = random.random(2) < (_SHARPENED_SHARE, _NOISY_SHARE)
    detail = random.uniform(-min(_MOST_BLUR, settings.sharpening), settings.sharpening)
    noise_hu = random.uniform(0, settings.noise_hu)
    return as_other_scanner(image, is_sharpened * detail, is_noisy * noise_hu, random)
