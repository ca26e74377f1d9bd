"""Training a radiograph model on one fold: its batches, its losses and its thresholds."""

import logging
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from xcaps_keras.core.runs import Split
from xcaps_keras.core.training.task import Batch, Part
from xcaps_keras.ops.dropout import dropout_factors
from xcaps_keras.ops.losses import margin_loss
from xcaps_keras.ops.templates import moved_templates, template_loss
from xcaps_keras.radiographs.data.pipeline import mirror
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.evaluate.map_gains import map_gains
from xcaps_keras.radiographs.model.calls import NEVER
from xcaps_keras.radiographs.model.familiarity import FEWEST_IMAGES, Familiarity
from xcaps_keras.radiographs.model.network import Network, build_radiograph_model
from xcaps_keras.radiographs.model.predictor import RadiographModel
from xcaps_keras.radiographs.settings import RadiographSettings
from xcaps_keras.radiographs.train.box_supervision import BoxTargets, box_loss
from xcaps_keras.radiographs.train.calibration import calibrate
from xcaps_keras.radiographs.train.inputs import Inputs
from xcaps_keras.radiographs.train.peekaboo import (
    HIDE_GRID,
    choose_maps,
    hide_and_seek,
    peekaboo_scenes,
)
from xcaps_keras.radiographs.wording import few_positives_warning

logger = logging.getLogger(__name__)


