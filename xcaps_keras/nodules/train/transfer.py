"""Starting a nodule model from another run's weights."""

import logging

import keras

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.runs import Run, Split
from xcaps_keras.nodules.model.parts import DECODER
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.nodules.model.xcaps import HEAD
from xcaps_keras.nodules.settings import NoduleSettings

logger = logging.getLogger(__name__)

_PER_CONCEPT = ("concepts", HEAD, DECODER)


def open_initial_run(settings: NoduleSettings) -> Run:
    run = Run.open(settings.initial_run)
    if run.config.task != "nodules":
        raise InputError(f"initial_run {run.path} learned radiographs. Give a nodule run.")
    return run


def initial_fold(run: Run, split: Split) -> int:
    """The first of the run's folds that learned from the fewest of this split's test nodules."""
    tested = set(split.test)
    return min(run.finished_folds(), key=lambda at: len(tested & set(run.splits[at].train)))


def start_from_run(model: keras.Model, settings: NoduleSettings, split: Split) -> None:
    """Copy each layer of the same name and shape from a fold of `initial_run`."""
    run = open_initial_run(settings).network_run
    fold = initial_fold(run, split)
    if seen := len(set(split.test) & set(run.splits[fold].train)):
        logger.info(
            "initial_run learned from %d of this fold's test nodules, so `xcaps evaluate` will "
            "leave their patients out.",
            seen,
        )
    source = NoduleModel.load(run, [fold])
    donors = {layer.name: layer.get_weights() for layer in source.networks[0].layers}
    if list(source.concepts) != list(settings.concepts):
        donors = {name: weights for name, weights in donors.items() if name not in _PER_CONCEPT}
    layers = [layer for layer in model.layers if layer.weights]
    matching = [
        layer
        for layer in layers
        if [each.shape for each in donors.get(layer.name, [])] == [w.shape for w in layer.weights]
    ]
    if layers[0] not in matching:
        raise InputError(
            f"initial_run {run.path} has another stem than this model. Use its preset, `stem` and "
            "`filters`, or leave initial_run out."
        )
    for layer in matching:
        layer.set_weights(donors[layer.name])
    logger.info("Starting %d of %d layers from %s.", len(matching), len(layers), run.path)
