"""A frozen DINOv2 as a second opinion on the concepts of a nodule's edge, for training only.

Readers differ most on these, and many nodules have only one or two. A ridge regression on DINOv2's
features errs in other ways than they do, so their blend is a better target than either.
"""

import hashlib
from collections.abc import Iterator, Sequence

import keras
import numpy as np
import pandas as pd
from safetensors.numpy import load_file
from scipy import ndimage
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GroupKFold

from xcaps_keras.core.cache import cache_folder
from xcaps_keras.core.files import atomic
from xcaps_keras.core.policy import precision_policy
from xcaps_keras.core.progress import progress
from xcaps_keras.core.schema import AIR_HU, FOLDS
from xcaps_keras.nodules.data.samples import NoduleSamples
from xcaps_keras.pretrained.dinov2 import dinov2_stages, load_dinov2_weights
from xcaps_keras.pretrained.dinov2_weights import COLOUR_OFFSET, COLOUR_SCALE, PATCH
from xcaps_keras.pretrained.hub import download_weights

TAUGHT = ("margin", "lobulation", "spiculation")
_CELLS, _STAGES, _BATCH = 7, 3, 32
_WINDOW_HU = (AIR_HU, 400.0)
_FIELD_MM, _FIELD_PER_MM, _USUAL_MM = 14.0, 1.5, 8.0  # so that a small nodule's edge shows too
_RIDGE, _WIDTH = 1.0, 0.3
_WORTH_IN_READERS = 4.0


def taught(samples: NoduleSamples, training: Sequence[str]) -> NoduleSamples:
    """Only the `training` nodules' scores are read, and only their targets change."""
    nodules = samples.table.nodules.loc[samples.owners.unique().intersection(training)]
    opinions = second_opinions(teacher_features(samples), nodules)
    return samples.with_scores(blended(nodules, opinions))


def teacher_features(samples: NoduleSamples) -> pd.DataFrame:
    """A row for each nodule: the mean over its slices, each of which is turned differently."""
    views = np.array(list(_views(samples)), np.float16)
    file = cache_folder() / "teacher" / f"{hashlib.sha256(views.data).hexdigest()[:32]}.npy"
    if not file.is_file():
        network, starts = _network(), range(0, len(views), _BATCH)
        features = [
            network.predict_on_batch(views[start : start + _BATCH, ..., None].astype(np.float32))
            for start in progress(starts, "Asking the teacher", unit="group")
        ]
        with atomic(file) as scratch:
            np.save(scratch, np.concatenate(features))
    return pd.DataFrame(np.load(file)).groupby(samples.owners.to_numpy()).mean()


def second_opinions(features: pd.DataFrame, nodules: pd.DataFrame) -> pd.DataFrame:
    """The `TAUGHT` scores of these nodules, each from a regression on their other patients."""
    scores = nodules.filter(TAUGHT)
    known = scores.fillna(scores.mean()).dropna(axis=1)
    x = features.loc[nodules.index].to_numpy()
    x = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-6)
    ridge = KernelRidge(_RIDGE, kernel="rbf", gamma=_WIDTH / x.shape[1])
    centred, weights = (known - known.mean()).to_numpy(), np.sqrt(nodules["readers"].to_numpy())
    opinions = np.zeros_like(centred)
    parts = GroupKFold(min(2 * FOLDS, nodules["patient"].nunique()))
    for fitted, asked in parts.split(x, groups=nodules["patient"]):
        opinions[asked] = ridge.fit(x[fitted], centred[fitted], weights[fitted]).predict(x[asked])
    return known.mean() + pd.DataFrame(opinions, known.index, known.columns)


def blended(nodules: pd.DataFrame, opinions: pd.DataFrame) -> pd.DataFrame:
    """The fewer readers a nodule has, the more say the teacher gets."""
    say = _WORTH_IN_READERS / (_WORTH_IN_READERS + nodules["readers"])
    rated = nodules[opinions.columns]
    return rated + (opinions - rated).mul(say, axis=0)


def _views(samples: NoduleSamples) -> Iterator[np.ndarray]:
    side = _CELLS * PATCH
    grid = np.moveaxis(np.indices((side, side)) - (side - 1) / 2, 0, -1) / side
    for index, size_mm in enumerate(np.nan_to_num(samples.sizes_mm, nan=_USUAL_MM)):
        [(image, _)] = samples.read(np.array([index]))
        cosine, sine = np.cos(index), np.sin(index)
        offsets = grid @ [[cosine, -sine], [sine, cosine]] * (_FIELD_MM + _FIELD_PER_MM * size_mm)
        pixels = offsets / samples.columns["spacing"][index] + (np.array(image.shape) - 1) / 2
        grey = np.interp(image, _WINDOW_HU, (-1, 1))
        yield ndimage.map_coordinates(grey, np.moveaxis(pixels, -1, 0), order=1, mode="mirror")


def _network() -> keras.Model:
    """To the means of the upper stages' features, in the nodule's middle and around its edge."""
    radii = np.hypot(*(np.indices((_CELLS, _CELLS)) - _CELLS // 2))
    rings = np.stack([radii < 1.5, (radii > 1.5) & (radii < 3)]).astype(np.float32)
    rings /= rings.sum(axis=(1, 2), keepdims=True)
    with precision_policy("float32"):
        grey = keras.Input((_CELLS * PATCH, _CELLS * PATCH, 1))
        colours = grey * COLOUR_SCALE.astype(np.float32) + COLOUR_OFFSET.astype(np.float32)
        stages = keras.ops.concatenate(dinov2_stages(colours, _STAGES)[1:], -1)
        means = keras.ops.einsum("nyxc,ryx->nrc", stages, rings)
        network = keras.Model(grey, keras.layers.Flatten()(means))
    load_dinov2_weights(network, load_file(download_weights("dinov2_small")).__getitem__)
    return network
