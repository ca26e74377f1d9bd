"""A radiograph run's metrics, from its probabilities and boxes."""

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
)
from xcaps_keras.radiographs.evaluate.blind_boxes import swap_boxes
from xcaps_keras.radiographs.evaluate.localisation import CASE, localisation_scores, score_boxes

_AREA_EDGES = (0, 0.05, 0.15, np.inf)
_AREA_GROUPS = ("under 5%", "5 to 15%", "over 15%")
_AGE_EDGES = (0, 40, 60, np.inf)
_AGE_GROUPS = ("under 40", "40 to 59", "60 and over")
_GROUP_METRICS = ("auc", "sensitivity", "specificity")
_HEADLINE_LOCALISATION = ("miou", "pointing", "positives_ap_0.3")


@dataclass(frozen=True)
class RadiographCases:
    """The scored images. Frames by image have a column per finding; all boxes are relative."""

    images: pd.DataFrame  # patient, view, sex, age, fold
    truth: pd.DataFrame  # NaN where the label is uncertain
    called: pd.DataFrame  # the probability reaches the threshold that validation data set
    scores: dict[str, pd.DataFrame]  # model, view, and the model's levels
    true_boxes: pd.DataFrame
    boxes: dict[str, pd.DataFrame]  # model, blind_prior, and the model's levels
    first_boxes: pd.DataFrame  # the model's, of every finding, whether or not it has true boxes

    @classmethod
    def pool(cls, parts: Sequence[Self]) -> Self:
        first = parts[0]
        return cls(
            pd.concat(part.images for part in parts),
            pd.concat(part.truth for part in parts),
            pd.concat(part.called for part in parts),
            {name: pd.concat(part.scores[name] for part in parts) for name in first.scores},
            pd.concat((part.true_boxes for part in parts), ignore_index=True),
            {
                name: pd.concat((part.boxes[name] for part in parts), ignore_index=True)
                for name in first.boxes
            },
            pd.concat((part.first_boxes for part in parts), ignore_index=True),
        )

    def ranked(self) -> pd.DataFrame:
        """A row for each image and finding with a known label."""
        columns = {"truth": self.truth.stack(), "score": self.scores["model"].stack()}
        rows = pd.DataFrame(columns).dropna().rename_axis(CASE).reset_index()
        return rows.join(self.images["fold"], on="image").drop(columns="image")

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap.over(self.images["patient"])

    @cached_property
    def box_scores(self) -> dict[str, pd.DataFrame]:
        """`score_boxes` of each predictor, on the same rows; empty if no image has true boxes."""
        if self.true_boxes.empty:
            return {}
        rows = []
        for finding, boxed in self.true_boxes.groupby("finding")["image"]:
            # A positive that nobody boxed can't be scored, and is no negative either.
            usable = self.images.index.isin(boxed) | (self.truth[finding] == 0)
            cases = self.images.assign(finding=finding, called=self.called[finding])
            rows.append(cases[usable].reset_index(names="image"))
        cases = pd.concat(rows)
        boxes = self.boxes | {"swapped": swap_boxes(self.boxes["model"], self.true_boxes)}
        return {name: score_boxes(table, self.true_boxes, cases) for name, table in boxes.items()}


def view_alone(training: pd.DataFrame, training_views: pd.Series, views: pd.Series) -> pd.DataFrame:
    """1 where a finding is commoner in the image's view than overall, -1 where it is rarer.

    The rates themselves would differ by fold, which would blur the pooled AUC.
    """
    excess = training.groupby(training_views).mean() - training.mean()
    return np.sign(excess.round(12)).reindex(views).fillna(0).set_axis(views.index)


def radiograph_metrics(cases: RadiographCases) -> dict[str, Any]:
    findings = {finding: _detection(cases, finding) for finding in cases.truth}
    means = _mean_over_findings(list(findings.values()))
    summary = {name: means[name] for name in ("model", "all_negative", "view")}
    localisation = _localisation(cases)
    for name in ("model", "blind_prior", "swapped") if localisation else ():
        located = localisation["overall"][name]
        summary[name] = summary.get(name, {}) | {
            key: located[key] for key in _HEADLINE_LOCALISATION
        }
    return {
        "summary": summary,
        "model_minus": {
            name: differences(summary["model"], scores)
            for name, scores in summary.items()
            if name != "model"
        },
        "findings": findings,
        "normal_films": _normal_films(cases),
        "positives": {finding: int(count) for finding, count in cases.truth.sum().items()},
        "mean_auc": {name: scores["auc"] for name, scores in means.items()},
        "localisation": localisation,
        **_subgroups(cases),
    }


