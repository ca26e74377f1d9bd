"""Training samples for the network that marks masses."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from xcaps_keras.finder import views
from xcaps_keras.finder.train.chests import Chest
from xcaps_keras.finder.train.samples import (
    Material,
    Random,
    Sample,
    hilar_paste,
    marking_target,
    mass_paste,
)
from xcaps_keras.finder.train.scanners import reformatted, rescanned
from xcaps_keras.finder.views import MASSES

_SMALLEST_CORE_MM2 = 50  # a smaller or thinner section is left to the other network
_MASS_GRID = views.grid(MASSES.side)
_BENDS = ndimage.zoom(np.eye(6), (MASSES.side / 6, 1), order=2)
_UPRIGHT_PLANES = np.array([[(0, 1, 0), (0, 0, 1)], [(1, 0, 0), (0, 0, 1)], [(1, 0, 0), (0, 1, 0)]])


def draw_mass(material: Material, random: Random) -> Sample:
    """The planes stay nearly upright, since a mass is known by where no organ belongs."""
    host = material.host(random)
    draw = hilar_paste if random.random() < 0.35 else mass_paste
    paste = draw(material, host, random) if random.random() < 0.7 else None
    centre = random.choice(host.by_walls) + random.normal(0, 20, 3)
    if len(host.mistakes) and random.random() < 0.4:
        centre = random.choice(host.mistakes) + random.normal(0, 6, 3)
    chest = Chest.drawn(host, random)
    plane = _UPRIGHT_PLANES[random.integers(3)]
    turn = Rotation.from_rotvec(random.normal(0, 0.13, 3)).as_matrix()
    axes = plane @ (turn * (1, 1, random.choice((-1, 1))))
    if paste:
        paste = replace(paste, centre=chest.moved(paste.centre))
        centre = paste.centre + np.cross(*axes) * random.uniform(-0.3, 0.3) * paste.width_mm
    else:
        centre = chest.moved(centre)
    # Smooth bulges make other patients' hearts, hila and diaphragms from the few that there are.
    bends = np.moveaxis(_BENDS @ random.normal(0, 1, (2, 6, 6)) @ _BENDS.T, 0, -1)
    offsets = (_MASS_GRID + random.uniform(-20, 20, 2)) * np.exp(random.normal(0, 0.12, 2))
    places = centre + (offsets + bends * random.uniform(0, 2.5)) * MASSES.pixel_mm @ axes
    image, in_scan = chest.at(places)
    if random.random() < 0.5:
        image = (image + chest.at(places + np.cross(*axes) * MASSES.pixel_mm)[0]) / 2
    # More or less contrast in the blood, and more or less fat between the organs.
    if random.random() < 0.6:
        image += np.interp(image, (-400, -100, 30), (0, random.uniform(-25, 95), 0))
    if random.random() < 0.35:
        is_central = np.abs(places[..., 2] - host.midline) < random.uniform(50, 110)
        patchy = np.clip(_BENDS @ random.normal(0.7, 1, (6, 6)) @ _BENDS.T, 0, 1) * is_central
        image += (
            patchy * np.interp(image, (-20, 25, 100, 300), (0, 1, 1, 0)) * random.uniform(40, 350)
        )
    outline, unsure = host.marked(in_scan, nodules=False)
    if paste:
        outside_mm = host.outside.at(in_scan)
        image, outline, in_wall = paste.onto(image, outside_mm, places)
        unsure |= in_wall & (outside_mm < paste.invasion_mm)
        if ndimage.binary_erosion(outline > 0.5).sum() * MASSES.pixel_mm**2 < _SMALLEST_CORE_MM2:
            outline, unsure = 0 * outline, unsure | (outline > 0)
    if random.random() < 0.3:  # breathing
        image = ndimage.gaussian_filter(image, random.uniform(0.3, 0.9, 2))
    image = rescanned(image, MASSES.pixel_mm, random)
    if plane[0, 0] and random.random() < 0.3:
        image = reformatted(image, MASSES.pixel_mm, random)
    return views.windowed(image), marking_target(
        outline, unsure, rim=False, weight=0.6, easing=0.08
    )
