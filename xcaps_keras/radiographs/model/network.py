"""A radiograph model, backbone -> neck -> head, and the ways of looking through it."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.policy import precision_policy
from xcaps_keras.layers.anatomy import Anatomy
from xcaps_keras.layers.grids import Channels
from xcaps_keras.layers.standardise import Standardise
from xcaps_keras.ops.attention import crop, enclosing_boxes, gliding_boxes, resize_maps, scale_maps
from xcaps_keras.ops.squash import Tensor
from xcaps_keras.radiographs.model.backbones import build_backbone, grid_span
from xcaps_keras.radiographs.model.feature_cache import FeatureCache
from xcaps_keras.radiographs.settings import RadiographSettings
from xcaps_keras.registry import RADIOGRAPHS

_DECAPS_ONLY = ("regularisation", "crop", "drop", "distillation", "supervised_boxes")
_POINTS_A_CELL = 4  # of a map that is laid on the image


def build_radiograph_model(name: str, settings: RadiographSettings, weights: str) -> keras.Model:
    """`weights` are the backbone's: `imagenet`, `random` or a file."""
    misplaced = [key for key in _DECAPS_ONLY if name != "decaps" and getattr(settings, key)]
    if misplaced:
        raise InputError(f"{name} has no {' or '.join(misplaced)}. Use --model decaps.")
    backbone = build_backbone(settings, weights)
    pixels = keras.Input(backbone.input.shape[1:], name="pixels")
    grid = Standardise(name="standardise")(backbone(pixels))
    neck = _build_neck(grid.shape[1:], settings)
    features = keras.Input(neck.output.shape[1:], name="features")
    head = keras.Model(features, RADIOGRAPHS.models[name](features, settings), name="head")
    return keras.Model(pixels, head(neck(grid)), name=name)


def without_backbone(model: keras.Model) -> keras.Model:
    """The trained part of a model whose backbone is frozen and public: a fiftieth of its size."""
    features = keras.Input(model.get_layer("backbone").outputs[0].shape[1:], name="grid")
    return keras.Model(features, _after_backbone(model, features), name=model.name)


def with_backbone(models: Sequence[keras.Model], settings: RadiographSettings) -> list[keras.Model]:
    """Whole models. Those that were stored `without_backbone` share one, which is downloaded."""
    if "backbone" in [layer.name for layer in models[0].layers]:
        return list(models)
    with precision_policy("float32"):
        backbone = build_backbone(settings, settings.backbone_weights)
    pixels = keras.Input(backbone.input.shape[1:], name="pixels")
    features = backbone(pixels)
    return [keras.Model(pixels, _after_backbone(x, features), name=x.name) for x in models]


def _after_backbone(model: keras.Model, features: Tensor) -> dict[str, Tensor]:
    for name in ("standardise", "neck", "head"):
        features = model.get_layer(name)(features)
    return features


def _build_neck(shape: tuple[int, ...], settings: RadiographSettings) -> keras.Model:
    """Standardised features -> the head's input: few channels, so further looks cost little."""
    features = keras.Input(shape, name="standardised")
    grid, priors = features, []
    if settings.brightness:
        count = len(settings.findings) if settings.position_prior else 0
        excess, log_priors = Anatomy(count, name="anatomy")(Channels(-1, None)(features))
        priors = [log_priors] if count else []
    if settings.hidden_channels:
        grid = layers.Conv2D(settings.hidden_channels, 1, name="hidden")(grid)
        if settings.brightness:  # in a layer of its own, where hundreds of channels don't drown it
            lit = layers.Conv2D(settings.hidden_channels, 1, name="hidden_excess")(excess)
            grid = layers.Add()([grid, lit])
        grid = layers.ReLU()(grid)
    elif settings.brightness:
        grid = layers.Concatenate()([grid, excess])
    if settings.neighbourhood > 1 or grid is features:  # a model needs a layer
        grid = layers.AveragePooling2D(settings.neighbourhood, 1, "same")(grid)
    return keras.Model(
        features, layers.Concatenate()([grid, *priors]) if priors else grid, name="neck"
    )


class Network:
    """A model's parts, joined the same way in training and in prediction.

    A scene is what Peekaboo crops and blanks: prepared images, or the head's input.
    """

    def __init__(self, model: keras.Model, settings: RadiographSettings) -> None:
        self.settings = settings
        self.backbone = model.get_layer("backbone")
        self.standardise = model.get_layer("standardise")
        self.neck = model.get_layer("neck")
        self.head = model.get_layer("head")
        self.grid, _, self.channels = self.backbone.outputs[0].shape[1:]
        self.on_image = settings.peekaboo_on == "image"

    def features(self, images: Tensor) -> Tensor:
        """The backbone's output for prepared images, or for crops of them."""
        detail = images.shape[1] // self.settings.image_size
        if detail > 1:
            images = ops.average_pool(images, detail)
        # Batch norm keeps its statistics, so a result depends on neither batch nor device count.
        return self.backbone(images, training=False)

    def feature_cache(self) -> FeatureCache:
        side = self.settings.source_size
        spec = tf.TensorSpec((None, side, side, 1))
        traced = tf.function(self.features, input_signature=[spec], autograph=False)
        return FeatureCache(lambda images: traced(images).numpy(), self.settings)

    def head_input(self, features: Tensor, kept: Tensor | None = None) -> Tensor:
        """`kept` [n, 1, 1, channels] is dropout's factor for each of the backbone's channels."""
        features = self.standardise(features)
        return self.neck(features if kept is None else features * kept)

    def scene_features(self, scenes: Tensor, kept: Tensor | None = None) -> Tensor:
        """The head's input for scenes."""
        return self.head_input(self.features(scenes), kept) if self.on_image else scenes

    def align(self, maps: Tensor) -> Tensor:
        """Resample maps [n, side, side] that cover the grid, so that they cover the image."""
        start, end = grid_span(self.settings, self.grid)
        image = (np.array([0, 0, 1, 1], "float32") - start) / (end - start)
        return crop(maps[..., None], ops.tile(image, (ops.shape(maps)[0], 1)), maps.shape[1])[
            ..., 0
        ]

    def on_scene(self, maps: Tensor) -> Tensor:
        """Maps in 0..1 that cover the grid, as they lie on a scene."""
        if not self.on_image:
            return maps
        return scale_maps(self.align(resize_maps(maps, _POINTS_A_CELL * self.grid)))

    def zoom(self, scenes: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Crops of the scenes around where their grids' `maps` are high; and the boxes."""
        settings, maps = self.settings, self.on_scene(maps)
        if settings.crop_softness:
            boxes = gliding_boxes(maps, settings.crop_threshold, settings.crop_softness)
        else:
            boxes = enclosing_boxes(maps >= settings.crop_threshold)
        return crop(scenes, boxes, settings.image_size if self.on_image else self.grid), boxes
