"""The loss on one output of a model, as Keras's `compile` takes it and its model files store it."""

from typing import Any

import keras
from keras import ops

from xcaps_keras.ops import losses
from xcaps_keras.ops.concepts import expected_score
from xcaps_keras.ops.squash import Tensor, length


def _malignancy(
    targets: Tensor, logits: Tensor, *, target: str, loss: str, score_weight: float, bend: float
) -> Tensor:
    """`targets` [n, 6] is the readers' distribution, then their mean."""
    score, mean = expected_score(ops.softmax(logits)), targets[:, -1]
    if target == "mean":
        return ops.square(score - mean)
    error = losses.distribution_loss(loss, targets[:, :-1], logits)
    return error + score_weight * losses.smooth_distance(mean, score, bend)


def _concepts(
    lengths: Tensor, capsules: Tensor, *, loss: str, margin: float, rated: int = 0
) -> Tensor:
    return ops.sum(losses.length_loss(loss, lengths, length(capsules), margin, rated), axis=-1)


def _reconstruction(targets: Tensor, drawn: Tensor) -> Tensor:
    targets = ops.average_pool(targets, targets.shape[1] // drawn.shape[1])
    return ops.mean(ops.square(targets - drawn), axis=(1, 2, 3))


def _findings(labels: Tensor, outputs: Tensor, *, from_logits: bool) -> Tensor:
    """A label that is NaN is ignored."""
    ignored = ops.isnan(labels)
    labels = ops.where(ignored, 0.0, labels)
    if from_logits:
        errors = ops.softplus(outputs) - labels * outputs
    else:
        errors = losses.margin_loss(labels, outputs)
    return ops.sum(ops.where(ignored, 0.0, errors), axis=-1)


_KINDS: dict[str, Any] = {
    "malignancy": _malignancy,
    "concepts": _concepts,
    "reconstruction": _reconstruction,
    "segmentation": losses.segmentation_loss,
    "findings": _findings,
}


@keras.saving.register_keras_serializable(package="xcaps_keras")
class OutputLoss(keras.losses.Loss):
    """`weight` times the loss of that `kind`, with its `options`, in float32."""

    def __init__(
        self, kind: str, weight: float = 1.0, options: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**{"name": kind} | kwargs | {"dtype": "float32"})
        self.kind = kind
        self.weight = weight
        self.options = options or {}

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return self.weight * _KINDS[self.kind](y_true, y_pred, **self.options)

    def get_config(self) -> dict[str, Any]:
        names = ("kind", "weight", "options")
        return super().get_config() | {name: getattr(self, name) for name in names}
