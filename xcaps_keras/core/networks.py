"""Loading the Keras models of a run."""

import zipfile
from collections.abc import Sequence

import keras

import xcaps_keras.layers  # noqa: F401 (registers the layers that model files name)
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.runs import MODEL_FILE, Run


def load_networks(run: Run, folds: Sequence[int]) -> list[keras.Model]:
    """Safe mode refuses a model file that carries code."""
    networks = []
    for fold in folds:
        file = run.fold_folder(fold) / MODEL_FILE
        try:
            networks.append(keras.saving.load_model(file, compile=False, safe_mode=True))
        except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(
                "is missing, damaged or not a model of this package. Restore it from a "
                "copy, or train that fold again.",
                file=file,
            ) from error
    return networks
