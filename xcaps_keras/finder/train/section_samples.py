"""Training samples for the outliner."""

import math
from dataclasses import replace

import numpy as np

from xcaps_keras.finder import views
from xcaps_keras.finder.train.samples import (
    Material,
    Random,
    Sample,
    mass_paste,
    nodule_paste,
    one_of,
    random_warp,
)
from xcaps_keras.finder.train.scanners import rescanned
from xcaps_keras.finder.views import View

_FAR_FROM_LUNG_MM = 25
_UP = np.array([1.0, 0, 0])


def draw_section(material: Material, random: Random) -> Sample:
    draw = _real_section if random.random() < 0.78 else _pasted_section
    images, shares, rise, field_mm = draw(material, random)
    if random.random() < 0.5:
        images = rescanned(images, field_mm / views.OUTLINER_SIDE, random)
    return views.outliner_input(images[0], images[1], images[2], rise / field_mm), shares[..., None]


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
    view = View(tuple(centre[1:]), lesion.spacing, field_mm, random_warp(random, 0.04))
    cuts = {at: view.cut(lesion.image[at]) for at in {index, inner, middle}}
    images = np.array([cuts[at] for at in (index, inner, middle)])
    return images, view.cut(lesion.shares(index), "constant"), (index - middle) * gap_mm, field_mm


def _pasted_section(
    material: Material, random: Random
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Only these show masses, and the slices beyond a nodule's ends."""
    host = material.host(random)
    centre = one_of((host.in_lungs, host.by_walls, host.on_vessels), (0.45, 0.35, 0.2), random)
    is_large = random.random() < 0.4
    paste = (
        mass_paste(material, host, random) if is_large else nodule_paste(material, centre, random)
    )
    field_mm, gap_mm = _field(paste.width_mm, random), random.choice((0.7, 1, 1.25, 2, 2.5, 3, 5))
    reach = math.ceil((0.65 * paste.width_mm + 2) / gap_mm)
    index = random.integers(-reach, reach + 1)
    steps = max(round(views.inner_distance_mm(field_mm) / gap_mm), 1)
    levels = (index, index - np.clip(index, -steps, steps), 0)
    is_clear = paste.kind == "faint" and random.random() < 0.2  # so that plain lung is not outlined
    anywhere = host.fine.places(random.random(3) * host.fine.values.shape)
    if random.random() < 0.12 and host.outside.at(anywhere[None])[0] > _FAR_FROM_LUNG_MM:
        paste, is_clear = replace(paste, centre=anywhere), True  # nor open air, fat or muscle
    axes = np.pad(random_warp(random, 0.04) * field_mm, ((0, 0), (1, 0)))
    middle = paste.centre + _miss(paste.width_mm, random) + views.FINE_GRID @ axes
    cuts = {}
    for level in set(levels):
        places = middle + _UP * level * gap_mm
        image = host.fine.at(places)
        shown = (
            (image, 0 * image) if is_clear else paste.onto(image, host.outside.at(places), places)
        )
        cuts[level] = [views.halved(each) for each in shown[:2]]
    return np.array([cuts[level][0] for level in levels]), cuts[index][1], index * gap_mm, field_mm


def _field(width_mm: float, random: Random) -> float:
    return views.field_for(width_mm) * math.exp(np.clip(random.normal(0.03, 0.17), -0.4, 0.5))


def _miss(width_mm: float, random: Random) -> np.ndarray:
    """How far from a nodule's middle the finder may place it."""
    return random.normal(0, random.choice((0.4, 1.0)), 3) * (0.6 + 0.08 * width_mm)
