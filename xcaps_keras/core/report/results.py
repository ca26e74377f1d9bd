"""What scoring a run gives to the report."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from xcaps_keras.core.schema import DISCLAIMER


@dataclass(frozen=True)
class Picture:
    uri: str
    title: str
    caption: str = ""


@dataclass
class Result:
    metrics: dict[str, Any]  # holds bootstrap draws, until the report summarises them
    patients: pd.Series  # of the scored nodules or images, by their id
    predictions: pd.DataFrame
    boxes: pd.DataFrame | None = None
    pictures: dict[str, list[Picture]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    disclaimer: str = DISCLAIMER
    ranked: pd.DataFrame | None = None  # for ROC curves: `finding`, `fold`, `truth` and `score`
    recipe: object = None  # equal for runs that differ only in their seed
