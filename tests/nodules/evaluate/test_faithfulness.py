"""The checks pass a model whose scores are its reason, and fail one that leaks."""

import numpy as np
import pandas as pd
import pytest

from tests.conftest import ROOT
from tests.nodule_data import small_table
from xcaps_keras import load_model
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.nodules.evaluate.faithfulness import faithfulness_metrics, probe
from xcaps_keras.nodules.model.slices import Slice, predict_slices


class Linear:
    """Reads size and calcification from two pixels, and lets a third reach its answer."""

    needs_outline = False

    def __init__(self, leak=0.0, calcified=-1.0):
        self.concepts = {"size": (2.0, 50.0), "calcification": (0.0, 1.0)}
        self.weights = np.array([0.05, calcified, leak])

    def predict(self, images, spacings, masks, assume, checked):
        seen = np.array(images)[:, 0]
        for at, name in enumerate(self.concepts):
            assumed = (assume or {}).get(name, np.nan)
            seen[:, at] = np.where(np.isnan(assumed), seen[:, at], assumed)
        return {"malignancy": 2 + seen @ self.weights, "concepts": seen[:, :2]}


def checks_of(model, slices):
    outputs = predict_slices(model, slices)
    shown = pd.DataFrame(outputs["concepts"], columns=list(model.concepts))
    probes = probe(model, slices, shown.assign(malignancy=outputs["malignancy"]), "malignancy")
    return faithfulness_metrics(probes, "malignancy")


@pytest.fixture
def slices():
    pixels = np.linspace([4, 1, 0], [30, 0, 1], 11)
    return [Slice(row[None], (1, 1), row[None] < 0) for row in pixels]


def test_a_model_of_its_scores_alone_passes(slices):
    checked = checks_of(Linear(), slices)
    found = checked["faithfulness"]
    assert found["failed"] == []
    assert found["size_effect"] == pytest.approx(20 * 0.05)
    means = [each["mean"] for each in checked["dose_response"]["calcification"].values()]
    assert np.diff(means) == pytest.approx(-0.25)


def test_a_leak_is_measured(slices):
    found = checks_of(Linear(leak=0.5), slices)["faithfulness"]
    assert found["failed"] == ["fixed_range", "rebuilt_error"]
    assert found["fixed_range"] == pytest.approx(0.5)
    assert found["rebuilt_error"] == pytest.approx(0.5 * 0.6)  # the furthest swap is 6 of 10 steps


def test_a_concept_that_acts_the_wrong_way_is_found(slices):
    found = checks_of(Linear(calcified=0.4), slices)["faithfulness"]
    assert (found["failed"], found["wrong_way"]) == (["wrong_way"], pytest.approx(0.1))


def test_one_nodule_is_too_few_to_pass(slices):
    assert checks_of(Linear(), slices[:1]) == {}


def test_a_head_on_whole_capsules_fails(real_data, tmp_path):
    """`test_real_runs.py` has the curve head, which passes."""
    table = read_nodule_table(small_table(real_data, tmp_path, patients=5))
    slices = [Slice.of(table.patch(nodule)) for nodule in table.nodules.index]
    found = checks_of(load_model(ROOT / "tests/stored_runs/format-1/xcaps"), slices)["faithfulness"]
    assert {"fixed_range", "rebuilt_error"} <= set(found["failed"])
