"""The outliner and the screen as tasks for the training loop.

Both start from the stem of an X-Caps fold, which has already learned to outline on one slice.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from xcaps_keras.core.training.task import Batch, Part
from xcaps_keras.finder import views
from xcaps_keras.finder.train.data import Candidate
from xcaps_keras.finder.train.outliner_samples import (
    Sample,
    Volume,
    draw_sample,
    random_warp,
)
from xcaps_keras.layers.unet import unet
from xcaps_keras.nodules.model.parts import build_stem
from xcaps_keras.nodules.settings import NoduleSettings
from xcaps_keras.ops.losses import segmentation_loss

_STEM = NoduleSettings(stem="segmenting", filters=16, patch_size=views.SCREEN_SIDE)
_DRAWS_A_NODULE = 8
_NODULES_KEPT = 0.97


class OutlinerTask:
    def __init__(self, volumes: Mapping[Part, Sequence[Volume]], donor: keras.Model) -> None:
        self._volumes = volumes
        self.model = self.build_model()
        _copy_layers(donor, self.model)

    def build_model(self) -> keras.Model:
        channels = keras.Input((views.OUTLINER_SIDE, views.OUTLINER_SIDE, views.OUTLINER_CHANNELS))
        return keras.Model(channels, unet(channels, _STEM.filters, _STEM.turns)[1], name="outliner")

    def size(self, part: Part) -> int:
        return _DRAWS_A_NODULE * len(self._volumes[part])

    def load(self, part: Part, indices: tf.Tensor, seeds: tf.Tensor) -> Batch:
        def draw(index: int, random: np.random.Generator) -> Sample:
            return draw_sample(self._volumes[part][index // _DRAWS_A_NODULE], random)

        return _batch(draw, self.model, part, indices, seeds)

    def losses(self, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return {"loss": segmentation_loss(batch["target"], self.model(batch["input"]))}

    def finish(self, model: keras.Model, folder: Path) -> dict[str, Any]:
        return {}


class ScreenTask:
    def __init__(self, candidates: Mapping[Part, Sequence[Candidate]], donor: keras.Model) -> None:
        nodules = [each for each in candidates["train"] if each[2]]
        # There are five others to a nodule, so each nodule is shown three times.
        self._candidates = {**candidates, "train": [*candidates["train"], *nodules, *nodules]}
        self.model = self.build_model()
        _copy_layers(donor, self.model)

    def build_model(self) -> keras.Model:
        stem = build_stem(_STEM)
        top = keras.layers.Dense(1, kernel_initializer="zeros", dtype="float32", name="is_nodule")
        return keras.Model(stem.patch, top(keras.layers.Flatten()(stem.features)), name="screen")

    def size(self, part: Part) -> int:
        return len(self._candidates[part])

    def load(self, part: Part, indices: tf.Tensor, seeds: tf.Tensor) -> Batch:
        def draw(index: int, random: np.random.Generator) -> Sample:
            candidate = self._candidates[part][index]
            patch = candidate_view(candidate, random if part == "train" else None)
            return patch, np.array([candidate[2]], np.float32)

        return _batch(draw, self.model, part, indices, seeds)

    def losses(self, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        logits = self.model(batch["input"])
        return {"loss": ops.binary_crossentropy(batch["target"], logits, from_logits=True)[:, 0]}

    def finish(self, model: keras.Model, folder: Path) -> dict[str, Any]:
        """Move the bias, so that nearly all validation nodules get a probability above a half."""
        nodules = [candidate_view(each) for each in self._candidates["validation"] if each[2]]
        threshold = float(np.quantile(model(np.array(nodules)), 1 - _NODULES_KEPT))
        model.get_layer("is_nodule").bias.assign_sub([threshold])
        return {"threshold": threshold}


def candidate_view(candidate: Candidate, random: np.random.Generator | None = None) -> np.ndarray:
    image, pixel_mm, _ = candidate
    centre, field_mm, warp = np.array(image.shape) // 2, views.SCREEN_FIELD_MM, None
    if random is not None:
        centre = centre + random.normal(0, 0.7, 2) / pixel_mm
        field_mm, warp = field_mm * np.exp(random.uniform(-0.12, 0.12)), random_warp(random)
        image = image + max(random.uniform(-25, 25), 0) * random.standard_normal(image.shape)
    view = views.View(tuple(centre), (pixel_mm, pixel_mm), field_mm, views.SCREEN_SIDE, warp)
    return views.screened(view, image)


def _batch(
    draw: Callable[[int, np.random.Generator], Sample],
    model: keras.Model,
    part: Part,
    indices: tf.Tensor,
    seeds: tf.Tensor,
) -> Batch:
    def draw_all(indices: np.ndarray, seeds: np.ndarray) -> list[np.ndarray]:
        # A validation sample is the same in every epoch.
        keys = seeds.astype(np.uint64) if part == "train" else indices
        pairs = map(draw, indices, map(np.random.default_rng, keys))
        return [np.array(each, np.float32) for each in zip(*pairs, strict=True)]

    inputs, targets = tf.numpy_function(draw_all, [indices, seeds], [tf.float32] * 2, False)
    return {
        "input": tf.ensure_shape(inputs, model.input_shape),
        "target": tf.ensure_shape(targets, model.output_shape),
    }


def _copy_layers(donor: keras.Model, model: keras.Model) -> None:
    """Weights for input channels that the donor lacks start small."""
    donors = {layer.name: layer.get_weights() for layer in donor.layers}
    for layer in model.layers:
        if layer.weights and layer.name in donors:
            weights = layer.get_weights()
            for own, given in zip(weights, donors[layer.name], strict=True):
                own *= 0.3
                own[tuple(map(slice, given.shape))] = given
            layer.set_weights(weights)
