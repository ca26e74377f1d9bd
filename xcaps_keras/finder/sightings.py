"""What the two marking networks see: in a whole scan, or at a place in it."""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from xcaps_keras.ct.body import SEARCH_MM
from xcaps_keras.ct.scans import Scan
from xcaps_keras.finder import marking, networks
from xcaps_keras.finder.blocks import Block, bounds_of, resample
from xcaps_keras.finder.froc import MOST_CANDIDATES
from xcaps_keras.finder.lungs import Coverage, find_lungs
from xcaps_keras.finder.marking import Region
from xcaps_keras.finder.views import MASSES, NODULES, POOLED, Scale

_PLAINLY_NONE, _LOWEST_PEAK, _PLAIN_LOGIT = -6.0, -3.0, 1.5
_NEAR_LUNG_MM, _APART_MM = 9, 5
_EDGES = {NODULES: 0.0, MASSES: -1.5}  # smoothing lowers the logit at a mass's edge
_REACHES = {NODULES: (12, 28), MASSES: (28, 28)}  # pixels around a mark, in a first look and a next
_THINNEST_MM = 25
_LUNG_HU = (-970, -500)


@dataclass(frozen=True, eq=False)
class Sighting:
    region: Region
    logit: float

    @property
    def scale(self) -> Scale:
        return self.region.scale


