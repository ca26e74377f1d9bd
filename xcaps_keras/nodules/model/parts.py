"""The stems and decoders that the nodule models share."""

from dataclasses import dataclass, field
from typing import Any

import keras
from keras import layers

from xcaps_keras.core.schema import AIR_HU, DENSEST_HU
from xcaps_keras.ct.windows import CT_WINDOWS
from xcaps_keras.layers.nodule_features import RegionSummary, Windows
from xcaps_keras.layers.primary_caps import PrimaryCaps
from xcaps_keras.layers.unet import unet
from xcaps_keras.nodules.settings import NoduleSettings
from xcaps_keras.ops.squash import Tensor

SUMMARY, HIDDEN, DECODER = "summary", "hidden", "decoder"


@dataclass(frozen=True)
class Stem:
    patch: Tensor  # the model's input: Hounsfield units [batch, side, side, 1]
    features: Tensor
    outputs: dict[str, Tensor] = field(default_factory=dict)


def build_stem(settings: NoduleSettings) -> Stem:
    patch = keras.Input((settings.patch_size, settings.patch_size, 1), name="patch")
    if settings.stem == "segmenting":
        return _segmenting_stem(patch, settings)
    scaled = Windows([(AIR_HU, DENSEST_HU)], name="windows")(patch)
    return Stem(patch, layers.Conv2D(settings.filters, 9, activation="relu", name="conv")(scaled))


def _segmenting_stem(patch: Tensor, settings: NoduleSettings) -> Stem:
    """A small U-Net outlines the nodule; its features are then averaged in and around that mask."""
    width, turns = settings.filters, settings.turns
    windows = Windows(CT_WINDOWS, mark_centre=True, name="windows")(patch)
    maps, mask_logits = unet(windows, width, turns)
    # Where there are outlines, they alone teach the mask; elsewhere it is a learned attention.
    pooling = RegionSummary([1, *[turns] * 4], not settings.segmentation_weight, name=SUMMARY)
    summary = pooling(mask_logits, [windows, *maps])
    features = layers.Dense(8 * width, activation="gelu", name=HIDDEN)(summary)
    return Stem(patch, features, {"mask_logits": mask_logits})


def primary_capsules(stem: Stem, settings: NoduleSettings) -> Tensor:
    # The segmenting stem has pooled its features to one position already.
    window: dict[str, Any] = (
        {} if settings.stem == "paper" else {"kernel_size": 1, "strides": 1, "scale": 1.0}
    )
    layer = PrimaryCaps(settings.primary_types, settings.primary_size, name="primary", **window)
    return layer(stem.features)


def reconstruction(capsules: Tensor, settings: NoduleSettings) -> dict[str, Tensor]:
    """The masked nodule [batch, side, side, 1], drawn from the capsules alone, if it is learned."""
    if not settings.reconstruction_weight:
        return {}
    side = settings.patch_size
    # The small decoder draws at half size: at full size it would outweigh the rest of the model.
    widths, drawn = ((512, 1024), side) if settings.stem == "paper" else ((48,), side // 2)
    # Most pixels are dark. Starting grey, the decoder would rush to black and stay there.
    dark = keras.initializers.Constant(-3.0)
    steps = [
        keras.Input(capsules.shape[1:]),
        layers.Flatten(),
        *(layers.Dense(width, activation="relu") for width in widths),
        layers.Dense(drawn * drawn, "sigmoid", bias_initializer=dark, dtype="float32"),
        layers.Reshape((drawn, drawn, 1), dtype="float32"),
    ]
    return {"reconstruction": keras.Sequential(steps, name=DECODER)(capsules)}
