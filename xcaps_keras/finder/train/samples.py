"""What all three networks' training samples are drawn from, and the draws that they share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from xcaps_keras.finder import views
from xcaps_keras.finder.train.hosts import Host
from xcaps_keras.finder.train.lesions import Lesion
from xcaps_keras.finder.train.pasting import Kind, Paste

Sample = tuple[np.ndarray, np.ndarray]  # a network's input, and its target
Random = np.random.Generator


class Spot(NamedTuple):
    lesion: Lesion
    slice: int
    pixel: np.ndarray


@dataclass(frozen=True, eq=False)
class Material:
    lesions: Sequence[Lesion]
    hosts: Sequence[Host]
    mistakes: Sequence[Spot] = ()  # a network's false marks beside the lesions

    def lesion(self, random: Random, kind: Kind = "real") -> Lesion:
        return self.lesions[int(np.searchsorted(self._chances[kind], random.random()))]

    def host(self, random: Random) -> Host:
        return self.hosts[int(random.integers(len(self.hosts)))]

    @cached_property
    def _chances(self) -> dict[Kind, np.ndarray]:
        """Cumulative. The rare kinds are made common, and only large nodules are enlarged."""
        readers, textures, widths, slices = np.transpose(
            [(e.readers, e.texture, e.width_mm, np.count_nonzero(e.areas)) for e in self.lesions]
        )
        rarity = np.where(textures <= 3.5, 1.5, 1) * np.where(widths > 12, 2, 1)
        is_large = (widths >= 9) & (slices >= 4) & (readers >= 2)
        chances: dict[Kind, np.ndarray] = {
            "real": 2 ** np.minimum(readers, 3) * rarity,
            "faint": is_large * np.where(textures <= 3.5, 4, 1) + 1e-9,
            "mass": is_large * (textures > 3.5) * widths + 1e-9,
        }
        return {kind: np.cumsum(each) / np.cumsum(each)[-1] for kind, each in chances.items()}


def nodule_paste(material: Material, centre: np.ndarray, random: Random) -> Paste:
    kind: Kind = random.choice(("real", "faint", "mass"), p=(0.68, 0.24, 0.08))
    lesion = material.lesion(random, kind)
    least, most = {"faint": (8.0, 36.0), "mass": (14.0, 45.0)}.get(kind, (0.0, 0.0))
    if kind == "real":
        least, most = max(0.8 * lesion.width_mm, 3.5), max(1.5 * lesion.width_mm, 3.5)
    return Paste.drawn(lesion, centre, _between(least, most, random), kind, random)


def speck_paste(material: Material, centre: np.ndarray, random: Random) -> Paste:
    """Too small to be a nodule. Most lungs have some, and no reader outlines them."""
    return Paste.drawn(material.lesion(random), centre, random.uniform(1.5, 2.7), "real", random)


def hilar_paste(material: Material, host: Host, random: Random) -> Paste:
    """A central cancer: as dense as the vessels that it grows round, with collapsed lung behind."""
    centre = one_of((host.by_hila, host.by_walls), (0.999, 0.001), random)
    outward = np.sign(centre[2] - host.midline)
    centre[2] += outward * random.uniform(0, 18)
    paste = Paste.drawn(
        material.lesion(random, "mass"), centre, _between(35, 100, random), "mass", random
    )
    along = random.normal((0, 0.2, 0.6 * outward), (0.6, 0.7, 0.3))
    axes, upper = np.linalg.qr(np.column_stack([along, random.normal(size=(3, 2))]))
    sizes = (
        np.sign(upper[0, 0]) * random.uniform(45, 130),
        random.uniform(15, 50),
        random.uniform(8, 24),
    )
    return replace(
        paste,
        evenness=1.0,
        tissue_hu=random.normal(38, 10),
        invasion_mm=random.uniform(4, 22),
        core=random.uniform(0.15, 0.42),
        collapse=axes / sizes if random.random() < 0.7 else None,
    )


def mass_paste(material: Material, host: Host, random: Random) -> Paste:
    """Many lie on the mediastinum, where a mass is most like an organ."""
    places = host.in_lungs, host.by_walls, host.on_vessels, host.by_mediastinum
    centre = one_of(places, (0.33, 0.2, 0.12, 0.35), random)
    if random.random() < 0.33:
        lesion, width_mm = material.lesion(random, "faint"), _between(18, 48, random)
        return Paste.drawn(lesion, centre, width_mm, "faint", random)
    width_mm = _between(30, 180, random)
    if random.random() < 0.35:  # so that some rise from the wall, broad and flat
        tried = centre + random.normal(0, 0.17 * width_mm, (3, 3))
        centre = tried[np.abs(host.outside.at(tried) - 0.15 * width_mm).argmin()]
    paste = Paste.drawn(material.lesion(random, "mass"), centre, width_mm, "mass", random)
    # With the lung that collapses behind it, a mass is seldom round.
    squeeze = np.exp(np.abs(random.normal(0, (0.1, 0.2, 0.4))))
    return replace(paste, to_matte=squeeze[:, None] * paste.to_matte)


def marking_target(
    outline: np.ndarray, unsure: np.ndarray, *, rim: bool, weight: float, easing: float
) -> np.ndarray:
    """[row, column, 2]: the weight of each output as a lesion, and as none.

    A large lesion has more say than a small one, but by `easing` less than its area would give it.
    With `rim`, the outputs around a lesion count as neither.
    """
    shares = views.halved(outline.astype(np.float32))
    inside = shares >= max(shares.max() / 2, 0.25)
    near = (shares > 0) | (views.halved(unsure.astype(np.float32)) > 0)
    near = ndimage.binary_dilation(near) if rim else near
    return np.stack([inside * weight * 3 / max(inside.sum(), 1) ** easing, ~near], -1)


def random_warp(random: Random, stretch: float) -> np.ndarray:
    angle, flip = random.uniform(0, math.tau), random.choice((-1, 1))
    cosine, sine = math.cos(angle), math.sin(angle)
    zooms = np.exp(random.normal(0, stretch) + random.normal(0, stretch / 2, (2, 1)))
    return zooms * [[cosine, -sine * flip], [sine, cosine * flip]]


def one_of(groups: Sequence[np.ndarray], shares: Sequence[float], random: Random) -> np.ndarray:
    chances = np.multiply(shares, [len(group) > 0 for group in groups])
    return random.choice(
        groups[random.choice(len(groups), p=chances / chances.sum())]
    ) + random.uniform(-1.5, 1.5, 3)


def _between(least: float, most: float, random: Random) -> float:
    return least * (most / least) ** random.random()
