"""Nodules held in memory, so that a model can be asked about them again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from xcaps_keras.ct.patches import Patch

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel

VIEWS = ("patch", "segmentation", "outline")

View = Mapping[str, np.ndarray]  # those of a nodule's outputs that a picture of it shows


@dataclass(frozen=True)
class Slice:
    """All that the probes need of a patch, which may be a large volume."""

    image: np.ndarray
    spacing: tuple[float, float]
    outline: np.ndarray

    @classmethod
    def of(cls, patch: Patch) -> Self:
        return cls(patch.image[patch.middle].copy(), patch.spacing, patch.outline())


def predict_slices(
    model: "NoduleModel", slices: Sequence[Slice], assume: Mapping[str, ArrayLike] | None = None
) -> dict[str, np.ndarray]:
    masks = [each.outline for each in slices] if model.needs_outline else None
    images, spacings = [each.image for each in slices], [each.spacing for each in slices]
    return model.predict(images, spacings, masks, assume, checked=True)
