"""One 2D network as a 3D one. A vessel is round on some planes, and a nodule on all of them."""

import itertools
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from xcaps_keras.core.cores import usable_cores
from xcaps_keras.finder import views
from xcaps_keras.finder.blocks import Block
from xcaps_keras.finder.networks import Network
from xcaps_keras.finder.views import OUTPUT_STEP, POOLED, Scale

NOTHING = -20.0  # the logit where the network was not asked
_CONTEXT = 8  # pixels that a plane holds beyond what is asked about
_MOST_THREADS = 4
_CORE_DROP = 0.6
_EDGE_DROP = 1.25
_FARTHEST = 24  # outputs from a peak to the edge of its region

_UPRIGHT = [(math.cos(angle), math.sin(angle)) for angle in np.arange(4) * math.pi / 4]
_SLANTED = [(math.cos(angle), math.sin(angle)) for angle in np.arange(4) * math.pi / 2]
# The directions of rows and columns on the axial plane, four upright ones and four slanted ones.
_PLANES = np.array(
    [
        [(0, 1, 0), (0, 0, 1)],
        *([(1, 0, 0), (0, sine, cosine)] for cosine, sine in _UPRIGHT),
        *(
            [np.array([1, cosine, -sine]) / math.sqrt(2), (0, sine, cosine)]
            for cosine, sine in _SLANTED
        ),
    ]
)


@dataclass(frozen=True, eq=False)
class Region:
    """Where a network sees one lesion."""

    inside: Block  # bool
    centre: np.ndarray  # a place
    peak: float  # its highest logit
    scale: Scale

    @cached_property
    def places(self) -> np.ndarray:
        return self.inside.places(np.argwhere(self.inside.values))

    @property
    def width_mm(self) -> float:
        return float(np.ptp(self.places[:, 1:], axis=0).max() + self.inside.step)

    def distance_to(self, place: np.ndarray) -> float:
        outside = np.maximum(np.abs(self.places - place) - self.inside.step / 2, 0)
        return float(np.linalg.norm(outside, axis=1).min())


