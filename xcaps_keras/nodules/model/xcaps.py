"""X-Caps: a capsule for each concept, and malignancy from those alone."""

import keras
import numpy as np

from xcaps_keras.layers.malignancy_heads import ConceptHead, CurveHead
from xcaps_keras.layers.xcaps_layer import XCapsLayer
from xcaps_keras.nodules.model.curves import CONTROL_POINTS, Curves, directions_of
from xcaps_keras.nodules.model.parts import build_stem, primary_capsules, reconstruction
from xcaps_keras.nodules.settings import NoduleSettings

HEAD = "malignancy"
# Capsules are shorter than 1, so a head that sees few values learns slowly without a gain.
_VECTOR_GAINS = {"paper": 1.0, "segmenting": 4.0}


def build_xcaps(settings: NoduleSettings) -> keras.Model:
    stem = build_stem(settings)
    capsules = XCapsLayer(
        len(settings.concepts),
        settings.capsule_size,
        settings.routing,
        settings.routing_iterations,
        settings.capsule_gain,
        name="concepts",
    )(primary_capsules(stem, settings))
    logits, _ = _head(settings)(capsules)
    outputs = {"logits": logits, "capsules": capsules}
    outputs |= stem.outputs | reconstruction(capsules, settings)
    return keras.Model(stem.patch, outputs, name="xcaps")


def curves_of(network: keras.Model, settings: NoduleSettings) -> Curves:
    """The curves in a network that was built with `head=curves`."""
    head = network.get_layer(HEAD)
    heights, bias = (
        np.array(keras.ops.convert_to_numpy(each), float) for each in (head.heights(), head.bias)
    )
    return Curves.of_heights(settings.concepts, heights, bias)


def _head(settings: NoduleSettings) -> keras.layers.Layer:
    if settings.head == "vectors":
        return ConceptHead(_VECTOR_GAINS[settings.stem], name=HEAD)
    directions = directions_of(settings.concepts)
    return CurveHead(directions, CONTROL_POINTS, settings.length_margin, name=HEAD)
