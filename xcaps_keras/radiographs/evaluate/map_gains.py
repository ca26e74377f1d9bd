"""Whether a finding's boxes beat a guess that never sees the image, on validation images."""

from collections.abc import Sequence

from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.evaluate.blind_boxes import prior_boxes, relative
from xcaps_keras.radiographs.evaluate.localisation import score_boxes
from xcaps_keras.radiographs.model.predictor import RadiographModel


def map_gains(
    model: RadiographModel, table: RadiographTable, train: Sequence[str], validation: Sequence[str]
) -> dict[str, dict[str, float]]:
    """By finding with true boxes: the model's pointing and IoU less the prior's, summed."""
    boxes = table.boxes
    true = boxes[boxes["image"].isin(validation) & boxes["finding"].isin(model.findings)]
    if true.empty:
        return {}
    predictions = model.predict_table(table.subset(true["image"].unique()), use_cache=True)
    sizes = predictions.sizes
    true = relative(true[true["image"].isin(sizes.index)], sizes)
    own, prior = (
        score_boxes(each, true).groupby("finding")[["pointing", "iou"]]
        for each in (
            relative(predictions.boxes, sizes),
            prior_boxes(table, train, true["finding"].unique(), sizes.index),
        )
    )
    gains = (own.sum() - prior.sum()).add_suffix("_gain").assign(cases=own.size())
    return gains.to_dict("index")
