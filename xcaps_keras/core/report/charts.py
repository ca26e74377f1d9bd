"""The charts that both tasks' reports have."""

import base64
import io
from collections.abc import Mapping

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import auc, roc_curve

from xcaps_keras.core.report.figures import (
    BASELINE_COLOUR,
    GUIDE_COLOUR,
    MODEL_COLOUR,
    chart,
    literal,
)
from xcaps_keras.core.report.results import Picture

LINE_COLOURS = (MODEL_COLOUR, BASELINE_COLOUR, "#12a594", "#8e6fd8")


def chart_picture(figure: Figure, title: str, caption: str) -> Picture:
    """A chart as SVG: sharp on the page, and fit for a paper as a file beside it."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "xcaps"}):  # the same chart gives the same file
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    uri = f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return Picture(uri, title, caption)


def roc_picture(title: str, truth: pd.Series, scores: Mapping[str, pd.Series]) -> Picture:
    """`scores` has the model first, then its baseline, then any others."""
    figure, axes = chart("1 − specificity", "Sensitivity")
    axes.plot([0, 1], [0, 1], ":", color=GUIDE_COLOUR, label="Chance")
    for order, (name, score) in enumerate(scores.items()):
        known = truth.notna() & score.notna()
        if truth[known].nunique() == 2:
            false_rate, true_rate, _ = roc_curve(truth[known], score[known])
            label = f"{name}: {auc(false_rate, true_rate):.3f}"
            colour, width = LINE_COLOURS[order], 1.2 if order else 2
            axes.plot(false_rate, true_rate, label=label, zorder=9 - order, color=colour, lw=width)
    axes.legend(loc="lower right", frameon=False, fontsize=9)
    caption = "ROC curves, with their areas." if truth.nunique() == 2 else "One class only: no ROC."
    return chart_picture(figure, title, caption)


def compared_roc_picture(title: str, rows: pd.DataFrame, by: str) -> Picture:
    """A curve for each value of the column `by`, from the columns `truth` and `score`."""
    figure, axes = chart("1 − specificity", "Sensitivity")
    axes.plot([0, 1], [0, 1], ":", color=GUIDE_COLOUR, label="Chance")
    for name, known in rows.dropna(subset=["truth", "score"]).groupby(by, sort=False):
        if known["truth"].nunique() == 2:
            false_rate, true_rate, _ = roc_curve(known["truth"], known["score"])
            area = auc(false_rate, true_rate)
            label = f"{by.capitalize()} {literal(str(name)[-24:])}: {area:.3f}"
            axes.plot(false_rate, true_rate, label=label, lw=1.3)
    axes.legend(loc="lower right", frameon=False, fontsize=8)
    return chart_picture(figure, title, "ROC curves, with their areas.")


def training_picture(histories: Mapping[int, pd.DataFrame]) -> Picture:
    figure, axes = chart("Epoch", "Loss")
    for history in histories.values():
        for column, colour in (("loss", GUIDE_COLOUR), ("val_loss", MODEL_COLOUR)):
            axes.plot(history["epoch"], history[column], ".-", color=colour, lw=1.1, ms=2.5)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.legend(["Training", "Validation"], frameon=False, fontsize=9)
    return chart_picture(figure, "Training curves", "One pair of lines for each fold.")
