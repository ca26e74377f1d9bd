"""The outliner's training samples, drawn at random from nodules that readers outlined in 3D."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy import ndimage

from xcaps_keras.ct.body import middle_of
from xcaps_keras.ct.measures import width_mm
from xcaps_keras.ct.volumes import clip_hounsfield, read_volume
from xcaps_keras.finder.views import FIRST_FIELD_MM, View, clicked, continued, field_for

Sample = tuple[np.ndarray, np.ndarray]  # the outliner's input, and the mask that it should give
_LUNG_BELOW_HU = -600
_THICKEST_MM = 5.5


@dataclass(frozen=True, eq=False)
class Volume:
    image: np.ndarray  # Hounsfield units [slice, row, column]
    masks: np.ndarray  # bool [reader, slice, row, column]
    consensus: np.ndarray  # what at least half the readers outlined
    affine: np.ndarray

    @classmethod
    def read(cls, readings: pd.DataFrame) -> Self:
        """From one nodule's rows of a nodule table."""
        voxels, affine = read_volume(Path(readings["image"].iloc[0]))
        masks = np.array([read_volume(Path(file))[0] > 0 for file in readings["mask"] if file])
        return cls(clip_hounsfield(voxels), masks, masks.mean(axis=0) >= 0.5, affine)

    @cached_property
    def spacing(self) -> tuple[float, float]:
        column_mm, row_mm = np.linalg.norm(self.affine[:3, :2], axis=0)
        return row_mm, column_mm

    @cached_property
    def gap_mm(self) -> float:
        return float(np.linalg.norm(self.affine[:3, 2]))

    @cached_property
    def areas(self) -> np.ndarray:
        return self.consensus.sum(axis=(1, 2))

    @cached_property
    def widths_mm(self) -> list[float]:
        sections = map(np.argwhere, self.consensus)
        return [width_mm(pixels, self.spacing) if len(pixels) else 0.0 for pixels in sections]

    @cached_property
    def distances_mm(self) -> np.ndarray:
        """From each row and column to the nearest that any reader outlined, on any slice."""
        return ndimage.distance_transform_edt(~self.masks.any(axis=(0, 1)), self.spacing)


def draw_sample(volume: Volume, random: np.random.Generator) -> Sample:
    kinds = (_click, _click_on_lung, _next_slice, _past_the_end)
    draw = kinds[random.choice(len(kinds), p=(0.37, 0.03, 0.48, 0.12))]
    return draw(volume, random) or _click(volume, random)


def random_warp(random: np.random.Generator) -> np.ndarray:
    angle, flip = random.uniform(0, 2 * math.pi), random.choice((-1, 1))
    cosine, sine = math.cos(angle), math.sin(angle)
    return np.array([[cosine, -sine * flip], [sine, cosine * flip]])


def _click(volume: Volume, random: np.random.Generator) -> Sample:
    index = random.choice(len(volume.image), p=volume.areas / volume.areas.sum())
    if random.random() < 0.3:
        index = random.choice(np.flatnonzero(volume.areas))
    pixels = np.argwhere(volume.consensus[index])
    centre = np.array(middle_of(pixels), float)
    field_mm = field_for(volume.widths_mm[index])
    if random.random() < 0.5:  # the user's click; else the later ones, at the outline's middle
        centre = random.choice(pixels).astype(float)
        field_mm = FIRST_FIELD_MM if random.random() < 0.7 else field_mm
        if random.random() < 0.25:
            centre += random.uniform(-3.5, 3.5, 2) / volume.spacing
    view = _view(volume, centre, field_mm, random)
    return clicked(view, _noisy(volume.image[index], random)), _mask(view, volume.consensus[index])


def _click_on_lung(volume: Volume, random: np.random.Generator) -> Sample | None:
    index = random.integers(len(volume.image))
    image = volume.image[index]
    densest = ndimage.maximum_filter(ndimage.uniform_filter(image, 3), 9)
    clear = (densest < -750) & (volume.distances_mm > 7)
    if not clear.any():
        return None
    view = _view(volume, random.choice(np.argwhere(clear)), FIRST_FIELD_MM, random)
    return clicked(view, _noisy(image, random)), _mask(view, np.zeros(image.shape, bool))


def _next_slice(volume: Volume, random: np.random.Generator) -> Sample | None:
    """Where few readers went on to a slice, the consensus is empty, and so is the mask."""
    before = random.choice(np.flatnonzero(volume.areas))
    steps = [step for step in (1, 1, 1, 1, 2, 3) if step * volume.gap_mm <= _THICKEST_MM] or [1]
    step = random.choice(steps)
    within = [at for at in (before - step, before + step) if 0 <= at < len(volume.image)]
    if not within:
        return None
    index = random.choice(within)
    outline = volume.masks[random.integers(len(volume.masks)), before]
    outline = outline if outline.any() and random.random() < 0.5 else volume.consensus[before]
    widest = max(volume.widths_mm)
    width = widest if random.random() < 0.7 else volume.widths_mm[before]
    view = _view(volume, middle_of(np.argwhere(outline)), field_for(width), random)
    now, then = (_noisy(volume.image[at], random) for at in (index, before))
    channels = continued(view, now, then, outline, step * volume.gap_mm)
    return channels, _mask(view, volume.consensus[index])


def _past_the_end(volume: Volume, random: np.random.Generator) -> Sample | None:
    """The patches hold no slice beyond their nodule. So its last section is pasted on the lung
    nearby, where the next slice shows real vessels and walls, and no nodule."""
    last = np.flatnonzero(volume.areas)[random.choice((0, -1))]
    before = random.integers(len(volume.image))
    within = [at for at in (before - 1, before + 1) if 0 <= at < len(volume.image)]
    lung = ndimage.uniform_filter(volume.image[before], 5) < _LUNG_BELOW_HU
    places = np.argwhere(lung & (volume.distances_mm > volume.widths_mm[last] / 2 + 3))
    if not (within and len(places)):
        return None
    now = volume.image[random.choice(within)]
    # Places where something dense follows are the hard ones.
    tried = random.choice(places, 4)
    centre = tried[ndimage.uniform_filter(now, 3)[tuple(tried.T)].argmax()]
    shift = centre - middle_of(np.argwhere(volume.consensus[last]))
    outline, nodule = (
        np.roll(each[last], shift, (0, 1)) for each in (volume.consensus, volume.image)
    )
    share = ndimage.gaussian_filter(ndimage.binary_dilation(outline).astype(np.float32), 0.8)
    then = volume.image[before] + share * np.maximum(nodule - volume.image[before], 0)
    view = _view(volume, centre, field_for(max(volume.widths_mm)), random)
    channels = continued(view, _noisy(now, random), _noisy(then, random), outline, volume.gap_mm)
    return channels, _mask(view, np.zeros(now.shape, bool))


def _view(
    volume: Volume,
    centre: np.ndarray | tuple[int, int],
    field_mm: float,
    random: np.random.Generator,
) -> View:
    row, column = np.add(centre, random.uniform(-0.5, 0.5, 2))
    field_mm *= math.exp(random.uniform(-0.25, 0.25))
    return View((row, column), volume.spacing, field_mm, warp=random_warp(random))


def _mask(view: View, outline: np.ndarray) -> np.ndarray:
    return view.cut_mask(outline)[..., None]


def _noisy(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    deviation = random.uniform(-30, 30)
    return (
        image + deviation * random.standard_normal(image.shape, np.float32)
        if deviation > 0
        else image
    )
