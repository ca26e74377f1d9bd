import numpy as np
import pandas as pd
import pytest

from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.nodules.evaluate.baselines import (
    constant_guess,
    diameter_alone,
    other_readers_mean,
    safest_rating,
)
from xcaps_keras.nodules.evaluate.explanation_checks import (
    check_outputs,
    move_centre,
    recover_from_concepts,
)


def test_each_reader_is_compared_with_the_others():
    readings = pd.DataFrame({"nodule": list("aaaab"), "margin": [1, 2, 6, np.nan, 3]})
    np.testing.assert_allclose(
        other_readers_mean(readings, "margin"), [4, 3.5, 1.5, np.nan, np.nan]
    )


def test_baselines_learn_from_training_nodules_alone():
    training = pd.DataFrame({"malignancy": [1.0, 2, 5], "size": [4.0, 8, 64]})
    test = pd.DataFrame({"malignancy": [5.0, 1, 5], "size": [4.0, 32, np.nan]})
    constant = constant_guess(training, test, ["malignancy"])
    assert constant.to_dict("list") == {"malignancy": [2, 2, 2], "p_malignant": [0, 0, 0]}
    ruler = diameter_alone(training, test)
    np.testing.assert_allclose(ruler["malignancy"], [1, 4, np.nan])  # a point for each doubling
    assert ruler["p_malignant"][0] < ruler["p_malignant"][1]
    assert diameter_alone(training[:2], test).isna().all(axis=None)  # no malignant example


def test_the_constant_for_within_one_is_the_best_for_that_metric():
    training = pd.DataFrame({"margin": [1.0, 1, 1.2, 1.4, 2.5, 3, np.nan], "texture": np.nan})
    guess = safest_rating(training, training[:1], ["margin", "texture"])
    np.testing.assert_array_equal(guess, [[2, np.nan]])  # the median, 1.3, would miss both 3s


def test_the_baselines_on_the_lidc_cohort(real_data):
    table = read_nodule_table(real_data / "lidc-nodules")
    cohort = table.nodules[table.nodules["cohort"]]
    guess = constant_guess(cohort, cohort, ["malignancy"])
    assert (guess - cohort)["malignancy"].abs().mean() == pytest.approx(0.798, abs=1e-3)
    safest = safest_rating(cohort, cohort, ["spiculation", "texture"])
    near = (safest - (cohort[safest.columns] + 0.5) // 1).abs() <= 1
    np.testing.assert_allclose(near.mean(), [0.941, 0.946], atol=1e-3)
    readings = table.readings[table.readings["nodule"].isin(cohort.index)]
    gaps = other_readers_mean(readings, "malignancy") - readings["malignancy"]
    assert gaps.abs().mean() == pytest.approx(0.805, abs=1e-3)


def test_checks_worked_by_hand():
    readings = pd.DataFrame({"nodule": list("bbbba"), "malignancy": [2.0, 3, 3, 5, 1]})
    outputs = {
        "prediction_set": np.array([[0, 1, 1, 0, 0], [0, 0, 0, 0, 1]], bool),
        "spread": np.array([0.5, 0.7]),
        "bias": np.ones((2, 5)),
        "contributions": np.ones((2, 3, 5)),
        "logits": np.array([[4, 4, 4, 4, 4], [4, 4, 4.25, 4, 4]]),
        "segmentation": np.array([[[0.9, 0.6, 0.4, 0.0]], [[1, 1, 1, 1]]]),
        "outline": np.array([[[1, 0, 1, 1]], [[0, 0, 0, 0]]], bool),
    }
    checks = check_outputs(outputs, pd.Index(["b", "a"]), readings)
    assert checks["set_coverage"].tolist() == [0.75, 0]
    assert checks["set_size"].tolist() == [2, 1]
    assert checks["logit_error"].tolist() == [0, 0.25]
    np.testing.assert_allclose(checks["dice"], [2 * 1 / (2 + 3), np.nan])


def test_concept_scores_recover_only_what_they_hold():
    random = np.random.default_rng(0)
    concepts = pd.DataFrame(random.uniform(1, 5, (60, 2)), columns=["margin", "size"])
    patients, hidden = pd.Series(np.arange(60) // 2), pd.Series(random.normal(size=60))
    shown = concepts["margin"] - np.log(concepts["size"])
    np.testing.assert_allclose(recover_from_concepts(concepts, shown, patients), shown)
    assert recover_from_concepts(concepts, hidden, patients).corr(hidden) < 0.3


def test_the_centre_moves_by_millimetres():
    image = np.zeros((9, 9))
    image[4, 4] = 1
    moved = move_centre(image, (0.5, 1.0), np.array([3.0, -1.5]))
    centre = (np.array(moved.shape) - 1) / 2
    np.testing.assert_allclose((centre - np.argwhere(moved)[0]) * (0.5, 1.0), [3.0, -1.5])
