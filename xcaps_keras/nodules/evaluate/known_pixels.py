"""Digests by which a nodule's pixels are known again under another name.

A digest survives cropping, flipping, an offset and another file format, but not resampling.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.candidates import COORDINATES
from xcaps_keras.ct.scans import Scan
from xcaps_keras.nodules.outcomes.candidates import CandidateTable
from xcaps_keras.nodules.outcomes.predictions import OutcomeTable

_SIDE = 5
_PIXELS_AWAY, _SLICES_AWAY, _REACH_MM = 6, 8, 10.0
_FEWEST_VALUES = 12  # a flatter square could be anyone's
_POWERS = np.cumprod(np.full(_SIDE**2, 1_099_511_628_211, np.uint64))  # of a prime, modulo 2**64


def nodule_digests(table: OutcomeTable, nodules: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    """A `Pixels`. What can't be read is passed over, since scoring reports it."""
    if not isinstance(table, CandidateTable):
        images = replace(table, readings=table.readings.assign(mask=""))  # which reads sooner
        for nodule in nodules if table.has_pixels else ():
            with suppress(InputError):
                yield nodule, square_digests(images.patch(nodule).image)
        return
    asked = table.candidates[table.candidates["nodule"].isin(nodules)]
    for series, rows in asked.groupby("seriesuid"):
        with suppress(InputError):
            scan = table.folder.read(str(series))
            for nodule, point in zip(rows["nodule"], rows[COORDINATES].to_numpy(), strict=True):
                with suppress(InputError):
                    yield nodule, square_digests(_around(scan, point))


def _around(scan: Scan, point: np.ndarray) -> np.ndarray:
    at = scan.voxel_at(point)
    near = (at.slice + np.arange(-_SLICES_AWAY, _SLICES_AWAY + 1)).clip(0, len(scan.origins) - 1)
    return np.stack([scan.patch(at._replace(slice=index), _REACH_MM) for index in near.tolist()])


def square_digests(image: np.ndarray) -> list[int]:
    """Of the small squares near the centre of `image` [slice, row, column], the central first."""
    furthest = (_SLICES_AWAY, *[_PIXELS_AWAY + _SIDE // 2] * 2)
    reach = np.minimum(furthest, (np.array(image.shape) - 1) // 2)
    if reach[1:].min() < _SIDE // 2:
        return []
    near = tuple(slice(n // 2 - r, n // 2 + r + 1) for n, r in zip(image.shape, reach, strict=True))
    squares = sliding_window_view(np.rint(image[near]), (_SIDE, _SIDE), axis=(1, 2))
    values = np.sort(squares.reshape(-1, _SIDE**2))
    values = np.roll(values, -(len(values) // 2), axis=0)
    values = values[(np.diff(values) > 0).sum(axis=1) >= _FEWEST_VALUES]
    # 53 bits, which any reader of JSON keeps whole.
    return (((values - values[:, :1]).astype(np.uint64) @ _POWERS) >> np.uint64(11)).tolist()
