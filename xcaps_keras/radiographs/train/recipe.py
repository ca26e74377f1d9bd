"""A radiograph model, its loss and its datasets, for Keras's own `fit`."""

from typing import Any

import keras
import tensorflow as tf

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.runs import Split
from xcaps_keras.core.training.recipe import epoch_dataset
from xcaps_keras.layers.output_loss import OutputLoss
from xcaps_keras.radiographs.data.pipeline import load_images
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.model.network import build_radiograph_model
from xcaps_keras.radiographs.settings import RadiographSettings


class RadiographRecipe:
    def __init__(self, model: str, settings: RadiographSettings) -> None:
        self._model = model
        self._settings = settings
        self._output = "logits" if model == "cnn" else "scores"

    def network(self) -> keras.Model:
        if not self._settings.findings:
            raise InputError(
                f"{self._model} needs its findings. Give `data`, or name them in `settings`, as "
                'in {"findings": ["Pneumonia"]}.'
            )
        return build_radiograph_model(self._model, self._settings, self._settings.backbone_weights)

    def losses(self) -> dict[str, keras.losses.Loss]:
        options = {"from_logits": self._output == "logits"}
        return {self._output: OutputLoss("findings", options=options)}

    def datasets(self, table: RadiographTable, split: Split) -> dict[str, tf.data.Dataset]:
        settings = self._settings
        paths = table.images["path"].tolist()
        labels = table.targets(settings.findings, settings.uncertain)

        def dataset(part: str, images: list[str]) -> tf.data.Dataset:
            def load(indices: tf.Tensor, seeds: tf.Tensor) -> Any:
                wanted = [part == "train" and x for x in (settings.flip, settings.altered_copies)]
                changes = tf.unstack((seeds % 2 == 1) & wanted, 2, axis=1)
                pixels = load_images(settings, paths, indices, *changes)
                if (detail := settings.source_size // settings.image_size) > 1:
                    pixels = keras.ops.average_pool(pixels, detail)
                return pixels, {self._output: tf.gather(labels, indices)}

            indices = table.images.index.get_indexer(images).tolist()
            return epoch_dataset(indices, load, settings, shuffle=part == "train")

        return {part: dataset(part, images) for part, images in split}
