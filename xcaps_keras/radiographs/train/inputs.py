"""What a training step is fed: a frozen backbone's kept features, or else the images."""

import logging
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import tensorflow as tf

from xcaps_keras.core.progress import progress
from xcaps_keras.core.training.task import Batch
from xcaps_keras.layers.anatomy import Brightness
from xcaps_keras.radiographs.data.pipeline import load_images, load_views
from xcaps_keras.radiographs.data.views import View, read_views
from xcaps_keras.radiographs.model.backbones import grid_span
from xcaps_keras.radiographs.model.feature_cache import GIB, HALF_MAX, LIMIT_VARIABLE, FeatureCache
from xcaps_keras.radiographs.model.network import Network

logger = logging.getLogger(__name__)

MOST_READ_AHEAD = 10_000  # more images are first read as the first epoch reaches them
_IMAGES_FOR_MOMENTS, _IMAGES_FOR_ANATOMY = 256, 4096
_BATCH = 8


class Inputs:
    """`paths` begin with the `trained` images that the model learns from."""

    def __init__(self, network: Network, paths: Sequence[str], trained: int) -> None:
        self._network, self._paths, self._trained = network, paths, trained
        self._settings = settings = network.settings
        changes = product({False, settings.flip}, {False, settings.altered_copies})
        self.views = [View(path, *change) for change in changes for path in paths[:trained]]
        self.views += map(View, paths[trained:])
        self._cache: FeatureCache | None = None
        self._kept_share = 0.0
        if settings.cache_features and not settings.train_backbone:
            self._open_cache()
        state = "trained too" if settings.train_backbone else "frozen, and only the head is trained"
        logger.info("The backbone, %s, is %s.", settings.backbone, state)

    def _open_cache(self) -> None:
        cache = self._network.feature_cache()
        self._kept_share = cache.make_room(len(self.views))
        size = f"The backbone's features take {len(self.views) * cache.file_bytes / GIB:.2f} GiB"
        if self._kept_share < 1 and tf.config.get_visible_devices("GPU"):
            logger.info("%s, too much to keep, so each GPU computes them as it trains.", size)
            return
        self._cache = cache
        logger.info("%s, and are kept in %s.", size, cache.folder)
        if cache.bits < 16:
            logger.info("They are rounded to %d bits, since 16 would not fit.", cache.bits)
        if self._kept_share < 1:
            logger.warning(
                "The cache has room for %.0f%% of them, and the rest are computed in every epoch. "
                "Set the environment variable %s higher to keep them all.",
                *(100 * self._kept_share, LIMIT_VARIABLE),
            )
        elif len(self._paths) > MOST_READ_AHEAD:
            logger.info("The first epoch computes them, so later epochs are much quicker.")

    def read_ahead(self) -> None:
        """Name an unreadable image now, instead of failing in the middle of an epoch."""
        if len(self._paths) > MOST_READ_AHEAD:
            return
        if self._kept_share == 1:
            in_batches(lambda x: self._features_of(x)[:, 0, 0, 0].copy(), self.views, "Features")
        else:
            self._brightness([*map(View, self._paths)], "Checking images")

    def load(self, indices: tf.Tensor, *changes: tf.Tensor, with_images: bool = False) -> Batch:
        batch = {}
        if self._cache:
            spec = tf.TensorSpec(self._cache.shape, tf.float16)
            batch["features"] = load_views(self._features_of, spec, self._paths, indices, *changes)
        if with_images or not self._cache:
            batch["images"] = load_images(self._settings, self._paths, indices, *changes)
        return batch

    def features(self, batch: Batch) -> tf.Tensor:
        if self._cache:
            return batch["features"]
        features = self._network.features(batch["images"])
        if self._settings.train_backbone:
            return features
        # As the cache stores them, so that training is the same with it and without.
        return tf.cast(tf.clip_by_value(features, -HALF_MAX, HALF_MAX), tf.float16)

    def measure(self, targets: np.ndarray) -> None:
        """Set the model's statistics and anatomy, from images spread over the training part."""
        network, settings = self._network, self._settings
        mean, deviation = network.standardise.get_weights()
        if settings.standardise:
            views = [
                View(self._paths[index], mirrored)
                for index in self._spread(_IMAGES_FOR_MOMENTS)
                for mirrored in {False, settings.flip}
            ]
            mean, square = in_batches(self._moments, views, "Measuring features").mean(axis=0)
            variance = np.maximum(square - mean**2, 0)
            # The floor keeps a channel that hardly ever fires from becoming huge when it does.
            deviation = np.sqrt(variance + 1e-3 * variance.mean() + 1e-12)
            network.standardise.set_weights([mean, deviation])
        if settings.brightness:
            indices = self._spread(_IMAGES_FOR_ANATOMY)
            views = [View(self._paths[index]) for index in indices]
            levels = self._brightness(views, "Measuring brightness", mirrored_too=settings.flip)
            labels = np.repeat(targets[indices], 1 + settings.flip, axis=0)
            network.neck.get_layer("anatomy").learn((levels - mean[-1]) / deviation[-1], labels)

    def _spread(self, most: int) -> range:
        return range(0, self._trained, -(-self._trained // most))

    def _features_of(self, views: list[View]) -> np.ndarray:
        if self._cache:
            return self._cache.features(views)
        return np.asarray(self.features({"images": read_views(views, self._settings)}))

    def _moments(self, views: list[View]) -> np.ndarray:
        features = self._features_of(views).astype(np.float64)
        return np.stack([x.mean(axis=(1, 2)) for x in (features, features**2)], axis=1)

    def _brightness(self, views: list[View], stage: str, mirrored_too: bool = False) -> np.ndarray:
        """[image, row, column]; with `mirrored_too`, each image is followed by its mirror's."""
        grid = self._network.grid
        layer = Brightness(grid, grid_span(self._settings, grid), dtype="float32")

        def levels(batch: list[View]) -> np.ndarray:
            images = read_views(batch, self._settings)
            if mirrored_too:
                images = np.stack([images, images[:, :, ::-1]], 1).reshape(-1, *images.shape[1:])
            return np.asarray(layer(images))[..., 0]

        return in_batches(levels, views, stage)


def in_batches(
    function: Callable[[list[View]], np.ndarray], views: list[View], stage: str
) -> np.ndarray:
    results = []
    with progress(None, stage, len(views), "image") as bar:
        for start in range(0, len(views), _BATCH):
            results.append(function(batch := views[start : start + _BATCH]))
            bar.update(len(batch))
    return np.concatenate(results)