def _normal_films(cases: RadiographCases) -> dict[str, Any]:
    """Those without a positive label, and the share of them that get a call of a scored finding."""
    is_normal = (cases.truth == 0).any(axis="columns") & ~(cases.truth == 1).any(axis="columns")
    called = cases.called.any(axis="columns").astype(float).where(is_normal)
    return {"cases": int(is_normal.sum()), "called": cases.bootstrap.mean(called)}


def _detection(cases: RadiographCases, finding: str) -> dict[str, Scores]:
    bootstrap, truth = cases.bootstrap, cases.truth[finding]
    scores = {name: frame[finding] for name, frame in cases.scores.items()}
    model, view, nothing = scores.pop("model"), scores.pop("view"), truth * 0
    return {
        "model": detection_scores(bootstrap, truth, model, cases.called[finding])
        | calibration_scores(bootstrap, truth, model),
        **{level: {"auc": bootstrap.auc(truth, score)} for level, score in scores.items()},
        "all_negative": detection_scores(bootstrap, truth, nothing, nothing),
        "view": detection_scores(bootstrap, truth, view, view > 0),
    }


def _mean_over_findings(findings: list[dict[str, Scores]]) -> dict[str, Scores]:
    return {
        name: {key: mean_of_defined([finding[name][key] for finding in findings]) for key in scores}
        for name, scores in findings[0].items()
    }


def _subgroups(cases: RadiographCases) -> dict[str, Any]:
    """`by_view` and the like have means over the findings, and `subgroups` each finding's own."""
    images = cases.images.mask(cases.images == "")
    ages = pd.cut(images["age"].astype(float), _AGE_EDGES, right=False, labels=_AGE_GROUPS)
    groupings = {name: images[name] for name in ("fold", "view", "sex")} | {"age": ages}
    tables: dict[str, Any] = {"subgroups": {finding: {} for finding in cases.truth}}
    for name, groups in groupings.items():
        table = tables[f"by_{name}"] = {}
        for group, rows in groups.groupby(groups, observed=True).indices.items():
            each = {finding: _in_group(cases, finding, rows) for finding in cases.truth}
            table[str(group)] = {"cases": len(rows)} | {
                key: mean_of_defined([row[key] for row in each.values()]) for key in _GROUP_METRICS
            }
            for finding, row in each.items():
                if name != "fold" and row["cases"]:
                    tables["subgroups"][finding][f"{name.capitalize()} {group}"] = row
    return tables


def _in_group(cases: RadiographCases, finding: str, rows: np.ndarray) -> dict[str, Any]:
    truth, scores, called = (
        frame[finding].iloc[rows] for frame in (cases.truth, cases.scores["model"], cases.called)
    )
    detection = detection_scores(cases.bootstrap.take(rows), truth, scores, called)
    counts = {"cases": int(truth.count()), "positives": int(truth.sum())}
    return counts | {key: detection[key] for key in _GROUP_METRICS}


def _localisation(cases: RadiographCases) -> dict[str, Any]:
    if not cases.box_scores:
        return {}
    rows = cases.box_scores["model"]
    bootstrap = cases.bootstrap.take(cases.images.index.get_indexer(rows["image"]))
    positive = rows["true_boxes"] > 0
    true = cases.true_boxes.assign(area=cases.true_boxes["width"] * cases.true_boxes["height"])
    area = rows.join(true.groupby(CASE)["area"].sum(), on=CASE)["area"]
    groupings = {
        "by_finding": rows["finding"],
        "by_fold": rows["fold"],
        "by_view": rows["view"].replace("", None),
        "by_box_count": pd.cut(rows["true_boxes"], (0, 1, np.inf), labels=("1", "2 or more")),
        "by_size": pd.cut(area, _AREA_EDGES, labels=_AREA_GROUPS),
    }

    def beside_prior(members: np.ndarray) -> dict[str, Any]:
        row: dict[str, Any] = {"cases": len(members)}
        for metric, column in (("miou", "iou"), ("pointing", "pointing")):
            model, prior = (
                bootstrap.take(members).mean(cases.box_scores[name][column].iloc[members])
                for name in ("model", "blind_prior")
            )
            row |= {metric: model, f"prior_{metric}": prior, f"{metric}_gain": model - prior}
        return row

    grouped = {
        name: {
            str(group): beside_prior(members.to_numpy())
            for group, members in rows[positive].groupby(groups[positive]).groups.items()
            if len(members)
        }
        for name, groups in groupings.items()
    }
    findings = list(grouped["by_finding"].values())
    return {
        "cases": int(positive.sum()),
        "overall": {
            name: localisation_scores(bootstrap, scores)
            for name, scores in cases.box_scores.items()
        },
        "mean_over_findings": {
            key: np.mean([row[key] for row in findings], axis=0)
            for key in findings[0]
            if key != "cases"
        },
        **grouped,
    }
