"""Nodules as the rows of a table."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xcaps_keras.core.schema import MALIGNANCY, MALIGNANCY_LEVELS, PROBABILITY_COLUMNS
from xcaps_keras.ct.nodule import CENTRE_COLUMNS, Nodule

_PROBABILITIES = ("p_malignant", "p_malignant_calibrated", "p_outcome", "confidence")


def write_nodule_table(file: Path, nodules: Sequence[Nodule], concepts: Iterable[str] = ()) -> None:
    """A table of no nodules has its header, with these `concepts`."""
    # Slow to import, and the explanation of one position needs neither.
    import pandas as pd

    from xcaps_keras.core.tables import write_table

    columns = None if nodules else usual_columns(concepts)
    write_table(pd.DataFrame(list(map(row_of, nodules)), columns=columns), file)


def row_of(nodule: Nodule) -> dict[str, Any]:
    return {
        "nodule": nodule.name,
        **dict(zip(CENTRE_COLUMNS, nodule.centre.round(2).tolist(), strict=True)),
        "label": nodule.label,
        "nodule_found": not nodule.is_doubtful,
        "p_nodule": nodule.p_nodule,
        **nodule.description,
        **score_columns(nodule),
        "detector_score": nodule.detector_score,
        "reader_verdict": nodule.reader_verdict,
        "corrected": "; ".join(nodule.scores.get("assumed", ())),
        "also_marked_as": "; ".join(nodule.also_marked_as),
        "warning": " ".join(nodule.warnings),
    }


def score_columns(nodule: Nodule) -> dict[str, Any]:
    scores = nodule.scores
    return {
        MALIGNANCY: nodule.malignancy,
        **dict(zip(PROBABILITY_COLUMNS, scores["distribution"], strict=True)),
        **{name: scores[name] for name in _PROBABILITIES if name in scores},
        **nodule.concepts,
        "prediction_set": " ".join(map(str, scores["prediction_set"])),
    }


def usual_columns(concepts: Iterable[str]) -> list[str]:
    scores: dict[str, Any] = dict.fromkeys([MALIGNANCY, *_PROBABILITIES])
    scores |= dict.fromkeys(["distribution", "prediction_set"], MALIGNANCY_LEVELS)
    scores["attributes"] = dict.fromkeys(concepts)
    blank = Nodule(0, "", np.zeros(3), np.zeros(3), scores=scores)
    return [name for name in row_of(blank) if name != "p_outcome"]
