"""The curve head: its mathematics, its fit, and what the shipped model promises through it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

import xcaps_keras
from xcaps_keras.core.schema import ATTRIBUTE_SCALES, SIZE_RANGE_MM
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.layers.malignancy_heads import CurveHead
from xcaps_keras.nodules.model.curve_fit import fit_curves
from xcaps_keras.nodules.model.curves import Curves, directions_of
from xcaps_keras.ops.losses import length_loss

SCALES = {**ATTRIBUTE_SCALES, "size": SIZE_RANGE_MM, "calcification": (0.0, 1.0)}
LOW, HIGH = np.array(list(SCALES.values())).T
LEVELS = np.arange(1, 6)
WAYS = {"size": 1, "spiculation": 1, "lobulation": 1, "calcification": -1}


def de_casteljau(points, position):
    while len(points) > 1:
        points = (1 - position) * points[:-1] + position * points[1:]
    return points[0]


def random_head(seed):
    random = np.random.default_rng(seed)
    head = CurveHead(directions_of(SCALES), 7, margin=0.1)
    head.build((None, 8, 4))
    head.set_weights([random.normal(size=weight.shape) for weight in head.weights])
    return random, head


def capsules_of(lengths, random):
    directions = random.normal(size=(*lengths.shape, 4))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    return (directions * lengths[..., None]).astype("float32")


def test_the_layer_and_the_numpy_curves_are_the_literal_curves():
    random, head = random_head(0)
    positions = random.uniform(size=(3, 8))
    heights, bias = np.array(head.heights()), np.array(head.bias)
    expected = [
        bias + sum(map(de_casteljau, heights, nodule)) * (LEVELS - 3) for nodule in positions
    ]
    logits, _ = head(capsules_of(0.1 + 0.8 * positions, random))
    np.testing.assert_allclose(logits, expected, atol=1e-3)

    scores = LOW + positions * (HIGH - LOW)
    scores[:, 6] = 2 * 25 ** positions[:, 6]
    curves = Curves.from_json(Curves.of_heights(SCALES, heights, bias).to_json())
    moved = curves.measured_from(random.normal(size=(8, 5)))
    np.testing.assert_allclose(moved.logits(scores), expected, atol=1e-5)

    _, other = random_head(1)
    other.set_curves(heights + 3, bias - 24 * (LEVELS - 3))
    np.testing.assert_allclose(
        other(capsules_of(0.1 + 0.8 * positions, random))[0], expected, atol=1e-3
    )


@given(seed=st.integers(0, 999), name=st.sampled_from(list(WAYS)))
def test_no_weights_let_a_constrained_concept_move_the_score_the_wrong_way(seed, name):
    random, head = random_head(seed)
    lengths = np.tile(random.uniform(size=8), (21, 1))
    lengths[:, list(SCALES).index(name)] = np.linspace(0, 1, 21)
    scores = softmax(head(capsules_of(lengths, random))[0], axis=1) @ LEVELS
    assert (WAYS[name] * np.diff(scores) > -1e-4).all()


def test_the_fit_finds_a_bent_curve_and_refuses_a_forbidden_one():
    scores = np.random.default_rng(0).uniform(LOW, HIGH, (2000, 8))
    allowed = 0.8 * (scores[:, 5] - 3) ** 2 - 1 + np.log(scores[:, 6] / 20)
    chances = expit(allowed - 0.1 * (scores[:, 4] - 3))
    curves = fit_curves(scores, np.column_stack([1 - chances, chances]), SCALES)
    assert np.abs(softmax(curves.logits(scores), axis=1)[:, 1] - expit(allowed)).mean() < 0.02
    np.testing.assert_allclose(curves.heights[4], 0, atol=0.02)
    np.testing.assert_allclose(curves.contributions(np.median(scores, axis=0)), 0, atol=1e-9)


def test_a_small_study_that_size_alone_sorts_gets_no_cliff():
    scores = np.random.default_rng(0).uniform(LOW, HIGH, (20, 8))
    scores[:, 6] = np.geomspace(5, 20, 20)
    curves = fit_curves(scores, np.eye(2)[np.arange(20) // 10], SCALES)
    chances = softmax(curves.logits(scores), axis=1)[:, 1]
    assert chances[0] < 0.1 < 0.9 < chances[-1]
    assert np.ptp(curves.heights[6]) < 30


def test_a_length_beyond_the_end_of_its_scale_is_no_error_for_a_target_there():
    targets, lengths = np.float32([[0.1, 0.9, 0.2, 0.1], [0.02, 0.97, 0.02, 0.3]])
    losses = length_loss("absolute", targets, lengths, margin=0.1)
    np.testing.assert_allclose(losses, np.hypot([0, 0, 0.18, 0.2], 0.02) - 0.02, atol=1e-6)


@pytest.fixture(scope="module")
def predict(real_data):
    table, model = read_nodule_table(real_data / "lidc-nodules"), xcaps_keras.load_model()
    patches = [table.patch(nodule) for nodule in table.nodules.index[::180]]
    images, spacings = [each.image[0] for each in patches], [each.spacing for each in patches]
    return lambda **assume: model.predict(images, spacings, assume=assume)


def test_the_shipped_models_shown_scores_give_its_score_on_any_other_image(predict):
    own = predict()
    assert np.ptp(own["malignancy"]) > 1
    swapped = predict(**dict(zip(SCALES, own["concepts"][::-1].T, strict=True)))
    np.testing.assert_allclose(swapped["malignancy"], own["malignancy"][::-1], atol=0.002)


def test_size_matters_to_the_shipped_model(predict):
    gain = predict(size=25)["malignancy"] - predict(size=5)["malignancy"]
    assert gain.min() > 0 and gain.mean() >= 0.8
