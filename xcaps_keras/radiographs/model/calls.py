"""What a run's folds found out on validation images: which calls and boxes it can stand behind."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xcaps_keras.radiographs.model.outputs import Calibration
from xcaps_keras.radiographs.wording import FEW_POSITIVES

NEVER = 1.0  # as a threshold: no probability reaches it


@dataclass(frozen=True)
class Calls:
    findings: Sequence[str]
    calibrations: Sequence[Calibration]

    @cached_property
    def thresholds(self) -> dict[str, float]:
        """The folds' mean, or `NEVER` if most of them never call the finding."""
        return {
            finding: float(np.mean([fold["thresholds"][finding] for fold in self._voters(finding)]))
            for finding in self.findings
        }

    def record(self, finding: str) -> dict[str, Any] | None:
        """How the threshold did, summed over the folds. The oldest runs didn't keep that."""
        rows = [
            x["validation"][finding]
            for x in self._voters(finding)
            if finding in x.get("validation", ())
        ]
        if not rows:
            return None
        if rows[0].get("shared"):  # the folds were fitted together, and each has the whole
            rows = rows[:1]
        aucs = [row["auc"] for row in rows if row["auc"] is not None]
        counts = ("positives", "negatives", "true_calls", "false_calls")
        return {key: sum(row[key] for row in rows) for key in counts} | {
            "folds": len(rows),
            "auc": float(np.mean(aucs)) if aucs else None,
        }

    def has_boxes(self, finding: str) -> bool | None:
        """Whether its maps beat a guess that never sees the image; `None` if the run had no true
        boxes at all to check that on."""
        checked = [fold["maps"] for fold in self.calibrations if fold.get("maps")]
        if not checked:
            return None
        rows = [fold[finding] for fold in checked if finding in fold]
        cases, pointing, overlap = (
            sum(row[key] for row in rows) for key in ("cases", "pointing_gain", "iou_gain")
        )
        # A count of hits varies by about half the root of the cases.
        return bool(cases >= FEW_POSITIVES and pointing > cases**0.5 / 2 and overlap > 0)

    def _voters(self, finding: str) -> list[Calibration]:
        calling = [fold for fold in self.calibrations if fold["thresholds"][finding] < NEVER]
        silent = [fold for fold in self.calibrations if fold["thresholds"][finding] >= NEVER]
        return calling if len(calling) >= len(silent) else silent
