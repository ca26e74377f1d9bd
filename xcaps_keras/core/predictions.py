"""What a task gives `xcaps predict` to write."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Predictions:
    frame: pd.DataFrame  # a row per nodule or image: its id, then scores that may be empty
    failures: list[str]  # why each input has no row, or an empty one
    boxes: pd.DataFrame | None = None
