import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from xcaps_keras.nodules.model.curves import Curves
from xcaps_keras.nodules.outcomes.fitting import fit_outcome, outcome_chance, size_chance

SCALES = {"size": (2.0, 50.0), "margin": (1.0, 5.0)}


def study(slope, count=200):
    random = np.random.default_rng(0)
    size = np.exp(random.uniform(np.log(4), np.log(25), count))
    scores = pd.DataFrame(
        {"size": size, "margin": random.uniform(1, 5, count), "diameter_mm": size}
    )
    chance = expit(slope * np.log(size / 12))
    outcome = (random.random(count) < chance).astype(float)
    return scores, pd.DataFrame({"patient": np.arange(count) // 2, "outcome": outcome}), chance


def test_the_curves_and_size_alone_recover_a_known_chance():
    scores, truth, chance = study(slope=4)
    fitted = fit_outcome(scores, truth, SCALES)
    assert np.abs(outcome_chance([fitted], scores) - chance).mean() < 0.06
    assert np.abs(size_chance(scores["size"], fitted["outcome_size"]) - chance).mean() < 0.04
    assert fitted["outcome_threshold"] == pytest.approx(truth["outcome"].mean())


def test_a_rounding_error_in_the_scores_leaves_the_curves_where_they_are():
    scores, truth, _ = study(slope=4, count=50)
    nudged = scores * np.random.default_rng(1).normal(1, 2e-7, scores.shape)
    ours, theirs = (fit_outcome(each, truth, SCALES)["outcome_curves"] for each in (scores, nudged))
    np.testing.assert_allclose(ours["points"], theirs["points"], atol=1e-5)


def test_outcomes_that_the_concepts_do_not_tell_give_flat_curves():
    scores, truth, _ = study(slope=0, count=100)
    fitted = fit_outcome(scores, truth, SCALES)
    assert outcome_chance([fitted], scores).std() < 0.05


def test_size_never_lowers_the_chance_whatever_the_data_say():
    scores, truth, _ = study(slope=-4)
    growing = pd.DataFrame({"size": np.linspace(2, 50, 25), "margin": 3.0})
    assert np.diff(outcome_chance([fit_outcome(scores, truth, SCALES)], growing)).min() > -1e-9


@pytest.mark.parametrize(("rated_slopes", "are_borrowed"), [((7, -6), True), ((-7, -6), False)])
def test_the_ratings_curves_fill_in_what_the_outcomes_leave_open(rated_slopes, are_borrowed):
    """No nodule here differs in margin, so only the ratings can say what it does."""
    scores, truth, _ = study(slope=4, count=60)
    heights = np.outer(rated_slopes, np.linspace(0, 1, 7))
    rated = Curves.of_heights(SCALES, heights, np.zeros(5))
    fitted = fit_outcome(scores.assign(margin=3.0), truth, SCALES, rated)
    blurred, sharp = outcome_chance([fitted], pd.DataFrame({"size": 12.0, "margin": [1.0, 5.0]}))
    assert blurred - sharp > 0.3 if are_borrowed else blurred == pytest.approx(sharp)
