"""Whether an image is a frontal chest radiograph, and whether it is like those of training.

A network answers for any picture. Two Gaussians say when one is strange: one on a thumbnail, one on
the backbone's mean features. That alone is often just another hospital's film. It is taken for
something else only if its features also don't lie where a chest has them.

`xp` is NumPy, or `keras.ops` where a SavedModel takes the same steps.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import atomic

FAMILIARITY_FILE = "familiarity.npz"
TRAITS = {"thumbnails": 16, "grids": 4}  # the sides that an image and its features are shrunk to
FEWEST_IMAGES = 50
DOUBTS = (
    "",
    "does not look like a frontal chest radiograph. It may be a lateral view, a CT slice or a "
    "photograph",
    "looks inverted, with bone dark. Invert it",
    "looks rotated. Turn it so that the head is at the top",
    "looks inverted and rotated. Make bone bright, and put the head at the top",
    "is a lateral view, as its header says. Give the frontal view",
)
_UNLIKE, _INVERTED, _ROTATED, _BOTH, LATERAL_BY_HEADER = range(1, 6)
_MENDS = np.array([0, *[_ROTATED] * 3, _INVERTED, *[_BOTH] * 3], np.int32)
_TURNS = np.stack([np.rot90(np.arange(16**2).reshape(16, 16), turns).ravel() for turns in range(4)])
_COMPONENTS = 32
_HELD_OUT_PARTS = 5
_MARGIN = 1.5  # beyond the distance that 99% of held-out images stay within
_CLEARLY_NEARER = 0.7
_LEAST_LIKENESS = 0.95  # of that which 98% of the images have to their mean

Traits = Mapping[str, Any]


@dataclass(frozen=True)
class Gaussian:
    """Probabilistic PCA, with the distance beyond which a sample is a stranger."""

    mean: np.ndarray
    axes: np.ndarray  # [component, entry]
    variances: np.ndarray  # along each axis, and last of what they leave
    limit: np.ndarray

    @classmethod
    def fit(cls, samples: np.ndarray) -> Self:
        part = np.arange(len(samples)) * _HELD_OUT_PARTS // len(samples)
        held_out = [
            cls._unlimited(samples[part != each]).distances(samples[part == each])
            for each in range(_HELD_OUT_PARTS)
        ]
        limit = _MARGIN * np.quantile(np.concatenate(held_out), 0.99)
        return cls(**asdict(cls._unlimited(samples)) | {"limit": limit})

    @classmethod
    def _unlimited(cls, samples: np.ndarray) -> Self:
        mean = samples.mean(axis=0)
        _, spreads, axes = np.linalg.svd(samples - mean, full_matrices=False)
        variances = spreads**2 / len(samples)
        kept = min(_COMPONENTS, len(samples) // 4, len(mean) // 2)
        rest = variances[kept:].sum() / (len(mean) - kept)
        return cls(mean, axes[:kept], np.r_[variances[:kept], rest] + 1e-12, np.array(np.inf))

    def distances(self, samples: Any, xp: Any = np) -> Any:
        """Squared Mahalanobis distances."""
        centred = samples - self.mean
        along = xp.matmul(centred, self.axes.T) ** 2
        rest = xp.sum(centred**2, axis=-1) - xp.sum(along, axis=-1)
        return xp.sum(along / self.variances[:-1], axis=-1) + rest / self.variances[-1]


@dataclass(frozen=True)
class Likeness:
    """A pattern of features [row, column, channel], and the least cosine to it that passes."""

    pattern: np.ndarray
    limit: np.ndarray

    @classmethod
    def of_chest(cls, grids: np.ndarray) -> Self:
        """Each image's own mean is taken off first, and with it most of a hospital's style."""
        centred = _centred(grids)
        chest = cls(_unit(_unit(centred).mean(axis=0)), np.array(np.inf))
        return chest.passing(centred, 0.98, _LEAST_LIKENESS)

    @classmethod
    def between(cls, frontal: np.ndarray, lateral: np.ndarray) -> Self:
        """From two views of the same chests, whose difference has nothing of their style."""
        return cls(_unit(_unit(frontal).mean(0) - _unit(lateral).mean(0)), np.array(np.inf))

    def passing(self, grids: np.ndarray, share: float, margin: float = 1.0) -> Self:
        """With the limit lowered, if need be, until that share of `grids` passes."""
        limit = margin * np.quantile(self.cosines(grids), 1 - share)
        return replace(self, limit=np.minimum(self.limit, limit))

    def cosines(self, grids: Any, xp: Any = np) -> Any:
        return xp.sum(_unit(grids, xp) * self.pattern, axis=(1, 2, 3))


@dataclass(frozen=True)
class Familiarity:
    layout: Gaussian
    texture: Gaussian
    chest: Likeness | None = None  # without it, every strange image is taken for something else
    frontal: Likeness | None = None  # only a model that was shown lateral views has it

    @classmethod
    def fit(cls, traits: Traits) -> Self:
        layouts, grids = _layouts(traits["thumbnails"]), traits["grids"]
        texture = Gaussian.fit(grids.mean(axis=(1, 2)))
        return cls(Gaussian.fit(layouts), texture, Likeness.of_chest(grids))

    def refitted(self, traits: Traits) -> Self:
        """To another hospital's films. What passed for a frontal chest before still does."""
        new = self.fit(traits)
        chest = self.chest and self.chest.passing(_centred(traits["grids"]), 0.98, _LEAST_LIKENESS)
        return replace(new, chest=chest or new.chest, frontal=self.frontal)

    def judge(self, traits: Traits, xp: Any = np) -> dict[str, Any]:
        """`unfamiliar`, an index into `DOUBTS` that is 0 for a frontal film; and for those,
        whether they look like an `other_hospital`'s."""
        grids, turned = traits["grids"], xp.take(_layouts(traits["thumbnails"], xp), _TURNS, 1)
        distances = self.layout.distances(xp.concatenate([turned, -turned], axis=1), xp)
        as_given, nearest = distances[:, 0], xp.min(distances, axis=1)
        textures = self.texture.distances(xp.mean(grids, axis=(1, 2)), xp)
        unlike = strange = (as_given > self.layout.limit) | (textures > self.texture.limit)
        if self.chest:
            unlike = strange & (self.chest.cosines(_centred(grids, xp), xp) < self.chest.limit)
        if self.frontal:  # below 0, it is more like the lateral views than the frontal ones
            frontal = self.frontal.cosines(grids, xp)
            unlike = unlike | (frontal < 0) | (strange & (frontal < self.frontal.limit))
        is_turned = nearest < _CLEARLY_NEARER * as_given
        doubts = xp.where(
            is_turned & (nearest < self.layout.limit),
            xp.take(_MENDS, xp.argmin(distances, axis=1)),
            xp.where(unlike | is_turned, _UNLIKE, 0),
        )
        return {"unfamiliar": doubts, "other_hospital": strange & (doubts == 0)}

    def save(self, folder: Path) -> None:
        parts = {name: part for name, part in asdict(self).items() if part}
        arrays: dict[str, Any] = {
            f"{name}_{key}": np.float32(x) for name, of in parts.items() for key, x in of.items()
        }
        with atomic(folder / FAMILIARITY_FILE) as scratch:
            np.savez(scratch, **arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        file = folder / FAMILIARITY_FILE
        try:
            with np.load(file) as stored:

                def part(name: str, kind: Any) -> Any:
                    return kind(*(np.float32(stored[f"{name}_{x.name}"]) for x in fields(kind)))

                likenesses = (x for x in ("chest", "frontal") if f"{x}_limit" in stored)
                return cls(
                    *(part(name, Gaussian) for name in ("layout", "texture")),
                    **{name: part(name, Likeness) for name in likenesses},
                )
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise InputError(
                "is missing or damaged. Restore it from a copy, or train that fold again.",
                file=file,
            ) from error


def _layouts(thumbnails: Any, xp: Any = np) -> Any:
    flat = xp.reshape(thumbnails, (-1, _TURNS.shape[1]))
    centred = flat - xp.mean(flat, axis=1, keepdims=True)
    return centred / (xp.std(flat, axis=1, keepdims=True) + 1e-6)


def _centred(grids: Any, xp: Any = np) -> Any:
    return grids - xp.mean(grids, axis=(1, 2), keepdims=True)


def _unit(grids: Any, xp: Any = np) -> Any:
    return grids / xp.sqrt(xp.sum(grids**2, axis=(-3, -2, -1), keepdims=True) + 1e-12)
