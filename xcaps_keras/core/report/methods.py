"""How a run was trained, as a paragraph for a paper's methods section."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from xcaps_keras.core.config import settings_of
from xcaps_keras.core.runs import Run

_MODELS = {"xcaps": "X-Caps", "decaps": "DECAPS", "capsnet": "a CapsNet", "cnn": "a CNN"}
_LIBRARIES = ("xcaps-keras", "tensorflow", "keras")
_SCHEDULES = {
    "constant": "held constant",
    "cosine": "with a warm-up and cosine decay",
    "plateau": "divided by 10 on each plateau",
}


def methods_paragraph(run: Run, folds: Sequence[int]) -> str:
    config, settings = run.config, settings_of(run).model_dump()
    train, validation, test = (
        round(mean(len(getattr(run.splits[fold], part)) for fold in folds))
        for part in ("train", "validation", "test")
    )
    split = "by image" if config.data.kind == "rsna" else "by patient"
    each = f"Each of {len(folds)} folds had about" if folds[1:] else "The one fold had"
    versions = config.versions.items()
    used = [f"{name} {version}" for name, version in versions if name in _LIBRARIES]
    sentences = [
        f"We trained {_MODELS.get(config.model, config.model)} with the {config.preset} preset on "
        f"{Path(config.data.source).name}, split {split}.",
        f"{each} {train:,} training, {validation:,} validation and {test:,} test {config.task}.",
    ]
    if config.adapted:
        sentences.append(
            f"The networks of {Path(settings['initial_run']).name} were kept as they are. Only one "
            "curve from each concept to the outcome was fitted, on the training and validation "
            "parts together, with penalties chosen by cross-validation."
        )
    else:
        inputs = _nodule_inputs if config.task == "nodules" else _radiograph_inputs
        start = Path(settings.get("initial_run", "")).name
        if start:
            earlier = "an earlier training" if run.is_shipped else f"the run {start}"
            sentences.append(f"The weights began as those of {earlier}.")
        sentences += [*inputs(settings), *_optimisation(settings)]
    return " ".join([*sentences, *([f"The software was {', '.join(used)}."] if used else [])])


def _nodule_inputs(settings: Mapping[str, Any]) -> list[str]:
    field = f"{settings['field_mm']:g} mm" if settings["crop"] == "field" else "the outline's box"
    shown = "axial CT slice" if settings["pixels"] == "ct" else "outline, with no CT pixels,"
    return [
        f"The input was one {shown} of {field}, at {settings['patch_size']} pixels a side, with "
        f"random flips and rotations of up to {settings['rotation_degrees']:g} degrees.",
    ]


def _radiograph_inputs(settings: Mapping[str, Any]) -> list[str]:
    state = "was trained too" if settings["train_backbone"] else "was frozen"
    boxes = "Boxes were" if settings["supervised_boxes"] else "No box was"
    return [
        f"Images were resized to {settings['image_size']} pixels a side. The backbone, "
        f"{settings['backbone']}, {state}.",
        f"{boxes} used in training.",
    ]


def _optimisation(settings: Mapping[str, Any]) -> list[str]:
    decay = settings["weight_decay"]
    optimiser = f"AdamW (weight decay {decay:g})" if decay else "Adam"
    averaged = ", as a moving average" if settings["weight_averaging"] else ""
    length = f"{settings['epochs']} epochs"
    if settings["patience"] < settings["epochs"]:
        length += f", or until {settings['patience']} had passed without a lower validation loss"
    return [
        f"The optimiser was {optimiser}, at a learning rate of {settings['learning_rate']:g} "
        f"{_SCHEDULES[settings['schedule']]}, on batches of {settings['batch_size']}.",
        f"Training ran for {length}, with seed {settings['seed']}.",
        f"The weights with the lowest validation loss were kept{averaged}.",
    ]
