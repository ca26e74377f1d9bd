"""A trained nodule run as a predictor."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike

from xcaps_keras.core.commands import command_line
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.litert import LiteModel, lite_or_keras
from xcaps_keras.core.runs import Run
from xcaps_keras.core.schema import (
    AIR_HU,
    MALIGNANCY,
    MALIGNANCY_LEVELS,
    PROBABILITY_COLUMNS,
    SIZE,
    Scale,
)
from xcaps_keras.ct.patches import Patch
from xcaps_keras.nodules.data.concept_scales import ConceptScales
from xcaps_keras.nodules.model.ensemble import (
    LIKE_WIDTHS,
    Calibrations,
    StoredFolds,
    outcome_curves_of,
    set_threshold_of,
)
from xcaps_keras.nodules.model.inputs import assumed_scores, check_values, checked_slices
from xcaps_keras.nodules.model.lite import LITE_FILE, LITE_FOLDER, LiteGraph, ViewCutter
from xcaps_keras.nodules.settings import NoduleSettings

# These take seconds to import, and a model with a LiteRT copy answers without them.
if TYPE_CHECKING:
    import keras
    import pandas as pd

    from xcaps_keras.ct.table import NoduleTable
    from xcaps_keras.nodules.model.graph import NoduleGraph

CAPSULES_FILE = "capsules.npz"
SWEEP_STEPS = np.linspace(-0.5, 0.5, 7, dtype=np.float32)
_NODULES_READ_AT_ONCE = 64

Arrays = dict[str, np.ndarray]
Assumptions = Mapping[str, ArrayLike]


@dataclass(frozen=True)
class NodulePredictions:
    frame: "pd.DataFrame"
    outputs: Arrays
    causes: dict[str, str]  # why each nodule without a row could not be scored

    @property
    def failures(self) -> list[str]:
        return list(self.causes.values())


class NoduleModel:
    """One fold or the average of several. `xcaps_keras.load_model` returns one."""

    def __init__(
        self,
        settings: NoduleSettings,
        networks: "Sequence[keras.Model] | StoredFolds",
        calibrations: Calibrations,
        run: Run | None = None,
        folds: Sequence[int] = (),
    ) -> None:
        self.settings = settings
        self.run = run
        self.folds = list(folds)
        self._stored: StoredFolds | None = None
        self._graph: NoduleGraph | LiteGraph
        if isinstance(networks, StoredFolds):
            self._stored = networks
            copy = run and _lite_copy(run, self.folds, networks)
            self._graph = _kept_choice(networks, *copy) if copy else _kept_keras(networks)
        else:
            self._graph = _keras_graph(settings, networks, calibrations)
        self.concepts: dict[str, Scale] = settings.concepts if self._graph.name == "xcaps" else {}
        self.needs_outline = settings.needs_outline
        self.field_mm = settings.field_mm
        self.slices = settings.averaged_slices if self.concepts else 1
        self.curves, self.outcome_curves = self._graph.curves, outcome_curves_of(calibrations)
        self.set_threshold = set_threshold_of(calibrations)
        self._scales = ConceptScales(settings)

    @classmethod
    def load(
        cls, run: Run, folds: Sequence[int] | None = None, concept_folds: Sequence[int] = ()
    ) -> Self:
        """Loading the same files again costs only a look at them.

        In an adapted run, `folds` have the curves and `concept_folds` the networks.
        """
        folds = run.finished_folds() if folds is None else folds
        stored = StoredFolds.of(run, folds, concept_folds)
        return cls(stored.settings, stored, stored.calibrations, run, folds)

    @cached_property
    def networks(self) -> "Sequence[keras.Model]":
        """Each fold's Keras model. Those of a loaded run are copies, which change no answer."""
        return self._stored.networks() if self._stored else self._in_keras().networks

    def predict(
        self,
        images: Sequence[ArrayLike],
        spacings: ArrayLike,
        masks: Sequence[ArrayLike] | None = None,
        assume: Assumptions | None = None,
        *,
        beside: Sequence[Sequence[ArrayLike]] | None = None,
        checked: bool = False,
    ) -> Arrays:
        """Named outputs for axial slices in Hounsfield units, each centred on its nodule.

        `spacings` is (row, column) in mm, for all slices or for each. `assume` sets concepts to
        given scores. Only a model that `needs_outline` reads `masks`. Values that are no Hounsfield
        units are refused, unless the scan or file that they come from has been `checked`.

        `beside` has a list of further slices for each nodule, with the same centre and spacing.
        Where the model's `slices` is above 1, each concept but the size is their mean.
        """
        slices, outlines, mm = checked_slices(images, spacings, masks, self.needs_outline)
        if self.settings.pixels == "ct" and not checked:
            check_values(slices)
        scores = assumed_scores(assume or {}, self.concepts, len(slices))
        lengths = np.full((len(slices), len(self.settings.concepts)), np.nan, np.float32)
        if self.concepts:
            if beside is not None and self.slices > 1 and any(map(len, beside)):
                means = self._means_over_slices(slices, beside, mm, checked)
                scores = np.where(np.isnan(scores), means, scores)
            lengths = self._scales.lengths(scores)
        return self._graph.predict(slices, outlines, mm, lengths)

    def _means_over_slices(
        self,
        slices: list[np.ndarray],
        beside: Sequence[Sequence[ArrayLike]],
        mm: np.ndarray,
        checked: bool,
    ) -> np.ndarray:
        """Scores [nodule, concept]. NaN for the size, and for a nodule with no further slice."""
        if len(beside) != len(slices):
            raise InputError("Expected `beside` to hold a list of slices for each nodule.")
        stacks = {at: [slices[at], *others] for at, others in enumerate(beside) if len(others)}
        owners = np.array([at for at, stack in stacks.items() for _ in stack])
        images = [image for stack in stacks.values() for image in stack]
        scores = self.predict(images, mm[owners], checked=checked)["concepts"]
        size = list(self.concepts).index(SIZE)
        means = np.full((len(slices), len(self.concepts)), np.nan, np.float32)
        for at in stacks:
            own = scores[owners == at]
            widths = own[:, size] / own[0, size]
            means[at] = own[(widths >= LIKE_WIDTHS[0]) & (widths <= LIKE_WIDTHS[1])].mean(axis=0)
        means[:, size] = np.nan
        return means

    def predict_table(
        self,
        table: "NoduleTable",
        nodules: Sequence[str] | None = None,
        assume: Assumptions | None = None,
        keep: Collection[str] | None = None,
    ) -> NodulePredictions:
        """Predict the middle slice of each nodule. `keep` limits the outputs held in memory."""
        import pandas as pd

        from xcaps_keras.core.progress import progress

        self._check_table(table)
        ids = list(table.nodules.index if nodules is None else nodules)
        scores = assumed_scores(assume or {}, self.concepts, len(ids))
        frames, kept, causes = [], defaultdict(list), {}
        starts = range(0, len(ids), _NODULES_READ_AT_ONCE)
        for start in progress(starts, "Predicting", unit="group"):
            patches = {}
            for row in range(len(ids))[start : start + _NODULES_READ_AT_ONCE]:
                try:
                    patches[row] = self._read(table, ids[row])
                except InputError as error:
                    causes[ids[row]] = str(error)
            if not patches:
                continue
            assumed = dict(zip(self.concepts, scores[list(patches)].T, strict=True))
            outputs = self._predict_patches(list(patches.values()), assumed)
            frames.append(self.tabulate([ids[row] for row in patches], outputs))
            for name in outputs if keep is None else keep:
                kept[name].append(outputs[name])
        if not frames:  # a table without rows still has its columns
            air = np.full((1, 3, 3), AIR_HU)
            frames = [self.tabulate([""], self.predict([*air], (1, 1), [*-air], checked=True))[:0]]
        frame = pd.concat(frames, ignore_index=True)
        joined = {name: np.concatenate(arrays) for name, arrays in kept.items()}
        return NodulePredictions(frame, joined, causes)

    def tabulate(self, nodules: Sequence[str], outputs: Arrays) -> "pd.DataFrame":
        """`predict`'s outputs as the rows of a predictions table."""
        import pandas as pd

        columns: dict[str, Any] = {"nodule": nodules, MALIGNANCY: outputs[MALIGNANCY]}
        columns |= dict(zip(PROBABILITY_COLUMNS, outputs["distribution"].T, strict=True))
        columns |= {name: outputs[name] for name in ("p_malignant", "confidence")}
        columns |= {name: outputs["concepts"][:, at] for at, name in enumerate(self.concepts)}
        levels = np.array(MALIGNANCY_LEVELS, str)
        columns["prediction_set"] = [" ".join(levels[row]) for row in outputs["prediction_set"]]
        further = ("p_malignant_calibrated", "p_outcome")
        columns |= {name: outputs[name] for name in further if name in outputs}
        return pd.DataFrame(columns)

    def sweep(
        self, image: ArrayLike, spacing: ArrayLike, mask: ArrayLike | None = None
    ) -> np.ndarray | None:
        """Reconstructions [concept, dimension, step, row, column] as each dimension is moved."""
        if not (self.concepts and self.settings.reconstruction_weight):
            return None
        from xcaps_keras.nodules.model.parts import DECODER

        masks = None if mask is None else [mask]
        capsules = self.predict([image], spacing, masks, checked=True)["capsules"][0]
        moves = np.eye(len(capsules), dtype=np.float32)[:, None] * SWEEP_STEPS[:, None]
        shape = (len(self.concepts), self.settings.capsule_size)
        decoder = self._in_keras().networks[0].get_layer(DECODER)
        drawn = decoder((capsules + moves).reshape(-1, *shape))
        return np.reshape(drawn, (*shape, len(SWEEP_STEPS), *drawn.shape[1:3]))

    def similar(self, capsules: np.ndarray, count: int) -> list[str]:
        """The training nodules whose capsules lie nearest, where the run has kept them."""
        file = self.run and self.run.fold_folder(self.folds[0]) / CAPSULES_FILE
        if not (file and file.is_file()):
            return []
        try:
            with np.load(file) as stored:
                nodules, distances = stored["nodules"], stored["capsules"] - capsules
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError(
                f"{file} is damaged. Restore it from a copy, or delete it to do without the "
                "similar nodules."
            ) from error
        return nodules[
            np.argsort(np.linalg.norm(distances, axis=1), kind="stable")[:count]
        ].tolist()

    def export(self, folder: Path) -> None:
        from xcaps_keras.nodules.model.serving import export_nodule_model

        export_nodule_model(folder, self._in_keras(), self.settings, self.concepts)

    def export_litert(self, folder: Path) -> None:
        """Write a LiteRT copy. In the run's own `litert` folder, it answers in Keras's place."""
        from xcaps_keras.nodules.model.serving import export_lite_model

        made_from = self._stored.fingerprint if self._stored else ""
        graph = self._in_keras()
        export_lite_model(folder / LITE_FILE, graph, self.settings, self.concepts, made_from)

    def _in_keras(self) -> "NoduleGraph":
        if not isinstance(self._graph, LiteGraph):
            return self._graph
        assert self._stored is not None
        return _kept_keras(self._stored)

    def _check_table(self, table: "NoduleTable") -> None:
        if self.needs_outline and not table.has_masks:
            raise InputError(
                f"{table.source} has no masks, and this run is defined by a nodule's outline. "
                "Add a `mask` column, or use a `tuned` run that was trained on CT."
            )
        if self.settings.pixels == "ct" and not table.has_pixels:
            raise InputError(
                f"{table.source} has no CT, which this run needs. Give a nodule table."
            )

    def _read(self, table: "NoduleTable", nodule: str) -> Patch:
        patch = table.patch(nodule)
        if self.needs_outline and not patch.outline().any():
            raise InputError(
                f"Nodule {nodule!r} has no outline on its middle slice, and this run needs one. "
                "Give it a mask."
            )
        return patch

    def _predict_patches(self, patches: list[Patch], assume: Assumptions) -> Arrays:
        images = [patch.image[patch.middle] for patch in patches]
        spacings = np.array([patch.spacing for patch in patches], np.float32)
        outlines = [patch.outline() for patch in patches]
        outputs = self.predict(images, spacings, outlines, assume, checked=True)
        if patches[0].masks is not None:  # for scoring the segmentation; no prediction uses it
            cut = ViewCutter(
                self.settings.model_copy(update={"pixels": "outline", "test_views": 1})
            )
            drawn = map(cut, images, outlines, spacings)
            outputs["outline"] = np.concatenate(list(drawn)) >= AIR_HU / 2
        return outputs


