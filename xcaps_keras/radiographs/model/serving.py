"""The SavedModel signatures of a radiograph model."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from xcaps_keras.core.saved_model import Signature, only_valid, write_saved_model
from xcaps_keras.radiographs.data.preparation import MOST_FRAMES, cut, peeled, stretched
from xcaps_keras.radiographs.model.graph import Outputs, RadiographGraph
from xcaps_keras.radiographs.model.outputs import MEANINGS, is_picture
from xcaps_keras.radiographs.settings import RadiographSettings

_LUMA = (0.299, 0.587, 0.114)
_PIXELS = "grey levels [image, row, column] on any scale, bone bright"


Finish = Callable[[Outputs, Any], Outputs]  # what the graph gave, and `keras.ops` -> the answer


def write_radiograph_model(
    folder: Path,
    graph: RadiographGraph,
    finish: Finish,
    settings: RadiographSettings,
    metadata: dict[str, Any],
) -> None:
    signatures = _signatures(graph, finish, settings)
    write_saved_model(folder, graph.models, signatures, metadata, maps=("maps",))


def _signatures(
    graph: RadiographGraph, finish: Finish, settings: RadiographSettings
) -> dict[str, Signature]:
    side = settings.source_size
    prepare = tf.function(
        partial(prepare_in_graph, size=side, trim=settings.trim_borders),
        input_signature=[tf.TensorSpec((None, None))],
        autograph=False,
    )
    specs = (tf.TensorSpec((side, side, 1)), tf.TensorSpec((2,), tf.int32), tf.TensorSpec((4,)))
    # One function for all signatures, so that the network is traced and stored once.
    look = tf.function(
        lambda images, sizes, frames: finish(graph(images, sizes, frames), ops),
        input_signature=[tf.TensorSpec((None, *spec.shape), spec.dtype) for spec in specs],
        autograph=False,
    )

    def checked(pixels: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """What is no picture goes on as a blank one, so that it doesn't fail its batch."""
        is_sound = (tf.size(pixels) > 0) & tf.reduce_all(tf.math.is_finite(pixels))
        return prepare(tf.cond(is_sound, lambda: pixels, lambda: tf.zeros((1, 1))))

    def answer(pixels_of: Callable[[Any], tf.Tensor], requests: Any) -> Outputs:
        prepared = tf.map_fn(lambda x: checked(pixels_of(x)), requests, fn_output_signature=specs)
        outputs = {name: values for name, values in look(*prepared).items() if name in MEANINGS}
        outputs["unfamiliar"] = tf.cast(outputs["unfamiliar"] > 0, tf.int32)
        return only_valid(outputs, is_picture(prepared[0], ops))

    def from_pixels(pixels: tf.Tensor) -> Outputs:
        return answer(lambda image: image, pixels)

    def from_padded(pixels: tf.Tensor, size: tf.Tensor) -> Outputs:
        size = tf.where((size > 0) & (size <= tf.shape(pixels)[1:]), size, 0)
        return answer(lambda each: each[0][: each[1][0], : each[1][1]], (pixels, size))

    def from_files(image_bytes: tf.Tensor) -> Outputs:
        return answer(_decoded, image_bytes)

    ramp = np.add.outer(np.arange(64), np.arange(64)).astype(np.uint8)
    any_pixels, example = tf.TensorSpec((None, None, None)), ramp[None].astype(np.float32)
    return {
        "serving_default": Signature(
            from_pixels, {"pixels": any_pixels}, {"pixels": example}, {"pixels": _PIXELS} | MEANINGS
        ),
        "sized": Signature(
            from_padded,
            {"pixels": any_pixels, "size": tf.TensorSpec((None, 2), tf.int32)},
            {"pixels": example, "size": np.array([ramp.shape], np.int32)},
            {"pixels": _PIXELS, "size": "each image's rows and columns, less padding"} | MEANINGS,
        ),
        "encoded": Signature(
            from_files,
            {"image_bytes": tf.TensorSpec((None,), tf.string)},
            {"image_bytes": np.array([tf.io.encode_png(ramp[..., None]).numpy()], dtype=object)},
            {"image_bytes": "JPEG or PNG files of any sizes, bone bright; EXIF is not read"}
            | MEANINGS,
        ),
    }


def prepare_in_graph(pixels: tf.Tensor, size: int, trim: bool) -> tuple[tf.Tensor, ...]:
    """The steps of `data.preparation.prepare`."""
    shape = tf.shape(pixels)
    box, _ = tf.while_loop(
        lambda box, outer: tf.reduce_any(box != outer),
        lambda box, _: (peeled(pixels, box, ops), box),
        (tf.concat([[0, 0], shape], 0), tf.fill([4], -1)),
        maximum_iterations=MOST_FRAMES if trim else 0,
    )
    picture = cut(pixels, box)[..., None]
    resized = tf.image.resize(picture - tf.reduce_min(picture), (size, size), antialias=True)
    return stretched(resized, ops), shape, tf.cast(box / tf.tile(shape, [2]), tf.float32)


def _decoded(encoded: tf.Tensor) -> tf.Tensor:
    """The grey levels [height, width] of a JPEG or a PNG; blank for a damaged or any other file.

    Only within `tf.data` can a graph go on after a decoder's error.
    """
    pictures = tf.data.Dataset.from_tensors(encoded).map(_grey_levels).ignore_errors()
    blank = tf.data.Dataset.from_tensors(tf.zeros((1, 1)))
    return pictures.concatenate(blank).take(1).get_single_element()


@tf.autograph.experimental.do_not_convert
def _grey_levels(encoded: tf.Tensor) -> tf.Tensor:
    # The accurate transform is the one that the file reader uses.
    as_jpeg = partial(tf.io.decode_jpeg, encoded, 3, dct_method="INTEGER_ACCURATE")
    as_png = partial(tf.io.decode_png, encoded, 3, tf.uint16)
    decoders = [
        (tf.io.is_jpeg(encoded), lambda: tf.cast(as_jpeg(), tf.float32)),
        (tf.strings.substr(encoded, 0, 4) == b"\x89PNG", lambda: tf.cast(as_png(), tf.float32)),
    ]
    return tf.reduce_sum(tf.case(decoders, lambda: tf.zeros((1, 1, 3))) * _LUMA, axis=-1)
