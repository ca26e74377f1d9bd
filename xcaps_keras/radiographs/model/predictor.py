"""A trained radiograph model: findings and their locations, from pixels alone."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from os import PathLike as OsPath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd

from xcaps_keras.core.config import settings_of
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.litert import LiteModel, fingerprint, lite_or_keras
from xcaps_keras.core.progress import progress
from xcaps_keras.core.runs import MODEL_FILE, Run
from xcaps_keras.core.schema import BOX_COLUMNS
from xcaps_keras.radiographs.data.headers import is_lateral
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.data.preparation import Prepared, prepare
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.data.views import View
from xcaps_keras.radiographs.model.calls import Calls
from xcaps_keras.radiographs.model.familiarity import DOUBTS, LATERAL_BY_HEADER, TRAITS, Familiarity
from xcaps_keras.radiographs.model.lite import LiteGraph
from xcaps_keras.radiographs.model.outputs import (
    SCORES,
    Arrays,
    Calibration,
    at_level,
    finished,
    is_picture,
    joined,
    of_folds,
    without_maps,
)
from xcaps_keras.radiographs.settings import CALIBRATION_SETTINGS, RadiographSettings
from xcaps_keras.radiographs.wording import DISCLAIMER

if TYPE_CHECKING:
    import keras

    from xcaps_keras.radiographs.model.graph import RadiographGraph

LITE_FILE = "litert/heads.tflite"
_REMAKE = "pip install --force-reinstall xcaps-keras"
_SCENES_A_BATCH = 16
_IMAGES_FOR_TRAITS = 1000

_Input = tuple[Prepared, str | None]  # with its file


@dataclass(frozen=True)
class RadiographPredictions:
    frame: pd.DataFrame  # `image`, then a probability per finding
    levels: dict[str, pd.DataFrame]  # the same for `coarse`, `fine` and `distilled`
    boxes: pd.DataFrame
    level_boxes: dict[str, pd.DataFrame]  # for `level 1` and `level 2`
    maps: dict[str, np.ndarray]  # image -> [finding, h, w], behind `boxes`
    sizes: pd.DataFrame  # width and height, by image
    failures: list[str]  # why each image that is missing above could not be read
    doubts: dict[str, str] = field(default_factory=dict)  # why an image is no frontal film
    other_hospital: list[str] = field(default_factory=list)  # frontal, but unlike training's


class RadiographModel:
    """The average of one or more folds."""

    def __init__(
        self,
        model_name: str,
        settings: RadiographSettings,
        networks: "list[keras.Model] | RadiographGraph | LiteGraph",
        calibrations: Sequence[Calibration],
        familiarity: Familiarity | None = None,
    ) -> None:
        self.model_name = model_name
        self.settings = settings
        self.findings = settings.findings
        self.calls = Calls(settings.findings, calibrations)
        self.familiarity = familiarity
        self._calibrations = calibrations
        self._graph = _keras_graph()(networks, settings) if isinstance(networks, list) else networks

    @classmethod
    def load(cls, run: Run, folds: Sequence[int] | None = None) -> Self:
        folds = folds or run.finished_folds()
        settings = cast(RadiographSettings, settings_of(run))
        calibrations = [run.summary(fold)["calibration"] for fold in folds]

        def in_keras() -> "RadiographGraph":
            return _keras_graph().load(run, folds, settings)

        has_copy = (run.path / LITE_FILE).exists() and list(folds) == run.finished_folds()
        copy, made_from = (run.path / LITE_FILE, _made_from(run)) if has_copy else (None, "")
        graph = lite_or_keras(copy, made_from, in_keras, remake=_REMAKE)
        has_familiarity = calibrations[0].get("familiarity")
        return cls(
            run.config.model,
            settings,
            LiteGraph(graph, settings, in_keras) if isinstance(graph, LiteModel) else graph,
            calibrations,
            Familiarity.load(run.fold_folder(folds[0])) if has_familiarity else None,
        )

    @property
    def thresholds(self) -> dict[str, float]:
        """The probability from which a finding is called. It is 1 for one that never is."""
        return self.calls.thresholds

    def predict(self, images: Sequence[np.ndarray | PathLike]) -> Arrays:
        """Predict files, or 2D arrays of any sizes and scale with bone bright.

        Returns `probabilities`, `coarse`, `maps`, `boxes` (x, y, width, height), `box_scores` and
        `peaks` (x, y); the last four again as `level1_maps` and so on; and with distillation,
        `fine` and `level2_maps` and so on. Their axes begin [image, finding], and zeros pad a
        finding's boxes. By image, `unfamiliar` is above 0 for what is no frontal radiograph,
        `other_hospital` marks a frontal one that is unlike those of training, and `valid_input`
        is false for a blank one, whose numbers are NaN.
        """
        if isinstance(images, str | OsPath) or not len(images):
            raise InputError("Pass a list of 2D arrays or of files, with one for each radiograph.")
        return joined([*map(self._answer, self._batches(map(self._input, images)))])

    def raw_outputs(self, images: Sequence[np.ndarray | PathLike]) -> Arrays:
        """What a run is calibrated from: each fold's scores, and the traits of some images."""
        step, batches = -(-len(images) // _IMAGES_FOR_TRAITS), []
        inputs = map(self._input, progress(images, "Scoring", unit="image"))
        for raw in self._batches(inputs, use_cache=True):
            scores = {name: raw[name] for name in map(of_folds, SCORES) if name in raw}
            batches.append(scores | {name: raw[name][::step].copy() for name in TRAITS})
        return joined(batches)

    def predict_table(
        self, table: RadiographTable, keep_maps: bool = False, *, use_cache: bool = False
    ) -> RadiographPredictions:
        """Predict every image that can be read. Only the table's paths are used.

        With `use_cache`, a frozen backbone's features are shared with training.
        """
        sizes: dict[str, tuple[int, ...]] = {}
        failures: list[str] = []
        paths = table.images["path"]

        def readable() -> Iterator[_Input]:
            for image, path in progress(paths.items(), "Predicting", len(paths), "image"):
                try:
                    prepared, _ = self._input(path)
                    refuse_blank(is_picture(prepared.image[None])[0], path)
                except InputError as error:
                    failures.append(str(error))
                    continue
                sizes[image] = tuple(prepared.shape[::-1].tolist())
                yield prepared, path

        batches, maps = [], []
        for batch in map(self._answer, self._batches(readable(), use_cache)):
            batches.append(without_maps(batch))
            maps += list(batch["maps"].astype(np.float16)) if keep_maps else []
        if not batches:
            raise InputError(" ".join([f"{table.source} has no readable image.", *failures[:10]]))
        outputs, images = joined(batches), np.array(list(sizes), dtype=object)
        levels = {"coarse": "coarse"}
        if self.settings.distillation:
            levels |= {"fine": "fine", "distilled": "probabilities"}
        return RadiographPredictions(
            frame=self._frame(images, outputs["probabilities"]),
            levels={level: self._frame(images, outputs[name]) for level, name in levels.items()},
            boxes=self.box_table(images, outputs),
            level_boxes={
                f"level {level}": self.box_table(images, outputs, level)
                for level in self.settings.levels
            },
            maps=dict(zip(images, maps, strict=keep_maps)),
            sizes=pd.DataFrame(
                list(sizes.values()), pd.Index(list(sizes), name="image"), ["width", "height"]
            ),
            failures=failures,
            doubts={
                image: DOUBTS[doubt]
                for image, doubt in zip(images, outputs["unfamiliar"], strict=True)
                if doubt
            },
            other_hospital=images[outputs["other_hospital"]].tolist(),
        )

    def with_calls(self, predictions: RadiographPredictions) -> pd.DataFrame:
        """The probabilities, then each finding's threshold and call."""
        frame, columns = predictions.frame, {}
        for finding, threshold in self.thresholds.items():
            columns[f"{finding} threshold"] = threshold
            columns[f"{finding} call"] = (frame[finding] >= threshold).astype(int)
        return frame.assign(**columns)

    def box_table(self, images: Any, outputs: Arrays, level: int | None = None) -> pd.DataFrame:
        """The boxes in `predict`'s outputs, a row each, for the images with those names."""
        boxes, scores, peaks = (
            outputs[at_level(name, level) if level else name]
            for name in ("boxes", "box_scores", "peaks")
        )
        found = boxes[..., 2] > 0
        image, finding, _ = np.nonzero(found)
        places = np.hstack([boxes[found], peaks[found]]).astype(float).round(2)
        return pd.DataFrame(
            {
                "image": np.take(images, image),
                "finding": np.take(self.findings, finding),
                "score": scores[found].astype(float),
                **dict(zip((*BOX_COLUMNS, "peak_x", "peak_y"), places.T, strict=True)),
            }
        )

    def export(self, folder: PathLike) -> None:
        """Write a SavedModel that gives `predict`'s numbers."""
        from xcaps_keras.radiographs.model.serving import write_radiograph_model

        metadata = {
            "task": "radiographs",
            "model": self.model_name,
            "findings": list(self.findings),
            "thresholds": self.thresholds,
            "disclaimer": DISCLAIMER,
        }
        graph = self._graph.in_keras()
        write_radiograph_model(Path(folder), graph, self._finished, self.settings, metadata)

    def _input(self, image: np.ndarray | PathLike) -> _Input:
        path = str(Path(image).expanduser()) if isinstance(image, str | OsPath) else None
        pixels = read_radiograph(path) if path else _checked(image)
        return prepare(pixels, self.settings.source_size, self.settings.trim_borders), path

    def _batches(self, inputs: Iterator[_Input], use_cache: bool = False) -> Iterator[Arrays]:
        """What the graph gives, with what the pixels and the files' headers say themselves."""
        settings, cache = self.settings, None
        on_image = settings.distillation and settings.peekaboo_on == "image"
        count = max(1, _SCENES_A_BATCH // len(self.findings)) if on_image else _SCENES_A_BATCH
        is_frozen = self._graph.has_one_backbone and not settings.train_backbone
        if use_cache and settings.cache_features and is_frozen:
            with suppress(InputError):  # a cache that can't be written only costs time
                cache = self._graph.feature_cache()
        while batch := list(islice(inputs, count)):
            prepared, paths = zip(*batch, strict=True)
            images, sizes, frames = map(np.stack, zip(*prepared, strict=True))
            kept = None
            if cache and all(paths):
                kept = cache.features([View(path, x) for path in paths for x in settings.views])
                kept = kept.reshape(len(paths), -1, *cache.shape)
            yield self._graph.answer(kept, images=images, sizes=sizes, frames=frames) | {
                "valid_input": is_picture(images),
                "lateral": np.array(
                    [bool(x) and not settings.laterals and is_lateral(x) for x in paths]
                ),
            }

    def _finished(self, raw: dict[str, Any], xp: Any = np) -> dict[str, Any]:
        outputs = finished(raw, self.settings, self._calibrations, xp)
        if self.familiarity:
            return outputs | self.familiarity.judge(raw, xp)
        none = xp.zeros_like(raw["thumbnails"][:, 0, 0], "int32")
        return outputs | {"unfamiliar": none, "other_hospital": none > 0}

    def _answer(self, raw: Arrays) -> Arrays:
        outputs, valid = self._finished(raw), raw["valid_input"]
        outputs["unfamiliar"] = np.where(raw["lateral"], LATERAL_BY_HEADER, outputs["unfamiliar"])
        outputs["other_hospital"] &= ~raw["lateral"]
        for name, values in outputs.items():
            if values.dtype.kind == "f":
                outputs[name] = np.where(valid, values.T, np.nan).T
        return outputs | {"valid_input": valid}

    def _frame(self, images: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
        columns = zip(self.findings, probabilities.astype(float).T, strict=True)
        return pd.DataFrame({"image": images, **dict(columns)})


def refuse_blank(is_valid: bool, path: PathLike) -> None:
    if not is_valid:
        raise InputError("is blank: it has one grey level. Export it again.", file=Path(path))


def write_lite_copy(run: Run) -> None:
    """For a run that is stored without its backbone, which must be the published DINOv2."""
    settings = cast(RadiographSettings, settings_of(run))
    graph = _keras_graph().load(run, run.finished_folds(), settings)
    graph.write_litert(run.path / LITE_FILE, _made_from(run))


def _made_from(run: Run) -> str:
    """Calibration comes after the copy, so a calibrated run shares it."""
    settings = {k: v for k, v in run.config.settings.items() if k not in CALIBRATION_SETTINGS}
    return fingerprint([run.fold_folder(x) / MODEL_FILE for x in run.finished_folds()], settings)


def _keras_graph() -> "type[RadiographGraph]":
    from xcaps_keras.radiographs.model.graph import RadiographGraph  # with TensorFlow, so slow

    return RadiographGraph


def _checked(image: Any) -> np.ndarray:
    with suppress(TypeError, ValueError):
        image = np.asarray(image, np.float32)
        if image.ndim == 2 and image.size and np.isfinite(image).all():
            return image
    raise InputError(
        f"Expected a file or a 2D array of finite grey levels, got {type(image).__name__} "
        f"{getattr(image, 'shape', '')}. Pass a list with one for each radiograph."
    )
