"""Where a half-trained network is most wrong, so that the rest of its training looks there."""

from dataclasses import replace
from itertools import islice

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from xcaps_keras.core.progress import progress
from xcaps_keras.finder import marking, views
from xcaps_keras.finder.blocks import Block, interpolated
from xcaps_keras.finder.networks import Network
from xcaps_keras.finder.train.hosts import Host
from xcaps_keras.finder.train.lesions import Lesion
from xcaps_keras.finder.train.samples import Material, Spot
from xcaps_keras.finder.views import MASSES, NODULES, POOLED, Scale

_MISTAKES_A_SCAN = {NODULES: 150, MASSES: 30}
_MISTAKES_A_NODULE, _SLICES_A_NODULE = 1, 4
_CLEAR_MM = 4.0  # from anything that a reader outlined
_NEAR_LUNG_MM = {NODULES: 6, MASSES: 60}


def with_mistakes(material: Material, network: Network, scale: Scale) -> Material:
    """The mistakes of earlier rounds stay, or the network would make them again."""
    hosts = [
        replace(host, mistakes=np.vstack([host.mistakes, _in_scan(host, network, scale)]))
        for host in progress(material.hosts, "Finding false marks", unit="scan")
    ]
    if scale is MASSES:
        return replace(material, hosts=hosts)
    lesions = progress(material.lesions, "Finding false marks", unit="nodule")
    found = [each for lesion in lesions for each in _around(lesion, network)]
    worst = sorted(found, key=lambda each: -each[0])[: _MISTAKES_A_NODULE * len(material.lesions)]
    mistakes = [*material.mistakes, *(spot for _, spot in worst)]
    return replace(material, hosts=hosts, mistakes=mistakes)


def _in_scan(host: Host, network: Network, scale: Scale) -> np.ndarray:
    block = host.fine if scale is NODULES else host.coarse
    whole = tuple(slice(size // POOLED * POOLED) for size in block.values.shape)
    block = Block(block.values[whole], block.low, block.step)
    near = replace(host.outside, values=host.outside.values < _NEAR_LUNG_MM[scale])
    logits = marking.mark(network, block, marking.on_outputs(near, block))
    regions = islice(
        marking.regions_in(logits, marking.NOTHING / 2, scale), _MISTAKES_A_SCAN[scale]
    )
    centres = np.reshape([region.centre for region in regions], (-1, 3))
    marks = np.vstack([host.nodules, host.unsure])
    return centres[(cdist(centres, marks[:, :3]) > 1.5 * marks[:, 3]).all(axis=1)]


def _around(lesion: Lesion, network: Network) -> list[tuple[float, Spot]]:
    """The highest logit away from any outline, on a few slices."""
    sides = np.multiply(lesion.image.shape[1:], lesion.spacing) // POOLED * POOLED
    if not sides.all():
        return []
    pixels = np.moveaxis(np.indices(sides.astype(int)), 0, -1) / lesion.spacing
    outputs = pixels[::2, ::2]
    outlined = np.asarray(lesion.votes.any(axis=0) | lesion.others.any(axis=0), np.float32)
    distances = ndimage.distance_transform_edt(interpolated(outlined, pixels) == 0)[::2, ::2]
    is_clear = np.pad(distances[2:-2, 2:-2] > _CLEAR_MM, 2)
    slices = np.unique(np.linspace(0, len(lesion.image) - 1, _SLICES_A_NODULE).astype(int))
    images = np.array([interpolated(lesion.image[index], pixels) for index in slices])
    logits = np.where(is_clear, network(views.windowed(images)), marking.NOTHING)
    return [
        (float(plane.max()), Spot(lesion, int(index), outputs.reshape(-1, 2)[plane.argmax()]))
        for index, plane in zip(slices, logits, strict=True)
    ]
