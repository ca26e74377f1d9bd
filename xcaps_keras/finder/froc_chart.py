"""The FROC curve, as LUNA16 draws it."""

from pathlib import Path
from typing import Any

import numpy as np

from xcaps_keras.core.report.figures import MODEL_COLOUR, chart
from xcaps_keras.finder.froc import FALSE_MARK_RATES


def draw_froc(figures: dict[str, Any], file: Path) -> None:
    """`figures` are those of `summarise`, for scans that hold at least one nodule."""
    figure, axes = chart("False marks a scan", "Sensitivity")
    curve, points = figures["curve"], figures["sensitivity_at"].values()
    rates = np.geomspace(FALSE_MARK_RATES[0], FALSE_MARK_RATES[-1], 241)
    found = np.interp(rates, [0, *curve["false_marks_per_scan"]], [0, *curve["sensitivity"]])
    low, high = ([each[end] for each in points] for end in ("low", "high"))
    axes.fill_between(FALSE_MARK_RATES, low, high, color=MODEL_COLOUR, alpha=0.15, lw=0)
    axes.plot(rates, found, color=MODEL_COLOUR)
    axes.set(xscale="log", ylim=(0, 1.02))
    axes.set_xticks(FALSE_MARK_RATES, [f"{rate:g}" for rate in FALSE_MARK_RATES])
    axes.minorticks_off()
    axes.set_title(f"{figures['nodules']} nodules in {figures['scans']} scans, with 95% intervals")
    figure.savefig(file, metadata={"Date": None})
