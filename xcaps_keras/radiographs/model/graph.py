"""The graph behind `predict`, the SavedModel and the LiteRT copy: images -> scores, maps, boxes."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Self

import keras
import numpy as np
import tensorflow as tf

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.litert import Network as Traced
from xcaps_keras.core.litert import keras_network, write_litert
from xcaps_keras.core.networks import load_networks
from xcaps_keras.core.runs import Run
from xcaps_keras.ops.attention import paste, resize_maps, scale_maps
from xcaps_keras.ops.regions import find_regions, finish_maps, placed_in
from xcaps_keras.ops.squash import length
from xcaps_keras.radiographs.model.familiarity import TRAITS
from xcaps_keras.radiographs.model.feature_cache import FeatureCache
from xcaps_keras.radiographs.model.network import Network, with_backbone
from xcaps_keras.radiographs.model.outputs import SCORES, Arrays, at_level, of_folds
from xcaps_keras.radiographs.settings import RadiographSettings

Outputs = dict[str, tf.Tensor]


class RadiographGraph:
    """Gives each fold's uncalibrated scores, and the boxes of the folds' mean maps."""

    def __init__(self, models: Sequence[keras.Model], settings: RadiographSettings) -> None:
        _refuse_fork()
        self._settings, self.models = settings, models
        self.networks = [Network(model, settings) for model in models]
        self._traced: dict[bool, Traced] = {}
        # Folds that share a frozen backbone need only one pass through it.
        first, *others = (network.backbone for network in self.networks)
        self.has_one_backbone = all(
            other is first or all(map(np.array_equal, first.get_weights(), other.get_weights()))
            for other in others
        )

    @classmethod
    def load(cls, run: Run, folds: Sequence[int], settings: RadiographSettings) -> Self:
        _refuse_fork()
        return cls(with_backbone(load_networks(run, folds), settings), settings)

    def __call__(
        self, images: tf.Tensor, sizes: tf.Tensor, frames: tf.Tensor, kept: tf.Tensor | None = None
    ) -> Outputs:
        """Prepared `images`, their original `sizes` [n, 2] as height and width, and the `frames`
        [n, 4] that they were cut from. `kept` [n, views, ...] has the backbone's features."""
        settings = self._settings
        views = [tf.reverse(images, [2]) if mirrored else images for mirrored in settings.views]
        if kept is None:
            shared = [self.networks[0].features(view) for view in views]
        else:
            shared = tf.unstack(kept, len(views), axis=1)
        folds = []
        for network in self.networks:
            is_shared = self.has_one_backbone or network is self.networks[0]
            features = shared if is_shared else [network.features(view) for view in views]
            looks = [self._look(network, *seen) for seen in zip(views, features, strict=True)]
            folds.append(_mean([looks[0], *map(_mirrored, looks[1:])]))
        outputs = {
            "thumbnails": _shrunk(images, TRAITS["thumbnails"])[..., 0],
            "grids": _shrunk(shared[0], TRAITS["grids"]),
        }
        for name in filter(folds[0].__contains__, SCORES):
            outputs[of_folds(name)] = tf.stack([fold.pop(name) for fold in folds], axis=1)
        maps = _mean(folds)
        for level in settings.levels:
            located = self._locate(maps[at_level("maps", level)], sizes, frames)
            outputs |= {at_level(name, level): x for name, x in located.items()}
        return outputs

    def answer(self, kept: np.ndarray | None, **inputs: np.ndarray) -> Arrays:
        _refuse_fork()
        if (has_kept := kept is not None) not in self._traced:
            self._traced[has_kept] = keras_network(lambda **x: self(**x), self._shapes(has_kept))
        return self._traced[has_kept](**inputs, **({"kept": kept} if has_kept else {}))

    def feature_cache(self) -> FeatureCache:
        return self.networks[0].feature_cache()

    def in_keras(self) -> Self:
        return self

    def write_litert(self, file: Path, made_from: str) -> None:
        """All that comes after the backbone."""
        write_litert(file, lambda **x: self(**x), self._shapes(has_kept=True), made_from)

    def _shapes(self, has_kept: bool) -> dict[str, tuple[int, ...]]:
        side, first = self._settings.source_size, self.networks[0]
        kept = {"kept": (len(self._settings.views), first.grid, first.grid, first.channels)}
        return {
            "images": (side, side, 1),
            "sizes": (2,),
            "frames": (4,),
            **(kept if has_kept else {}),
        }

    def _look(self, network: Network, images: tf.Tensor, features: tf.Tensor) -> Outputs:
        """Maps here are [n * findings, h, w], image by image."""
        settings, findings = self._settings, len(self._settings.findings)
        size = settings.map_size
        features = network.head_input(features)
        whole = network.head(features)
        maps = tf.reshape(tf.reduce_mean(whole["maps"], axis=1), (-1, network.grid, network.grid))
        maps = scale_maps(maps)
        outputs = {
            "probabilities": whole["scores"],
            "coarse": whole["scores"],
            at_level("maps", 1): network.align(resize_maps(maps, size)),
        }
        if not settings.distillation:
            return outputs

        scenes = tf.repeat(images if network.on_image else features, findings, axis=0)
        crops, boxes = network.zoom(scenes, maps)
        close = network.head(network.scene_features(crops))
        # A crop speaks only for the finding that it was cut for.
        own = tf.range(tf.shape(crops)[0]) % findings
        capsules = tf.gather(close["capsules"], own, batch_dims=1)
        capsules = tf.reshape(capsules, (-1, findings, settings.class_dimensions))
        close_maps = tf.gather(tf.reduce_mean(close["maps"], axis=1), own, batch_dims=1)
        close_maps = resize_maps(scale_maps(close_maps), size)
        if network.on_image:  # the crop's grid lies on the crop, and its box on the image
            close_maps = paste(network.align(close_maps), boxes, size)
        else:
            close_maps = network.align(paste(close_maps, boxes, size))
        return outputs | {
            "probabilities": length((whole["capsules"] + capsules) / 2),
            "fine": length(capsules),
            at_level("maps", 2): close_maps,
        }

    def _locate(self, maps: tf.Tensor, sizes: tf.Tensor, frames: tf.Tensor) -> Outputs:
        settings = self._settings

        def by_finding(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(values, (-1, len(settings.findings), *values.shape[1:]))

        maps = finish_maps(maps, settings.map_smoothing)
        regions = find_regions(maps, settings.box_threshold, settings.max_boxes)
        if settings.trim_borders:
            frames = tf.repeat(frames, len(settings.findings), axis=0)
            maps, regions = paste(maps, frames, settings.map_size), placed_in(frames, regions)
        boxes, peaks, strengths = map(by_finding, regions)
        pixels = tf.cast(sizes, tf.float32)[:, None, None]
        corners, extents = boxes[..., :2], boxes[..., 2:] - boxes[..., :2]
        corners, extents, peaks = (tf.reverse(x * pixels, [-1]) for x in (corners, extents, peaks))
        return {
            "maps": by_finding(maps),
            "boxes": tf.concat([corners, extents], axis=-1),
            "box_scores": strengths,
            "peaks": peaks,
        }


@cache
def _first_process() -> int:
    return os.getpid()


def _refuse_fork() -> None:
    if _first_process() != os.getpid():
        raise InputError(
            "This process was forked after TensorFlow had started, and would wait for ever for "
            'threads that it lacks. Start your workers with multiprocessing.get_context("spawn").'
        )


def _shrunk(grids: tf.Tensor, side: int) -> tf.Tensor:
    """Means over equal areas, as products, since LiteRT has no such resizing."""
    cells = grids.shape[1]
    edges = np.arange(side + 1) * cells / side
    weights = (
        np.diff(np.clip(np.arange(cells + 1), edges[:-1, None], edges[1:, None])) * side / cells
    )
    weights = tf.constant(weights, grids.dtype)
    return tf.einsum("xw,nywc->nyxc", weights, tf.einsum("yh,nhwc->nywc", weights, grids))


def _mean(looks: Sequence[Outputs]) -> Outputs:
    return {name: tf.add_n([look[name] for look in looks]) / len(looks) for name in looks[0]}


def _mirrored(look: Outputs) -> Outputs:
    return {name: tf.reverse(x, [-1]) if name.endswith("maps") else x for name, x in look.items()}
