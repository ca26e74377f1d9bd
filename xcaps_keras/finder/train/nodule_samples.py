"""Training samples for the network that marks nodules."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from xcaps_keras.finder import views
from xcaps_keras.finder.blocks import interpolated
from xcaps_keras.finder.train.samples import (
    Material,
    Random,
    Sample,
    marking_target,
    nodule_paste,
    one_of,
    random_warp,
    speck_paste,
)
from xcaps_keras.finder.train.scanners import reformatted, resampled, rescanned
from xcaps_keras.finder.views import NODULES

_PLAIN_HU_MM2 = 4500  # a half-dense section of 4 mm, or one of 8 mm that is 100 HU denser
_NODULE_GRID = views.grid(NODULES.side)


def draw_nodule(material: Material, random: Random) -> Sample:
    draw = _real_slice if random.random() < 0.6 else _plane_of_a_scan
    image, outline, unsure, weight = draw(material, random)
    return views.windowed(image), marking_target(
        outline, unsure, rim=True, weight=weight, easing=0.25
    )


def _real_slice(
    material: Material, random: Random
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    lesion = material.lesion(random)
    index = random.choice(len(lesion.areas), p=lesion.areas**2 / np.sum(lesion.areas**2))
    centre = lesion.middle[1:]
    if material.mistakes and random.random() < 0.35:
        lesion, index, centre = material.mistakes[int(random.integers(len(material.mistakes)))]
    offsets = (_NODULE_GRID + random.uniform(-20, 20, 2)) @ random_warp(random, 0.12)
    depth = int(random.choice((1, 1, 1, 2.5, 5)) / lesion.steps[0]) // 2
    depth = min(depth, index, len(lesion.image) - 1 - index)
    thick = lesion.image[index - depth : index + depth + 1].mean(axis=0, dtype=np.float32)
    marks = 2 * (2 * lesion.votes[index] >= lesion.readers).view(np.uint8)
    marks |= (lesion.votes[index] > 0) | lesion.others[index]
    last = np.subtract(thick.shape, 1)
    mirrored = np.abs(last - np.abs(last - np.abs(offsets / lesion.spacing + centre)))
    image = resampled(interpolated(thick, mirrored), random)
    marks = marks[tuple(np.moveaxis(np.minimum(mirrored + 0.5, last).astype(int), -1, 0))]
    image = rescanned(image, 1, random)
    if random.random() < 0.45:
        image = reformatted(image, 1, random)
    # What few readers took for a nodule, or only its tip, says little of how one looks.
    weight = (min(lesion.readers, 3) / 3) ** 2 * min(
        2.5 * lesion.areas[index] / lesion.areas.max(), 1
    )
    return image, marks > 1, marks > 0, float(weight)


def _plane_of_a_scan(
    material: Material, random: Random
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    host = material.host(random)
    is_pasted = random.random() < 0.5
    shares = (0.6, 0.3, 0.1, 0) if is_pasted else (0.05, 0.25, 0.15, 0.55)
    centre = one_of((host.in_lungs, host.by_walls, host.on_vessels, host.mistakes), shares, random)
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
        is_speck = random.random() < 0.12
        paste = (speck_paste if is_speck else nodule_paste)(material, centre, random)
        rise = normal * np.clip(random.normal(0, 0.13), -0.4, 0.4) * paste.width_mm
        after, pasted, in_wall = paste.onto(image, host.outside.at(places), places + rise)
        # One that hardly shows, as in a vessel or nearly all in the wall, is not asked for.
        shown = np.sum((after - image) * pasted) / _PLAIN_HU_MM2
        weight = np.clip(
            min(shown, 2.5 * pasted.sum() / (pasted.sum() + in_wall.sum() + 1)) * 1.5 - 0.5, 0, 1
        )
        image = image + resampled(after - image, random)
        if not is_speck:
            outline, unsure = np.maximum(outline, pasted), unsure | in_wall
    image = rescanned(image, 1, random)
    if lean and random.random() < 0.4:
        image = reformatted(image, 1, random)
    return image, outline, unsure, float(weight)
