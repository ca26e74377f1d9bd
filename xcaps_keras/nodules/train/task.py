"""Training a nodule model: its samples, its losses and its calibration."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from xcaps_keras.core.runs import Split
from xcaps_keras.core.schema import AIR_HU, DENSEST_HU
from xcaps_keras.core.training.task import Batch, Part
from xcaps_keras.nodules.data.pipeline import load_samples
from xcaps_keras.nodules.data.samples import NoduleSamples
from xcaps_keras.nodules.model.builders import build_nodule_model
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.nodules.model.xcaps import HEAD
from xcaps_keras.nodules.outcomes.fitting import outcome_calibration
from xcaps_keras.nodules.settings import NoduleSettings
from xcaps_keras.nodules.train.calibration import calibrate, predict_samples, store_capsules
from xcaps_keras.nodules.train.feature_dropout import FeatureDropout
from xcaps_keras.nodules.train.head_fit import fit_head
from xcaps_keras.nodules.train.transfer import start_from_run
from xcaps_keras.ops.concepts import correct, expected_score
from xcaps_keras.ops.losses import (
    distribution_loss,
    length_loss,
    segmentation_loss,
    smooth_distance,
)
from xcaps_keras.ops.squash import length

SCORE_BEND = 0.2
LUNG_WINDOW_TOP_HU = 400.0


class NoduleTask:
    def __init__(
        self, model_name: str, settings: NoduleSettings, samples: NoduleSamples, split: Split
    ) -> None:
        self._name = model_name
        self._settings = settings
        self._samples = samples
        self._learned = [*split.train, *split.validation]
        self._central = samples.indices(split.train)
        self._indices = {
            "train": np.concatenate([self._central, samples.next_slices(split.train)]),
            "validation": samples.indices(split.validation),
        }
        self.model = self.build_model()
        self._has_curves = model_name == "xcaps" and settings.head == "curves"
        if self._has_curves:
            fit_head(self.model, settings, samples, self._central)
        if settings.initial_run:
            start_from_run(self.model, settings, split)
        drops = settings.dropout and settings.stem == "segmenting"
        self._dropout = FeatureDropout(self.model, settings.dropout) if drops else None

    def build_model(self) -> keras.Model:
        return build_nodule_model(self._name, self._settings)

    def size(self, part: Part) -> int:
        return len(self._indices[part])

    def load(self, part: Part, indices: tf.Tensor, seeds: tf.Tensor) -> Batch:
        indices = tf.gather(self._indices[part], indices)
        draws = self._dropout.draws if self._dropout else 0
        return load_samples(self._samples, indices, seeds, self._settings, part == "train", draws)

    def losses(self, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        settings = self._settings
        if training and self._dropout:
            outputs = self._dropout(batch["patch"], batch["feature_draws"])
        else:
            outputs = self.model(batch["patch"], training=training)
        terms = {"malignancy": (1.0, self._malignancy_loss(batch, outputs["logits"]))}
        if "capsules" in outputs:
            capsules = outputs["capsules"]
            errors = length_loss(
                settings.attribute_loss,
                batch["lengths"],
                length(capsules),
                settings.length_margin,
                len(settings.attributes),
            )
            terms["attributes"] = settings.attribute_weight, ops.sum(errors, -1) * batch["trust"]
            if settings.correction_weight:
                logits, _ = self.model.get_layer(HEAD)(correct(capsules, batch["corrections"]))
                terms["corrected"] = (
                    settings.correction_weight,
                    self._malignancy_loss(batch, logits),
                )
        if "reconstruction" in outputs:
            error = self._reconstruction_error(batch, outputs["reconstruction"])
            terms["reconstruction"] = settings.reconstruction_weight, error * batch["outlined"]
        if settings.segmentation_weight and "mask_logits" in outputs:
            error = segmentation_loss(batch["mask"], outputs["mask_logits"])
            terms["segmentation"] = settings.segmentation_weight, error * batch["outlined"]
        total = sum(weight * loss for weight, loss in terms.values())
        return {"loss": total} | {name: loss for name, (_, loss) in terms.items()}

    def finish(self, model: keras.Model, folder: Path) -> dict[str, Any]:
        settings, samples = self._settings, self._samples
        predictor = NoduleModel(settings, [model], [{}])
        if self._has_curves or (predictor.concepts and not settings.needs_outline):
            seen = predict_samples(predictor, samples, self._central)
            if not settings.needs_outline:
                store_capsules(list(samples.owners[self._central]), seen["capsules"], folder)
            if self._has_curves:
                fit_head(model, settings, samples, self._central, seen["concepts"])
                predictor = NoduleModel(settings, [model], [{}])
        validation = self._samples.owners[self._indices["validation"]].unique()
        calibration = calibrate(predictor, samples.table, list(validation))
        return calibration | outcome_calibration(predictor, samples.table, self._learned)

    def _malignancy_loss(self, batch: Batch, logits: tf.Tensor) -> tf.Tensor:
        settings = self._settings
        score = expected_score(ops.softmax(logits))
        if settings.target == "mean":
            return ops.square(score - batch["score"]) * batch["trust"]
        loss = distribution_loss(settings.loss, batch["distribution"], logits)
        loss += settings.score_weight * smooth_distance(batch["score"], score, SCORE_BEND)
        return loss * batch["trust"]

    def _reconstruction_error(self, batch: Batch, drawn: tf.Tensor) -> tf.Tensor:
        top = DENSEST_HU if self._settings.stem == "paper" else LUNG_WINDOW_TOP_HU
        target = ops.clip((batch["patch"] - AIR_HU) / (top - AIR_HU), 0, 1) * batch["mask"]
        target = ops.average_pool(target, target.shape[1] // drawn.shape[1])
        return ops.mean(ops.square(target - drawn), axis=(1, 2, 3))
