"""Where a scan's nodules are, whether a mark is one, and its outline."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.special import expit

from xcaps_keras.core.files import PathLike
from xcaps_keras.ct.body import SEARCH_MM, Body, positions_of
from xcaps_keras.ct.scans import Scan
from xcaps_keras.finder import marking, networks
from xcaps_keras.finder.blocks import Block, bounds_of, place_of, point_at, resample
from xcaps_keras.finder.froc import MOST_CANDIDATES
from xcaps_keras.finder.lungs import Coverage, find_lungs
from xcaps_keras.finder.marking import Region
from xcaps_keras.finder.outlining import outline
from xcaps_keras.finder.views import MASSES, NODULES, OUTLINER, POOLED, Scale

_STEEPNESS = 2.0  # log-odds of a score, for each of a network's logits
_PLAINLY_NONE, _LOWEST_PEAK, _PLAIN_LOGIT = -6.0, -3.0, 1.5
_NEAR_LUNG_MM, _APART_MM = 9, 5
_MASS_FROM_MM = 40.0  # of a region, which has a wide rim
_USUAL_OUTPUTS, _WORTH_OF_SIZE = 30, 0.3
_EDGES = {NODULES: 0.0, MASSES: -1.5}  # smoothing lowers the logit at a mass's edge
_THINNEST_MM = 25
_FIRST_REACH, _WIDEST_REACH = 12, 28  # pixels around a mark
_TISSUES_BELOW_HU = {"air": -970, "lung": -400, "fat": -30, "soft tissue": 200}


@dataclass(frozen=True, eq=False)
class Sighting:
    region: Region
    logit: float

    @property
    def scale(self) -> Scale:
        return self.region.scale

    @property
    def worth(self) -> float:
        """Its logit in a search. A speck is seldom a nodule of 3 mm, and matters least if it is."""
        outputs = len(self.region.places) if self.scale is NODULES else _USUAL_OUTPUTS
        return self.logit + _WORTH_OF_SIZE * float(np.log(outputs / _USUAL_OUTPUTS))


@dataclass(frozen=True, eq=False)
class Candidate:
    point: np.ndarray  # LPS mm
    score: float
    sighting: Sighting = field(repr=False)


@dataclass(frozen=True)
class Search:
    candidates: list[Candidate]  # the best first
    lungs: Coverage


@dataclass(frozen=True, eq=False)
class Verdict:
    body: Body | None
    p_nodule: float
    doubt: str | None  # why it looks like no nodule, as a sentence


class Finder:
    """Several threads may use one at once."""

    threshold = 0.5
    weak_threshold = 0.1

    def __init__(self, folder: Path, card: networks.Card) -> None:
        self.folder, self.performance, self._levels = folder, card.performance, card.levels
        self._networks = {name: networks.load_network(folder, name) for name in networks.SHAPES}

    @staticmethod
    def load(run: PathLike | None = None) -> "Finder":
        """The shipped finder, or a folder that `xcaps train-finder` wrote."""
        folder = networks.SHIPPED_FINDER if run is None else Path(run).expanduser()
        card = folder / networks.CARD_FILE
        return _loaded(folder, card.is_file() and card.stat().st_mtime_ns)

    def search(self, scan: Scan) -> Search:
        sightings, lungs = self.sightings(scan)
        return Search(self._merged(scan, sightings), lungs)

    def sightings(self, scan: Scan) -> tuple[list[Sighting], Coverage]:
        """All that each of the two networks sees in a scan, however faintly."""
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
            _as_mass(chest, region)
            for region in regions
            if near_lungs.at(region.places).max() > 0.5
        ]
        asked = marking.within(fine, low - 1, high + 1) & marking.on_outputs(near_lungs, fine)
        regions = self._regions(NODULES, scan, fine, asked)
        nodules = [self._judged(scan, fine, region) for region in regions]
        return masses + nodules, lungs.coverage

    def examine_candidate(self, scan: Scan, candidate: Candidate) -> Verdict:
        body = outline(self._networks[OUTLINER], scan, candidate.sighting.region)
        return _verdict(scan, candidate.point, body, candidate.score)

    def examine(self, scan: Scan, point: np.ndarray, body: Body | None = None) -> Verdict:
        """Outline and judge what lies at an LPS point. `body` is the user's own outline."""
        place = place_of(point if body is None else scan.point_of(body.centre), scan)
        if body is not None:
            return _verdict(scan, point, body, self.sight(scan, place)[1])
        body, p_nodule = self._at(scan, place)
        if body is not None and body.distance_to(point, scan) > SEARCH_MM:
            # A bolder neighbour has drawn the region to itself.
            body, p_nodule = self._at(scan, place, _places_of(body, scan))
        return _verdict(scan, point, body, p_nodule)

    def _at(
        self, scan: Scan, place: np.ndarray, taken: np.ndarray | None = None
    ) -> tuple[Body | None, float]:
        sighting, p_nodule = self.sight(scan, place, taken)
        is_seen = p_nodule >= self.weak_threshold
        region = sighting.region if is_seen else marking.ball_at(place, marking.NOTHING, NODULES)
        return outline(self._networks[OUTLINER], scan, region), p_nodule

    def sight(
        self, scan: Scan, place: np.ndarray, taken: np.ndarray | None = None
    ) -> tuple[Sighting, float]:
        """The lesion that a mark means, and the probability that it is one.

        `taken` are the places of another lesion, which is passed over.
        """
        use = "mark" if _is_deep(scan) else "one_slice"
        nodule = self.near(NODULES, scan, place, taken)
        p_nodule = self._score(nodule, use)
        # The axial plane alone rules most masses out, and spares reading a hundred slices.
        reach = np.array([0, 1, 1]) * MASSES.pixel_mm * MASSES.side / 2
        slab = resample(scan, place - reach, place + reach, MASSES.pixel_mm)
        [axial] = marking.logits_around(self._networks[MASSES.name], slab, place, MASSES, 1)
        if axial < _LOWEST_PEAK:
            return nodule, p_nodule
        mass = self.near(MASSES, scan, place, taken)
        p_mass = self._score(mass, use)
        is_mass = p_nodule < 0.5 <= p_mass or self._is_mass(mass, p_nodule)
        return mass if is_mass else nodule, max(p_mass, p_nodule)

    def _marked(self, scale: Scale, scan: Scan, block: Block, asked: np.ndarray) -> Block:
        axes = 3 if len(scan.origins) > 1 else 1
        logits = marking.mark(self._networks[scale.name], block, asked, axes)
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
        return list(
            islice(marking.regions_in(logits, _LOWEST_PEAK, scale, _EDGES[scale]), MOST_CANDIDATES)
        )

    def _judged(self, scan: Scan, block: Block, region: Region) -> Sighting:
        network, planes = self._networks[NODULES.name], 9 if _is_deep(scan) else 1
        logits = marking.logits_around(network, block, region.centre, NODULES, planes)
        # What is no nodule still looks like one on a few planes, so the best third is left out.
        return Sighting(region, float(np.sort(logits)[: planes - planes // 3].mean()))

    def near(
        self, scale: Scale, scan: Scan, place: np.ndarray, taken: np.ndarray | None = None
    ) -> Sighting:
        """It looks again, more widely, while the region runs out of what it has seen."""
        low, high = bounds_of(scan)
        centre, reaches = place, (_FIRST_REACH, _WIDEST_REACH)
        for reach_mm in scale.pixel_mm * np.array(reaches if scale is NODULES else reaches[1:] * 2):
            seen_mm = max(reach_mm, scale.pixel_mm * scale.side / 2) + 4
            extent = seen_mm * np.array([len(scan.origins) > 1, 1, 1])
            block = resample(scan, centre - extent, centre + extent, scale.pixel_mm, POOLED)
            box = np.clip([centre - reach_mm, centre + reach_mm], low, high)
            asked = marking.within(block, box[0] - scale.pixel_mm, box[1] + scale.pixel_mm)
            logits = self._marked(scale, scan, block, asked)
            indices = np.argwhere(asked)
            if taken is not None:
                distances, _ = KDTree(taken).query(
                    logits.places(indices), distance_upper_bound=_APART_MM
                )
                logits.values[tuple(indices[np.isfinite(distances)].T)] = marking.NOTHING
            misses = np.linalg.norm(logits.places(indices) - place, axis=1) - logits.step
            # The nearest thing that looks like a lesion at all, and not the boldest one in reach.
            worth = logits.values[asked].clip(max=_PLAIN_LOGIT) - misses.clip(0) * 1.5 / logits.step
            worth[misses > SEARCH_MM - 1] = -np.inf
            start = indices[worth.argmax()]
            region = marking.region_at(logits, start, scale, _EDGES[scale])
            if region.distance_to(place) > SEARCH_MM:  # it climbed to a neighbour
                region = marking.ball_at(logits.places(start), logits.values[tuple(start)], scale)
                break
            if (
                region.peak < _LOWEST_PEAK
                or np.abs(region.places - centre).max() < reach_mm - logits.step
            ):
                break
            centre = region.centre
        return self._judged(scan, block, region) if scale is NODULES else _as_mass(block, region)

    def _score(self, sighting: Sighting, use: str) -> float:
        level = getattr(self._levels[sighting.scale.name], use)
        logit = sighting.worth if use == "search" else sighting.logit
        return round(float(expit(_STEEPNESS * (logit - level))), 4)

    def _is_mass(self, mass: Sighting, p_nodule: float) -> bool:
        """Of a large lesion, the nodules' network sees only parts."""
        score = self._score(mass, "search")
        return score >= 0.5 and (mass.region.width_mm >= _MASS_FROM_MM or score > p_nodule)

    def _merged(self, scan: Scan, sightings: list[Sighting]) -> list[Candidate]:
        """A lesion that both networks see is one candidate, with the higher of their scores."""
        nodules = [each for each in sightings if each.scale is NODULES]
        scores = {each: self._score(each, "search") for each in nodules}
        for mass in (each for each in sightings if each.scale is MASSES):
            held = [
                each
                for each in nodules
                if each in scores and not mass.region.distance_to(each.region.centre)
            ]
            best = max(held, key=scores.__getitem__, default=None)
            score = self._score(mass, "search")
            if best is None or self._is_mass(mass, scores[best]):
                scores[mass] = max([score, *map(scores.pop, held)])
            else:
                scores[best] = max(scores[best], score)
        ranked = sorted(scores, key=lambda each: (-scores[each], -each.logit))[:MOST_CANDIDATES]
        return [
            Candidate(point_at(each.region.centre, scan), scores[each], each) for each in ranked
        ]


@lru_cache(maxsize=2)
def _loaded(folder: Path, written: int) -> Finder:
    return Finder(folder, networks.read_card(folder))


def _is_deep(scan: Scan) -> bool:
    """A patch of a few slices shows too little on the other planes."""
    return bool(np.ptp(scan.heights) >= _THINNEST_MM)


def _as_mass(block: Block, region: Region) -> Sighting:
    """The liver and the spleen can look like masses, but have lung only above their middle."""
    inside = np.pad(region.inside.values, 2)
    rim = ndimage.binary_dilation(inside, iterations=2) & ~inside
    places = region.inside.places(np.argwhere(rim) - 2)
    densities = block.at(places)
    heights = places[(densities > _TISSUES_BELOW_HU["air"]) & (densities < -500), 0]
    is_organ = not len(heights) or np.quantile(heights, 0.2) > region.places[:, 0].mean()
    return Sighting(region, min(region.peak, _LOWEST_PEAK) if is_organ else region.peak)


def _places_of(body: Body, scan: Scan) -> np.ndarray:
    points = [positions_of(scan, index, pixels) for index, pixels in body.sections.items()]
    return place_of(np.vstack(points), scan)


def _verdict(scan: Scan, point: np.ndarray, body: Body | None, p_nodule: float) -> Verdict:
    if p_nodule >= 0.5:
        return Verdict(body, p_nodule, None)
    if body is not None:
        doubt = "This is probably no nodule: it looks more like a vessel, a scar or normal anatomy."
        return Verdict(body, p_nodule, doubt)
    density = float(np.median(scan.patch(scan.voxel_at(point), 1.5)))
    below = (name for name, limit in _TISSUES_BELOW_HU.items() if density < limit)
    tissue = next(below, "bone or contrast")
    doubt = f"Nothing like a nodule is at this point: it looks like {tissue} ({density:.0f} HU)."
    return Verdict(None, p_nodule, doubt)
