"""The finder's three networks, as tasks for the training loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from xcaps_keras.core.training.task import Batch, Part
from xcaps_keras.finder import views
from xcaps_keras.finder.train import samples
from xcaps_keras.finder.train.mass_samples import draw_mass
from xcaps_keras.finder.train.nodule_samples import draw_nodule
from xcaps_keras.finder.train.section_samples import draw_section
from xcaps_keras.layers.nodule_features import MaskLogits, TurningConv
from xcaps_keras.layers.unet import unet
from xcaps_keras.ops.losses import segmentation_loss
from xcaps_keras.ops.squash import Tensor

_VALIDATION_SHARE = 0.08  # of an epoch's samples


def build_marker(turns: int, widths: tuple[int, ...]) -> keras.Model:
    """A U-Net that takes a plane of any size, and gives a logit for every second pixel."""

    def conv(channels: int, size: int = 3, **options: Any) -> TurningConv:
        return TurningConv(channels, size, turns=turns, **options)

    def up(coarse: Tensor, skip: Tensor) -> Tensor:
        narrow = conv(skip.shape[-1], 1, relu=False)(coarse)
        return layers.Add()([skip, layers.UpSampling2D(interpolation="bilinear")(narrow)])

    plane = keras.Input((None, None, views.WINDOWS))
    first, middle, deepest, rising = widths
    half = conv(32)(conv(first, 4, strides=views.OUTPUT_STEP, lift=True)(plane))
    quarter = conv(middle)(conv(64)(layers.MaxPooling2D()(half)))
    eighth = conv(deepest)(conv(deepest)(layers.MaxPooling2D()(quarter)))
    features = conv(16)(up(conv(rising)(up(eighth, quarter)), half))
    return keras.Model(plane, MaskLogits()(conv(turns, 1, relu=False)(features)), name="marker")


def build_outliner() -> keras.Model:
    channels = keras.Input((views.OUTLINER_SIDE, views.OUTLINER_SIDE, views.OUTLINER_CHANNELS))
    return keras.Model(channels, unet(channels, 16, 4)[1], name="outliner")


def marking_loss(weights: Tensor, logits: Tensor) -> Tensor:
    """A focal loss: what is plainly no lesion, which is nearly everything, counts for little."""
    logits = logits[..., 0]
    chances = keras.ops.sigmoid(logits)
    missed = weights[..., 0] * (1 - chances) * keras.ops.softplus(-logits)
    false = weights[..., 1] * chances * keras.ops.softplus(logits)
    return keras.ops.sum(missed + false, axis=(1, 2)) / 10


@dataclass(frozen=True)
class Recipe:
    build: Callable[[], keras.Model]
    draw: Callable[[samples.Material, np.random.Generator], samples.Sample]
    loss: Callable[[Tensor, Tensor], Tensor]


RECIPES = {
    views.NODULES.name: Recipe(
        partial(build_marker, 4, (48, 64, 128, 48)), draw_nodule, marking_loss
    ),
    # Up and down matter to this one, so its filters are not turned.
    views.MASSES.name: Recipe(partial(build_marker, 1, (32, 48, 96, 32)), draw_mass, marking_loss),
    views.OUTLINER: Recipe(build_outliner, draw_section, segmentation_loss),
}


class FinderTask:
    def __init__(
        self,
        name: str,
        material: Mapping[Part, samples.Material],
        draws: int,
        start: Path | None = None,
    ) -> None:
        self._recipe, self._material, self._draws = RECIPES[name], material, draws
        self.model = self.build_model()
        if start is not None:
            self.model.set_weights(keras.saving.load_model(start, compile=False).get_weights())

    def build_model(self) -> keras.Model:
        return self._recipe.build()

    def size(self, part: Part) -> int:
        return self._draws if part == "train" else max(round(_VALIDATION_SHARE * self._draws), 1)

    def load(self, part: Part, indices: tf.Tensor, seeds: tf.Tensor) -> Batch:
        def draw_all(seeds: np.ndarray) -> list[np.ndarray]:
            randoms = map(np.random.default_rng, seeds.astype(np.uint64))
            pairs = [self._recipe.draw(self._material[part], random) for random in randoms]
            return [np.array(each, np.float32) for each in zip(*pairs, strict=True)]

        shapes = [(None, *each.shape[1:]) for each in draw_all(np.zeros((1, 2)))]
        drawn = tf.numpy_function(draw_all, [seeds], [tf.float32] * 2, False)
        return dict(zip(("input", "target"), map(tf.ensure_shape, drawn, shapes), strict=True))

    def losses(self, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return {"loss": self._recipe.loss(batch["target"], self.model(batch["input"]))}

    def finish(self, model: keras.Model, folder: Path) -> dict[str, Any]:
        return {}