def mark(network: Network, block: Block, asked: np.ndarray, axes: int = 3) -> Block:
    """The mean logit of the axial, coronal and sagittal planes, for every second voxel.

    `asked` is true for the outputs that are needed. With one axis, only axial planes are used.
    """
    total = np.zeros(asked.shape, np.float32)
    per_pool, margin = POOLED // OUTPUT_STEP, _CONTEXT // OUTPUT_STEP

    def answer(axis: int, index: int) -> None:
        for box in ndimage.find_objects(asked.take(index, axis).view(np.uint8)):
            starts = [max(side.start - margin, 0) // per_pool * per_pool for side in box]
            stops = [math.ceil((side.stop + margin) / per_pool) * per_pool for side in box]
            outputs = [slice(*ends) for ends in zip(starts, stops, strict=True)]
            outputs.insert(axis, slice(index, index + 1))
            voxels = tuple(slice(OUTPUT_STEP * s.start, OUTPUT_STEP * s.stop) for s in outputs)
            plane = block.values[voxels].sum(axis, np.int16) // OUTPUT_STEP
            total[tuple(outputs)] += np.expand_dims(network(views.windowed(plane)[None])[0], axis)

    # Each worker of a batch has OMP_NUM_THREADS=1, since the others use the other cores.
    allowed = 1 if axes == 1 or os.environ.get("OMP_NUM_THREADS") == "1" else _MOST_THREADS
    threads = min(usable_cores(), allowed)
    with ThreadPoolExecutor(threads) as pool:
        for axis in range(axes):
            run = pool.map if threads > 1 else map
            list(run(answer, itertools.repeat(axis), range(asked.shape[axis])))
    logits = np.where(asked, total / axes, np.float32(NOTHING))
    return outputs_of(block, logits)


def outputs_of(block: Block, values: np.ndarray | None = None) -> Block:
    """On the grid of a network's outputs for `block`."""
    if values is None:
        values = np.zeros(np.array(block.values.shape) // OUTPUT_STEP, bool)
    return Block(values, block.low + block.step * (OUTPUT_STEP - 1) / 2, block.step * OUTPUT_STEP)


def _output_places(block: Block) -> list[np.ndarray]:
    """Along each axis, shaped to broadcast."""
    outputs = outputs_of(block)
    indices: tuple[np.ndarray, ...] = np.indices(outputs.values.shape, sparse=True)
    return [low + outputs.step * each for low, each in zip(outputs.low, indices, strict=True)]


def within(block: Block, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Which of the outputs for `block` lie between two places."""
    first, second, third = (
        (places >= start) & (places <= stop)
        for places, start, stop in zip(_output_places(block), low, high, strict=True)
    )
    return first & second & third


def on_outputs(mask: Block, block: Block) -> np.ndarray:
    """A coarse mask's value at each of the outputs for `block`."""
    nearest = (
        np.rint((places - low) / mask.step).astype(int).clip(0, size - 1)
        for places, low, size in zip(
            _output_places(block), mask.low, mask.values.shape, strict=True
        )
    )
    return mask.values[tuple(nearest)] > 0


def ball_at(place: np.ndarray, peak: float, scale: Scale) -> Region:
    """For a place where the network sees no region."""
    step = scale.pixel_mm * OUTPUT_STEP
    inside = np.linalg.norm(np.indices((5, 5, 5)) - 2, axis=0) <= 2
    return Region(Block(inside, place - 2 * step, step), place, peak, scale)


def region_at(logits: Block, index: np.ndarray, scale: Scale, edge: float = 0.0) -> Region:
    """The region that an output belongs to, down to the logit `edge` at least.

    Peaks are one lesion's if no valley parts them. Lesions that touch share out their rims.
    """
    low = np.maximum(index - _FARTHEST, 0)
    values = logits.values[tuple(map(slice, low, index + _FARTHEST + 1))]
    peak = tuple(index - low)
    while True:
        cores, _ = ndimage.label(values >= min(values[peak] - _CORE_DROP, scale.core_logit))
        own = np.where(cores == cores[peak], values, -np.inf)
        higher = np.unravel_index(own.argmax(), values.shape)
        if values[higher] <= values[peak]:
            break
        peak = higher
    parts, _ = ndimage.label(values >= min(values[peak] - _EDGE_DROP, edge))
    inside = parts == parts[peak]
    [box] = ndimage.find_objects(inside.view(np.uint8))
    nearest = ndimage.distance_transform_edt((cores * inside)[box] == 0, None, False, True)
    inside[box] &= cores[box][tuple(nearest)] == cores[peak]
    indices, weights = np.argwhere(inside), values[inside] - values[inside].min() + 0.1
    centre = np.average(indices, axis=0, weights=weights)
    if not inside[tuple(np.rint(centre).astype(int))]:
        centre = np.array(peak)
    corner = indices.min(axis=0)
    inside = inside[tuple(map(slice, corner, indices.max(axis=0) + 1))]
    placed = Block(inside, logits.places(low + corner), logits.step)
    return Region(placed, logits.places(low + centre), float(values[peak]), scale)


def regions_in(logits: Block, least: float, scale: Scale, edge: float = 0.0) -> Iterator[Region]:
    """Each region once, from the highest down to a peak of `least`."""
    values = logits.values
    peaks = np.argwhere((values > least) & (values == ndimage.maximum_filter(values, 3)))
    taken = np.zeros(values.shape, bool)
    for index in peaks[np.argsort(-values[tuple(peaks.T)], kind="stable")]:
        if taken[tuple(index)]:
            continue
        region = region_at(logits, index, scale, edge)
        indices = tuple(np.rint((region.places - logits.low) / logits.step).astype(int).T)
        if not taken[indices].any():
            taken[indices] = True
            yield region


def logits_around(
    network: Network, block: Block, place: np.ndarray, scale: Scale, planes: int = len(_PLANES)
) -> np.ndarray:
    """The logit at a place on each of nine planes through it, of which the first is axial."""
    places = place + views.grid(scale.side) * scale.pixel_mm @ _PLANES[:planes, None]
    middle = slice(scale.side // OUTPUT_STEP // 2 - 1, scale.side // OUTPUT_STEP // 2 + 1)
    return network(views.windowed(block.at(places)))[:, middle, middle].mean(axis=(1, 2))
