"""A grid of features [rows, columns, channels] as bytes, with 16, 8 or 4 bits for each value.

Below 16 bits, a value is one of equal steps between its channel's least and greatest in this grid.
That moves scores less than half as much as steps for each position do.
"""

import math

import numpy as np

BITS = (16, 8, 4)  # with 2, a fifth of the shipped model's calls change


def packed_size(shape: tuple[int, ...], bits: int) -> int:
    ends = 0 if bits == 16 else 2 * 2 * shape[-1]
    return ends + math.ceil(math.prod(shape) * bits / 8)


def packed(grid: np.ndarray, bits: int) -> bytes:
    """`grid` is float16."""
    if bits == 16:
        return grid.tobytes()
    values = grid.astype(np.float32)
    ends = low, high = values.min(axis=(0, 1)), values.max(axis=(0, 1))
    shares = (values - low) / np.where(high > low, high - low, 1)
    steps = np.rint(shares * (2**bits - 1)).astype(np.uint8).ravel()
    if bits == 4:
        first, second = np.pad(steps, (0, len(steps) % 2)).reshape(2, -1)
        steps = first << 4 | second
    return np.array(ends, np.float16).tobytes() + steps.tobytes()


def unpacked(content: bytes, shape: tuple[int, ...], bits: int) -> np.ndarray:
    if bits == 16:
        return np.frombuffer(content, np.float16).reshape(shape)
    ends = np.frombuffer(content, np.float16, 2 * shape[-1])
    low, high = ends.astype(np.float32).reshape(2, -1)
    steps: np.ndarray = np.frombuffer(content, np.uint8, offset=ends.nbytes)
    if bits == 4:
        steps = np.concatenate([steps >> 4, steps & 15])[: math.prod(shape)]
    return (steps.reshape(shape) * ((high - low) / (2**bits - 1)) + low).astype(np.float16)
