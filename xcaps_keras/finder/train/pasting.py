"""A real nodule in another patient's lung: turned, enlarged to a mass, or faded to ground glass."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy.spatial.transform import Rotation

from xcaps_keras.finder.blocks import interpolated
from xcaps_keras.finder.train.lesions import TISSUE_HU, Lesion

Kind = Literal["real", "faint", "mass"]
_FULL_HU = 890  # from lung to tissue


@dataclass(frozen=True, eq=False)
class Paste:
    lesion: Lesion
    centre: np.ndarray  # a place in the scan
    to_matte: np.ndarray  # [3, 3]: from millimetres to the matte's indices
    width_mm: float
    kind: Kind = "real"
    contrast_hu: float = 0.0  # of a faint one, above its lung
    evenness: float = 0.0  # from the nodule's own pattern, to an even filling
    tissue_hu: float = TISSUE_HU
    invasion_mm: float = 2.0  # into the wall's or the mediastinum's fat
    core: float = 0.0  # the radius, in widths, of a ball that rounds a mass and leaves no gaps
    collapse: np.ndarray | None = None  # [3, 3]: from millimetres to a wedge of airless lung

    @classmethod
    def drawn(
        cls,
        lesion: Lesion,
        centre: np.ndarray,
        width_mm: float,
        kind: Kind,
        random: np.random.Generator,
    ) -> Self:
        # Its slices stay nearly axial, so that it is blurred the way a scan's voxels are.
        tilts = random.normal(0, 1.0 if kind == "mass" else 0.15, 2)
        turn = Rotation.from_euler("xyz", (random.uniform(0, math.tau), *tilts)).as_matrix()
        stretch = random.choice((-1, 1), 3) * np.exp(random.normal(0, 0.1, 3))
        to_matte = turn * stretch * lesion.width_mm / width_mm / lesion.steps
        plain = cls(lesion, centre, to_matte, width_mm, kind)
        if kind == "real":
            return plain
        if kind == "faint":
            contrast_hu = 70 * 6 ** (random.random() ** 1.5)
            return replace(plain, contrast_hu=contrast_hu, evenness=random.random())
        is_even = random.random() < 0.85  # the others keep their cavities and bronchi
        return replace(
            plain,
            evenness=float(is_even),
            tissue_hu=random.uniform(15, 85),
            invasion_mm=2 + 14 * random.random() ** 2,
            core=random.uniform(0.2, 0.5) * is_even,
        )

    def onto(
        self, image: np.ndarray, outside_mm: np.ndarray, places: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The Hounsfield units at `places` with the nodule, its outline from 0 to 1 in the lung,
        and where that outline runs on into the wall. `outside_mm` is the distance to a lung."""
        matte = self.lesion.matte
        offsets = (places - self.centre) @ self.to_matte
        indices = offsets + matte.middle
        filling, outline = (interpolated(each, indices) for each in (matte.filling, matte.outline))
        zoom = max(self.width_mm / self.lesion.width_mm, 1)
        sharp = np.clip((outline - 0.5) * zoom + 0.5, 0, 1) * (outline > 0)
        excess_hu = np.maximum(filling - 1, 0) * _FULL_HU
        if self.kind == "faint":
            pattern = np.minimum(filling / max(matte.density, 0.05), 2)
            filling = (pattern + self.evenness * (outline - pattern)) * self.contrast_hu / _FULL_HU
            excess_hu = 0 * excess_hu
        elif self.kind == "mass":
            radii = (
                np.sqrt(np.square(offsets) @ np.square(self.lesion.steps)) / self.lesion.width_mm
            )
            sharp = np.maximum(sharp, np.clip((self.core - radii) * self.width_mm / 2, 0, 1))
            if self.collapse is not None:
                along, wide, thin = np.moveaxis((places - self.centre) @ self.collapse, -1, 0)
                across = np.hypot(
                    wide / (0.6 + 0.4 * along.clip(0)), thin / (1 - 0.8 * along.clip(0, 1))
                )
                sharp = np.maximum(
                    sharp, np.clip(5 * (1 - across), 0, 1) * (abs(along - 0.5) < 0.5)
                )
            steep = np.clip((filling / matte.density - 0.55) * math.sqrt(zoom) + 0.5, 0, 1)
            excess_hu = np.clip((filling - matte.density) * _FULL_HU / 5, -30, 30)
            filling = np.maximum(steep * (filling > 0.1), self.evenness * sharp)

        in_lung = (outside_mm < 1) | ((image < -300) & (outside_mm < 8))
        reached = np.where(in_lung, 1, np.clip((self.invasion_mm - outside_mm) / 3 + 0.7, 0, 1))
        tissue = self.tissue_hu + excess_hu
        tissue = np.where(in_lung, tissue, np.maximum(tissue, image))
        pasted = image + reached * np.minimum(filling, 1) * (tissue - image)
        return pasted.astype(np.float32), sharp * in_lung, (sharp > 0) & ~in_lung
