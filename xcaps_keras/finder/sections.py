"""Asking the outliner for a nodule's section on one slice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import ndimage
from scipy.special import expit

from xcaps_keras.core.schema import AIR_HU, DENSEST_HU
from xcaps_keras.ct.body import middle_of
from xcaps_keras.ct.measures import width_mm
from xcaps_keras.ct.scans import Scan, Voxel
from xcaps_keras.finder.networks import Network
from xcaps_keras.finder.plausibility import AERATED_BELOW_HU
from xcaps_keras.finder.views import FIRST_FIELD_MM, View, clicked, continued, field_for

_LEAST_LUNG = 0.15  # of a first view; with less, the point may be deep in a mass
_WIDEST_FIELD_MM = 256.0
_FIELD_STEP = 2**0.25
_MOST_LOOKS = 5
_RANGE_HU = int(AIR_HU), int(DENSEST_HU)  # whole, so that a slice is not made floats to clip it
_TOUCHING = np.ones((3, 3))


@dataclass(frozen=True, eq=False)
class Section:
    slice: int
    pixels: np.ndarray  # [n, 2], rows and columns
    area_mm2: float  # weighted by the outliner's certainty, so that slices seldom tie
    width_mm: float

    @cached_property
    def centre(self) -> Voxel:
        return Voxel(self.slice, *middle_of(self.pixels))


class Outliner:
    """The outlining network, on the slices of one scan."""

    def __init__(self, network: Network, scan: Scan) -> None:
        self._network, self.scan = network, scan
        self._slice = cache(lambda index: scan.read_slice(index).clip(*_RANGE_HU))
        self._seen: dict[tuple[Voxel, float], Section | None] = {}

    def at(self, voxels: Sequence[Voxel]) -> list[Section | None]:
        """The section at, or else near, each voxel."""
        return self._look([(voxel, self._first_field(voxel)) for voxel in voxels])

    def from_afar(self, section: Section) -> Section | None:
        """The section at another's middle, in a field twice as wide as a first look."""
        return self._look([(section.centre, 2 * self._first_field(section.centre))])[0]

    def settled(self, sections: Sequence[Section]) -> list[Section]:
        """Each section, seen again from its own middle until that changes nothing."""
        trails = [[section] for section in sections]
        for _ in range(_MOST_LOOKS):
            asked = [(trail[-1].centre, _field(trail[-1].width_mm)) for trail in trails]
            for trail, section in zip(trails, self._look(asked), strict=True):
                trail.append(section or trail[-1])
        # A trail may end in a loop. Its largest section is the same wherever it was entered.
        return [max(trail[-2:], key=lambda section: section.area_mm2) for trail in trails]

    def following(
        self, steps: Sequence[tuple[Section, int]], widest_mm: float
    ) -> list[Section | None]:
        """How each section goes on in the slice that is given with it."""
        views, inputs = [], []
        for before, index in steps:
            outline = np.zeros(self.scan.shape, bool)
            outline[tuple(before.pixels.T)] = True
            gap_mm = abs(self.scan.heights[index] - self.scan.heights[before.slice])
            views.append(View(before.centre[1:], self.scan.spacing, _field(widest_mm)))
            images = self._slice(index), self._slice(before.slice)
            inputs.append(continued(views[-1], *images, outline, gap_mm))
        answers = zip(steps, views, self._network(np.array(inputs)), strict=True)
        return [
            self._section(index, view, logits, before.pixels, must_touch=True)
            for (before, index), view, logits in answers
        ]

    def _first_field(self, voxel: Voxel) -> float:
        for field_mm in FIRST_FIELD_MM * np.array([1, 2, 4]):
            view = View(voxel[1:], self.scan.spacing, field_mm)
            if np.mean(view.cut(self._slice(voxel.slice)) < AERATED_BELOW_HU) >= _LEAST_LUNG:
                return float(field_mm)
        return FIRST_FIELD_MM

    def _look(self, asked: Sequence[tuple[Voxel, float]]) -> list[Section | None]:
        if new := [each for each in dict.fromkeys(asked) if each not in self._seen]:
            views = {each: View(each[0][1:], self.scan.spacing, each[1]) for each in new}
            inputs = [clicked(view, self._slice(voxel.slice)) for (voxel, _), view in views.items()]
            for each, logits in zip(new, self._network(np.array(inputs)), strict=True):
                click = np.array([each[0][1:]])
                self._seen[each] = self._section(each[0].slice, views[each], logits, click)
        return [self._seen[each] for each in asked]

    def _section(
        self, index: int, view: View, logits: np.ndarray, near: np.ndarray, must_touch: bool = False
    ) -> Section | None:
        """The outlined parts that touch the pixels `near`, or else the nearest part."""
        shares, corner = view.paste(expit(logits[..., 0]), self.scan.shape)
        parts, count = ndimage.label(shares >= 0.5, _TOUCHING)
        if not count:
            return None
        marked = np.zeros(shares.shape, bool)
        marked[tuple(np.clip(near - corner, 0, np.subtract(shares.shape, 1)).T)] = True
        if must_touch:
            touched = np.zeros(count + 1, bool)
            touched[parts[ndimage.binary_dilation(marked, _TOUCHING)]] = True
            inside = touched[parts] & (parts > 0)
        elif count == 1:
            inside = parts > 0
        else:
            outlined = np.argwhere(parts)
            nearest = np.linalg.norm(outlined + corner - near[0], axis=1).argmin()
            inside = parts == parts[tuple(outlined[nearest])]
        if not inside.any():
            return None
        pixels = np.argwhere(inside) + corner
        area = shares[ndimage.binary_dilation(inside)].sum() * math.prod(self.scan.spacing)
        return Section(index, pixels, float(area), width_mm(pixels, self.scan.spacing))


def _field(width_mm: float) -> float:
    """In coarse steps, so that looks from nearby points end as the very same look."""
    steps = round(math.log(field_for(width_mm) / FIRST_FIELD_MM, _FIELD_STEP))
    return min(FIRST_FIELD_MM * _FIELD_STEP**steps, _WIDEST_FIELD_MM)
