"""Checks on the arrays and assumptions that a nodule model is given."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.schema import Scale
from xcaps_keras.ct.patch_values import fault_of

SPACING_RANGE_MM = (0.01, 10.0)


def checked_slices(
    images: Sequence[ArrayLike],
    spacings: ArrayLike,
    masks: Sequence[ArrayLike] | None,
    needs_outline: bool,
) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Slices, their outlines (blank unless the model is defined by them) and spacings [n, 2]."""
    slices = [np.asarray(image, np.float32) for image in images]
    if not slices or any(each.ndim != 2 or not each.size for each in slices):
        raise InputError("Expected a list of 2D slices, one a nodule. For one, give [image].")
    try:
        mm = np.broadcast_to(np.asarray(spacings, np.float32), (len(slices), 2))
    except ValueError as error:
        raise InputError("Expected one (row, column) spacing in mm, or one a slice.") from error
    low, high = SPACING_RANGE_MM
    if not ((mm >= low) & (mm <= high)).all():
        raise InputError(f"A pixel spacing is outside {low:g} to {high:g}. Give it in mm.")
    if not needs_outline:
        return slices, [np.zeros_like(each) for each in slices], mm
    outlines = [np.asarray(mask) > 0 for mask in ([] if masks is None else masks)]
    fit = [each.shape for each in outlines] == [each.shape for each in slices]
    if not (fit and all(each.any() for each in outlines)):
        raise InputError(
            "This run is defined by a nodule's outline. Give each slice a mask of its size that "
            "isn't empty, or use a `tuned` run that was trained on CT."
        )
    return slices, outlines, mm


def check_values(slices: Sequence[np.ndarray]) -> None:
    for at, each in enumerate(slices):
        if fault := fault_of(each):
            raise InputError(f"Slice {at} {fault}")


def assumed_scores(
    assume: Mapping[str, ArrayLike], concepts: Mapping[str, Scale], count: int
) -> np.ndarray:
    """Scores [nodule, concept], NaN where the model's own estimate stands."""
    scores = np.full((count, len(concepts)), np.nan, np.float32)
    columns = {name.lower(): (at, *scale) for at, (name, scale) in enumerate(concepts.items())}
    for name, values in assume.items():
        if name.lower() not in columns:
            known = f"Choose from {', '.join(concepts)}" if concepts else "Only X-Caps has any"
            raise InputError(f"This run has no concept {name!r} to assume. {known}.")
        at, low, high = columns[name.lower()]
        try:
            scores[:, at] = values
        except ValueError as error:
            raise InputError(f"Assume a number for {name}, or one for each nodule.") from error
        outside = (scores[:, at] < np.float32(low)) | (scores[:, at] > np.float32(high))
        if outside.any():
            raise InputError(
                f"{name}={scores[outside, at][0]:g} is outside its scale. "
                f"Assume a value from {low:g} to {high:g}."
            )
    return scores
