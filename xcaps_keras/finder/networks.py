"""The two small networks that the package ships for every nodule run to use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from xcaps_keras.core.litert import LiteModel, fingerprint, write_litert
from xcaps_keras.core.runs import SHIPPED_RUN

if TYPE_CHECKING:
    import keras

FINDER_FOLDER = SHIPPED_RUN / "finder"
FINDER_FILES = (FINDER_FOLDER / "outliner.keras", FINDER_FOLDER / "screen.keras")
Network = Callable[[np.ndarray], np.ndarray]  # a batch of `views`, to logits


@dataclass(frozen=True)
class Networks:
    outliner: Network  # to [n, side, side, 1]
    screen: Network  # to [n, 1]: is this a nodule?


@cache
def shipped_finder() -> Networks:
    return Networks(*(lite_network(file) or keras_network(file) for file in FINDER_FILES))


def lite_network(file: Path) -> Network | None:
    """The LiteRT copy beside a Keras file, unless it is out of date."""
    lite = LiteModel.open(file.with_suffix(".tflite"), fingerprint([file]), ".ci/ship-fast")
    if lite is None:
        return None
    return lambda batch: np.concatenate(
        [lite(view=view)["logits"] for view in np.ascontiguousarray(batch[:, None], np.float32)]
    )


def keras_network(file: Path) -> Network:
    import tensorflow as tf

    model = _load(file)
    compiled = tf.function(model, [tf.TensorSpec(model.input_shape)], autograph=False)
    return lambda batch: compiled(batch.astype(np.float32)).numpy()


def write_lite_network(file: Path) -> None:
    model = _load(file)
    write_litert(
        file.with_suffix(".tflite"),
        lambda view: {"logits": model(view)},
        {"view": model.input_shape[1:]},
        fingerprint([file]),
    )


def _load(file: Path) -> "keras.Model":
    import keras

    import xcaps_keras.layers  # noqa: F401 (registers the layers that model files name)

    return keras.saving.load_model(file, compile=False)
