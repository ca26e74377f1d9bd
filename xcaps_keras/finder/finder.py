"""Where a scan's nodules are, whether a mark is one, and its outline."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.special import expit

from xcaps_keras.core.files import PathLike
from xcaps_keras.ct.body import SEARCH_MM, Body, positions_of
from xcaps_keras.ct.scans import Scan
from xcaps_keras.finder import marking, networks
from xcaps_keras.finder.blocks import place_of, point_at
from xcaps_keras.finder.froc import MOST_CANDIDATES
from xcaps_keras.finder.lungs import Coverage
from xcaps_keras.finder.outlining import outline
from xcaps_keras.finder.sightings import Markers, Sighting, is_deep
from xcaps_keras.finder.views import MASSES, NODULES, OUTLINER

_STEEPNESS = 2.0  # log-odds of a score, for each of a network's logits
_MASS_FROM_MM = 40.0  # of a region, which has a wide rim
_TISSUES_BELOW_HU = {"air": -970, "lung": -400, "fat": -30, "soft tissue": 200}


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
        self._markers, self._outliner = Markers(folder), networks.load_network(folder, OUTLINER)

    @staticmethod
    def load(run: PathLike | None = None) -> "Finder":
        """The shipped finder, or a folder that `xcaps train-finder` wrote."""
        folder = networks.SHIPPED_FINDER if run is None else Path(run).expanduser()
        card = folder / networks.CARD_FILE
        return _loaded(folder, card.is_file() and card.stat().st_mtime_ns)

    def search(self, scan: Scan) -> Search:
        sightings, lungs = self._markers.in_scan(scan)
        return Search(self._merged(scan, sightings), lungs)

    def examine_candidate(self, scan: Scan, candidate: Candidate) -> Verdict:
        body = outline(self._outliner, scan, candidate.sighting.region)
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
        return outline(self._outliner, scan, region), p_nodule

    def sight(
        self, scan: Scan, place: np.ndarray, taken: np.ndarray | None = None
    ) -> tuple[Sighting, float]:
        """The lesion that a mark means, and the probability that it is one.

        `taken` are the places of another lesion, which is passed over.
        """
        use = "mark" if is_deep(scan) else "one_slice"
        nodule = self._markers.near(NODULES, scan, place, taken)
        p_nodule = self._score(nodule, use)
        if not self._markers.may_be_mass(scan, place):
            return nodule, p_nodule
        mass = self._markers.near(MASSES, scan, place, taken)
        p_mass = self._score(mass, use)
        is_mass = p_nodule < 0.5 <= p_mass or self._is_mass(mass, p_nodule)
        return mass if is_mass else nodule, max(p_mass, p_nodule)

    def _score(self, sighting: Sighting, use: str) -> float:
        level = getattr(self._levels[sighting.scale.name], use)
        return round(float(expit(_STEEPNESS * (sighting.logit - level))), 4)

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
