"""A model on the published DINOv2 without TensorFlow: NumPy runs the backbone, LiteRT the rest.

A LiteRT copy of the backbone too would be 64 MB, for weights that are downloaded anyway.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError, safe_open
from scipy.special import ndtr

from xcaps_keras.core.litert import LiteModel
from xcaps_keras.pretrained import dinov2_weights as dinov2
from xcaps_keras.pretrained.hub import download_weights, no_weights
from xcaps_keras.radiographs.model.feature_cache import FeatureCache
from xcaps_keras.radiographs.model.outputs import Arrays
from xcaps_keras.radiographs.settings import RadiographSettings

if TYPE_CHECKING:
    from xcaps_keras.radiographs.model.graph import RadiographGraph


class LiteGraph:
    """Answers as the `RadiographGraph` that `in_keras` loads."""

    has_one_backbone = True

    def __init__(
        self,
        heads: LiteModel,
        settings: RadiographSettings,
        in_keras: Callable[[], "RadiographGraph"],
    ) -> None:
        self._heads, self._settings, self.in_keras = heads, settings, in_keras
        self._grid = settings.image_size // dinov2.PATCH
        file = download_weights(settings.backbone)
        try:
            # Opened anew for each tensor, or the whole file would count as memory in use.
            def stored(name: str) -> np.ndarray:
                return safe_open(file, "numpy").get_tensor(name)

            self._patches = dinov2.patch_weights(stored)
            self._places = dinov2.place_weights(stored, self._grid)
            depth = max(settings.stages) * dinov2.BLOCKS_A_STAGE
            self._blocks = [dinov2.block_weights(stored, block) for block in range(depth)]
        except (SafetensorError, OSError) as error:
            raise no_weights(settings.backbone, file, error) from error

    def answer(self, kept: np.ndarray | None, **inputs: np.ndarray) -> Arrays:
        if kept is None:
            images = inputs["images"]
            views = [
                images[:, :, ::-1] if mirrored else images for mirrored in self._settings.views
            ]
            kept = np.stack([self.features(view) for view in views], axis=1)
        return self._heads(kept=kept, **inputs)

    def feature_cache(self) -> FeatureCache:
        return FeatureCache(self.features, self._settings)

    def features(self, images: np.ndarray) -> np.ndarray:
        return np.stack([self._features(image[..., 0]) for image in images])

    def _features(self, image: np.ndarray) -> np.ndarray:
        grid, patch = self._grid, dinov2.PATCH
        colours = (image[..., None] * dinov2.COLOUR_SCALE + dinov2.COLOUR_OFFSET).astype(np.float32)
        patches = colours.reshape(grid, patch, grid, patch, 3).swapaxes(1, 2).reshape(grid**2, -1)
        tokens = np.pad(_dense(patches, self._patches), ((1, 0), (0, 0))) + self._places
        grids = []
        for block in self._blocks:
            asked = _dense(_normalised(tokens), block.ask).reshape(len(tokens), 3, dinov2.HEADS, -1)
            queries, keys, values = np.ascontiguousarray(asked.transpose(1, 2, 0, 3))
            logits = queries * queries.shape[-1] ** -0.5 @ keys.swapaxes(1, 2)
            shares = np.exp(logits - logits.max(axis=-1, keepdims=True))
            heard = shares @ values / shares.sum(axis=-1, keepdims=True)
            tokens = tokens + _dense(heard.swapaxes(0, 1).reshape(tokens.shape), block.answer)
            wide = _dense(_normalised(tokens), block.widen)
            tokens = tokens + _dense(wide * ndtr(wide), block.narrow)
            grids.append(tokens[1:].reshape(grid, grid, -1))
        stages = [grids[stage * dinov2.BLOCKS_A_STAGE - 1] for stage in self._settings.stages]
        return np.concatenate([*map(_normalised, stages), self._brightness(image)], axis=-1)

    def _brightness(self, image: np.ndarray) -> np.ndarray:
        """As the layer `Brightness`."""
        pixels = (np.arange(len(image)) + 0.5) / dinov2.PATCH
        weights = np.exp(-2 * (pixels - 0.5 - np.c_[: self._grid]) ** 2)
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        return (weights @ _normalised(image.ravel()).reshape(image.shape) @ weights.T)[..., None]


def _dense(rows: np.ndarray, weights: dinov2.Dense) -> np.ndarray:
    kernel, bias = weights
    return rows @ kernel.reshape(-1, len(bias)) + bias


def _normalised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-6)
