"""Explainable medical image diagnosis with capsule networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xcaps_keras.core.errors import InputError, TrainingError

if TYPE_CHECKING:
    from xcaps_keras.api.build import build_datasets, build_losses, build_model
    from xcaps_keras.api.calibrate import calibrate
    from xcaps_keras.api.check import check
    from xcaps_keras.api.detect import detect
    from xcaps_keras.api.download import download_lidc
    from xcaps_keras.api.evaluate import evaluate
    from xcaps_keras.api.explain import explain
    from xcaps_keras.api.export import export
    from xcaps_keras.api.load import load_model
    from xcaps_keras.api.predict import predict
    from xcaps_keras.api.prepare import prepare_lidc
    from xcaps_keras.api.reproduce import reproduce
    from xcaps_keras.api.request import request
    from xcaps_keras.api.sample import sample
    from xcaps_keras.api.train import train
    from xcaps_keras.api.train_finder import train_finder

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "TrainingError",
    "build_datasets",
    "build_losses",
    "build_model",
    "calibrate",
    "check",
    "detect",
    "download_lidc",
    "evaluate",
    "explain",
    "export",
    "load_model",
    "predict",
    "prepare_lidc",
    "reproduce",
    "request",
    "sample",
    "train",
    "train_finder",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `xcaps --help` doesn't wait for TensorFlow.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = name if name == "train_finder" else name.partition("_")[0]
    return getattr(import_module(f"{__name__}.api.{module}"), name)
