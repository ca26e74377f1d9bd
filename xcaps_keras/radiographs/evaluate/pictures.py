"""The pictures of a radiograph report, which need the model again for its maps."""

from collections.abc import Mapping

import pandas as pd

from xcaps_keras.core.report.charts import chart_picture, roc_picture
from xcaps_keras.core.report.figures import GUIDE_COLOUR, MODEL_COLOUR, chart
from xcaps_keras.core.report.images import image_uri
from xcaps_keras.core.report.metrics import calibration_bin
from xcaps_keras.core.report.results import Picture
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.evaluate.localisation import CASE
from xcaps_keras.radiographs.evaluate.metrics import RadiographCases
from xcaps_keras.radiographs.explain.overlay import colour_scale, overlay, plain_picture
from xcaps_keras.radiographs.model.predictor import RadiographModel
from xcaps_keras.radiographs.wording import spoken

CASES_SHOWN = 4
_SIDE = 448


def radiograph_pictures(
    cases: RadiographCases, table: RadiographTable, models: Mapping[str, RadiographModel]
) -> dict[str, list[Picture]]:
    curves = {"Model": "model", "View alone": "view", "Coarse": "coarse", "Fine": "fine"}
    if "fine" not in cases.scores:
        del curves["Coarse"], curves["Fine"]
    charts = [
        roc_picture(
            spoken(name), truth, {text: cases.scores[key][name] for text, key in curves.items()}
        )
        for name, truth in cases.truth.items()
    ]
    shown = {
        group: [_case_picture(cases, table, models, *case) for case in chosen]
        for group, chosen in choose_cases(cases).items()
    }
    scale = Picture(colour_scale(), "Colour scale")
    return {"charts": [*charts, _reliability(cases)], "scale": [scale], **shown}


def choose_cases(cases: RadiographCases) -> dict[str, list[tuple[str, str]]]:
    """The best and worst positives, by IoU or else by probability, and the likeliest negatives.

    The IoU is that of the regions: the box around all boxes would reward one across both lungs.
    """
    probability, truth = cases.scores["model"].stack(), cases.truth.stack()
    merit = probability[truth == 1]
    if cases.box_scores:
        scores = cases.box_scores["model"].set_index(CASE)
        merit = (scores["region_iou"] * scores["called"]).dropna()  # an uncalled one shows no box
    count = min(CASES_SHOWN, (len(merit) + 1) // 2)
    return {
        "best": list(merit.nlargest(count).index),
        "worst": list(merit.nsmallest(count).index),
        "negatives": list(probability[truth == 0].nlargest(CASES_SHOWN).index),
    }


def _reliability(cases: RadiographCases) -> Picture:
    said, seen = cases.scores["model"].stack(), cases.truth.stack()
    pairs = pd.DataFrame({"said": said, "seen": seen}).dropna()
    bins = pairs.groupby(calibration_bin(pairs["said"]))
    means = bins.mean()
    figure, axes = chart("Predicted probability", "Share with the finding")
    axes.plot([0, 1], [0, 1], ":", color=GUIDE_COLOUR)
    axes.plot(means["said"], means["seen"], color=MODEL_COLOUR, lw=1.2)
    axes.scatter(means["said"], means["seen"], 8 + 200 * bins.size() / len(pairs), MODEL_COLOUR)
    caption = "Over all findings. The diagonal is ideal, and larger dots hold more images."
    return chart_picture(figure, "Reliability", caption)


def _case_picture(
    cases: RadiographCases,
    table: RadiographTable,
    models: Mapping[str, RadiographModel],
    image: str,
    finding: str,
) -> Picture:
    # Predicted again, because keeping every image's maps would make memory grow with the data.
    model = models[cases.images.at[image, "fold"]]
    alone = table.subset([image])
    prediction = model.predict_table(alone, keep_maps=True)
    probability, called = cases.scores["model"].at[image, finding], cases.called.at[image, finding]
    pixels = read_radiograph(table.images.at[image, "path"])
    picture = overlay(
        plain_picture(pixels, _SIDE),
        pixels.shape[1],
        probability * prediction.maps[image][list(model.findings).index(finding)],
        prediction.boxes[(prediction.boxes["finding"] == finding) & called],
        alone.boxes[alone.boxes["finding"] == finding],
    )
    title = f"{spoken(finding)} {probability:.2f}{'' if called else ', not called'}"
    return Picture(image_uri(picture, "jpeg"), title, image)
