"""A nodule run's metrics, from its predictions and the readers' scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from xcaps_keras.core.report.bootstrap import Bootstrap, differences
from xcaps_keras.core.report.metrics import (
    Scores,
    calibration_scores,
    detection_scores,
    mean_of_defined,
    rating_scores,
    within_one,
)
from xcaps_keras.core.schema import CALCIFICATION, MALIGNANCY, SIZE
from xcaps_keras.nodules.evaluate.baselines import is_malignant, other_readers_mean
from xcaps_keras.nodules.evaluate.explanation_checks import SCANNER_CHANGES, STEADY_WITHIN
from xcaps_keras.nodules.model.signs import Sign

FORMS = ("rounded", "unrounded", "each reader")  # of ±1 accuracy
CALIBRATED = "p_malignant_calibrated"
_SIZE_EDGES_MM = (0, 6, 10, 20, np.inf)
_SIZE_GROUPS = ("under 6 mm", "6 to 10 mm", "10 to 20 mm", "20 mm and over")


@dataclass(frozen=True)
class NoduleCases:
    """The scored nodules. All the frames but `readings` have one index, the nodules' ids."""

    truth: pd.DataFrame  # the table's `nodules`, with `size` and `fold`
    model: pd.DataFrame
    constant: pd.DataFrame
    safest: pd.DataFrame  # by form of ±1 accuracy and by score, the constant that does best
    diameter: pd.DataFrame
    checks: pd.DataFrame  # see explanation_checks
    corrected: pd.DataFrame  # malignancy with the truth of each column's concept and those before
    corrected_chance: pd.DataFrame  # `p_malignant`, likewise
    readings: pd.DataFrame

    @classmethod
    def pool(cls, parts: Sequence[Self]) -> Self:
        frames = {
            name: [getattr(part, name) for part in parts] for name in cls.__dataclass_fields__
        }
        return cls(**{name: pd.concat(pieces) for name, pieces in frames.items()})

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap.over(self.truth["patient"])

    @cached_property
    def malignant(self) -> pd.Series:
        return is_malignant(self.truth[MALIGNANCY])

    @property
    def has_diameters(self) -> bool:
        return bool(self.diameter[MALIGNANCY].notna().any())


def nodule_metrics(
    cases: NoduleCases, attributes: Sequence[str], signs: Sequence[Sign] = ()
) -> dict[str, Any]:
    by_attribute = {name: _ratings(cases, name) for name in attributes}
    summary = _malignancy(cases)
    for predictor, scores in summary.items():
        errors = [row[predictor]["mae"] for row in by_attribute.values() if predictor in row]
        if errors:
            scores["attribute_mae"] = mean_of_defined(errors)
    if "dice" in cases.checks:
        summary["model"]["dice"] = cases.bootstrap.mean(cases.checks["dice"])
    return {
        "summary": summary,
        "model_minus": _gains(cases, summary),
        "attributes": by_attribute,
        "other_concepts": {
            name: {
                predictor: cases.bootstrap.mean((frame[name] - cases.truth[name]).abs())
                for predictor, frame in (("model", cases.model), ("constant", cases.constant))
                if name in frame
            }
            for name in (SIZE, CALCIFICATION)
            if name in cases.model and name in cases.truth
        },
        "explanation": _explanation(cases),
        "signs": {
            sign.words: _sign(cases, sign) for sign in signs if sign.concept in cases.readings
        },
        "scanner_settings": _scanner_settings(cases),
        "by_fold": _by_group(cases, cases.truth["fold"]),
        "by_size": _by_group(cases, size_groups(cases.truth[SIZE])),
        "by_scanner": _by_group(cases, cases.truth["scanner"].replace("", None)),
    }


def size_groups(diameters_mm: pd.Series) -> pd.Series:
    return pd.cut(diameters_mm, _SIZE_EDGES_MM, labels=_SIZE_GROUPS, right=False)


def _ratings(cases: NoduleCases, score: str) -> dict[str, Scores]:
    bootstrap, truth, own = cases.bootstrap, cases.truth[score], cases.readings[score]
    owners = cases.truth.index.get_indexer(cases.readings["nodule"])
    by_reading = bootstrap.take(owners)

    def in_three_forms(rounded: pd.Series, unrounded: pd.Series, each: pd.Series) -> Scores:
        return {
            "within_one": bootstrap.mean(within_one(truth, rounded)),
            "within_one_unrounded": bootstrap.mean(within_one(truth, unrounded, rounded=False)),
            "within_one_each_reader": by_reading.mean(within_one(own, each.to_numpy()[owners])),
        }

    ratings = {}
    if score in cases.model:
        said = cases.model[score]
        ratings["model"] = rating_scores(bootstrap, truth, said) | in_three_forms(said, said, said)
        ratings["model"]["mean_error"] = bootstrap.mean(said - truth)
        ratings["model"]["correlation"] = bootstrap.correlation(said, truth)
    if score in cases.constant:
        ratings["constant"] = rating_scores(bootstrap, truth, cases.constant[score])
        ratings["constant"] |= in_three_forms(*(cases.safest[form, score] for form in FORMS))
    others = other_readers_mean(cases.readings, score)
    if others.notna().any():
        ratings["one_reader"] = rating_scores(by_reading, others, own)
        if score == MALIGNANCY:
            ratings["one_reader"]["auc"] = by_reading.auc(is_malignant(others), own)
    return ratings


