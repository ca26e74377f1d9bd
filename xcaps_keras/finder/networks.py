"""A finder's folder: its three networks, and what was measured of them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from xcaps_keras.core import litert
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.runs import MODEL_FILE
from xcaps_keras.finder import views
from xcaps_keras.registry import PACKAGE

SHIPPED_FINDER = PACKAGE / "shipped" / "finder"
CARD_FILE = "finder.json"  # written last: a folder that has it is finished
FORMAT_VERSION = 1
LITE_FILE = "model.tflite"
SHAPES = {
    views.NODULES.name: (None, None, views.WINDOWS),
    views.MASSES.name: (None, None, views.WINDOWS),
    views.OUTLINER: (views.OUTLINER_SIDE, views.OUTLINER_SIDE, views.OUTLINER_CHANNELS),
}

Network = Callable[[np.ndarray], np.ndarray]  # [n, row, column, channel] to logits [n, row, column]


class Levels(BaseModel):
    """The logits at which a probability passes one half."""

    search: float
    mark: float  # lower, since a user who marks a place has seen something there
    one_slice: float


class Performance(BaseModel):
    sensitivity: float
    false_marks_per_scan: float
    basis: str  # what they were measured on, as a phrase


class Card(BaseModel):
    format_version: int = FORMAT_VERSION
    levels: dict[str, Levels]  # of the nodules' network and of the masses'
    performance: Performance | None = None


def read_card(folder: Path) -> Card:
    file = folder / CARD_FILE
    if not file.is_file():
        raise InputError(
            f"has no {CARD_FILE}. Give a folder in which `xcaps train-finder` has finished.",
            file=folder,
        )
    try:
        card = Card.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise InputError("is damaged. Repeat `xcaps train-finder`.", file=file) from error
    if card.format_version > FORMAT_VERSION:
        raise InputError("is from a later release. Upgrade xcaps-keras.", file=folder)
    return card


def load_network(folder: Path, name: str, lite: bool = True) -> Network:
    file = folder / name / MODEL_FILE
    if not file.is_file():
        raise InputError("is missing. Restore it, or train the finder again.", file=file)
    network = litert.lite_or_keras(
        file.with_name(LITE_FILE) if lite else None,
        litert.fingerprint([file]),
        lambda: litert.keras_network(_function(file), {"view": SHAPES[name]}),
        remake="xcaps train-finder",
    )
    return lambda batch: network(view=batch)["logits"][..., 0]


def write_lite_copy(folder: Path, name: str) -> None:
    file = folder / name / MODEL_FILE
    shapes, made_from = {"view": SHAPES[name]}, litert.fingerprint([file])
    litert.write_litert(file.with_name(LITE_FILE), _function(file), shapes, made_from)


def _function(file: Path) -> litert.Function:
    import keras

    import xcaps_keras.layers  # noqa: F401 (registers the layers that model files name)

    model = keras.saving.load_model(file, compile=False)
    return lambda view: {"logits": model(view)}
