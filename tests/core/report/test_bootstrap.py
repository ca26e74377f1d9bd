import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.metrics import cohen_kappa_score, r2_score

from xcaps_keras.core.report import bootstrap as bootstrap_module
from xcaps_keras.core.report.bootstrap import Bootstrap, summarise
from xcaps_keras.core.report.metrics import (
    calibration_scores,
    detection_scores,
    mean_of_defined,
    rating_scores,
)


def pair_by_pair_auc(truth, scores):
    wins = [(p > n) + (p == n) / 2 for p in scores[truth == 1] for n in scores[truth == 0]]
    return np.mean(wins) if wins else np.nan


def values(scores):
    return {name: draws[0] for name, draws in scores.items()}


@given(seed=st.integers(0, 10_000))
def test_each_draw_is_the_statistic_of_its_resampled_patients(seed):
    random = np.random.default_rng(seed)
    patients = random.integers(12, size=40)
    truth, a, b = random.integers(2, size=40), *random.integers(1, 6, size=(2, 40))
    bootstrap = Bootstrap.over(patients, resamples=3)
    for draw, counts in enumerate(bootstrap.counts):
        assert counts.sum() == len(set(patients))
        rows = np.repeat(np.arange(40), counts[bootstrap.patient_of_row])
        kappa = cohen_kappa_score(a[rows], b[rows], labels=range(1, 6), weights="quadratic")
        assert bootstrap.mean(a)[draw] == pytest.approx(a[rows].mean())
        assert bootstrap.kappa(a, b)[draw] == pytest.approx(kappa)
        assert bootstrap.r_squared(a, b)[draw] == pytest.approx(r2_score(a[rows], b[rows]))
        auc = pair_by_pair_auc(truth[rows], a[rows])
        assert bootstrap.auc(truth, a)[draw] == pytest.approx(auc, nan_ok=True)
    assert bootstrap.spearman(a, b)[0] == pytest.approx(spearmanr(a, b).statistic)


def test_draws_depend_on_neither_row_order_nor_block_size(monkeypatch):
    random = np.random.default_rng(0)
    patients, truth, scores = random.integers(9, size=30), np.arange(30) % 2, random.random(30)
    expected = Bootstrap.over(patients).auc(truth, scores)
    monkeypatch.setattr(bootstrap_module, "_BLOCK_VALUES", 100)
    np.testing.assert_allclose(
        Bootstrap.over(patients[::-1]).auc(truth[::-1], scores[::-1]), expected
    )


def test_copies_within_a_patient_do_not_narrow_the_interval():
    errors = np.random.default_rng(0).normal(size=200)
    once = summarise(Bootstrap.over(np.arange(200)).mean(errors))
    copied = summarise(Bootstrap.over(np.arange(200).repeat(10)).mean(errors.repeat(10)))
    assert copied == pytest.approx(once)
    assert once["high"] - once["low"] == pytest.approx(2 * 1.96 * errors.std() / 200**0.5, rel=0.1)


def test_one_class_has_no_auc_and_is_left_out_of_a_mean():
    bootstrap = Bootstrap.over(list("abc"))
    undefined, defined = bootstrap.auc([0, 0, 0], [1, 2, 3]), bootstrap.auc([0, 1, 0], [1, 2, 3])
    assert summarise({"auc": undefined}) == {"auc": {"value": None, "low": None, "high": None}}
    assert mean_of_defined([undefined, defined])[0] == 0.5


def test_within_one_rounds_halves_up_and_skips_blanks():
    truth, predicted = pd.Series([2.5, 2.5, 4.5, np.nan]), pd.Series([4.4, 1.4, 3.5, 1.0])
    scores = values(rating_scores(Bootstrap.over(list("abcd")), truth, predicted))
    assert scores["within_one"] == pytest.approx(2 / 3)  # 3 and 4, 3 and 1, 5 and 4
    assert scores["mae"] == pytest.approx((1.9 + 1.1 + 1.0) / 3)


@pytest.mark.parametrize("too_high", [0.0, 0.03, 0.15])
def test_the_calibration_errors_interval_holds_its_estimate_and_the_truth(too_high):
    random, bootstrap, covered = np.random.default_rng(0), Bootstrap.over(range(400), 400), []
    for _ in range(40):
        chance = pd.Series(random.uniform(0.15, 1, 400))
        truth = (random.random(400) < chance - too_high).astype(float)
        error = summarise(calibration_scores(bootstrap, truth, chance))["calibration_error"]
        assert error["low"] < error["value"] < error["high"] < error["value"] + 0.06
        covered.append(error["low"] <= too_high <= error["high"])
    assert np.mean(covered) >= 0.9


def test_calls_and_calibration_worked_by_hand():
    bootstrap = Bootstrap.over(list("abcdef"))
    truth, chance = pd.Series([1, 1, 0, 0, 0, np.nan]), pd.Series([1, 0.25, 0.25, 0.95, 0, 0.5])
    assert values(detection_scores(bootstrap, truth, chance, chance >= 0.5)) == pytest.approx(
        {"auc": 4.5 / 6, "accuracy": 3 / 5, "sensitivity": 1 / 2, "specificity": 2 / 3}
    )
    assert values(calibration_scores(bootstrap, truth, chance)) == pytest.approx(
        {"brier": (0.75**2 + 0.25**2 + 0.95**2) / 5, "calibration_error": (0.95 + 0.5) / 5}
    )
