"""The pictures of a nodule report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from xcaps_keras.core.report.charts import LINE_COLOURS, chart_picture, roc_picture
from xcaps_keras.core.report.figures import (
    BASELINE_COLOUR,
    GUIDE_COLOUR,
    MODEL_COLOUR,
    PREDICTED_COLOUR,
    TRUE_COLOUR,
    chart,
    data_uri,
    literal,
    picture,
)
from xcaps_keras.core.report.metrics import calibration_bin, round_half_up
from xcaps_keras.core.report.results import Picture
from xcaps_keras.core.schema import MALIGNANCY, MALIGNANCY_LEVELS, SIZE
from xcaps_keras.nodules.evaluate.metrics import CALIBRATED, NoduleCases
from xcaps_keras.nodules.model.slices import View

CASES_SHOWN = 6
_LUNG_WINDOW_HU = (-1000, 400)
_DIMENSIONS_SHOWN = 2
_DOSE_COLUMNS = 4


def nodule_pictures(cases: NoduleCases, views: Mapping[str, View]) -> dict[str, list[Picture]]:
    scores = {"Model": cases.model["p_malignant"], "Diameter alone": cases.diameter["p_malignant"]}
    chances = scores | (
        {"Calibrated": cases.model[CALIBRATED]} if CALIBRATED in cases.model else {}
    )
    errors = (cases.model[MALIGNANCY] - cases.truth[MALIGNANCY]).abs()
    count = min(CASES_SHOWN, (len(errors) + 1) // 2)
    return {
        "charts": [
            roc_picture("Benign against malignant", cases.malignant, scores),
            _confusion(cases),
            reliability_picture("Reliability", cases.malignant, chances, "Share rated malignant"),
        ],
        "explanation": [_spread(cases), *([_corrections(cases)] if cases.corrected.size else [])],
        "best": [_case(cases, name, views[name]) for name in errors.nsmallest(count).index],
        "worst": [_case(cases, name, views[name]) for name in errors.nlargest(count).index],
    }


def _confusion(cases: NoduleCases) -> Picture:
    true, predicted = (
        round_half_up(frame[MALIGNANCY]).astype(int) for frame in (cases.truth, cases.model)
    )
    counts = confusion_matrix(true, predicted, labels=MALIGNANCY_LEVELS)
    figure, axes = chart("Predicted malignancy", "Readers' mean")
    axes.imshow(counts, cmap="Blues", origin="lower", extent=(0.5, 5.5, 0.5, 5.5), aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if count > counts.max() / 2 else "black"
        axes.text(column + 1, row + 1, str(count), ha="center", va="center", color=colour)
    axes.grid(False)
    return chart_picture(figure, "Confusion", "Nodules, with both scores rounded.")


def reliability_picture(
    title: str, truth: pd.Series, chances: Mapping[str, pd.Series], seen: str
) -> Picture:
    """`chances` has the model's probabilities, then the diameter's, then any others."""
    figure, axes = chart("Predicted probability", seen)
    axes.plot([0, 1], [0, 1], ":", color=GUIDE_COLOUR)
    for (name, chance), colour in zip(chances.items(), LINE_COLOURS, strict=False):
        pairs = pd.DataFrame({"said": chance, "seen": truth}).dropna()
        if pairs.empty:
            continue
        bins = pairs.groupby(calibration_bin(pairs["said"]))
        means = bins.mean()
        axes.plot(means["said"], means["seen"], color=colour, label=name, lw=1.2)
        axes.scatter(means["said"], means["seen"], 4 + 200 * bins.size() / len(pairs), colour)
    if axes.collections:
        axes.legend(loc="lower right", frameon=False, fontsize=8)
    return chart_picture(figure, title, "The diagonal is ideal. Larger dots hold more nodules.")


def dose_pictures(checked: Mapping[str, Any]) -> list[Picture]:
    """`checked` is what `faithfulness_metrics` gave."""
    if not checked:
        return []
    responses, about = checked["dose_response"], checked["faithfulness"]
    columns = min(len(responses), _DOSE_COLUMNS)
    rows = -(-len(responses) // columns)
    figure = Figure(figsize=(10, 0.3 + 1.7 * rows))
    figure.subplots_adjust(0.06, 0.3 / rows, 0.99, 0.97, 0.08, 0.5)
    scale = (1, 5) if about["answer"] == MALIGNANCY else (0, 1)
    for at, (concept, response) in enumerate(responses.items()):
        axes = figure.add_subplot(rows, columns, at + 1)
        doses = list(map(float, response))
        axes.plot(
            doses,
            [each["mean"] for each in response.values()],
            "o-",
            color=MODEL_COLOUR,
            ms=3,
            clip_on=False,
        )
        axes.set_xticks(doses, list(response), fontsize=8)
        axes.set_yticks(np.linspace(*scale, 3))
        axes.set(xlabel="size, mm" if concept == SIZE else literal(concept)[:30], ylim=scale)
        axes.set_ylabel("" if at % columns else about["answer"])
        axes.tick_params(labelleft=not at % columns, labelsize=8, color=GUIDE_COLOUR)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#eaecf0")
    caption = f"The mean answer for {about['dosed']} nodules, as one concept's score is assumed."
    return [chart_picture(figure, "Dose and response", caption)]


def _spread(cases: NoduleCases) -> Picture:
    several = cases.truth["readers"] > 1
    figure, axes = chart("Readers' standard deviation", "Predicted standard deviation")
    readers, predicted = cases.truth["malignancy_sd"][several], cases.checks["spread"][several]
    axes.plot([0, 1.5], [0, 1.5], ":", color=GUIDE_COLOUR)
    axes.scatter(readers, predicted, 12, MODEL_COLOUR, alpha=0.3, linewidths=0)
    caption = f"Of malignancy, for the {several.sum()} nodules with several readers."
    return chart_picture(figure, "Predicted against readers' spread", caption)


def _corrections(cases: NoduleCases) -> Picture:
    scores = pd.concat([cases.model[MALIGNANCY], cases.corrected], axis=1)
    errors = scores.sub(cases.truth[MALIGNANCY], axis=0).abs().mean().to_numpy()
    figure, axes = chart("Malignancy MAE", "")
    axes.axvline(errors[0], linestyle=":", color=BASELINE_COLOUR)
    axes.plot(errors, range(len(errors)), "o-", color=MODEL_COLOUR)
    names = [f"+ {literal(name)[:24]}" for name in cases.corrected]
    axes.set_yticks(range(len(errors)), ["none", *names])
    axes.locator_params(axis="x", nbins=4)
    axes.invert_yaxis()
    caption = "Each row also sets one more concept to the readers' value."
    return chart_picture(figure, "Corrections", caption)


def _case(cases: NoduleCases, nodule: str, view: View) -> Picture:
    predicted, true = (frame.at[nodule, MALIGNANCY] for frame in (cases.model, cases.truth))
    return case_picture(nodule, view, f"Model {predicted:.2f}, readers {true:.2f}")


def case_picture(nodule: str, view: View, caption: str) -> Picture:
    figure, axes = picture((1.9, 1.9))
    low, high = _LUNG_WINDOW_HU
    axes.imshow(view["patch"], cmap="gray", vmin=low, vmax=high, interpolation="bicubic")
    for name, colour, style in (
        ("outline", TRUE_COLOUR, "--"),
        ("segmentation", PREDICTED_COLOUR, "-"),
    ):
        if name in view and view[name].min() < 0.5 < view[name].max():
            mask = view[name].astype(float)
            axes.contour(mask, [0.5], colors=colour, linestyles=style, linewidths=1)
    return Picture(data_uri(figure, "jpeg"), nodule, caption)


def sweep_picture(nodule: str, concepts: Sequence[str], sweep: np.ndarray) -> Picture:
    """`sweep` is [concept, dimension, step, rows, columns]."""
    change = np.abs(sweep[:, :, -1] - sweep[:, :, 0]).mean(axis=(2, 3))
    strongest = np.argsort(-change, axis=1)[:, :_DIMENSIONS_SHOWN]
    height = 4.4 / sweep.shape[2] + 0.3
    figure = Figure(figsize=(10, 0.1 + height * len(concepts)), layout="constrained")
    grid = figure.add_gridspec(*strongest.shape)
    for (concept, column), dimension in np.ndenumerate(strongest):
        axes = figure.add_subplot(grid[concept, column])
        strip = np.hstack(sweep[concept, dimension])
        axes.imshow(strip, cmap="gray", vmin=sweep.min(), vmax=sweep.max())
        title = f"{literal(concepts[concept])}, dimension {dimension}"
        axes.set_title(title, fontsize=9, loc="left", pad=3)
        axes.set_axis_off()
    caption = (
        f"The decoder's picture of nodule {nodule} as one capsule dimension moves from −0.5 (left) "
        "to +0.5 (right), for each capsule's dimensions that change it most."
    )
    return Picture(data_uri(figure, "jpeg"), "Capsule sweep", caption)
