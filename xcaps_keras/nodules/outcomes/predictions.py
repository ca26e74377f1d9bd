"""A model's predictions for nodules with outcomes, from patches or from positions in scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.schema import SIZE
from xcaps_keras.ct.table import NoduleTable
from xcaps_keras.nodules.model.slices import VIEWS, Slice, View
from xcaps_keras.nodules.outcomes.candidates import CandidateTable

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel

DIAMETER = "diameter_mm"
OUTLINED = "outlined"

OutcomeTable = NoduleTable | CandidateTable


@dataclass(frozen=True)
class Predicted:
    # By nodule: the columns of `predict`, the diameter, and whether that is of the user's outline.
    frame: pd.DataFrame
    slices: list[Slice]
    views: Mapping[str, View]
    failures: list[str]


def predict_cases(model: "NoduleModel", table: OutcomeTable, nodules: Sequence[str]) -> Predicted:
    """Nodules that can't be read have no row. Without an outline, the model's size stands in."""
    if isinstance(table, CandidateTable):
        predicted = _of_candidates(model, table, nodules)
    else:
        predicted = _of_patches(model, table, nodules)
    frame = predicted.frame
    frame[OUTLINED] = frame[DIAMETER].notna()
    if SIZE in frame:
        frame[DIAMETER] = frame[DIAMETER].fillna(frame[SIZE].astype(float))
    return predicted


def _of_patches(model: "NoduleModel", table: NoduleTable, nodules: Sequence[str]) -> Predicted:
    predictions = model.predict_table(table, nodules)
    frame, outputs = predictions.frame.set_index("nodule"), predictions.outputs
    slices, diameters, views = [], [], {}
    for row, nodule in enumerate(frame.index):
        patch = table.patch(nodule)
        slices.append(Slice.of(patch))
        diameters.append(patch.diameter_mm())
        views[nodule] = {name: outputs[name][row] for name in VIEWS if name in outputs}
    frame[DIAMETER] = np.array(diameters, float)
    return Predicted(frame, slices, views, predictions.failures)


def _of_candidates(
    model: "NoduleModel", table: CandidateTable, nodules: Sequence[str]
) -> Predicted:
    if model.needs_outline:
        raise InputError(
            f"{table.source} gives only points, and this run is defined by a nodule's outline. "
            "Give a nodule table with masks, or use a `tuned` run that was trained on CT."
        )
    candidates = table.candidates[table.candidates["nodule"].isin(nodules)]
    rows, slices, views = [], [], {}
    failures: list[str] = []
    for _, nodule in table.read_in_scans(model, candidates, table.folder, table.source, failures):
        assert nodule.shown is not None
        batch = {name: values[None] for name, values in nodule.outputs.items()}
        rows.append(model.tabulate([nodule.name], batch).assign(warning=" ".join(nodule.warnings)))
        image, spacing = nodule.shown
        # A view would keep the whole scan in memory.
        slices.append(Slice(image.copy(), spacing, np.zeros(image.shape, bool)))
        views[nodule.name] = {name: batch[name][0] for name in VIEWS if name in batch}
    frame = pd.concat(rows) if rows else pd.DataFrame({"nodule": []})
    return Predicted(
        frame.set_index("nodule").assign(**{DIAMETER: np.nan}), slices, views, failures
    )
