import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax

from xcaps_keras.nodules.model.curves import Curves
from xcaps_keras.review import wording

CONTENT = {
    "nodule_found": True,
    "warnings": [],
    "long_axis_mm": 24.64,
    "volume_mm3": 5230.4,
    "malignancy": 3.46,
    "malignancy_without_assumptions": 3.46,
    "assumed": {},
    "words": {"size": "19.0 mm", "margin": "sharp", "texture": "solid"},
    "effects": {"size": 0.9, "margin": -0.2, "texture": 0.01},
}
VERDICT = (
    "Malignancy 3.5 of 5: moderately suspicious. Raised most by size (equal-area diameter 19.0 mm, "
    "+0.90). Lowered most by margin (sharp, -0.20)."
)


@pytest.mark.parametrize(
    "change, lead",
    [
        ({}, "Long axis 24.6 mm, volume 5,230 mm³. "),
        ({"volume_mm3": None}, "Long axis 24.6 mm. "),
        ({"long_axis_mm": None, "volume_mm3": None}, ""),
        (
            {"long_axis_mm": 41, "volume_mm3": None},
            "Long axis 41.0 mm: a mass, so the rating is less sure. ",
        ),
        (
            {"nodule_found": False, "warnings": ["It is air.", "A note."], "long_axis_mm": None},
            "It is air. Check the position. If it is a nodule after all: ",
        ),
    ],
)
def test_the_sentence(change, lead):
    assert wording.sentence(CONTENT | change) == lead + VERDICT


def test_an_outcome_comes_before_the_rating_with_its_own_reasons():
    scales = {"size": (2, 50), "margin": (1, 5)}
    curves = Curves.of_heights(scales, np.array([[0, 0], [-2, 2.0]]), np.zeros(2))
    outcome = wording.outcome_content(curves, {"size": 19, "margin": 5}, np.array([19, 3]))
    assert wording.verdict(CONTENT | outcome | {"assumed": {"margin": 5}}).startswith(
        "Probability of a malignant outcome: 88%. Raised most by assumed margin (sharp, +38.1 "
        "points). Without the assumptions it is 50%. Malignancy 3.5 of 5"
    )


@pytest.mark.parametrize("levels", [(0, 1), (1, 2, 3, 4, 5)])
@given(arrays(float, (4, 5), elements=st.floats(-4, 4)))
def test_effects_add_up_to_the_step_from_the_bias(levels, logits):
    bias, *contributions = logits[:, : len(levels)]
    step = (softmax(bias + sum(contributions)) - softmax(bias)) @ levels
    effects = wording.effects(bias, np.array(contributions), levels)
    assert effects.sum() == pytest.approx(step, abs=1e-6)


def test_no_percentage_claims_certainty():
    shares = [wording.percent_text(share) for share in (0, 0.004, 0.006, 0.994, 0.996)]
    assert shares == ["under 1%", "under 1%", "1%", "99%", "over 99%"]


@pytest.mark.parametrize(
    "name, words, score, effect, reason",
    [
        ("calcification", "absent", 0, 0.4, "Raised most by the absence of calcification (+0.40)."),
        ("calcification", "absent", 0.1, -0.2, "by a hint of calcification (score 0.10, -0.20)."),
        ("spiculation", "none", 1, -0.1, "Lowered most by the absence of spiculation (-0.10)."),
        ("spiculation", "none", 1.4, 0.1, "by a hint of spiculation (score 1.40, +0.10)."),
    ],
)
def test_a_reading_of_absent_is_worded_as_it_acts(name, words, score, effect, reason):
    reading = {"words": {name: words}, "attributes": {name: score}, "effects": {name: effect}}
    assert wording.verdict(CONTENT | reading).endswith(reason)
