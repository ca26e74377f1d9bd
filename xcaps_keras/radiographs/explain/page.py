"""The page of one radiograph."""

from pathlib import Path
from typing import Any

import numpy as np

from xcaps_keras.core.report.images import image_uri
from xcaps_keras.core.report.pages import render_page
from xcaps_keras.radiographs.explain.overlay import colour_scale, overlay, plain_picture
from xcaps_keras.radiographs.model.outputs import Arrays, at_level
from xcaps_keras.radiographs.model.predictor import RadiographModel

_PLAIN_SIDE, _CALLED_SIDE, _UNCALLED_SIDE = 1024, 512, 256
_LEVEL_NAMES = {1: "From the whole image", 2: "From a second look at the region"}


def write_page(
    file: Path,
    explanation: dict[str, Any],
    pixels: np.ndarray,
    model: RadiographModel,
    outputs: Arrays,
) -> None:
    default = model.settings.default_level
    levels = (default, 3 - default) if model.settings.distillation else (default,)
    boxes = {level: model.box_table([""], outputs, level) for level in levels}
    large, small = (plain_picture(pixels, side) for side in (_CALLED_SIDE, _UNCALLED_SIDE))
    pictures: dict[str, dict[str, str]] = {}
    for index, (name, finding) in enumerate(explanation["findings"].items()):
        if not finding["judged"]:
            continue
        pictures[name], called = {}, finding["present"]
        is_boxed = called and finding["boxes_beat_prior"] is not False
        for level in levels if called else levels[:1]:
            heat = outputs[at_level("maps", level)][0, index] * finding["probability"]
            drawn = boxes[level][(boxes[level]["finding"] == name) & is_boxed]
            picture = overlay(large if called else small, pixels.shape[1], heat, drawn)
            pictures[name][_LEVEL_NAMES[level]] = image_uri(picture, "jpeg")
    render_page(
        "radiographs/templates/explanation.html",
        file,
        **explanation,
        plain=image_uri(plain_picture(pixels, min(_PLAIN_SIDE, max(pixels.shape))), "jpeg"),
        pictures=pictures,
        scale=colour_scale(),
        checks_images=model.familiarity is not None,
        supervised_boxes=model.settings.supervised_boxes,
    )
