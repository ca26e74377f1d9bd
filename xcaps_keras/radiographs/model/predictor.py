"""A trained radiograph model: findings and their locations, from pixels alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self, cast

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from tqdm import tqdm

from xcaps_keras.core.config import settings_of
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.networks import load_networks
from xcaps_keras.core.runs import Run
from xcaps_keras.core.saved_model import write_saved_model
from xcaps_keras.core.schema import BOX_COLUMNS
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.data.preparation import prepare
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.data.views import View
from xcaps_keras.radiographs.model.familiarity import DOUBTS, Familiarity
from xcaps_keras.radiographs.model.graph import RadiographGraph, at_level, without_maps
from xcaps_keras.radiographs.model.network import with_backbone
from xcaps_keras.radiographs.model.serving import radiograph_signatures
from xcaps_keras.radiographs.settings import RadiographSettings
from xcaps_keras.radiographs.wording import DISCLAIMER

Arrays = dict[str, np.ndarray]

_SCENES_A_BATCH = 16
_FOR_FAMILIARITY = ("thumbnails", "textures")


@dataclass(frozen=True)
class RadiographPredictions:
    frame: pd.DataFrame  # `image`, then a probability per finding
    levels: dict[str, pd.DataFrame]  # the same for `coarse`, `fine` and `distilled`
    boxes: pd.DataFrame
    level_boxes: dict[str, pd.DataFrame]  # for `level 1` and `level 2`
    maps: dict[str, np.ndarray]  # image -> [finding, h, w], behind `boxes`
    sizes: pd.DataFrame  # width and height, by image
    failures: list[str]  # why each image that is missing above could not be read
    doubts: dict[str, str] = field(
        default_factory=dict
    )  # why an image's answer is not to be trusted


class RadiographModel:
    """The average of one or more folds."""

    def __init__(
        self,
        model_name: str,
        settings: RadiographSettings,
        networks: list[keras.Model],
        calibrations: list[dict[str, Any]],
        familiarity: Familiarity | None = None,
    ) -> None:
        self.model_name = model_name
        self.settings = settings
        self.findings = settings.findings
        self._networks = networks
        self._calibrations = calibrations
        self._familiarity = familiarity
        self._graph = RadiographGraph(networks, settings, calibrations)
        size, first = settings.source_size, self._graph.networks[0]
        self._inputs = [
            tf.TensorSpec((None, size, size, 1)),
            tf.TensorSpec((None, 2), tf.int32),
            tf.TensorSpec((None, 4)),
            tf.TensorSpec(
                (None, len(self._graph.views), first.grid, first.grid, first.channels), tf.float16
            ),
        ]
        self._functions: dict[tuple[int, bool], Any] = {}

    @classmethod
    def load(cls, run: Run, folds: Sequence[int] | None = None) -> Self:
        folds = folds or run.finished_folds()
        settings = cast(RadiographSettings, settings_of(run))
        calibrations = [run.summary(fold)["calibration"] for fold in folds]
        has_familiarity = calibrations[0].get("familiarity")
        return cls(
            run.config.model,
            settings,
            with_backbone(load_networks(run, folds), settings),
            calibrations,
            Familiarity.load(run.fold_folder(folds[0])) if has_familiarity else None,
        )

    @property
    def checks_images(self) -> bool:
        """Whether it can tell an image that is unlike those it learned from."""
        return self._familiarity is not None

    @property
    def track_record(self) -> dict[str, dict[str, Any]]:
        """How each finding's threshold did on the folds' validation images, where that was kept."""
        folds = [each["validation"] for each in self._calibrations if "validation" in each]
        records = {}
        for finding in self.findings if folds else ():
            rows = pd.DataFrame([fold[finding] for fold in folds])
            aucs = rows.pop("auc").dropna()
            counts = {key: int(total) for key, total in rows.sum().items()}
            auc = float(aucs.mean()) if len(aucs) else None
            records[finding] = counts | {"folds": len(folds), "auc": auc}
        return records

    @property
    def thresholds(self) -> dict[str, float]:
        """The probability from which a finding counts as present, chosen on validation images."""
        return {
            finding: float(np.mean([each["thresholds"][finding] for each in self._calibrations]))
            for finding in self.findings
        }

    def predict(self, images: Sequence[np.ndarray]) -> Arrays:
        """Predict 2D arrays of any sizes and scale, bone bright. Axes begin [image, finding].

        Returns `probabilities`, `coarse`, `maps`, `boxes` (x, y, width, height), `box_scores` and
        `peaks` (x, y); the last four again as `level1_maps` and so on; and with distillation,
        `fine` and `level2_maps` and so on. Zeros pad a finding's boxes to `max_boxes`.
        `unfamiliar` [image] is above 0 for an image that is unlike those the run learned from.
        """
        if not len(images):
            raise InputError("There are no images to predict. Pass a list of 2D arrays.")
        batches = self._batches((_checked(image), None) for image in images)
        return self._judged(_join(list(batches)))

    def raw_outputs(self, paths: Sequence[str]) -> Arrays:
        """What a fold is calibrated from: the graph's outputs, without maps and boxes."""
        kept = self._kept_features(paths)
        images = ((read_radiograph(path), kept(index)) for index, path in enumerate(paths))
        return _join(list(self._batches(images, locate=False)))

    def predict_table(
        self, table: RadiographTable, keep_maps: bool = False, *, use_cache: bool = False
    ) -> RadiographPredictions:
        """Predict every image that can be read. Only the table's paths are used.

        With `use_cache`, features that training has kept stand in for the backbone.
        """
        sizes: dict[str, tuple[int, ...]] = {}
        failures: list[str] = []
        paths = table.images["path"]
        kept = self._kept_features(paths.tolist() if use_cache else [])

        def readable() -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
            progress = tqdm(
                paths.items(), "Predicting", len(paths), leave=False, unit="image", disable=None
            )
            for index, (image, path) in enumerate(progress):
                try:
                    pixels = read_radiograph(path)
                except InputError as error:
                    failures.append(str(error))
                    continue
                sizes[image] = pixels.shape[::-1]
                yield pixels, kept(index)

        batches, maps = [], []
        for batch in self._batches(readable()):
            batches.append(self._judged(without_maps(batch)))
            maps += list(batch["maps"].astype(np.float16)) if keep_maps else []
        if not batches:
            raise InputError(" ".join([f"{table.source} has no readable image.", *failures[:10]]))
        outputs, images = _join(batches), np.array(list(sizes), dtype=object)
        levels = {"coarse": "coarse"}
        if self.settings.distillation:
            levels |= {"fine": "fine", "distilled": "probabilities"}
        return RadiographPredictions(
            frame=self._frame(images, outputs["probabilities"]),
            levels={level: self._frame(images, outputs[name]) for level, name in levels.items()},
            boxes=self.box_table(images, outputs),
            level_boxes={
                f"level {level}": self.box_table(images, outputs, level)
                for level in self._graph.levels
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
        )

    def with_calls(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Predictions with each finding's threshold, and 1 or 0 for whether it is reached."""
        columns = {}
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
        metadata = {
            "task": "radiographs",
            "model": self.model_name,
            "findings": list(self.findings),
            "thresholds": self.thresholds,
            "disclaimer": DISCLAIMER,
        }
        signatures = radiograph_signatures(self._graph, self.settings)
        write_saved_model(Path(folder), self._networks, signatures, metadata)

    def _batches(
        self, images: Iterable[tuple[np.ndarray, np.ndarray | None]], locate: bool = True
    ) -> Iterator[Arrays]:
        """Each image comes with its kept features, or all come with `None`."""
        settings = self.settings
        on_image = settings.distillation and settings.peekaboo_on == "image"
        count = max(1, _SCENES_A_BATCH // len(self.findings)) if on_image else _SCENES_A_BATCH
        how = settings.source_size, settings.trim_borders
        prepared = ((*prepare(pixels, *how), features) for pixels, features in images)
        while batch := list(islice(prepared, count)):
            *inputs, kept = zip(*batch, strict=True)
            tensors = [*map(tf.stack, inputs), *([] if kept[0] is None else [np.stack(kept)])]
            outputs = self._function(len(tensors), locate)(*tensors)
            yield {name: values.numpy() for name, values in outputs.items()}

    def _function(self, inputs: int, locate: bool) -> Any:
        """The graph on its first so many inputs, traced once."""
        if (inputs, locate) not in self._functions:
            self._functions[inputs, locate] = tf.function(
                partial(self._graph, locate=locate),
                input_signature=self._inputs[:inputs],
                autograph=False,
            )
        return self._functions[inputs, locate]

    def _kept_features(self, paths: Sequence[str]) -> Callable[[int], np.ndarray | None]:
        """By an image's place in `paths`: its features if the cache holds them all, else `None`."""
        graph, settings = self._graph, self.settings
        is_frozen = graph.has_one_backbone and not settings.train_backbone
        if paths and settings.cache_features and is_frozen:
            with suppress(InputError):  # a cache that can't be written only costs time
                cache = graph.networks[0].feature_cache()
                return lambda index: cache.features([View(paths[index], x) for x in graph.views])
        return lambda _: None

    def _judged(self, outputs: Arrays) -> Arrays:
        traits = [outputs.pop(name) for name in _FOR_FAMILIARITY]
        doubts = self._familiarity.doubts(*traits) if self._familiarity else None
        return outputs | {"unfamiliar": np.zeros(len(traits[0]), int) if doubts is None else doubts}

    def _frame(self, images: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
        columns = zip(self.findings, probabilities.astype(float).T, strict=True)
        return pd.DataFrame({"image": images, **dict(columns)})


def _checked(image: np.ndarray) -> np.ndarray:
    image = np.asarray(image, np.float32)
    if image.ndim != 2 or not image.size or not np.isfinite(image).all():
        raise InputError(
            f"Expected a 2D array of finite grey levels, got one of shape {image.shape}. "
            "Pass a list with one such array for each radiograph."
        )
    return image


def _join(batches: list[Arrays]) -> Arrays:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
