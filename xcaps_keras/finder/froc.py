"""Scoring candidates by the rules of the LUNA16 challenge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xcaps_keras.core.errors import InputError

FALSE_MARK_RATES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
MOST_CANDIDATES = 100
_UNKNOWN_DIAMETER_MM = 10.0
_RESAMPLES = 1000
_NO_MARKS = np.empty((0, 4))


@dataclass(frozen=True, eq=False)
class Reference:
    """One scan's truth. Each row is an LPS position and a radius in mm."""

    nodules: np.ndarray
    excluded: np.ndarray  # marks that are neither right nor wrong to find


NO_REFERENCE = Reference(_NO_MARKS, _NO_MARKS)


@dataclass(frozen=True, eq=False)
class Matched:
    nodule_scores: np.ndarray  # minus infinity for a nodule that no candidate finds
    false_scores: np.ndarray


def read_references(folder: Path) -> dict[str, Reference]:
    """By `seriesuid`, from LUNA16's `annotations.csv` and `annotations_excluded.csv`."""
    files = folder / "annotations.csv", folder / "annotations_excluded.csv"
    if not files[0].is_file():
        raise InputError(f"{folder} has no {files[0].name}. Give the folder of LUNA16's reference.")
    nodules, excluded = (_read_marks(file) if file.is_file() else {} for file in files)
    return {
        name: Reference(nodules.get(name, _NO_MARKS), excluded.get(name, _NO_MARKS))
        for name in nodules | excluded
    }


def _read_marks(file: Path) -> dict[str, np.ndarray]:
    from xcaps_keras.core.tables import numbers, read_table  # slow to import

    columns = ["coordX", "coordY", "coordZ", "diameter_mm"]
    rows = read_table(file, ["seriesuid", *columns])
    marks = np.column_stack([numbers(rows, column, file) for column in columns]).astype(float)
    if len(blank := rows.index[np.isnan(marks).any(axis=1)]):
        raise InputError(f"{file}, line {blank[0]}: a position or a diameter is blank. Fill it in.")
    marks[:, 3] = np.where(marks[:, 3] < 0, _UNKNOWN_DIAMETER_MM, marks[:, 3]) / 2
    return {str(name): marks[at] for name, at in rows.groupby("seriesuid").indices.items()}


def match(candidates: np.ndarray, reference: Reference) -> Matched:
    """Of one scan's candidates [n, 4]: an LPS position and a score."""
    candidates = candidates[np.argsort(-candidates[:, 3], kind="stable")[:MOST_CANDIDATES]]

    def hits(marks: np.ndarray) -> np.ndarray:
        return np.linalg.norm(marks[:, None, :3] - candidates[:, :3], axis=2) < marks[:, 3:]

    found, scores = hits(reference.nodules), candidates[:, 3]
    is_false = ~found.any(axis=0) & ~hits(reference.excluded).any(axis=0)
    return Matched(np.where(found, scores, -np.inf).max(axis=1, initial=-np.inf), scores[is_false])


def froc(scans: Sequence[Matched]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each score, from the highest: that score, false marks a scan, and the sensitivity."""
    nodules = np.sort(np.concatenate([each.nodule_scores for each in scans]))
    false = np.sort(np.concatenate([each.false_scores for each in scans]))
    scores = np.unique([*nodules[np.isfinite(nodules)], *false, np.inf])[::-1]
    counts = [len(each) - np.searchsorted(each, scores) for each in (false, nodules)]
    return scores, counts[0] / len(scans), counts[1] / (len(nodules) or np.nan)


def sensitivities(scans: Sequence[Matched]) -> np.ndarray:
    """At each of `FALSE_MARK_RATES`."""
    _, rates, found = froc(scans)
    return np.interp(FALSE_MARK_RATES, rates, found)


def summarise(matched: Mapping[str, Matched], threshold: float) -> dict[str, Any]:
    """The figures of a set of scans, with 95% intervals from resampling the scans."""
    scans = list(matched.values())

    def figures(chosen: Sequence[Matched]) -> np.ndarray:
        nodules = np.concatenate([each.nodule_scores for each in chosen])
        false = sum(np.sum(each.false_scores >= threshold) for each in chosen) / len(chosen)
        at_rates = sensitivities(chosen)
        found = np.sum(nodules >= threshold) / (len(nodules) or np.nan)
        return np.array([at_rates.mean(), found, false, *at_rates])

    draws = np.random.default_rng(0).integers(len(scans), size=(_RESAMPLES, len(scans)))
    resampled = np.array([figures([scans[at] for at in draw]) for draw in draws])
    mean, found, false, *at_rates = map(_with_interval, figures(scans), resampled.T)
    scores, rates, shares = (each[1:].tolist() for each in froc(scans))
    nodules = sum(len(each.nodule_scores) for each in scans)
    return {
        "scans": len(scans),
        "nodules": nodules,
        "mean_sensitivity": mean,
        "sensitivity_at": dict(zip(map(str, FALSE_MARK_RATES), at_rates, strict=True)),
        "at_threshold": {"score": threshold, "sensitivity": found, "false_marks_per_scan": false},
        "curve": {
            "score": scores,
            "false_marks_per_scan": rates,
            "sensitivity": shares if nodules else None,
        },
    }


def _with_interval(value: float, resampled: np.ndarray) -> dict[str, float] | None:
    if np.isnan(value):
        return None
    low, high = np.nanquantile(resampled, (0.025, 0.975))
    return {"value": float(value), "low": float(low), "high": float(high)}
