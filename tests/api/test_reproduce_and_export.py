"""`reproduce` and `export`, really run, on the smallest models."""

import json

import numpy as np
import tensorflow as tf

import xcaps_keras
from tests.conftest import ROOT
from tests.core.training.tiny_models import write_data
from xcaps_keras.api import reproduce
from xcaps_keras.core.runs import Run

STORED = ROOT / "tests/stored_runs/format-1/xcaps-paper"


def test_reproduce_trains_each_row_compares_them_and_goes_on_where_it_stopped(
    tmp_path, monkeypatch, no_export
):
    (tmp_path / "rows.yaml").write_text("xcaps: {cnn: [cnn, {}], mean: [cnn, {target: mean}]}")
    monkeypatch.setattr(reproduce, "EXPERIMENTS", tmp_path / "rows.yaml")
    small = {"filters": 4, "patch_size": 16, "primary_types": 1, "cohort_only": False}
    choice = {"data": write_data(tmp_path)["xcaps"], "out": tmp_path / "out", "preset": "paper"}
    choice |= {"fold": 2, "epochs": 1, "settings": small}

    report = xcaps_keras.reproduce("xcaps", **choice)
    metrics = json.loads((report / "metrics.json").read_bytes())
    assert [(run["name"], run["folds"]) for run in metrics["runs"]] == [("cnn", [2]), ("mean", [2])]
    assert metrics["comparison"]
    settings = [Run.open(tmp_path / "out" / name).config.settings for name in ("cnn", "mean")]
    assert [each["target"] for each in settings] == ["distribution", "mean"]
    assert settings[1].items() >= small.items()

    monkeypatch.setattr(reproduce, "evaluate", lambda runs, out: None)
    before = {file: file.stat().st_mtime_ns for file in report.parent.glob("*/fold-2/model.keras")}
    assert xcaps_keras.reproduce("xcaps", **choice) == report
    assert len(before) == 2
    assert {file: file.stat().st_mtime_ns for file in before} == before


def test_export_writes_the_runs_own_answers_as_the_next_version(tmp_path):
    for name in ("1", "9", "10", "2026-notes"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").write_text("mine")
    folder = xcaps_keras.export(STORED, tmp_path)
    assert folder == tmp_path / "11"
    assert len(list(tmp_path.glob("*/notes.txt"))) == 4
    mask = np.hypot(*np.indices((41, 41)) - 20) < 8
    image = np.where(mask, 40, -800)
    request = {"image": [image], "spacing": [(0.7, 0.7)], "mask": [mask]}
    served = tf.saved_model.load(folder)
    answer = served.signatures["serving_default"](
        **{name: tf.constant(np.float32(value)) for name, value in request.items()}
    )
    expected = xcaps_keras.load_model(STORED).predict(*request.values())
    for name in ("distribution", "concepts"):
        np.testing.assert_allclose(answer[name], expected[name], atol=1e-5)
