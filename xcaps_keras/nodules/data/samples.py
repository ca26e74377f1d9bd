"""A nodule table's training samples: targets in memory, pixels in a scratch file."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.progress import progress
from xcaps_keras.core.schema import MALIGNANCY, MALIGNANCY_LEVELS, SIZE
from xcaps_keras.ct.patches import LARGER_SLICE_AREA, Patch
from xcaps_keras.ct.table import COHORT_READERS, NoduleTable, read_nodule_table
from xcaps_keras.nodules.data.concept_scales import ConceptScales
from xcaps_keras.nodules.settings import NoduleSettings

LEAST_SIGMA = 0.05
_NEXT_SLICE_TRUST = 0.7
_THICKEST_MM = 4.0


def gaussian_targets(means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The readers' Gaussians, read at the malignancy levels and normalised: [nodule, 5]."""
    sigmas = np.maximum(deviations, LEAST_SIGMA)[:, None]
    exponents = -0.5 * ((np.array(MALIGNANCY_LEVELS) - means[:, None]) / sigmas) ** 2
    densities = np.exp(exponents - exponents.max(axis=1, keepdims=True))
    return densities / densities.sum(axis=1, keepdims=True)


def stack_slices(slices: Sequence[np.ndarray], fill: float) -> tuple[np.ndarray, np.ndarray]:
    """2D arrays of any sizes padded to one, and the (row, column) of each one's own centre."""
    shapes = np.array([each.shape for each in slices])
    stacked = np.full((len(slices), *shapes.max(axis=0)), fill, np.float32)
    for canvas, each in zip(stacked, slices, strict=True):
        canvas[: each.shape[0], : each.shape[1]] = each
    return stacked, ((shapes - 1) / 2).astype(np.float32)


class NoduleSamples:
    """A sample is a nodule's middle slice or, cropped by outline, each slice of each reader.

    The pixels are read once and kept on disk, so memory doesn't grow with the table.
    """

    def __init__(self, table: NoduleTable, settings: NoduleSettings) -> None:
        self.table = table
        self._concepts, self._scales = list(settings.concepts), ConceptScales(settings)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the samples)
        weakref.finalize(self, self._file.close)
        self._reading = threading.Lock()
        self._records: list[tuple[int, tuple[int, ...]]] = []
        owners, spacings, sizes = [], [], []

        def add(nodule: str, patch: Patch) -> None:
            for image, mask in _slices(patch, settings):
                pair = np.stack([np.rint(image), mask]).astype(np.int16)
                self._records.append((self._file.tell(), pair.shape))
                self._file.write(pair.tobytes())
                owners.append(nodule)
                spacings.append(patch.spacing)
                sizes.append(patch.diameter_mm())

        ids = table.nodules.index[table.nodules["cohort"] | (not settings.cohort_only)]
        for nodule in progress(ids, "Reading nodules", unit="nodule"):
            add(nodule, table.patch(nodule).at_largest())
        self._central = len(owners)
        for nodule, patch in _next_slices(settings.more_slices, ids):
            add(nodule, patch)
        self.owners, self.sizes_mm = pd.Index(owners), np.array(sizes)
        rows = table.nodules.loc[owners].assign(**{SIZE: sizes})
        means, deviations = rows[MALIGNANCY].to_numpy(), rows["malignancy_sd"].to_numpy()
        readers = rows["readers"].clip(upper=max(COHORT_READERS))
        self.scores = rows[self._concepts].to_numpy()
        share = np.where(np.arange(len(rows)) < self._central, 1, _NEXT_SLICE_TRUST)
        columns = {
            "spacing": spacings,
            "distribution": gaussian_targets(means, deviations),
            "score": means,
            "lengths": self._scales.lengths(self.scores),
            "trust": share * (readers / readers.median()) ** settings.reader_power,
            "outlined": np.isfinite(sizes),
        }
        self.columns = {name: np.array(values, np.float32) for name, values in columns.items()}

    def with_scores(self, scores: pd.DataFrame) -> Self:
        """The same samples, which learn these nodules' concepts from `scores` instead."""
        changed = copy(self)
        targets = scores.reindex(index=self.owners, columns=self._concepts).to_numpy()
        lengths = self._scales.lengths(np.where(np.isnan(targets), self.scores, targets))
        changed.columns = self.columns | {"lengths": lengths}
        return changed

    def indices(self, nodules: Sequence[str]) -> np.ndarray:
        """The samples of these nodules, in the nodules' order."""
        found = self.owners[: self._central].get_indexer_for(nodules)
        if not (found >= 0).any():
            raise InputError(
                f"{self.table.source}: a part of this fold has no nodule to learn from. Give more "
                "outlined nodules, or --set cohort_only=false if few have 3 or 4 readers."
            )
        return found[found >= 0]

    def next_slices(self, nodules: Sequence[str]) -> np.ndarray:
        """The samples that `more_slices` adds to these nodules."""
        return self._central + np.flatnonzero(self.owners[self._central :].isin(nodules))

    def read(self, indices: np.ndarray) -> list[np.ndarray]:
        """Each sample's image and mask: [2, rows, columns]."""
        pairs = []
        with self._reading:
            for index in indices:
                offset, shape = self._records[index]
                pairs.append(np.empty(shape, np.int16))
                self._file.seek(offset)
                self._file.readinto(pairs[-1].data)
        return pairs


def _slices(patch: Patch, settings: NoduleSettings) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if settings.crop == "outline" and patch.masks is not None:
        for reader, depth in np.argwhere(patch.masks.any(axis=(2, 3))):
            yield patch.image[depth], patch.masks[reader, depth]
    elif (outline := patch.outline()).any() or not settings.needs_outline:
        yield patch.image[patch.middle], outline


def _next_slices(source: str, nodules: pd.Index) -> Iterator[tuple[str, Patch]]:
    """A slice on either side of each nodule's largest, and that one as a thicker slice."""
    if not source:
        return
    volumes = read_nodule_table(source, labelled=False)
    if not volumes.has_masks or not (shared := nodules.intersection(volumes.nodules.index)).size:
        raise InputError(
            f"more_slices: {source} outlines none of these nodules. Give a table with the same "
            "`nodule` ids, 3D patches and masks."
        )
    for nodule in progress(shared, "Reading further slices", unit="nodule"):
        patch = volumes.patch(nodule)
        assert patch.masks is not None
        areas = (patch.masks.mean(axis=0) >= 0.5).sum(axis=(1, 2))
        if not areas.any():
            continue
        largest = int(areas.argmax())
        larger = np.flatnonzero(areas > LARGER_SLICE_AREA * areas.max())
        # Thin slices differ little from the next, so these lie halfway to the last larger ones.
        beside = (larger[0] + largest) // 2, (larger[-1] + largest + 1) // 2
        for at in sorted(set(beside) - {largest}):
            yield nodule, replace(patch, image=patch.image[[at]], masks=patch.masks[:, [at]])
        reach = min(largest, len(areas) - 1 - largest, int(_THICKEST_MM / patch.slice_mm - 1) // 2)
        if reach > 0:
            thick = patch.image[largest - reach : largest + reach + 1].mean(axis=0, keepdims=True)
            yield nodule, replace(patch, image=thick, masks=patch.masks[:, [largest]])
