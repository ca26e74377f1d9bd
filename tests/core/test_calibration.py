import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from xcaps_keras.core.calibration import fit_platt


@pytest.mark.parametrize("slope, intercept", [(2, -1), (0.5, 0.5), (1, -4)])
def test_the_true_line_is_recovered(slope, intercept):
    random = np.random.default_rng(0)
    odds = random.normal(size=40_000)
    truth = random.random(len(odds)) < expit(slope * odds + intercept)
    assert fit_platt(truth, expit(odds)) == pytest.approx((slope, intercept), abs=0.08)


def test_a_rare_finding_is_not_overstated():
    truth = np.arange(1000) < 5
    _, intercept = fit_platt(truth, np.full(1000, 0.5))
    assert expit(intercept) == pytest.approx(0.005, abs=0.001)


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 1)), min_size=1))
def test_the_order_is_never_reversed(cases):
    slope, intercept = fit_platt(*np.array(cases).T)
    assert 0 < slope < 20 and np.isfinite(intercept)


@pytest.mark.parametrize("truth", [[], [1, 1], [0]])
def test_one_class_changes_nothing(truth):
    assert fit_platt(np.array(truth), np.full(len(truth), 0.3)) == (1, 0)


def test_little_caution_finds_a_steep_slope_from_a_folds_few_nodules():
    random, slopes = np.random.default_rng(0), []
    for _ in range(30):
        odds = random.normal(0, 1.2, 80)
        truth = random.random(80) < expit(3 * odds)
        slopes.append([fit_platt(truth, expit(odds), caution=each)[0] for each in (0.15, 1)])
    bold, cautious = np.median(slopes, axis=0)
    assert bold == pytest.approx(3, rel=0.15) and cautious < 2.3
