"""DINOv2's published weights, as the plain matrices that Keras and NumPy both compute with.

They are read from a state dict with the names of Hugging Face's `Dinov2Model`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

PATCH, BLOCKS_A_STAGE, WIDTH, HEADS = 14, 3, 384, 6
# From grey in -1..1 to three channels on ImageNet's scale, which the ResNets take too.
_DEVIATION = np.array([0.229, 0.224, 0.225])
COLOUR_SCALE, COLOUR_OFFSET = 0.5 / _DEVIATION, (0.5 - np.array([0.485, 0.456, 0.406])) / _DEVIATION
_CUBIC = -0.75  # the slope of PyTorch's bicubic kernel

Stored = Callable[[str], np.ndarray]  # a tensor by its name
Dense = list[np.ndarray]  # a kernel and a bias


class Block(NamedTuple):
    """The gains of a block's norms and layer scales are folded into its four matrices."""

    ask: Dense
    answer: Dense
    widen: Dense
    narrow: Dense


def patch_weights(stored: Stored) -> Dense:
    name = "embeddings.patch_embeddings.projection"
    return [stored(f"{name}.weight").transpose(2, 3, 1, 0), stored(f"{name}.bias")]


def block_weights(stored: Stored, block: int) -> Block:
    def part(name: str) -> np.ndarray:
        return stored(f"encoder.layer.{block}.{name}")

    def after_norm(norm: str, *names: str) -> Dense:
        kernel = np.concatenate([part(f"{name}.weight") for name in names]).T
        bias = np.concatenate([part(f"{name}.bias") for name in names])
        return [part(f"{norm}.weight")[:, None] * kernel, part(f"{norm}.bias") @ kernel + bias]

    def before_scale(name: str, scale: str) -> Dense:
        gain = part(f"{scale}.lambda1")
        return [part(f"{name}.weight").T * gain, part(f"{name}.bias") * gain]

    return Block(
        after_norm("norm1", *(f"attention.attention.{x}" for x in ("query", "key", "value"))),
        before_scale("attention.output.dense", "layer_scale1"),
        after_norm("norm2", "mlp.fc1"),
        before_scale("mlp.fc2", "layer_scale2"),
    )


def place_weights(stored: Stored, side: int) -> np.ndarray:
    """The class token, and the position embeddings resampled to a grid of `side`."""
    first, cells = np.split(stored("embeddings.position_embeddings")[0], [1])
    trained = round(len(cells) ** 0.5)
    weights = _bicubic(trained, side)
    grid = np.einsum("yh,hwc->ywc", weights, cells.reshape(trained, trained, -1))
    grid = np.einsum("xw,ywc->yxc", weights, grid).reshape(side * side, -1)
    return np.concatenate([first + stored("embeddings.cls_token")[0], grid]).astype(np.float32)


def _bicubic(source: int, target: int) -> np.ndarray:
    wanted = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(wanted)[:, None] + np.arange(-1, 3)
    away = np.abs(taps - wanted[:, None])
    near = ((_CUBIC + 2) * away - (_CUBIC + 3)) * away**2 + 1
    far = _CUBIC * (((away - 5) * away + 8) * away - 4)
    weights = np.zeros((target, source))
    rows, columns = np.arange(target)[:, None], taps.clip(0, source - 1).astype(int)
    np.add.at(weights, (rows, columns), np.where(away <= 1, near, far))
    return weights
