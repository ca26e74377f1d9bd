import numpy as np
import pytest
import tensorflow as tf

from tests.nodule_data import TINY, small_table
from tests.studies import open_study
from xcaps_keras.nodules.data.samples import gaussian_targets
from xcaps_keras.nodules.train.calibration import conformal_threshold
from xcaps_keras.ops.losses import distribution_loss, length_loss, segmentation_loss

TERMS = {
    "mse": lambda t, p: (t - p) ** 2 / 5,
    "cross_entropy": lambda t, p: -t * np.log(p),
    "kl": lambda t, p: t * np.log(t / p) if t else 0,
    "margin": lambda t, p: t * max(0, 0.9 - p) ** 2 + 0.5 * (1 - t) * max(0, p - 0.1) ** 2,
}


@pytest.mark.parametrize("name", TERMS)
def test_distribution_losses_match_their_formulas(name):
    targets, predicted = np.float32([0, 0.2, 0.5, 0.3, 0]), np.float32([0.05, 0.1, 0.2, 0.25, 0.4])
    expected = sum(map(TERMS[name], targets, predicted))
    loss = distribution_loss(name, targets, np.log(predicted) + 3)
    assert float(loss) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", [*TERMS, "huber"])
def test_a_length_is_drawn_to_its_target_and_a_blank_one_is_left(name):
    lengths = tf.Variable([0.5, 0.5, 0.5])
    with tf.GradientTape() as tape:
        losses = length_loss(name, np.float32([1, 0, np.nan]), lengths)
    assert np.sign(tape.gradient(losses, lengths)).tolist() == [-1, 1, 0]
    assert losses[2] == 0


def test_the_unbiased_loss_is_least_at_the_mean_of_a_rated_concept_and_the_median_of_another():
    skewed, tried = np.float32([0.2, 0.2, 0.2, 0.2, 0.7]), np.linspace(0.1, 0.9, 81, dtype="f")
    targets, lengths = np.broadcast_arrays(
        skewed[:, None], np.ones((81, 1, 2), "f") * tried[:, None, None]
    )
    totals = np.sum(length_loss("unbiased", targets, lengths, 0.1, rated=1), axis=1)
    assert tried[totals.argmin(axis=0)] == pytest.approx([0.3, 0.2], abs=0.011)


def test_segmentation_loss_worked_by_hand():
    mask = np.float32([1, 0, 0, 0]).reshape(1, 2, 2, 1)
    assert float(segmentation_loss(mask, 0 * mask)[0]) == pytest.approx(np.log(2) + 1 - 2 / 3)


def test_gaussian_targets():
    targets = gaussian_targets(np.array([4.0, 2.5, 3.0]), np.array([0.0, 0.0, 1.0]))
    bell = np.exp([-2, -0.5, 0, -0.5, -2])
    expected = [[0, 0, 0, 1, 0], [0, 0.5, 0.5, 0, 0], bell / bell.sum()]
    np.testing.assert_allclose(targets, expected, atol=1e-9)


def test_the_conformal_threshold_is_the_finite_sample_quantile():
    probabilities = np.arange(1, 30) / 30
    assert conformal_threshold(probabilities, np.arange(29)) == probabilities[2]
    assert conformal_threshold(np.repeat(probabilities, 4), np.repeat(np.arange(29), 4)) == 0.1
    assert conformal_threshold(probabilities[:5], np.arange(5)) == 0


def test_each_loss_moves_its_own_head(real_data, tmp_path):
    study = open_study("xcaps", "tuned", small_table(real_data, tmp_path, 12), TINY)
    task = study.task(study.splits()[0])
    batch = task.load("train", tf.range(8, dtype=tf.int64), tf.reshape(tf.range(16), (8, 2)))
    with tf.GradientTape(persistent=True) as tape:
        losses = task.losses(batch, training=True)

    def moved(loss):
        heads = ("malignancy", "concepts", "decoder", "mask")
        weights = {head: task.model.get_layer(head).weights[0].value for head in heads}
        gradients = tape.gradient(losses[loss], weights, unconnected_gradients="zero")
        return {head for head in heads if np.any(tf.convert_to_tensor(gradients[head]))}

    assert moved("malignancy") == moved("corrected") == {"malignancy", "concepts"}
    assert moved("attributes") == {"concepts"}
    assert moved("reconstruction") == {"decoder", "concepts"}
    assert moved("segmentation") == {"mask"}
