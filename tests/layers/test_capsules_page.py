"""The NumPy loop that docs/capsules.md teaches is what the layers compute."""

import pkgutil
import re

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.doc_commands import run_page
from xcaps_keras.layers.head_caps import HeadCaps
from xcaps_keras.layers.xcaps_layer import XCapsLayer

PAGE = "docs/capsules.md"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    return run_page(PAGE, tmp_path_factory.mktemp("page"))


@pytest.mark.parametrize(("taught", "routing"), [("xcaps", "sigmoid"), ("capsnet", "softmax")])
def test_the_loop_is_the_xcaps_layer(ran, taught, routing):
    children = np.random.default_rng(0).normal(size=(1, 7, 4)).astype("float32")
    layer = XCapsLayer(3, 5, routing)
    parents = layer(children)[0]
    votes = np.einsum("ci,pico->cpo", children[0], layer.matrices.numpy())
    np.testing.assert_allclose(ran.names[taught](votes)[0], parents, atol=1e-5)


def test_the_loop_is_one_head_of_decaps_and_draws_its_map(ran):
    features = np.random.default_rng(0).normal(size=(1, 2, 3, 4)).astype("float32")
    layer = HeadCaps(findings=3, heads=1, dimensions=5, coordinates=False)
    outputs = layer(features)
    children = [ran.names["squash"](place) for place in features.reshape(6, 4)]
    votes = np.einsum("ci,pio->cpo", children, layer.matrices.numpy()[0])
    parents, weights = ran.names["decaps"](votes)
    np.testing.assert_allclose(parents, outputs["capsules"][0], atol=1e-5)
    drawn = (weights * np.linalg.norm(votes, axis=2)).T.reshape(3, 2, 3)
    np.testing.assert_allclose(drawn, outputs["maps"][0, 0], atol=1e-5)


def test_the_page_shows_what_it_prints_and_names_functions_that_exist(ran):
    page = (ROOT / PAGE).read_text("utf-8")
    assert " ".join(ran.printed.split()) in page
    names = re.findall(r"`(\w+)\.(\w+)`", page)
    assert len(names) > 10
    assert all(callable(pkgutil.resolve_name(f"xcaps_keras.ops.{a}:{b}")) for a, b in names)
