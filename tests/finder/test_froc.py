"""The scoring, against LUNA16's rules written out one candidate at a time."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xcaps_keras import InputError
from xcaps_keras.finder import froc


def literal_sensitivities(scans):
    nodule_scores, false_scores = [], []
    for candidates, nodules, excluded in scans:
        kept = sorted(map(tuple, candidates), key=lambda each: -each[3])[:100]
        unmatched = list(kept)
        for *centre, radius in nodules:
            hits = [each for each in kept if math.dist(each[:3], centre) < radius]
            nodule_scores.append(max((each[3] for each in hits), default=None))
            unmatched = [each for each in unmatched if each not in hits]
        for each in unmatched:
            if not any(math.dist(each[:3], centre) < radius for *centre, radius in excluded):
                false_scores.append(each[3])
    found = [score for score in nodule_scores if score is not None]
    curve = [(0.0, 0.0)]
    for threshold in sorted({*found, *false_scores}, reverse=True):
        rate = sum(score >= threshold for score in false_scores) / len(scans)
        curve.append((rate, sum(score >= threshold for score in found) / len(nodule_scores)))
    values = []
    for rate in froc.FALSE_MARK_RATES:
        x0, y0 = [point for point in curve if point[0] <= rate][-1]
        x1, y1 = next((point for point in curve if point[0] > rate), (math.inf, y0))
        values.append(y0 + (y1 - y0) * (rate - x0) / (x1 - x0))
    return values


def random_scan(random, nodules):
    def marks(count):
        return np.column_stack([random.uniform(0, 40, (count, 3)), random.uniform(2, 12, count)])

    count = random.choice([0, 1, 5, 20, 130])
    scores = random.random(count).round(random.choice([1, 6]))  # with ties, or without
    candidates = np.column_stack([random.uniform(0, 40, (count, 3)), scores])
    return candidates, marks(nodules), marks(random.integers(3))


@settings(max_examples=60)
@given(seed=st.integers(0, 9999), count=st.integers(1, 5))
def test_the_sensitivities_are_those_of_the_literal_rules(seed, count):
    random = np.random.default_rng(seed)
    scans = [random_scan(random, random.integers(at == 0, 4)) for at in range(count)]
    matched = [froc.match(found, froc.Reference(*truth)) for found, *truth in scans]
    np.testing.assert_allclose(froc.sensitivities(matched), literal_sensitivities(scans))


def test_a_candidate_on_a_nodules_edge_misses_it_and_a_second_one_inside_is_ignored():
    truth = froc.Reference(np.array([[0, 0, 0, 5.0]]), np.array([[0, 0, 2, 5.0]]))
    candidates = np.array([[5, 0, 0, 0.9], [4, 0, 0, 0.4], [0, 0, 1, 0.6], [0, 0, 6, 0.8]])
    result = froc.match(candidates, truth)
    assert (result.nodule_scores.tolist(), result.false_scores.tolist()) == ([0.6], [0.9])


def test_the_intervals_come_from_resampling_whole_scans():
    found, missed = (froc.Matched(np.full(4, score), np.array([0.6])) for score in (0.9, -np.inf))
    figures = froc.summarise({"a": found, "b": missed}, 0.5)
    assert figures["mean_sensitivity"] == {"value": 0.5, "low": 0.0, "high": 1.0}
    assert figures["at_threshold"]["false_marks_per_scan"] == {"value": 1, "low": 1, "high": 1}


def test_scans_without_nodules_have_false_marks_and_no_sensitivity():
    figures = froc.summarise({"a": froc.Matched(np.empty(0), np.array([0.7, 0.2]))}, 0.5)
    assert figures["mean_sensitivity"] is None
    assert figures["at_threshold"]["false_marks_per_scan"]["value"] == 1


def test_an_unknown_diameter_counts_as_10_mm(tmp_path):
    with pytest.raises(InputError, match=r"has no annotations\.csv"):
        froc.read_references(tmp_path)
    header = "seriesuid;coordX;coordY;coordZ;diameter_mm\n"
    (tmp_path / "annotations.csv").write_text(f"{header}a;1;2;3;6,5\n")
    (tmp_path / "annotations_excluded.csv").write_text(f"{header}b;1;2;3;-1\n")
    references = froc.read_references(tmp_path)
    assert references["a"].nodules.tolist() == [[1, 2, 3, 3.25]]
    assert references["b"].excluded.tolist() == [[1, 2, 3, 5]] and not len(references["b"].nodules)
