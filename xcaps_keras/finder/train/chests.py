"""Other chests from the few that there are, which were all scanned with full lungs.

A sick patient often has a large heart and a high diaphragm. The heart and the liver then lie
against the ribs, where a network that has never seen them takes them for masses.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xcaps_keras.finder.train.hosts import Host

_SWELLING_REACH_MM = 140
_PLEURA_MM = 9  # the partial voxels between the cavity and the wall


@dataclass(frozen=True, eq=False)
class Chest:
    """A scan whose organs have slid inside its ribs. With the defaults, nothing has moved."""

    host: Host
    heart: np.ndarray  # a place
    swelling: float = 0.0  # the share by which distances near the heart were shorter in the scan
    rise_mm: float = 0.0  # of the diaphragm
    lung_hu: float = 0.0  # how much denser the lungs are
    pleura_hu: float = 0.0  # what lies between an organ and the wall

    @classmethod
    def drawn(cls, host: Host, random: np.random.Generator) -> Self:
        low, high = host.lung_bounds
        heart = low + (high - low) * random.normal((0.35, 0.38, 0.42), (0.05, 0.08, 0.13))
        if random.random() < 0.45:
            return cls(host, heart)
        swelling, rise_mm, lung_hu = random.uniform(0, (0.6, 70, 170))
        return cls(host, heart, swelling, rise_mm, lung_hu, random.uniform(-80, 40))

    def moved(self, place: np.ndarray) -> np.ndarray:
        """Where a place of the scan has gone."""
        guess = place
        for _ in range(5 if self._has_moved else 0):
            guess = guess + place - self._sources(guess)
        return guess

    def at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Hounsfield units, and the places of the scan that they come from."""
        image = self.host.coarse.at(places)
        if not self._has_moved:
            return image, places
        sources, beyond_mm = self._sources(places), self.host.beyond_cavity.at(places)
        slid = self.host.coarse.at(sources)
        wall = np.where(beyond_mm < _PLEURA_MM, image.clip(slid.clip(max=self.pleura_hu)), image)
        image = slid + (wall - slid) * (beyond_mm / 4).clip(0, 1)
        image += np.interp(image, (-1000, -900, -100), (0, self.lung_hu, 0))
        is_wall = (beyond_mm > 2) & ((slid < -300) | (beyond_mm > _PLEURA_MM))
        return image, np.where(is_wall[..., None], places, sources)

    @property
    def _has_moved(self) -> bool:
        return bool(self.swelling or self.rise_mm)

    def _sources(self, places: np.ndarray) -> np.ndarray:
        offsets = places - self.heart
        nearness = np.exp(-np.square(offsets / _SWELLING_REACH_MM).sum(axis=-1, keepdims=True))
        sources = places - self.swelling * nearness * offsets * (0.4, 1, 1)
        apex = self.host.lung_bounds[1][0]
        sources[..., 0] -= np.interp(places[..., 0], (self.heart[0], apex), (self.rise_mm, 0))
        # The lowest slices are drawn out, since what lies below a scan is taken for lung.
        lowest = np.minimum(places[..., 0], self.host.heights[0] + self.host.coarse.step)
        sources[..., 0] = np.maximum(sources[..., 0], lowest)
        return sources
