import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from xcaps_keras.radiographs.model.calls import NEVER, Calls
from xcaps_keras.radiographs.settings import RadiographSettings
from xcaps_keras.radiographs.train.calibration import calibrate, choose_threshold, fit_calls
from xcaps_keras.radiographs.train.refit import before_and_after, refitted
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
    (result,) = calibrate({"fold_probabilities": scores[:, None]}, targets, settings)
    counts = {"positives": 1, "negatives": 1, "true_calls": 1, "false_calls": 0, "auc": 1}
    assert result["validation"]["A"].items() >= counts.items()
    assert (result["platt"]["B"]["probabilities"], result["thresholds"]["B"]) == ((1, 0), 0.5)


def scored_films(strengths, count=2000, seed=0):
    """Independent findings of one film in ten, each seen that many deviations above the noise."""
    random = np.random.default_rng(seed)
    targets = (random.random((count, len(strengths))) < 0.1).astype(float)
    return expit(random.normal(size=targets.shape) + targets * strengths - 2), targets


@given(st.sampled_from([0.02, 0.1, 0.2]), st.integers(0, 99))
def test_thresholds_together_use_up_the_share_of_normal_films_and_no_more(share, seed):
    scores, targets = scored_films([2, 2, 1.8, 2.2], seed=seed)
    settings = RadiographSettings(findings="A,B,C,D", normal_call_share=share)
    cuts = [*fit_calls(scores, targets, settings)["thresholds"].values()]
    normal = [row for row, labels in zip(scores, targets, strict=True) if not labels.any()]
    assert 0.9 * share < np.mean([any(row >= cuts) for row in normal]) <= share


def test_the_share_holds_at_each_hospital():
    scores, targets = scored_films([2, 2])
    second, normal = np.arange(2000) < 300, ~targets.any(axis=1)
    scores[second] **= 0.6
    settings = RadiographSettings(findings="A,B", normal_call_share=0.1)
    fitted = fit_calls(scores, targets, settings, [normal & ~second, normal & second])
    called = (scores >= [*fitted["thresholds"].values()]).any(axis=1)
    assert called[normal & ~second].mean() < called[normal & second].mean() <= 0.1


def test_a_finding_whose_calls_would_be_mostly_wrong_is_never_called():
    scores, targets = scored_films([2, 0.5, 2])
    targets[:, 2] = 0
    settings = RadiographSettings(findings="Clear,Faint,Unseen", normal_call_share=0.15)
    thresholds = fit_calls(scores, targets, settings)["thresholds"]
    assert [cut == NEVER for cut in thresholds.values()] == [False, True, True]
    asked = settings.model_copy(update={"target_sensitivity": 0.9})
    assert fit_calls(scores, targets, asked)["thresholds"]["Faint"] < 0.5


def test_most_folds_decide_whether_a_finding_is_called():
    folds = [{"thresholds": {"A": a, "B": b}} for a, b in ((0.2, 0.3), (0.4, NEVER), (NEVER,) * 2)]
    assert Calls("AB", folds).thresholds == pytest.approx({"A": 0.3, "B": NEVER})


def test_boxes_are_drawn_only_for_maps_that_beat_the_prior():
    gains = {"A": (30, 4, 2), "B": (30, -4, 2), "C": (30, 4, -2), "D": (3, 2, 1)}
    keys = ("cases", "pointing_gain", "iou_gain")
    maps = {name: dict(zip(keys, row, strict=True)) for name, row in gains.items()}
    assert [*map(Calls("ABCDE", [{"maps": maps}]).has_boxes, "ABCDE")] == [1, 0, 0, 0, 0]
    assert Calls("A", [{}]).has_boxes("A") is None


def test_a_refit_mends_a_shift_and_leaves_unlabelled_findings_alone():
    scores, targets = scored_films([2.5, 2.5], 1000)
    settings = RadiographSettings(findings="A,B", calibrate=True, normal_call_share=0.15)
    old = calibrate({"fold_probabilities": scores[:, None]}, targets, settings)
    scores, targets = scored_films([2.5, 2.5], 400, seed=1)
    raw, targets[:, 1] = {"fold_probabilities": scores[:, None] ** 0.3}, np.nan
    (new,) = refitted(old, raw, targets, settings)
    for key in ("platt", "thresholds", "validation"):
        assert new[key]["B"] == old[0][key]["B"]
        assert new[key]["A"] != old[0][key]["A"]
    before, after = before_and_after(old, raw, targets, pd.Series(range(400)), settings).iloc
    assert before["calibration_error"] > 0.2 > 0.05 > after["calibration_error"]
    assert before["specificity"] < 0.5 < 0.8 < after["specificity"]


def test_figures_after_a_refit_come_from_other_patients():
    """A patient's many equal films would teach the threshold their own label."""
    scores, targets = np.repeat([[0.3, 0.6, 0.1, 0.2, 0.9], [1, 1, 0, 0, 1]], 20, axis=1)
    settings = RadiographSettings(findings="A", calibrate=True)
    old = [{"thresholds": {"A": 0.5}}]
    raw, patients = {"fold_probabilities": scores[:, None, None]}, pd.Series(scores)
    figures = before_and_after(old, raw, targets[:, None], patients, settings)
    assert figures["sensitivity"].tolist() == pytest.approx([2 / 3, 2 / 3])


def test_a_handful_of_positives_is_named():
    assert few_positives_warning({"A": 10}) is None
    assert "of A (3)." in few_positives_warning({"A": 3, "B": 40})


def test_a_very_rare_finding_is_not_called_where_a_commoner_one_as_clear_is():
    random = np.random.default_rng(0)
    targets = (random.random((20_000, 2)) < (0.05, 0.004)).astype(float)
    scores = expit(random.normal(size=targets.shape) + 1.6 * targets - 2)
    settings = RadiographSettings(findings="Common,Rare", normal_call_share=0.2)
    thresholds = fit_calls(scores, targets, settings)["thresholds"]
    assert thresholds["Common"] < thresholds["Rare"] == NEVER