class RadiographTask:
    def __init__(
        self, model_name: str, settings: RadiographSettings, table: RadiographTable, split: Split
    ) -> None:
        self._name, self._settings, self._split, self._table = model_name, settings, split, table
        self.model = build_radiograph_model(model_name, settings, settings.backbone_weights)
        if settings.backbone_weights == "random":
            logger.warning("The backbone has random weights, as backbone_weights asks.")
        self._network = network = Network(self.model, settings)

        images = [*split.train, *split.validation]  # a sample's index counts through both
        self._paths = table.images.loc[images, "path"].tolist()
        targets = table.targets(settings.findings, settings.uncertain)
        self._targets = targets[table.images.index.get_indexer(images)]
        negatives, positives = ((self._targets[: len(split.train)] == x).sum(0) for x in (0, 1))
        self._positive_weights = np.float32(((negatives + 1) / (positives + 1)) ** settings.balance)
        self._boxes = None
        if settings.supervised_boxes:
            self._boxes = BoxTargets(table, split.train, settings, network.grid)
        self._alters_images = network.on_image and bool(
            settings.crop or settings.drop or settings.hide_and_seek
        )
        self._inputs = Inputs(network, self._paths, len(split.train))
        self._inputs.read_ahead()
        self._inputs.measure(self._targets)

    def size(self, part: Part) -> int:
        return len(getattr(self._split, part))

    def load(self, part: Part, indices: tf.Tensor, seeds: tf.Tensor) -> Batch:
        if part == "validation":
            indices += self.size("train")
            return self._inputs.load(indices) | {"targets": tf.gather(self._targets, indices)}
        draws = self._draws(seeds)
        quarter = tf.cast(4 * draws["view_draws"][:, 0], tf.int32)
        mirrored = (quarter < 2) & self._settings.flip
        altered = (quarter % 2 == 0) & self._settings.altered_copies
        batch = self._inputs.load(indices, mirrored, altered, with_images=self._alters_images)
        batch |= draws | {"targets": tf.gather(self._targets, indices)}
        if self._boxes:
            batch["box_cover"] = mirror(self._boxes.load(indices), mirrored)
        return batch

    def losses(self, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        """Validation scores only the whole image: no crop, drop, template or box."""
        network, settings, targets = self._network, self._settings, batch["targets"]
        if not training:
            outputs = network.head(network.head_input(self._inputs.features(batch)))
            loss = self._finding_loss(targets, outputs)
            # Else an early epoch may be kept, which classifies well with evidence everywhere.
            quiet = _quiet_loss(targets, outputs) if settings.quiet_weight else 0.0
            return {"loss": loss + settings.quiet_weight * quiet, "whole": loss}

        spared = (0, int(settings.brightness))
        kept = dropout_factors(batch["channel_draws"], settings.dropout, spared)
        features = network.head_input(self._inputs.features(batch), kept)
        scenes = batch["images"] if self._alters_images else features
        if settings.hide_and_seek:
            hidden = hide_and_seek(scenes, batch["cell_draws"], settings.hide_and_seek)
            features = network.scene_features(hidden, kept)
        whole = network.head(features)
        losses = {"whole": self._finding_loss(targets, whole)}

        positive = tf.cast(targets == 1, tf.float32)
        maps = choose_maps(whole["maps"], positive, batch["head_draws"], batch["finding_draws"])
        for name, changed in peekaboo_scenes(network, scenes, maps).items():
            outputs = network.head(network.scene_features(changed, kept))
            losses[name] = self._finding_loss(targets, outputs)

        loss = tf.add_n(list(losses.values())) / len(losses)
        if settings.regularisation:
            counted = positive * batch["weight"][:, None]
            losses["templates"] = tf.ones_like(loss) * self._regularise(
                whole["head_votes"], counted
            )
            loss += settings.regularisation * losses["templates"]
        if settings.quiet_weight:
            losses["quiet"] = _quiet_loss(targets, whole)
            loss += settings.quiet_weight * losses["quiet"]
        if self._boxes:
            maps = tf.reduce_mean(whole["maps"], axis=1)
            aligned = network.align(tf.reshape(maps, (-1, network.grid, network.grid)))
            losses["boxes"] = box_loss(batch["box_cover"], tf.reshape(aligned, tf.shape(maps)))
            loss += settings.box_weight * losses["boxes"]
        return {"loss": loss, **losses}

    def finish(self, model: keras.Model, folder: Path) -> dict[str, Any]:
        first = self.size("train")
        predictor = RadiographModel(self._name, self._settings, [model], [])
        outputs = predictor.raw_outputs(self._paths[first:])
        (calibration,) = calibrate(outputs, self._targets[first:], self._settings)
        calibration["maps"] = map_gains(
            predictor, self._table, self._split.train, self._split.validation
        )
        positives = {name: each["positives"] for name, each in calibration["validation"].items()}
        if warning := few_positives_warning(positives, "Give more, or raise validation_share."):
            logger.warning(warning)
        if never := [x for x, cut in calibration["thresholds"].items() if cut == NEVER]:
            logger.warning("Never called, as most calls would be wrong: %s.", ", ".join(never))
        has_enough = self.size("validation") >= FEWEST_IMAGES
        if has_enough:
            Familiarity.fit(outputs).save(folder)
        else:
            logger.info(
                "With under %d validation images, the run can't warn of an inverted, rotated or "
                "otherwise unfamiliar image.",
                FEWEST_IMAGES,
            )
        return calibration | {"familiarity": has_enough}

    def build_model(self) -> keras.Model:
        return build_radiograph_model(self._name, self._settings, "random")

    def _draws(self, seeds: tf.Tensor) -> Batch:
        """Every uniform number that a sample needs, from its own seed."""
        sizes = {
            "view_draws": 1,
            "cell_draws": HIDE_GRID**2,
            "channel_draws": self._network.channels - self._settings.brightness,
            "head_draws": self._settings.heads,
            "finding_draws": len(self._settings.findings),
        }
        draws = tf.map_fn(
            lambda seed: tf.random.stateless_uniform([sum(sizes.values())], seed),
            seeds,
            fn_output_signature=tf.float32,
        )
        return dict(zip(sizes, tf.split(draws, list(sizes.values()), axis=1), strict=True))

    def _finding_loss(self, targets: tf.Tensor, outputs: dict[str, tf.Tensor]) -> tf.Tensor:
        ignored = tf.math.is_nan(targets)
        targets = tf.where(ignored, 0.0, targets)
        if "logits" in outputs:
            losses = tf.nn.sigmoid_cross_entropy_with_logits(targets, outputs["logits"])
        else:
            losses = margin_loss(targets, outputs["scores"])
        losses *= tf.where(targets == 1, self._positive_weights, 1.0)
        return tf.reduce_sum(tf.where(ignored, 0.0, losses), axis=1)

    def _regularise(self, head_votes: tf.Tensor, counted: tf.Tensor) -> tf.Tensor:
        """The whole batch's template loss, the same on every replica; then move the templates."""
        votes = tf.reduce_sum(head_votes * counted[:, None, :, None], axis=0)
        counts = tf.reduce_sum(counted, axis=0)
        replicas = tf.distribute.get_replica_context()
        if replicas.num_replicas_in_sync > 1:
            votes, counts = replicas.all_reduce("SUM", votes), replicas.all_reduce("SUM", counts)
        present = tf.cast(counts > 0, tf.float32)
        variable = self._network.head.get_layer("finding_caps").templates
        templates = tf.identity(variable.value)
        variable.assign(moved_templates(votes, templates, present, self._settings.template_rate))
        return template_loss(votes, templates, present)


def _quiet_loss(targets: tf.Tensor, outputs: dict[str, tf.Tensor]) -> tf.Tensor:
    """An image without a finding has it nowhere: a label for every position."""
    noise = tf.reduce_mean(margin_loss(0.0, outputs["evidence"]), axis=(2, 3))
    return tf.reduce_mean(tf.where(targets == 0, noise, 0.0), axis=1)
