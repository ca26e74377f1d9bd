"""A SavedModel as TensorFlow Serving wants it: signatures, warm-up requests and metadata."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from xcaps_keras.core.files import atomic, write_json

# TensorFlow Serving looks for this folder and for the warm-up file by name.
EXTRA_ASSETS = "assets.extra"
WARM_UP_FILE = "tf_serving_warmup_requests"
METADATA_FILE = "metadata.json"
VALID_INPUT = "valid_input"
_VALID_MEANING = "false where the image can't be scored; that row's scores are then NaN"


@dataclass(frozen=True)
class Signature:
    """`function` takes `inputs` as keywords; `description` gives each input's and output's unit."""

    function: Callable[..., dict[str, tf.Tensor]]
    inputs: dict[str, tf.TensorSpec]
    example: dict[str, np.ndarray]
    description: dict[str, str]


def only_valid(outputs: Mapping[str, tf.Tensor], valid: tf.Tensor) -> dict[str, tf.Tensor]:
    """Blank the rows that are not `valid` [n], so that one bad image doesn't fail its batch."""

    def blanked(values: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(valid, [-1, *[1] * (values.shape.rank - 1)])
        blank = np.nan if values.dtype.is_floating else tf.zeros([], values.dtype)
        return tf.where(rows, values, blank)

    return {name: blanked(values) for name, values in outputs.items()} | {VALID_INPUT: valid}


def write_saved_model(
    folder: Path,
    models: Sequence[keras.Model],
    signatures: Mapping[str, Signature],
    metadata: dict[str, Any],
    maps: Collection[str] = (),
) -> None:
    """Write float32 `models`, which hold every variable that the signatures read, to `folder`.

    The signature `scores` is added: `serving_default` without its `maps`, which are large.
    """
    default = signatures["serving_default"]

    def scores(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {name: each for name, each in default.function(**inputs).items() if name not in maps}

    signatures = {**signatures, "scores": replace(default, function=scores)}
    root = tf.Module()
    root.weights = [variable.value for model in models for variable in model.variables]
    traced = {name: _trace(signature) for name, signature in signatures.items()}
    described = {name: _describe(signatures[name], traced[name]) for name in signatures}
    with atomic(folder) as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, str(scratch), signatures=traced, options=options)
        write_json(scratch / EXTRA_ASSETS / METADATA_FILE, {**metadata, "signatures": described})
        with tf.io.TFRecordWriter(str(scratch / EXTRA_ASSETS / WARM_UP_FILE)) as records:
            for name, signature in signatures.items():
                records.write(_warm_up_record(name, signature))


def _trace(signature: Signature) -> tf.types.experimental.ConcreteFunction:
    specs = {
        name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in signature.inputs.items()
    }
    return tf.function(signature.function, autograph=False).get_concrete_function(**specs)


def _describe(signature: Signature, traced: tf.types.experimental.ConcreteFunction) -> Any:
    meanings = {VALID_INPUT: _VALID_MEANING} | signature.description

    def entries(tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: {
                "dtype": tensor.dtype.name,
                "shape": None if tensor.shape.rank is None else tensor.shape.as_list(),
                "meaning": meanings.get(name, ""),
            }
            for name, tensor in tensors.items()
        }

    return {"inputs": entries(signature.inputs), "outputs": entries(traced.structured_outputs)}


def _warm_up_record(name: str, signature: Signature) -> bytes:
    """A `PredictionLog` message, encoded here because its package pins TensorFlow's version."""
    request = _field(1, _field(3, name.encode()))  # model_spec.signature_name
    for key, spec in signature.inputs.items():
        tensor = tf.make_tensor_proto(tf.constant(signature.example[key], spec.dtype).numpy())
        request += _field(2, _field(1, key.encode()) + _field(2, tensor.SerializeToString()))
    return _field(6, _field(1, request))  # predict_log.request


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protocol buffer field: its tag, its length in base 128, its content."""
    header, length = [number << 3 | 2], len(content)
    while length >= 128:
        header.append(length % 128 + 128)
        length //= 128
    return bytes([*header, length]) + content
