"""A nodule model's SavedModel and its LiteRT copy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from xcaps_keras.core.litert import write_litert
from xcaps_keras.core.saved_model import Signature, only_valid, write_saved_model
from xcaps_keras.core.schema import AIR_HU, SIZE, SIZE_RANGE_MM, Scale
from xcaps_keras.ct.patch_values import value_faults
from xcaps_keras.nodules.data.concept_scales import ConceptScales
from xcaps_keras.nodules.model.ensemble import LIKE_WIDTHS
from xcaps_keras.nodules.model.graph import NoduleGraph, Outputs
from xcaps_keras.nodules.model.inputs import SPACING_RANGE_MM
from xcaps_keras.nodules.settings import NoduleSettings

_INPUTS = {
    "image": "an axial slice in Hounsfield units, centred on the nodule",
    "spacing": "mm between its rows, and between its columns",
    "mask": "the nodule's outline on the image's grid: above 0 inside",
    "size": "the image's own rows and columns; what lies beyond them is padding, and is ignored",
    "measured_mm": "the diameter of the circle with the nodule's area, or 0 for the model's own",
    "beside": "the same patch on other slices of the nodule; one that is all air is left out",
    "views": "the test views in Hounsfield units, [1, view, side, side]",
    "assumed": "NaN for each concept, or the capsule length to set it to",
}
_OUTPUTS = {
    "malignancy": "the expected score, 1 to 5",
    "distribution": "the probability of each score",
    "p_malignant": "p4 + p5 + p3 / 2",
    "p_malignant_calibrated": "the chance that the readers' mean rating is above 3",
    "p_outcome": "the chance of the outcome that the run was fitted to",
    "outcome_bias": "the logits, without and with the outcome, of an average nodule",
    "outcome_contributions": "what each concept adds to those",
    "confidence": "1 less half the spread",
    "spread": "the distribution's standard deviation",
    "prediction_set": "the scores in the 90% conformal set",
    "logits": "the distribution before softmax",
    "bias": "the logits of an average nodule",
    "contributions": "what each concept adds to the bias, in the order of `concepts`",
    "concepts": "each concept's score, on its scale",
    "segmentation": "the probability of nodule, on a square of `field_mm` around the centre",
    "diameter_mm": "of the circle with the segmentation's area",
}


def export_nodule_model(
    folder: Path, graph: NoduleGraph, settings: NoduleSettings, concepts: Mapping[str, Scale]
) -> None:
    scales = ConceptScales(settings)
    # One traced graph under all the signatures.
    slices, rows = tf.TensorSpec([None] * 3), tf.TensorSpec([None, 2])

    @tf.function(
        input_signature=[slices, slices, rows, rows, tf.TensorSpec([None, len(scales.slope)])],
        autograph=False,
    )
    def answer(
        image: tf.Tensor, masks: tf.Tensor, size: tf.Tensor, mm: tf.Tensor, assumed: tf.Tensor
    ) -> Outputs:
        shape = tf.shape(image)
        own_rows, own_columns = (tf.sequence_mask(size[:, at], shape[at + 1]) for at in (0, 1))
        own = own_rows[:, :, None] & own_columns[:, None, :]
        image, masks = tf.where(own, image, float(AIR_HU)), tf.where(own, masks, 0.0)
        fits = (size > 0) & (size <= tf.cast(shape[1:], tf.float32))
        valid = tf.reduce_all(fits & (mm >= SPACING_RANGE_MM[0]) & (mm <= SPACING_RANGE_MM[1]), 1)
        if settings.needs_outline:
            valid &= tf.reduce_any(masks > 0, (1, 2))
        if settings.pixels == "ct":
            valid &= ~tf.reduce_any(list(value_faults(image, keras.ops).values()), 0)
        outputs = graph(image, masks, (size - 1) / 2, tf.where(valid[:, None], mm, 1.0), assumed)
        return only_valid({name: outputs[name] for name in outputs if name in _OUTPUTS}, valid)

    def mean_lengths(image: tf.Tensor, beside: tf.Tensor, spacing: tf.Tensor) -> tf.Tensor:
        """As `NoduleModel.predict` averages them. A slice that is refused has NaN for its width."""
        stacks = tf.concat([image[:, None], beside], 1)
        shape = tf.shape(stacks)
        each = serve(tf.reshape(stacks, [-1, shape[2], shape[3]]), tf.repeat(spacing, shape[1], 0))
        scores = tf.reshape(each["concepts"], [shape[0], shape[1], len(concepts)])
        sizes = scores[..., list(concepts).index(SIZE), None]
        widths = sizes / sizes[:, :1]
        counts = (widths >= LIKE_WIDTHS[0]) & (widths <= LIKE_WIDTHS[1])
        counts &= tf.reduce_max(stacks, (2, 3))[..., None] > AIR_HU
        total = tf.reduce_sum(tf.where(counts, scores, 0.0), 1)
        return (
            scales.slope * total / tf.reduce_sum(tf.cast(counts, tf.float32), 1) + scales.intercept
        )

    def serve(
        image: tf.Tensor,
        spacing: tf.Tensor,
        mask: tf.Tensor | None = None,
        size: tf.Tensor | None = None,
        measured_mm: tf.Tensor | None = None,
        beside: tf.Tensor | None = None,
    ) -> Outputs:
        shape = tf.shape(image)
        masks = tf.zeros_like(image) if mask is None else tf.cast(mask > 0, tf.float32)
        if size is None:
            size = tf.tile(shape[None, 1:], [shape[0], 1])
        measured = tf.zeros(shape[:1]) if measured_mm is None else measured_mm
        bounded = tf.clip_by_value(measured[:, None], *SIZE_RANGE_MM)
        lengths = scales.slope * tf.math.log(bounded) + scales.intercept
        assumed = tf.where(
            scales.logarithmic,
            tf.where(measured[:, None] > 0, lengths, np.nan),
            np.nan if beside is None else mean_lengths(image, beside, spacing),
        )
        return answer(image, masks, tf.cast(size, tf.float32), spacing, assumed)

    disc = np.hypot(*np.indices((1, 33, 33))[1:] - 16.0) < 6
    example = {"image": np.where(disc, 0, AIR_HU), "spacing": np.full((1, 2), 0.7)}
    example |= {"mask": disc} if settings.needs_outline else {}
    example = {name: value.astype(np.float32) for name, value in example.items()}

    def signature(example: dict[str, np.ndarray]) -> Signature:
        inputs = {
            name: tf.TensorSpec([None, 2] if value.ndim == 2 else [None] * value.ndim, value.dtype)
            for name, value in example.items()
        }
        return Signature(serve, inputs, example, _INPUTS | _OUTPUTS)

    signatures = {
        "serving_default": signature(example),
        "sized": signature(example | {"size": np.array([disc.shape[1:]], np.int32)}),
    }
    if SIZE in concepts:
        measured = example | {"measured_mm": np.full(1, 8, np.float32)}
        signatures["measured"] = signature(measured)
        if settings.averaged_slices > 1:
            signatures["slices"] = signature(measured | {"beside": example["image"][None]})
    metadata = _metadata(graph, settings, concepts)
    write_saved_model(folder, graph.networks, signatures, metadata, maps=["segmentation"])


def export_lite_model(
    file: Path,
    graph: NoduleGraph,
    settings: NoduleSettings,
    concepts: Mapping[str, Scale],
    made_from: str,
) -> None:
    """LiteRT has no op that cuts a view, so its copy begins after that."""

    def answer(views: tf.Tensor, assumed: tf.Tensor) -> Outputs:
        return graph.from_views(tf.unstack(views[..., None], axis=1), assumed)

    side = settings.patch_size
    shapes = {"views": (settings.test_views, side, side), "assumed": (len(settings.concepts),)}
    metadata = _metadata(graph, settings, concepts) | {
        "inputs": {name: _INPUTS[name] for name in shapes},
        "curves": graph.curves and graph.curves.to_json(),
    }
    write_litert(file, answer, shapes, made_from, metadata)


def _metadata(
    graph: NoduleGraph, settings: NoduleSettings, concepts: Mapping[str, Scale]
) -> dict[str, Any]:
    metadata = {"task": "nodules", "model": graph.name, "concepts": dict(concepts)}
    return metadata | ({"field_mm": settings.field_mm} if settings.crop == "field" else {})
