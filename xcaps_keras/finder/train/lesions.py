"""Nodules that readers outlined in 3D, as they are and as they can be pasted elsewhere."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy import ndimage

from xcaps_keras.ct.measures import width_mm
from xcaps_keras.ct.volumes import clip_hounsfield, read_volume

TISSUE_HU = 40.0
_USUAL_LUNG_HU = -850.0
_RIM_MM = 1.5  # of its surroundings, with the roots of spicules and vessels, goes with a nodule
_FADING_MM = 1.2  # past its last slice, what shows of a nodule falls to 1/e over this distance


@dataclass(frozen=True, eq=False)
class Matte:
    """A nodule without its lung. Both arrays are [slice, row, column], and 0 at their edges."""

    filling: np.ndarray  # the share of the lung's air that it has replaced; above 1 is calcium
    outline: np.ndarray
    middle: np.ndarray  # as an index
    density: float  # the usual filling inside the outline


@dataclass(frozen=True, eq=False)
class Lesion:
    image: np.ndarray  # Hounsfield units [slice, row, column]
    votes: np.ndarray  # how many of its readers outlined each voxel
    others: np.ndarray  # bool: voxels of the other nodules in the image
    readers: int
    steps: np.ndarray  # mm between slices, rows and columns
    texture: float

    @classmethod
    def read(cls, readings: pd.DataFrame) -> Self | None:
        """From one nodule's rows of a nodule table. `None` if its readers agree on no voxel."""
        file = Path(readings["image"].iloc[0])
        voxels, affine = read_volume(file)
        masks = [read_volume(Path(mask))[0] > 0 for mask in readings["mask"] if mask]
        votes = np.asarray(np.sum(masks, axis=0), np.uint8)
        if not masks or 2 * votes.max() < len(masks):
            return None
        all_votes = file.parent.with_name("votes") / file.name
        others = (
            read_volume(all_votes)[0] > votes if all_votes.is_file() else np.zeros_like(masks[0])
        )
        steps = np.linalg.norm(affine[:3, :3], axis=0)[::-1]
        texture = readings["texture"].mean() if "texture" in readings else 5.0
        return cls(
            clip_hounsfield(voxels).astype(np.int16), votes, others, len(masks), steps, texture
        )

    @property
    def consensus(self) -> np.ndarray:
        """What at least half the readers outlined."""
        return 2 * self.votes >= self.readers

    @property
    def spacing(self) -> tuple[float, float]:
        return float(self.steps[1]), float(self.steps[2])

    @cached_property
    def areas(self) -> np.ndarray:
        return self.consensus.sum(axis=(1, 2))

    @cached_property
    def middle(self) -> np.ndarray:
        """The mean index of the consensus."""
        return np.argwhere(self.consensus).mean(axis=0)

    @cached_property
    def width_mm(self) -> float:
        return width_mm(np.argwhere(self.consensus[self.areas.argmax()]), self.spacing)

    def shares(self, index: int) -> np.ndarray:
        """A slice's votes from 0 to 1, such that a half is the edge of the consensus."""
        return np.clip(2 * self.votes[index] / np.float32(self.readers) - 0.25, 0, 1)

    @cached_property
    def matte(self) -> Matte:
        [box] = ndimage.find_objects(self.consensus.astype(np.uint8))
        margins = (1, *np.ceil(4 * _RIM_MM / self.steps[1:]).astype(int))
        box = tuple(
            slice(max(s.start - m, 0), s.stop + m) for s, m in zip(box, margins, strict=True)
        )
        image, outline = self.image[box].astype(np.float32), self.consensus[box]
        # The next slice holds a part of the nodule, however thick the slices are.
        steps = (min(self.steps[0], _RIM_MM), *self.spacing)
        distances = ndimage.distance_transform_edt(~outline, steps)
        lung = image[(distances > _RIM_MM) & (image < -500)]
        lung_hu = np.median(lung) if len(lung) > 10 else _USUAL_LUNG_HU
        kept = np.clip(1.5 - distances / (1.5 * _RIM_MM), 0, 1) * (distances < 3 * _RIM_MM)
        filling = (image - lung_hu) / (TISSUE_HU - lung_hu)
        # A rib beside the nodule is not its calcium.
        filling = np.where(outline, filling, np.minimum(filling, 1) * kept).astype(np.float32)
        density = float(np.quantile(filling[outline], 0.7))
        # An image may end with the last slice that a reader outlined, where the nodule doesn't.
        beyond = np.arange(self.steps[0], 2 * _FADING_MM + self.steps[0], self.steps[0])
        fading = np.exp(-beyond / _FADING_MM, dtype=np.float32)[:, None, None]
        filling = np.concatenate([filling[0] * fading[::-1], filling, filling[-1] * fading])
        rims = (1 + len(fading), 1, 1)
        return Matte(
            np.pad(filling, 1),
            np.pad(outline, np.transpose([rims, rims])).astype(np.float32),
            self.middle - [each.start for each in box] + rims,
            density,
        )