def _malignancy(cases: NoduleCases) -> dict[str, Scores]:
    def scores(frame: pd.DataFrame, calibrated: bool = True) -> Scores:
        truth, chance = cases.malignant, frame["p_malignant"]
        return (
            detection_scores(cases.bootstrap, truth, chance, chance >= 0.5)
            | rating_scores(cases.bootstrap, cases.truth[MALIGNANCY], frame[MALIGNANCY])
            | (calibration_scores(cases.bootstrap, truth, chance) if calibrated else {})
        )

    summary = {"model": scores(cases.model)}
    if CALIBRATED in cases.model:
        chance = cases.model[CALIBRATED]
        summary["calibrated"] = calibration_scores(cases.bootstrap, cases.malignant, chance)
    summary["constant"] = scores(cases.constant, calibrated=False)
    if cases.has_diameters:
        summary["diameter"] = scores(cases.diameter)
    ratings = _ratings(cases, MALIGNANCY)
    for predictor in ("model", "constant"):
        summary[predictor] |= ratings[predictor]
    if "one_reader" in ratings:
        summary["one_reader"] = ratings["one_reader"]
    return summary


def _gains(cases: NoduleCases, summary: dict[str, Scores]) -> dict[str, Scores]:
    gains = {"constant": differences(summary["model"], summary["constant"])}
    if cases.has_diameters:
        # A pair needs both of its halves, and a nodule without an outline has no diameter.
        both = cases.diameter[MALIGNANCY].notna()
        chance, score = (cases.model[name].where(both) for name in ("p_malignant", MALIGNANCY))
        paired = detection_scores(cases.bootstrap, cases.malignant, chance, chance >= 0.5)
        paired |= rating_scores(cases.bootstrap, cases.truth[MALIGNANCY], score)
        gains["diameter"] = differences(paired, summary["diameter"])
    return gains


def _explanation(cases: NoduleCases) -> dict[str, Any]:
    bootstrap, checks, truth = cases.bootstrap, cases.checks, cases.truth
    readers_spread = truth["malignancy_sd"].where(truth["readers"] > 1)
    found: dict[str, Any] = {
        "set_coverage": bootstrap.mean(checks["set_coverage"]),
        "set_size": bootstrap.mean(checks["set_size"]),
        "spread_correlation": bootstrap.spearman(checks["spread"], readers_spread),
    }
    if "moved" in checks:
        found["moved_point_change"] = bootstrap.mean(checks["moved"].abs())
    if "logit_error" in checks:
        found["largest_logit_error"] = float(checks["logit_error"].max())
    if "recovered" in checks:
        found["concept_r2"] = bootstrap.r_squared(cases.model[MALIGNANCY], checks["recovered"])
        found["concept_auc"] = bootstrap.auc(cases.malignant, checks["recovered"])
    before = bootstrap.mean((cases.model[MALIGNANCY] - truth[MALIGNANCY]).abs())
    found["corrections"] = {}
    for concept, corrected in cases.corrected.items():
        after = bootstrap.mean((corrected - truth[MALIGNANCY]).abs())
        auc = bootstrap.auc(cases.malignant, cases.corrected_chance[concept])
        found["corrections"][concept] = {"auc": auc, "mae": after, "mae_change": after - before}
        found["corrected_auc"], found["corrected_mae"] = auc, after
        found["correction_gain"] = before - after
    return found


def _sign(cases: NoduleCases, sign: Sign) -> dict[str, Any]:
    said = sign.is_often_called(cases.model[sign.concept])
    scores, nodules = cases.readings[sign.concept], cases.readings["nodule"]
    called = scores.between(*sign.called).astype(float).where(scores.notna())
    share = called.groupby(nodules).mean()[said.index]
    return {
        "cases": int(said.sum()),
        "readers_where_said": cases.bootstrap.mean(share.where(said)),
        "readers_elsewhere": cases.bootstrap.mean(share.where(~said)),
        "said_where_most_do": cases.bootstrap.mean(said.astype(float).where(share >= 0.5)),
    }


def _scanner_settings(cases: NoduleCases) -> dict[str, dict[str, Any]]:
    changes = cases.checks.filter(SCANNER_CHANGES).abs()
    return {
        str(name): {
            "mean_change": cases.bootstrap.mean(change),
            "steady_share": cases.bootstrap.mean(change <= STEADY_WITHIN),
            "change_95": float(change.quantile(0.95)),
        }
        for name, change in changes.items()
    }


def _by_group(cases: NoduleCases, groups: pd.Series) -> dict[str, dict[str, Any]]:
    table = {}
    for group, ids in groups.groupby(groups).groups.items():
        if not len(ids):
            continue
        rows = cases.truth.index.isin(ids)
        bootstrap, malignant = cases.bootstrap.take(rows), cases.malignant[rows]
        model, truth = cases.model[rows], cases.truth[rows]
        chance = model["p_malignant"]
        row = {
            "cases": int(rows.sum()),
            "malignant": int(malignant.sum()),
            **detection_scores(bootstrap, malignant, chance, chance >= 0.5),
            **rating_scores(bootstrap, truth[MALIGNANCY], model[MALIGNANCY]),
        }
        if cases.has_diameters:
            row["diameter_auc"] = bootstrap.auc(malignant, cases.diameter["p_malignant"][rows])
        if "dice" in cases.checks:
            row["dice"] = bootstrap.mean(cases.checks["dice"][rows])
        table[str(group)] = row
    return table
