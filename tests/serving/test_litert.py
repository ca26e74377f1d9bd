"""LiteRT copies answer as their Keras models do, or not at all."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xcaps_keras
from tests.conftest import ROOT
from tests.ct_files import NODULES
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.nodules.data.pipeline import cut_patches, warp
from xcaps_keras.nodules.model.ensemble import view_turns, views_by_fold
from xcaps_keras.nodules.model.lite import LiteGraph, ViewCutter
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.nodules.settings import NoduleSettings

STALE = "The shipped LiteRT copy is out of date. Run .ci/ship-fast --all."


@pytest.fixture(scope="module")
def patches(real_data):
    scan = read_scan(real_data / "lidc-dicom")
    return [scan.patch(scan.voxel_at(point), 28) for point in NODULES.values()], scan.spacing


def is_lite(model):
    return isinstance(model._graph, LiteGraph)


def assert_same(lite, keras):
    assert lite.keys() == keras.keys()
    for name in keras:
        within = 0.05 if name == "patch" else 1e-4  # that one is in Hounsfield units
        assert lite[name].dtype == keras[name].dtype
        np.testing.assert_allclose(lite[name], keras[name], 0, within, err_msg=f"{name}. {STALE}")


def test_the_shipped_xcaps_answers_as_its_keras_folds_do(patches):
    model, assume = xcaps_keras.load_model(), {"spiculation": [5, np.nan, np.nan, 1]}
    assert is_lite(model), STALE
    lite = model.predict(*patches, assume=assume)
    many = model.predict(
        patches[0] * 8, patches[1], assume={"spiculation": [5, np.nan, np.nan, 1] * 8}
    )
    np.testing.assert_array_equal(many["logits"], np.tile(lite["logits"], (8, 1)))  # in threads
    assert len(model.networks) == 5
    assert is_lite(model)
    model = NoduleModel(model.settings, model.networks, model._stored.calibrations)
    assert_same(lite, model.predict(*patches, assume=assume))
    np.testing.assert_allclose(model.curves.points, xcaps_keras.load_model().curves.points, 0, 1e-6)


def test_explaining_with_the_shipped_model_imports_nothing_slow(real_data, tmp_path):
    program = "import sys, xcaps_keras.cli as cli; assert not cli.main(); print(*sys.modules)"
    command = ["explain", real_data / "lidc-dicom", "--at=-47.5,-30.4,-169", "--out", tmp_path]
    done = subprocess.run(
        [sys.executable, "-c", program, *command], capture_output=True, text=True, cwd=ROOT
    )
    assert (tmp_path / "report.html").is_file(), done.stderr
    assert "XNNPACK" not in done.stderr
    slow = {"tensorflow", "keras", "matplotlib", "sklearn", "scipy.stats"}
    assert not slow & set(done.stdout.split())


def test_a_run_answers_through_its_copy_until_either_changes(patches, tmp_path, caplog):
    run = shutil.copytree(ROOT / "tests/stored_runs/format-1/xcaps-paper", tmp_path / "run")
    masks = [image > -400 for image in patches[0]]
    keras = xcaps_keras.load_model(run).predict(*patches, masks)
    folder = xcaps_keras.export(run, run, format="litert")
    model = xcaps_keras.load_model(run)
    assert is_lite(model)
    assert_same(model.predict(*patches, masks), keras)

    copy = folder / "model.tflite"
    whole = copy.read_bytes()
    copy.write_bytes(whole[:-100])
    assert not is_lite(xcaps_keras.load_model(run))
    assert "is damaged" in caplog.text
    copy.write_bytes(whole)
    assert is_lite(xcaps_keras.load_model(run))

    summary = json.loads((run / "fold-0" / "summary.json").read_text())
    summary["calibration"]["set_threshold"] = 0.123
    (run / "fold-0" / "summary.json").write_text(json.dumps(summary))
    assert not is_lite(xcaps_keras.load_model(run))
    assert "was made from another model" in caplog.text


@given(
    shape=st.tuples(st.integers(3, 70), st.integers(3, 70)),
    spacing=st.tuples(st.floats(0.4, 1.5), st.floats(0.4, 1.5)),
    crop=st.sampled_from(["field", "outline"]),
    pixels=st.sampled_from(["ct", "outline"]),
)
def test_numpy_cuts_the_views_that_tensorflow_cuts(shape, spacing, crop, pixels):
    settings = NoduleSettings(crop=crop, pixels=pixels, test_views=8, patch_size=16)
    image = np.random.default_rng(0).uniform(-1500, 3500, shape).astype(np.float32)
    outline = np.zeros(shape, np.float32)
    outline[1 : 2 + shape[0] // 2, shape[1] // 3 : -1] = 1
    spacing, centre = np.float32(spacing), (np.float32(shape) - 1) / 2
    repeated = (np.stack([each] * 8) for each in (image, outline, centre, spacing))
    expected, _ = cut_patches(*repeated, settings, warp(*view_turns(8)))
    cut = ViewCutter(settings)(image, outline > 0, spacing)
    np.testing.assert_allclose(cut, expected[..., 0], atol=0.1)


@pytest.mark.parametrize(
    ("head", "folds", "expected"),
    [
        ("curves", 5, [[0], [1], [2], [3], [0]]),
        ("curves", 3, [[0, 3], [1], [2]]),
        ("curves", 1, [[0, 1, 2, 3]]),
        ("vectors", 2, [[0, 1, 2, 3]] * 2),
    ],
)
def test_views_are_dealt_out_only_where_curves_follow(head, folds, expected):
    assert views_by_fold(NoduleSettings(head=head, test_views=4), folds) == expected
