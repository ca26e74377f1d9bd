"""Losses. Each keeps the batch axis, since the loop divides by the batch over all devices."""

from keras import ops

from xcaps_keras.ops.squash import Tensor

_FLOOR = 1e-7
_BENDS = {"huber": 0.05, "absolute": 0.02}
_USUAL_ERROR = 0.1  # of a length, where the squared error pulls as hard as the absolute one


def margin_loss(targets: Tensor, lengths: Tensor) -> Tensor:
    """Elementwise: a present class should be longer than 0.9, an absent one shorter than 0.1."""
    too_short, too_long = ops.relu(0.9 - lengths), ops.relu(lengths - 0.1)
    return targets * ops.square(too_short) + 0.5 * (1 - targets) * ops.square(too_long)


def distribution_loss(name: str, targets: Tensor, logits: Tensor) -> Tensor:
    """The loss between target distributions and the softmax of `logits`, over the last axis."""
    if name == "mse":
        return ops.mean(ops.square(targets - ops.softmax(logits)), axis=-1)
    if name == "margin":
        return ops.sum(margin_loss(targets, ops.softmax(logits)), axis=-1)
    log_targets = ops.log(ops.maximum(targets, _FLOOR)) if name == "kl" else 0.0
    return ops.sum(targets * (log_targets - ops.log_softmax(logits)), axis=-1)


def length_loss(
    name: str, targets: Tensor, lengths: Tensor, margin: float = 0.0, rated: int = 0
) -> Tensor:
    """Elementwise, between capsule lengths and targets in 0..1; 0 where a target is NaN.

    A length within `margin` of 0 or 1 is shown as the end of its scale. So for a target at that
    end, `absolute` and `unbiased` find no fault with it.

    An absolute error is least at the median, which for a skewed score is the commonest one. So
    `unbiased` squares the errors of the first `rated` concepts, and is `absolute` for the rest.
    """
    known = ops.logical_not(ops.isnan(targets))
    targets = ops.where(known, targets, 0.0)
    if name in ("absolute", "unbiased"):
        lengths = ops.where(targets < margin + 1e-4, ops.maximum(lengths, targets), lengths)
        lengths = ops.where(targets > 1 - margin - 1e-4, ops.minimum(lengths, targets), lengths)
    if name == "mse":
        losses = ops.square(targets - lengths)
    elif name == "unbiased":
        losses = ops.where(
            ops.arange(lengths.shape[-1]) < rated,
            ops.square(targets - lengths) / (2 * _USUAL_ERROR),
            smooth_distance(targets, lengths, _BENDS["absolute"]),
        )
    elif name in _BENDS:
        losses = smooth_distance(targets, lengths, _BENDS[name])
    elif name == "margin":
        losses = margin_loss(targets, lengths)
    else:
        both = ops.maximum(ops.stack([lengths, 1 - lengths], axis=-1), _FLOOR)
        losses = distribution_loss(name, ops.stack([targets, 1 - targets], -1), ops.log(both))
    return ops.where(known, losses, 0.0)


def smooth_distance(targets: Tensor, values: Tensor, bend: float) -> Tensor:
    """The absolute error, rounded to a parabola within about `bend` of zero."""
    return ops.sqrt(ops.square(targets - values) + bend**2) - bend


def segmentation_loss(masks: Tensor, logits: Tensor) -> Tensor:
    """Cross-entropy plus soft Dice, which gives a small nodule as much say as a large one."""
    pixels = (1, 2, 3)
    predicted = ops.sigmoid(logits)
    cross_entropy = ops.mean(ops.softplus(logits) - masks * logits, axis=pixels)
    sizes = ops.sum(ops.square(masks) + ops.square(predicted), axis=pixels)
    return cross_entropy + 1 - (2 * ops.sum(masks * predicted, axis=pixels) + 1) / (sizes + 1)
