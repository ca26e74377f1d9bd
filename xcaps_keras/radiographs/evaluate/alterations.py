"""Two tests that alter test images: do the maps show the reason, and does a frame matter?"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from xcaps_keras.core.progress import progress
from xcaps_keras.core.report.bootstrap import Bootstrap
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.evaluate.localisation import CASE
from xcaps_keras.radiographs.evaluate.metrics import RadiographCases
from xcaps_keras.radiographs.model.predictor import RadiographModel

MOST_CASES = 60  # of each test, since every altered image costs a pass through the backbone
BORDER = 0.1  # of the image's side, on each of its four sides
MOST_BORDER_CHANGE = 0.03
_WHITE = 255.0

Models = Mapping[str, RadiographModel]


def blanking_test(cases: RadiographCases, table: RadiographTable, models: Models) -> dict[str, Any]:
    """How far a found finding's probability falls without its first box, and without a box of that
    size at the finding's usual place. For a map that ignores the image, the two are alike."""
    found = ((cases.truth == 1) & cases.called).stack().rename_axis(CASE)
    first_boxes = cases.first_boxes.merge(found[found].index.to_frame(index=False))
    if first_boxes.empty:
        return {}
    usual = _usual_places(cases, first_boxes)
    chosen = first_boxes.sample(min(MOST_CASES, len(first_boxes)), random_state=0)
    falls = []
    for box in progress(chosen.to_dict("records"), "Blanking", unit="image"):
        image, finding, size = box["image"], box["finding"], np.array([box["width"], box["height"]])
        pixels = read_radiograph(table.images.at[image, "path"])
        corners = np.array([box["x"], box["y"]]), np.clip(usual[finding] - size / 2, 0, 1 - size)
        model = models[cases.images.at[image, "fold"]]
        outputs = model.predict([_blanked(pixels, corner, size) for corner in corners])
        after = outputs["probabilities"][:, model.findings.index(finding)]
        falls.append(cases.scores["model"].at[image, finding] - after)
    bootstrap = Bootstrap.over(cases.images.loc[chosen["image"], "patient"])
    own, elsewhere = map(bootstrap.mean, np.transpose(falls))
    return {
        "cases": len(chosen),
        "own_box": own,
        "usual_place": elsewhere,
        "difference": own - elsewhere,
    }


def border_test(cases: RadiographCases, table: RadiographTable, models: Models) -> dict[str, Any]:
    """What a white frame, as on a screenshot or a scanned film, does to probabilities and calls."""
    chosen = cases.images.sample(min(MOST_CASES, len(cases.images)), random_state=0)
    changes, flips = [], []
    for image, fold in progress(chosen["fold"].items(), "Framing", len(chosen), "image"):
        model, pixels = models[fold], read_radiograph(table.images.at[image, "path"])
        widths = [[round(BORDER * side)] * 2 for side in pixels.shape]
        outputs = model.predict([np.pad(pixels, widths, constant_values=_WHITE)])
        after = pd.Series(outputs["probabilities"][0], model.findings)[cases.truth.columns]
        changes.append((after - cases.scores["model"].loc[image]).abs().mean())
        called = after >= pd.Series(model.thresholds)[after.index]
        flips.append((called != cases.called.loc[image]).mean())
    bootstrap = Bootstrap.over(chosen["patient"])
    return {
        "cases": len(chosen),
        "probability_change": bootstrap.mean(changes),
        "calls_changed": bootstrap.mean(flips),
    }


def _usual_places(cases: RadiographCases, first_boxes: pd.DataFrame) -> dict[str, np.ndarray]:
    """The blind prior's peak; for a finding without true boxes, the model's own median peak."""
    peak = ["peak_x", "peak_y"]
    places = first_boxes.groupby("finding")[peak].quantile(0.5, interpolation="nearest")
    if "blind_prior" in cases.boxes:
        prior = cases.boxes["blind_prior"].sort_values("score", ascending=False, kind="stable")
        places = prior.groupby("finding")[peak].first().combine_first(places)
    return {str(finding): row.to_numpy(float) for finding, row in places.iterrows()}


def _blanked(pixels: np.ndarray, corner: np.ndarray, size: np.ndarray) -> np.ndarray:
    """With a box, given in shares of the sides, filled with the darkest fifth's grey: clear lung.

    Most findings are shadows, and mid-grey would paint a new one.
    """
    (left, top), (right, bottom) = np.round(
        np.array([corner, corner + size]).clip(0) * pixels.shape[::-1]
    ).astype(int)
    blanked = pixels.copy()
    blanked[top:bottom, left:right] = np.quantile(pixels, 0.2)
    return blanked
