"""Runs that earlier releases stored must open, and predict what they did. Never regenerate one."""

import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

import xcaps_keras
from tests.conftest import ROOT
from tests.nodule_data import small_table
from tests.radiographs.tiny import write_images
from xcaps_keras.core.config import settings_of
from xcaps_keras.core.runs import Run
from xcaps_keras.registry import TASKS

RUNS = sorted(file.parent for file in (ROOT / "tests/stored_runs").glob("*/*/config.json"))


def outputs_on_a_blob(run):
    rows, columns = np.indices((61, 55))
    blob = np.hypot(rows - 30, (columns - 27) / 1.4) < 7
    image = np.where(blob, 30.0, -850.0) + 60 * np.sin(rows) * np.cos(0.7 * columns)
    model = xcaps_keras.load_model(run)
    if hasattr(model, "findings"):
        outputs = model.predict([image])
    else:
        outputs = model.predict([image], (0.7, 0.6), masks=[blob])
    return outputs


def assert_as_expected(run):
    outputs = outputs_on_a_blob(run)
    for name, expected in json.loads((run / "expected.json").read_bytes()).items():
        np.testing.assert_allclose(outputs[name].astype(float), expected, atol=1e-3, err_msg=name)


def test_each_model_has_a_stored_run():
    models = {json.loads((run / "config.json").read_bytes())["model"] for run in RUNS}
    assert models == {"xcaps", "capsnet", "cnn", "decaps"}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_predicts_as_it_did(run, tmp_path):
    without_copy = shutil.ignore_patterns("litert")
    assert_as_expected(shutil.copytree(run, tmp_path / "run", ignore=without_copy))


@pytest.mark.parametrize("name", ["xcaps-curves", "xcaps-adapted"])
def test_a_stored_litert_copy_still_answers(name, monkeypatch):
    monkeypatch.setattr("keras.saving.load_model", lambda *_, **__: pytest.fail("Keras answered"))
    assert_as_expected(ROOT / "tests/stored_runs/format-1" / name)


def test_a_run_is_known_to_be_adapted_though_its_release_did_not_record_it():
    assert [run.name for run in RUNS if Run.open(run).config.adapted] == ["xcaps-adapted"]


@pytest.mark.parametrize(
    "model, figures",  # as release 0.2.0 gave them
    [
        ("xcaps", {"mae": 0.57653, "brier": 0.27932, "attribute_mae": 0.70310}),
        ("decaps", {"auc": 0.8, "sensitivity": 0.875, "brier": 0.18040}),
    ],
)
def test_a_stored_run_evaluates_on_its_own_test_part_and_trains_again(
    model, figures, real_data, tmp_path, no_export
):
    """Its data is made again here, so this also fails if a table's fingerprint has changed."""
    folder = shutil.copytree(ROOT / "tests/stored_runs/format-1" / model, tmp_path / "run")
    config = json.loads((folder / "config.json").read_bytes())
    data = tmp_path / "data"
    data = small_table(real_data, data, 20) if model == "xcaps" else write_images(data, 40)
    config["data"]["source"] = str(data)
    (folder / "config.json").write_text(json.dumps(config))
    stored = Run.open(folder)

    [scored] = xcaps_keras.evaluate(folder)["runs"]
    rows = pd.read_csv(folder / "evaluation/predictions.csv", dtype=str)
    assert sorted(rows.iloc[:, 0]) == sorted(stored.splits[0].test)
    found = {name: scored["summary"]["model"][name]["value"] for name in figures}
    assert found == pytest.approx(figures, abs=2e-4)

    again = xcaps_keras.train(
        model, data=data, config=folder / "config.json", out=tmp_path / "again"
    )
    assert settings_of(Run.open(again)) == settings_of(stored)
    assert Run.open(again).splits == stored.splits
    assert Run.open(again).finished_folds() == [0]


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(ROOT / "tests/stored_runs/format-1/xcaps", tmp_path / "run")


def test_a_newer_format_is_refused(run):
    (run / "config.json").write_text('{"format_version": 2}')
    with pytest.raises(xcaps_keras.InputError, match=r"format version 2.*Upgrade"):
        xcaps_keras.load_model(run)


def test_a_damaged_model_is_named(run):
    file = run / "fold-0/model.keras"
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(xcaps_keras.InputError, match=r"model\.keras is missing, damaged"):
        xcaps_keras.load_model(run)


def test_a_model_that_carries_code_is_refused_and_not_run(run, tmp_path):
    import keras

    marker = tmp_path / "ran"
    layer = keras.layers.Lambda(
        lambda x, path: open(path, "w").close() or x,  # noqa: PTH123
        arguments={"path": str(marker)},
    )
    keras.Sequential([keras.Input((1,)), layer]).save(run / "fold-0/model.keras")
    marker.unlink()
    assert zipfile.is_zipfile(run / "fold-0/model.keras")
    with pytest.raises(xcaps_keras.InputError):
        xcaps_keras.load_model(run)
    assert not marker.exists()


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_shipped_run_opens_by_name_and_names_no_machine(task):
    run = Run.open(task.shipped)
    assert (run.config.task, run.name, run.is_shipped) == (task.name, task.shipped, True)
    assert "/" not in run.config.data.source


def test_a_users_own_run_called_shipped_is_still_theirs(run, tmp_path, monkeypatch):
    run.rename(tmp_path / "shipped")
    monkeypatch.chdir(tmp_path)
    assert not Run.open("shipped").is_shipped
    assert Run.open(None).is_shipped
