"""Whether the slice around a nodule is in Hounsfield units, with its lung left in.

There is one rule for files, arrays and the SavedModel, so it is written for NumPy and TensorFlow.
"""

from typing import Any

import numpy as np

_PADDING_BELOW_HU = -1020.0
_LUNG_BELOW_HU = -500.0
_SOFT_TISSUE_HU = (-150.0, 150.0)
_RESCALED_WITHIN = 20.0
_NO_HOUNSFIELD = "is not in Hounsfield units, where lung is about -850"


def value_faults(slices: Any, xp: Any = np) -> dict[str, Any]:
    """For each cause, which of `slices` [n, rows, columns] have it. `xp` has NumPy's functions."""
    axes = (1, 2)
    seen = slices > _PADDING_BELOW_HU
    count = xp.maximum(xp.sum(xp.where(seen, 1.0, 0.0), axes), 1.0)

    def mean_of(values: Any) -> Any:
        return xp.sum(xp.where(seen, values, 0.0), axes) / count

    def share(chosen: Any) -> Any:
        return mean_of(xp.where(chosen, 1.0, 0.0))

    def share_of_all(chosen: Any) -> Any:
        return xp.mean(xp.where(chosen, 1.0, 0.0), axes)

    low, high = xp.min(xp.where(seen, slices, np.inf), axes), xp.max(slices, axes)
    mean, darkest = mean_of(slices), xp.min(slices, axes)
    at_low, at_high = (share(xp.abs(slices - end[:, None, None]) < 0.5) for end in (low, high))
    # Air or lung in one shade, with a shape drawn on it in another, has no noise to judge it by.
    varies = (at_low + at_high < 0.999) | (darkest > _LUNG_BELOW_HU)
    has_lung = share(slices < _LUNG_BELOW_HU) > 0.01
    soft = share((slices > _SOFT_TISSUE_HU[0]) & (slices < _SOFT_TISSUE_HU[1]))
    # A mass that fills the slice has no lung either, but its values lie evenly about their mean.
    is_even = (high - mean < 2.5 * (mean - low)) & (soft > 0.9)
    is_rescaled = (darkest > -_RESCALED_WITHIN) & (high < _RESCALED_WITHIN)
    is_shifted = (~has_lung & (soft < 0.5)) | ((low > -30) & ~is_even)
    is_centred = (xp.abs(mean) < 1) & (high > 250) & ~(has_lung & (soft > 0.6))
    below_air = (slices < -1200) & (slices > darkest[:, None, None])  # padding is the darkest
    is_lowered = (share_of_all(below_air) > 0.05) & (share_of_all(slices > -150) < 0.1)
    return {
        "holds NaN or infinity": ~xp.all(xp.isfinite(slices), axes),
        f"{_NO_HOUNSFIELD}: it has been rescaled": varies & is_rescaled,
        f"{_NO_HOUNSFIELD}: its mean has been subtracted": is_centred,
        f"{_NO_HOUNSFIELD}: much of it is far below air": is_lowered,
        f"{_NO_HOUNSFIELD}: a window has cut off its lung": varies & (low > -700) & (at_low > 0.03),
        f"{_NO_HOUNSFIELD}: it has no lung, and is no mass either": varies & is_shifted,
    }


def fault_of(image: np.ndarray) -> str | None:
    """Why a slice can't be scored, and the fix, as the end of a sentence that begins with it."""
    with np.errstate(invalid="ignore"):
        causes = [cause for cause, has in value_faults(image[None]).items() if has[0]]
    if not causes:
        return None
    return (
        f"{causes[0]}. Its values run from {image.min():.4g} to {image.max():.4g}. Give the CT's "
        "own Hounsfield units, before any window, scaling or offset."
    )
