"""Knowing one radiograph under two names, even where it was resized or saved again with loss."""

import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.progress import progress
from xcaps_keras.radiographs.data.images import read_radiograph

_MOST_IMAGES, _MOST_BYTES = 10_000, 4 * 2**30  # that are decoded just to be compared
_SIDE = 48
# The outline is much the same in every chest, and the finest detail is lost in resizing.
_WAVES = np.cos(np.pi * np.c_[8:16] * (np.arange(_SIDE) + 0.5) / _SIDE)
_UNSURE_BITS = 8


def are_few(paths: Sequence[str]) -> bool:
    sizes = (Path(path).stat().st_size for path in paths if Path(path).is_file())
    return len(paths) <= _MOST_IMAGES and sum(sizes) <= _MOST_BYTES


def marks_of(paths: Sequence[str], by_pixels: bool = True) -> Iterator[list[int]]:
    """For each image its own mark, then those that a copy of it may have; none if it is blank or
    unreadable. Without `by_pixels`, only a file with the same bytes is known."""

    def marks(path: str) -> list[int]:
        with suppress(InputError, OSError):  # whoever needs that image reports it
            of_pixels = _pixel_marks(read_radiograph(path)) if by_pixels else None
            return [] if of_pixels == [] else [*(of_pixels or ()), _file_mark(Path(path))]
        return []

    with ThreadPoolExecutor() as pool:
        yield from progress(pool.map(marks, paths), "Looking for copies", len(paths), "image")


def _pixel_marks(pixels: np.ndarray) -> list[int]:
    """The signs of 64 waves in the picture. A copy may differ in those that are nearly 0."""
    small = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    waves = (_WAVES @ np.asarray(small) @ _WAVES.T).ravel()
    marks = [int.from_bytes(np.packbits(waves > 0, bitorder="little").tobytes(), "little")]
    for bit in np.argsort(np.abs(waves))[:_UNSURE_BITS].tolist():
        marks += [mark ^ 1 << bit for mark in marks]
    return marks if (np.abs(waves) > 1).mean() > 0.5 else []


def _file_mark(path: Path) -> int:
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(size // 2)
        return size << 32 | zlib.crc32(file.read(16_384))
