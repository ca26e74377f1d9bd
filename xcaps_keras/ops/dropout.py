"""Dropout from draws that come with each sample."""

from keras import ops

from xcaps_keras.ops.squash import Tensor


def dropout_factors(draws: Tensor, rate: float, spared: tuple[int, int]) -> Tensor:
    """Factors [n, 1, 1, channels] that are 0 where `draws` [n, count] in 0..1 are under `rate`.

    `spared` counts the channels before and after those, which are left as they are.
    """
    kept = ops.cast(draws >= rate, "float32") / (1 - rate)
    return ops.pad(kept, [(0, 0), spared], constant_values=1)[:, None, None]
