"""A run's metrics and pictures against proven outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from xcaps_keras.core.report.bootstrap import Bootstrap, differences
from xcaps_keras.core.report.charts import roc_picture
from xcaps_keras.core.report.metrics import Scores, calibration_scores, detection_scores
from xcaps_keras.core.report.results import Picture
from xcaps_keras.ct.outcome_column import OUTCOME
from xcaps_keras.nodules.evaluate.metrics import CALIBRATED, size_groups
from xcaps_keras.nodules.evaluate.pictures import CASES_SHOWN, case_picture, reliability_picture
from xcaps_keras.nodules.model.slices import View
from xcaps_keras.nodules.outcomes.predictions import DIAMETER

P_OUTCOME = "p_outcome"
P_MALIGNANT = "p_malignant"
P_DIAMETER = "p_diameter"
SIZE_THRESHOLD_MM = 8.0
RATINGS_THRESHOLD = 0.5


@dataclass(frozen=True)
class OutcomeCases:
    """The scored nodules. Both frames have one index, the nodules' ids."""

    truth: pd.DataFrame  # the table's `nodules`
    predicted: pd.DataFrame  # `Predicted.frame`, with `fold`, `threshold` and `p_diameter`
    score: str  # the column that is the run's answer

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap.over(self.truth["patient"])

    @property
    def called(self) -> pd.Series:
        return self.predicted[self.score] >= self.predicted["threshold"]

    @property
    def has_diameters(self) -> bool:
        return bool(self.predicted[P_DIAMETER].notna().any())


def outcome_metrics(cases: OutcomeCases) -> dict[str, Any]:
    bootstrap, truth, predicted = cases.bootstrap, cases.truth[OUTCOME], cases.predicted

    def scores(chance: pd.Series, called: pd.Series) -> Scores:
        calls = detection_scores(bootstrap, truth, chance, called)
        return calls | calibration_scores(bootstrap, truth, chance)

    summary = {"model": scores(predicted[cases.score], cases.called)}
    gains = {}
    if cases.has_diameters:
        summary["diameter"] = scores(
            predicted[P_DIAMETER], predicted[DIAMETER] >= SIZE_THRESHOLD_MM
        )
        # A pair needs both of its halves.
        paired = scores(predicted[cases.score].where(predicted[P_DIAMETER].notna()), cases.called)
        gains["diameter"] = differences(paired, summary["diameter"])
    if cases.score == P_OUTCOME:
        chance = predicted[P_MALIGNANT]
        summary["unadapted"] = scores(chance, chance >= RATINGS_THRESHOLD)
        gains["unadapted"] = differences(summary["model"], summary["unadapted"])
    elif CALIBRATED in predicted:
        summary["calibrated"] = calibration_scores(bootstrap, truth, predicted[CALIBRATED])
    return {
        "outcome": {
            "score": cases.score,
            "malignant": int(truth.sum()),
            "benign": int((1 - truth).sum()),
            "thresholds": predicted.groupby("fold")["threshold"].first().to_dict(),
            "size_threshold_mm": SIZE_THRESHOLD_MM,
        },
        "summary": summary,
        "model_minus": gains,
        "by_fold": _by_group(cases, predicted["fold"]),
        "by_size": _by_group(cases, size_groups(predicted[DIAMETER])),
        "by_scanner": _by_group(cases, cases.truth["scanner"].replace("", None)),
    }


def _by_group(cases: OutcomeCases, groups: pd.Series) -> dict[str, dict[str, Any]]:
    table = {}
    for group, ids in groups.groupby(groups).groups.items():
        if not len(ids):
            continue
        rows = cases.truth.index.isin(ids)
        bootstrap, truth = cases.bootstrap.take(rows), cases.truth[OUTCOME][rows]
        predicted = cases.predicted[rows]
        row: dict[str, Any] = {"cases": len(ids), "malignant": int(truth.sum())}
        row |= detection_scores(bootstrap, truth, predicted[cases.score], cases.called[rows])
        if cases.has_diameters:
            row["diameter_auc"] = bootstrap.auc(truth, predicted[P_DIAMETER])
        table[str(group)] = row
    return table


def outcome_pictures(cases: OutcomeCases, views: Mapping[str, View]) -> dict[str, list[Picture]]:
    truth, predicted = cases.truth[OUTCOME], cases.predicted
    chance = predicted[cases.score]
    ranked = {"Model": chance, "Diameter alone": predicted[P_DIAMETER]}
    if cases.score == P_OUTCOME:
        ranked["From ratings"] = predicted[P_MALIGNANT]
    is_calibrated = cases.score == P_MALIGNANT and CALIBRATED in predicted
    chances = ranked | ({"Calibrated": predicted[CALIBRATED]} if is_calibrated else {})

    def shown(chosen: pd.Series) -> list[Picture]:
        return [
            case_picture(str(nodule), views[str(nodule)], f"{cases.score} {value:.2f}")
            for nodule, value in chosen.items()
        ]

    wrong = cases.called != (truth == 1)
    return {
        "outcome_charts": [
            roc_picture("Outcome ROC", truth, ranked),
            reliability_picture("Outcome reliability", truth, chances, "Share that is malignant"),
        ],
        "missed": shown(chance[wrong & (truth == 1)].nsmallest(CASES_SHOWN)),
        "false_alarms": shown(chance[wrong & (truth == 0)].nlargest(CASES_SHOWN)),
    }