def _lite_copy(run: Run, folds: Sequence[int], stored: StoredFolds) -> tuple[Path, str, int] | None:
    """Where the LiteRT copy of these folds is, what makes it, and when it was made."""
    file = run.path / LITE_FOLDER / LITE_FILE
    is_whole = (folds, list(stored.folds)) == (run.finished_folds(), stored.source.finished_folds())
    if not (is_whole and (file.parent.is_dir() or run.is_shipped)):
        return None
    remake = command_line("export", run.path, "--format", "litert", "--out", run.path)
    made = file.stat().st_mtime_ns if file.is_file() else 0
    return file, ".ci/ship-fast" if run.is_shipped else remake, made


@lru_cache(maxsize=2)
def _kept_choice(
    stored: StoredFolds, copy: Path, remake: str, made: int
) -> "NoduleGraph | LiteGraph":
    chosen = lite_or_keras(copy, stored.fingerprint, lambda: _kept_keras(stored), remake=remake)
    return LiteGraph(stored.settings, chosen) if isinstance(chosen, LiteModel) else chosen


@lru_cache(maxsize=1)
def _kept_keras(stored: StoredFolds) -> "NoduleGraph":
    return _keras_graph(stored.settings, stored.networks(), stored.calibrations)


def _keras_graph(
    settings: NoduleSettings, networks: "Sequence[keras.Model]", calibrations: Calibrations
) -> "NoduleGraph":
    from xcaps_keras.nodules.model.graph import NoduleGraph

    return NoduleGraph(settings, networks, calibrations)
