import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xcaps_keras.radiographs.settings import RadiographSettings
from xcaps_keras.radiographs.train.calibration import calibrate, choose_threshold
from xcaps_keras.radiographs.wording import few_positives_warning

cases = st.lists(st.tuples(st.booleans(), st.integers(1, 19)), max_size=30).map(
    lambda rows: np.array([(0, 7), (1, 11), *rows], float).T / [[1], [20]]
)


def rates(truth, scores, cut):
    return (scores[truth == 1] >= cut).mean(), (scores[truth == 0] < cut).mean()


@given(cases, st.sampled_from([0.5, 0.8, 0.95, 1.0]))
def test_a_target_sensitivity_is_reached_by_the_highest_cut_that_can(case, target):
    cut = choose_threshold(*case, RadiographSettings(target_sensitivity=target))
    best = max(each for each in case[1] if rates(*case, each)[0] >= target)
    assert rates(*case, cut) == rates(*case, best)


@given(cases, st.sampled_from([0, 0.6, 0.9]))
def test_otherwise_the_cut_is_the_best_that_keeps_the_specificity(case, least):
    found = rates(*case, choose_threshold(*case, RadiographSettings(least_specificity=least)))
    allowed = [sum(each) for cut in case[1] if (each := rates(*case, cut))[1] >= least]
    assert found[1] >= least
    assert sum(found) == pytest.approx(max(allowed, default=1))


def test_unknown_labels_are_left_out_and_one_class_changes_nothing():
    scores = np.array([[0.1, 0.2], [0.9, 0.3], [0.95, 0.4]])
    targets = np.array([[0, 0], [1, 0], [np.nan, 0]])
    settings = RadiographSettings(findings="A,B", calibrate=True)
    result = calibrate({"probabilities": scores}, targets, settings)
    counts = {"positives": 1, "negatives": 1, "true_calls": 1, "false_calls": 0}
    assert result["validation"]["A"] == counts | {"auc": 1}
    assert (result["platt"]["B"]["probabilities"], result["thresholds"]["B"]) == ((1, 0), 0.5)


def test_a_handful_of_positives_is_named():
    assert few_positives_warning({"A": 10}) is None
    assert "best epoch" in few_positives_warning({"A": 9})
    warning = few_positives_warning({"A": 3, "B": 40})
    assert "of A (3)." in warning
    assert "best epoch" not in warning
