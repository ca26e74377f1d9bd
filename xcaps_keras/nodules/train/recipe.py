"""A nodule model, its losses and its datasets, for Keras's own `fit`."""

from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from xcaps_keras.core.runs import Split
from xcaps_keras.core.schema import AIR_HU, DENSEST_HU
from xcaps_keras.core.training.recipe import epoch_dataset
from xcaps_keras.ct.table import NoduleTable
from xcaps_keras.layers.output_loss import OutputLoss
from xcaps_keras.nodules.data.pipeline import load_samples
from xcaps_keras.nodules.data.samples import NoduleSamples
from xcaps_keras.nodules.model.builders import build_nodule_model
from xcaps_keras.nodules.settings import NoduleSettings
from xcaps_keras.nodules.train.task import LUNG_WINDOW_TOP_HU, SCORE_BEND


class NoduleRecipe:
    def __init__(self, model: str, settings: NoduleSettings) -> None:
        self._model = model
        self._settings = settings

    def network(self) -> keras.Model:
        return build_nodule_model(self._model, self._settings)

    def losses(self) -> dict[str, keras.losses.Loss]:
        settings = self._settings
        rating = settings.model_dump(include={"target", "loss", "score_weight"})
        losses = {"logits": OutputLoss("malignancy", 1.0, rating | {"bend": SCORE_BEND})}
        if self._model == "xcaps":
            options = {"loss": settings.attribute_loss, "margin": settings.length_margin}
            options["rated"] = len(settings.attributes)
            losses["capsules"] = OutputLoss("concepts", settings.attribute_weight, options)
        if settings.reconstruction_weight and self._model != "cnn":
            losses["reconstruction"] = OutputLoss("reconstruction", settings.reconstruction_weight)
        if settings.segmentation_weight and settings.stem == "segmenting":
            losses["mask_logits"] = OutputLoss("segmentation", settings.segmentation_weight)
        return losses

    def datasets(self, table: NoduleTable, split: Split) -> dict[str, tf.data.Dataset]:
        samples = NoduleSamples(table, self._settings)

        def dataset(part: str, nodules: list[str]) -> tf.data.Dataset:
            indices, trains = samples.indices(nodules), part == "train"
            if trains:
                indices = np.concatenate([indices, samples.next_slices(nodules)])
            load = partial(self._load, samples, trains)
            return epoch_dataset(indices.tolist(), load, self._settings, shuffle=trains)

        return {part: dataset(part, nodules) for part, nodules in split}

    def _load(
        self, samples: NoduleSamples, augment: bool, indices: tf.Tensor, seeds: tf.Tensor
    ) -> Any:
        batch = load_samples(samples, indices, seeds, self._settings, augment)
        side = self._settings.patch_size
        patch, mask = (tf.ensure_shape(batch[x], [None, side, side, 1]) for x in ("patch", "mask"))
        top = DENSEST_HU if self._settings.stem == "paper" else LUNG_WINDOW_TOP_HU
        masked = tf.clip_by_value((patch - AIR_HU) / (top - AIR_HU), 0, 1) * mask
        ratings = tf.concat([batch["distribution"], batch["score"][:, None]], axis=1)
        known = {
            "logits": (ratings, batch["trust"]),
            "capsules": (batch["lengths"], batch["trust"]),
            "reconstruction": (masked, batch["outlined"]),
            "mask_logits": (mask, batch["outlined"]),
        }
        targets, weights = ({name: known[name][at] for name in self.losses()} for at in (0, 1))
        return patch, targets, weights