class Markers:
    def __init__(self, folder: Path) -> None:
        self._networks = {each: networks.load_network(folder, each.name) for each in _EDGES}

    def in_scan(self, scan: Scan) -> tuple[list[Sighting], Coverage]:
        """All that each of the two networks sees, however faintly."""
        low, high = bounds_of(scan)
        chest = resample(scan, low, high, MASSES.pixel_mm, POOLED)
        lungs = find_lungs(chest, (low[0], high[0]))
        if lungs.coverage == "none":
            return [], "none"
        steps = round(_NEAR_LUNG_MM / chest.step)
        near = ndimage.binary_dilation(lungs.inside.values, iterations=steps)
        near_lungs = Block(near.view(np.uint8), chest.low, chest.step)
        ends = chest.places(np.argwhere(near))
        first, last = np.clip([ends.min(axis=0) - 8, ends.max(axis=0) + 8], low, high)
        fine = resample(scan, first, last, NODULES.pixel_mm, POOLED)

        # A mass has no air in it, so the whole chest is searched for one.
        regions = self._regions(MASSES, scan, chest, marking.within(chest, low - 3, high + 3))
        masses = [
            _as_mass(chest, each, lungs.inside)
            for each in regions
            if near_lungs.at(each.places).max() > 0.5
        ]
        asked = marking.within(fine, low - 1, high + 1) & marking.on_outputs(near_lungs, fine)
        regions = self._regions(NODULES, scan, fine, asked)
        return masses + [self._as_nodule(scan, fine, each) for each in regions], lungs.coverage

    def near(
        self, scale: Scale, scan: Scan, place: np.ndarray, taken: np.ndarray | None = None
    ) -> Sighting:
        """What a mark means. `taken` are the places of another lesion, which is passed over."""
        centre = place
        for pixels in _REACHES[scale]:
            reach_mm = pixels * scale.pixel_mm
            block, logits = self._around(scale, scan, centre, reach_mm)
            start = _start_of(place, logits, taken)
            region = marking.region_at(logits, start, scale, _EDGES[scale])
            if region.distance_to(place) > SEARCH_MM:  # it climbed to a neighbour
                region = marking.ball_at(logits.places(start), logits.values[tuple(start)], scale)
                break
            is_whole = np.abs(region.places - centre).max() < reach_mm - logits.step
            if is_whole or region.peak < _LOWEST_PEAK:
                break
            centre = region.centre
        return self._as_nodule(scan, block, region) if scale is NODULES else _as_mass(block, region)

    def may_be_mass(self, scan: Scan, place: np.ndarray) -> bool:
        """The axial plane alone rules most masses out, and spares reading a hundred slices."""
        reach = np.array([0, 1, 1]) * MASSES.pixel_mm * MASSES.side / 2
        slab = resample(scan, place - reach, place + reach, MASSES.pixel_mm)
        [axial] = marking.logits_around(self._networks[MASSES], slab, place, MASSES, 1)
        return bool(axial >= _LOWEST_PEAK)

    def _around(
        self, scale: Scale, scan: Scan, centre: np.ndarray, reach_mm: float
    ) -> tuple[Block, Block]:
        """The voxels around a place, and the logits within reach of it."""
        seen_mm = max(reach_mm, scale.pixel_mm * scale.side / 2) + 4
        extent = seen_mm * np.array([len(scan.origins) > 1, 1, 1])
        block = resample(scan, centre - extent, centre + extent, scale.pixel_mm, POOLED)
        first, last = np.clip([centre - reach_mm, centre + reach_mm], *bounds_of(scan))
        asked = marking.within(block, first - scale.pixel_mm, last + scale.pixel_mm)
        return block, self._marked(scale, scan, block, asked)

    def _marked(self, scale: Scale, scan: Scan, block: Block, asked: np.ndarray) -> Block:
        axes = 3 if len(scan.origins) > 1 else 1
        logits = marking.mark(self._networks[scale], block, asked, axes)
        if scale is NODULES:
            return logits
        # A mass is seen over many outputs, if faintly, and a false mark over a few.
        total, weight = (
            ndimage.gaussian_filter(each * np.float32(1), 1)
            for each in (logits.values.clip(_PLAINLY_NONE) * asked, asked)
        )
        return replace(logits, values=np.where(asked, total / weight.clip(1e-6), logits.values))

    def _regions(self, scale: Scale, scan: Scan, block: Block, asked: np.ndarray) -> list[Region]:
        logits = self._marked(scale, scan, block, asked)
        regions = marking.regions_in(logits, _LOWEST_PEAK, scale, _EDGES[scale])
        return list(islice(regions, MOST_CANDIDATES))

    def _as_nodule(self, scan: Scan, block: Block, region: Region) -> Sighting:
        planes = 9 if is_deep(scan) else 1
        logits = marking.logits_around(
            self._networks[NODULES], block, region.centre, NODULES, planes
        )
        # What is no nodule still looks like one on a few planes, so the best third is left out.
        return Sighting(region, float(np.sort(logits)[: planes - planes // 3].mean()))


def is_deep(scan: Scan) -> bool:
    """A patch of a few slices shows too little on the other planes."""
    return bool(np.ptp(scan.heights) >= _THINNEST_MM)


def _start_of(place: np.ndarray, logits: Block, taken: np.ndarray | None) -> np.ndarray:
    """The index of the nearest thing that looks like a lesion, and not of the boldest in reach.

    The logits of what is `taken` are wiped.
    """
    indices = np.argwhere(logits.values != marking.NOTHING)
    places = logits.places(indices)
    if taken is not None:
        distances, _ = KDTree(taken).query(places, distance_upper_bound=_APART_MM)
        logits.values[tuple(indices[np.isfinite(distances)].T)] = marking.NOTHING
    misses = np.linalg.norm(places - place, axis=1) - logits.step
    appeal = logits.values[tuple(indices.T)].clip(max=_PLAIN_LOGIT)
    appeal -= misses.clip(0) * 1.5 / logits.step
    return indices[np.where(misses > SEARCH_MM - 1, -np.inf, appeal).argmax()]


def _as_mass(block: Block, region: Region, lungs: Block | None = None) -> Sighting:
    """The liver and the spleen can look like masses, but have lung only above their middle.

    Without the scan's `lungs`, the edge of some gas in the bowel may pass for lung.
    """
    inside = np.pad(region.inside.values, 2)
    rim = ndimage.binary_dilation(inside, iterations=2) & ~inside
    places = region.inside.places(np.argwhere(rim) - 2)
    densities = block.at(places)
    is_lung = (densities > _LUNG_HU[0]) & (densities < _LUNG_HU[1])
    heights = places[is_lung if lungs is None else is_lung & (lungs.at(places) > 0), 0]
    is_organ = not len(heights) or np.quantile(heights, 0.2) > region.places[:, 0].mean()
    return Sighting(region, min(region.peak, _LOWEST_PEAK) if is_organ else region.peak)
