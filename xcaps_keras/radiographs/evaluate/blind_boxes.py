"""Boxes that don't look at the image: a prior from training boxes, and another image's boxes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import ndimage

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.schema import BOX_COLUMNS
from xcaps_keras.radiographs.data.images import read_header
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.evaluate.localisation import (
    corners,
    count_matches,
    enclosing_box,
    pairwise_iou,
)

_GRID = 64
_CUTS = np.linspace(0.2, 0.8, 13)
_CENTRAL_BOX = {
    "score": 1.0, "x": 0.25, "y": 0.25, "width": 0.5, "height": 0.5, "peak_x": 0.5, "peak_y": 0.5,
}  # fmt: skip
_AXES = {"width": ("x", "width", "peak_x"), "height": ("y", "height", "peak_y")}


def relative(boxes: pd.DataFrame, sizes: pd.DataFrame) -> pd.DataFrame:
    """Boxes as shares of their image's sides, which leaves every IoU as it is.

    `sizes` has `width` and `height`, by image.
    """
    return boxes.assign(
        **{
            column: boxes[column] / sizes.loc[boxes["image"], side].to_numpy(float)
            for side, columns in _AXES.items()
            for column in columns
            if column in boxes
        }
    )


def prior_boxes(
    table: RadiographTable, train: Sequence[str], findings: Iterable[str], images: pd.Index
) -> pd.DataFrame:
    """For each of `images` and `findings`, the boxes that suit those of the `train` images."""
    boxes = table.boxes[table.boxes["image"].isin(train)]
    sizes = {}
    for image in boxes["image"].unique():
        with suppress(InputError):  # an unreadable training image only thins the prior
            header = read_header(table.images.at[image, "path"])
            sizes[image] = header.width, header.height
    known = pd.DataFrame.from_dict(sizes, orient="index", columns=["width", "height"])
    boxes = relative(boxes[boxes["image"].isin(sizes)], known)
    priors = pd.concat(fit_prior(boxes[boxes["finding"] == x]).assign(finding=x) for x in findings)
    return images.to_frame().merge(priors, how="cross")


def fit_prior(true: pd.DataFrame) -> pd.DataFrame:
    """The fixed boxes that suit one finding's relative training boxes best.

    They surround the regions that training boxes cover most often, cut at the level that gives
    the best sum of mIoU and AP at 0.3 on those boxes. Without any, it is the image's middle half.
    """
    density = np.zeros((_GRID, _GRID))
    for left, top, right, bottom in (corners(true) * _GRID).round().clip(0).astype(int):
        density[top:bottom, left:right] += 1
    if not density.any():
        return pd.DataFrame([_CENTRAL_BOX])
    density = ndimage.gaussian_filter(density, sigma=1.5)
    targets = corners(true)
    images = [targets[rows] for rows in true.groupby("image").indices.values()]
    spans = np.concatenate([enclosing_box(image) for image in images])

    def merit(prior: pd.DataFrame) -> float:
        boxes = corners(prior)
        hits = sum(count_matches(pairwise_iou(boxes, image), 0.3) for image in images)
        outcomes = len(boxes) * len(images) + len(targets) - hits
        return pairwise_iou(enclosing_box(boxes), spans).mean() + hits / outcomes

    return max((_regions(density / density.max(), cut) for cut in _CUTS), key=merit)


def _regions(density: np.ndarray, cut: float) -> pd.DataFrame:
    labels, _ = ndimage.label(density >= cut)
    boxes = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        row, column = ndimage.maximum_position(density, labels, label)
        box = columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start
        boxes.append([density[row, column], *np.divide([*box, column + 0.5, row + 0.5], _GRID)])
    return pd.DataFrame(boxes, columns=["score", *BOX_COLUMNS, "peak_x", "peak_y"])


def swap_boxes(predicted: pd.DataFrame, true: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Give each image with a finding the relative predicted boxes of another that has it too."""
    random = np.random.default_rng(seed)
    swapped = predicted.copy()
    for finding, images in true.groupby("finding")["image"]:
        ring = random.permutation(sorted(set(images)))
        rows = (predicted["finding"] == finding) & predicted["image"].isin(ring)
        receivers = dict(zip(ring, np.roll(ring, 1), strict=True))
        swapped.loc[rows, "image"] = [receivers[image] for image in predicted.loc[rows, "image"]]
    return swapped
