"""Each network's training samples, drawn at random from nodules and whole scans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from xcaps_keras.finder import views
from xcaps_keras.finder.blocks import interpolated
from xcaps_keras.finder.train.hosts import Host
from xcaps_keras.finder.train.lesions import Lesion
from xcaps_keras.finder.train.pasting import Kind, Paste
from xcaps_keras.finder.train.scanners import reformatted, rescanned
from xcaps_keras.finder.views import MASSES, NODULES, View

Sample = tuple[np.ndarray, np.ndarray]  # a network's input, and its target
Random = np.random.Generator
_SMALLEST_CORE_MM2 = 50  # a smaller or thinner section is left to the other network
_PLAIN_HU_MM2 = 4500  # a half-dense section of 4 mm, or one of 8 mm that is 100 HU denser
_UP = np.array([1.0, 0, 0])
_NODULE_GRID, _MASS_GRID = views.grid(NODULES.side), views.grid(MASSES.side)
_BENDS = ndimage.zoom(np.eye(6), (MASSES.side / 6, 1), order=2)
_UPRIGHT_PLANES = np.array([[(0, 1, 0), (0, 0, 1)], [(1, 0, 0), (0, 0, 1)], [(1, 0, 0), (0, 1, 0)]])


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
        return self.lesions[np.searchsorted(self._chances[kind], random.random())]

    def host(self, random: Random) -> Host:
        return self.hosts[random.integers(len(self.hosts))]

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


def draw_nodule(material: Material, random: Random) -> Sample:
    draw = _real_slice if random.random() < 0.55 else _plane_of_a_scan
    image, outline, unsure, weight = draw(material, random)
    return views.windowed(image), _target(outline, unsure, weight, rim=1)


def _real_slice(material: Material, random: Random) -> tuple[np.ndarray, ...]:
    lesion = material.lesion(random)
    index = random.choice(len(lesion.areas), p=lesion.areas**2 / np.sum(lesion.areas**2))
    centre = lesion.middle[1:]
    if material.mistakes and random.random() < 0.3:
        lesion, index, centre = material.mistakes[random.integers(len(material.mistakes))]
    offsets = (_NODULE_GRID + random.uniform(-20, 20, 2)) @ _warp(random, 0.15)
    depth = int(random.choice((1, 1, 1, 2.5, 5)) / lesion.steps[0]) // 2
    depth = min(depth, index, len(lesion.image) - 1 - index)
    thick = lesion.image[index - depth : index + depth + 1].mean(axis=0, dtype=np.float32)
    marks = 2 * (2 * lesion.votes[index] >= lesion.readers).view(np.uint8)
    marks |= (lesion.votes[index] > 0) | lesion.others[index]
    last = np.subtract(thick.shape, 1)
    mirrored = np.abs(last - np.abs(last - np.abs(offsets / lesion.spacing + centre)))
    image = interpolated(thick, mirrored)
    marks = marks[tuple(np.moveaxis(np.minimum(mirrored + 0.5, last).astype(int), -1, 0))]
    image = rescanned(image, 1, random)
    if random.random() < 0.45:
        image = reformatted(image, 1, random)
    # What few readers took for a nodule, or only its tip, says little of how one looks.
    weight = (min(lesion.readers, 3) / 3) ** 2 * min(
        2.5 * lesion.areas[index] / lesion.areas.max(), 1
    )
    return image, marks > 1, marks > 0, np.float32(weight)


def _plane_of_a_scan(material: Material, random: Random) -> tuple[np.ndarray, ...]:
    host = material.host(random)
    is_pasted = random.random() < 0.5
    shares = (0.6, 0.3, 0.1, 0) if is_pasted else (0.05, 0.25, 0.15, 0.55)
    centre = _one_of((host.in_lungs, host.by_walls, host.on_vessels, host.mistakes), shares, random)
    if not is_pasted and random.random() < min(len(host.nodules) / 200, 0.3):
        centre = random.choice(host.nodules)[:3]
    # Axial, upright or on a slant. The rows of the last two cross the scan's slices.
    lean = random.choice((0, math.pi / 2, random.uniform(0.5, math.pi / 2)), p=(0.25, 0.4, 0.35))
    normal, *axes = Rotation.from_euler("zx", (lean, random.uniform(0, math.tau))).as_matrix().T
    offsets = (_NODULE_GRID + random.uniform(-20, 20, 2)) * np.exp(random.normal(0, 0.1, 2))
    places = centre + offsets @ (np.array(axes) * random.choice((-1, 1), (2, 1)))
    image = host.fine.at(places)
    if random.random() < 0.5:
        image = (image + host.fine.at(places + normal * random.uniform(1, 2.5))) / 2
    (outline, unsure), weight = host.marked(places), 1.0
    if is_pasted:
        paste = _nodule_paste(material, centre, random)
        rise = normal * np.clip(random.normal(0, 0.13), -0.4, 0.4) * paste.width_mm
        after, pasted, in_wall = paste.onto(image, host.outside.at(places), places + rise)
        # One that hardly shows, as in a vessel or nearly all in the wall, is not asked for.
        shown = np.sum((after - image) * pasted) / _PLAIN_HU_MM2
        weight = np.clip(
            min(shown, 2.5 * pasted.sum() / (pasted.sum() + in_wall.sum() + 1)) * 1.5 - 0.5, 0, 1
        )
        image, outline, unsure = after, np.maximum(outline, pasted), unsure | in_wall
    image = rescanned(image, 1, random)
    if lean and random.random() < 0.4:
        image = reformatted(image, 1, random)
    return image, outline, unsure, np.float32(weight)


def _nodule_paste(material: Material, centre: np.ndarray, random: Random) -> Paste:
    kind: Kind = random.choice(("real", "faint", "mass"), p=(0.68, 0.24, 0.08))
    lesion = material.lesion(random, kind)
    least, most = {"faint": (8, 36), "mass": (14, 45)}.get(kind, (0, 0))
    if kind == "real":
        least, most = max(0.8 * lesion.width_mm, 3.5), max(1.5 * lesion.width_mm, 3.5)
    return Paste.drawn(lesion, centre, _between(least, most, random), kind, random)


def _mass_paste(material: Material, host: Host, random: Random) -> Paste:
    centre = _one_of((host.in_lungs, host.by_walls, host.on_vessels), (0.35, 0.45, 0.2), random)
    kind: Kind = "mass" if random.random() < 0.8 else "faint"
    width_mm = _between(22, 140, random) if kind == "mass" else _between(18, 60, random)
    if kind == "mass" and random.random() < 0.3:  # so that some rise from the wall, broad and flat
        tried = centre + random.normal(0, 0.17 * width_mm, (3, 3))
        centre = tried[np.abs(host.outside.at(tried) - 0.15 * width_mm).argmin()]
    return Paste.drawn(material.lesion(random, kind), centre, width_mm, kind, random)


def draw_mass(material: Material, random: Random) -> Sample:
    """The planes stay nearly upright, since a mass is known by where no organ belongs."""
    host = material.host(random)
    paste = _mass_paste(material, host, random) if random.random() < 0.6 else None
    centre = random.choice(host.by_walls) + random.normal(0, 20, 3)
    if len(host.mistakes) and random.random() < 0.4:
        centre = random.choice(host.mistakes) + random.normal(0, 6, 3)
    plane = _UPRIGHT_PLANES[random.integers(3)]
    turn = Rotation.from_rotvec(random.normal(0, 0.13, 3)).as_matrix()
    axes = plane @ (turn * (1, 1, random.choice((-1, 1))))
    if paste:
        centre = paste.centre + np.cross(*axes) * random.uniform(-0.33, 0.33) * paste.width_mm
    # Smooth bulges make other patients' hearts, hila and diaphragms from the few that there are.
    bends = np.moveaxis(_BENDS @ random.normal(0, 1, (2, 6, 6)) @ _BENDS.T, 0, -1)
    offsets = (_MASS_GRID + random.uniform(-20, 20, 2)) * np.exp(random.normal(0, 0.12, 2))
    places = centre + (offsets + bends * random.uniform(0, 2.5)) * MASSES.pixel_mm @ axes
    image = host.coarse.at(places)
    if random.random() < 0.5:
        image = (image + host.coarse.at(places + np.cross(*axes) * MASSES.pixel_mm)) / 2
    # More or less contrast in the blood, and more or less fat between the organs.
    blood, fat = random.uniform(60, 350), random.uniform(-125, -10)
    if random.random() < 0.6:
        image += np.interp(image, (-400, -100, 40, 200, 500), (0, fat + 100, 0, blood - 200, 0))
    outline, unsure = host.marked(places, nodules=False)
    if paste:
        outside_mm = host.outside.at(places)
        image, outline, in_wall = paste.onto(image, outside_mm, places)
        unsure |= in_wall & (outside_mm < paste.invasion_mm)
        if ndimage.binary_erosion(outline > 0.5).sum() * MASSES.pixel_mm**2 < _SMALLEST_CORE_MM2:
            outline, unsure = 0 * outline, unsure | (outline > 0)
    image = rescanned(image, MASSES.pixel_mm, random)
    if plane[0, 0] and random.random() < 0.3:
        image = reformatted(image, MASSES.pixel_mm, random)
    return views.windowed(image), _target(outline, unsure, np.float32(1), rim=0)


def _target(outline: np.ndarray, unsure: np.ndarray, weight: np.ndarray, rim: int) -> np.ndarray:
    """[row, column, 2]: the weight of each output as a lesion, and as none."""
    shares = views.halved(outline.astype(np.float32))
    inside = shares >= max(shares.max() / 2, 0.25)
    near = (shares > 0) | (views.halved(unsure.astype(np.float32)) > 0)
    near = ndimage.binary_dilation(near) if rim else near
    # A large lesion has more say than a small one, but not in proportion to its area.
    return np.stack([inside * weight * 3 / max(inside.sum(), 1) ** 0.25, ~near], -1)


def draw_section(material: Material, random: Random) -> Sample:
    draw = _real_section if random.random() < 0.72 else _pasted_section
    images, shares, rise, field_mm = draw(material, random)
    if random.random() < 0.5:
        images = rescanned(images, field_mm / views.OUTLINER_SIDE, random)
    return views.outliner_input(*images, rise / field_mm), shares[..., None]


def _real_section(
    material: Material, random: Random
) -> tuple[np.ndarray, np.ndarray, float, float]:
    lesion = material.lesion(random)
    gap_mm, last = lesion.steps[0], len(lesion.image) - 1
    chances = np.sqrt(lesion.areas / lesion.areas.max()) + 0.4 * lesion.votes.any(axis=(1, 2))
    index = random.choice(last + 1, p=chances / chances.sum())
    field_mm = _field(lesion.width_mm, random)
    centre = lesion.middle + _miss(lesion.width_mm, random) / lesion.steps
    middle = int(np.clip(np.rint(centre[0]), *np.flatnonzero(lesion.areas)[[0, -1]]))
    steps = max(round(views.inner_distance_mm(field_mm) / gap_mm), 1)
    inner = index + int(np.clip(middle - index, -steps, steps))
    view = View(tuple(centre[1:]), lesion.spacing, field_mm, _warp(random, 0.04))
    cuts = {at: view.cut(lesion.image[at]) for at in {index, inner, middle}}
    images = np.array([cuts[at] for at in (index, inner, middle)])
    return images, view.cut(lesion.shares(index), "constant"), (index - middle) * gap_mm, field_mm


def _pasted_section(
    material: Material, random: Random
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Only these show masses, and the slices beyond a nodule's ends."""
    host = material.host(random)
    centre = _one_of((host.in_lungs, host.by_walls, host.on_vessels), (0.45, 0.35, 0.2), random)
    is_large = random.random() < 0.35
    paste = (
        _mass_paste(material, host, random) if is_large else _nodule_paste(material, centre, random)
    )
    field_mm, gap_mm = _field(paste.width_mm, random), random.choice((0.7, 1, 1.25, 2, 2.5, 3, 5))
    reach = math.ceil((0.65 * paste.width_mm + 2) / gap_mm)
    index = random.integers(-reach, reach + 1)
    steps = max(round(views.inner_distance_mm(field_mm) / gap_mm), 1)
    levels = (index, index - np.clip(index, -steps, steps), 0)
    axes = np.pad(_warp(random, 0.04) * field_mm, ((0, 0), (1, 0)))
    middle = paste.centre + _miss(paste.width_mm, random) + views.FINE_GRID @ axes
    is_clear = paste.kind == "faint" and random.random() < 0.2  # so that plain lung is not outlined
    cuts = {}
    for level in set(levels):
        places = middle + _UP * level * gap_mm
        image = host.fine.at(places)
        pasted = paste.onto(image, host.outside.at(places), places)[:2]
        cuts[level] = [views.halved(each) for each in ((image, 0 * image) if is_clear else pasted)]
    return np.array([cuts[level][0] for level in levels]), cuts[index][1], index * gap_mm, field_mm


def _field(width_mm: float, random: Random) -> float:
    return views.field_for(width_mm) * math.exp(np.clip(random.normal(0.03, 0.17), -0.4, 0.5))


def _miss(width_mm: float, random: Random) -> np.ndarray:
    """How far from a nodule's middle the finder may place it."""
    return random.normal(0, random.choice((0.4, 1.0)), 3) * (0.6 + 0.08 * width_mm)


def _warp(random: Random, stretch: float) -> np.ndarray:
    angle, flip = random.uniform(0, math.tau), random.choice((-1, 1))
    cosine, sine = math.cos(angle), math.sin(angle)
    zooms = np.exp(random.normal(0, stretch) + random.normal(0, stretch / 2, (2, 1)))
    return zooms * [[cosine, -sine * flip], [sine, cosine * flip]]


def _one_of(groups: Sequence[np.ndarray], shares: Sequence[float], random: Random) -> np.ndarray:
    chances = np.multiply(shares, [len(group) > 0 for group in groups])
    return random.choice(
        groups[random.choice(len(groups), p=chances / chances.sum())]
    ) + random.uniform(-1.5, 1.5, 3)


def _between(least: float, most: float, random: Random) -> float:
    return least * (most / least) ** random.random()
