import json
import shutil

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import xcaps_keras
from tests.ct_files import NODULES
from xcaps_keras import InputError
from xcaps_keras.cli import main
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.finder import networks, views
from xcaps_keras.finder.finder import Finder
from xcaps_keras.finder.train import levels, material, run, tasks

TINY = {f"{name}_epochs": 1 for name in networks.SHAPES} | {
    "samples": 8,
    "batch_size": 4,
    "trials": 2,
}


@pytest.fixture(scope="module")
def inputs(real_data, tmp_path_factory):
    """The nodules of 15 patients, and slabs of a whole scan, one of them as a test patient's."""
    folder = tmp_path_factory.mktemp("finder")
    rows = pd.read_csv(real_data / "lidc-volumes/readings.csv", dtype=str).dropna(subset="mask")
    rows = rows[rows["nodule"].isin(rows.groupby("patient")["nodule"].first()[:15])]
    for column in ("image", "mask"):
        rows[column] = f"{real_data}/lidc-volumes/" + rows[column]
    rows.to_csv(folder / "readings.csv", index=False)
    parts = material.parts_of_patients(read_nodule_table(folder), 4)
    tested = next(patient for patient, part in parts.items() if part == "test")
    whole = sitk.ReadImage(real_data / "lidc-clear/LIDC-IDRI-0028.nii.gz")
    names = {"a": 50, "b": 70, tested: 60, "unnamed": 60}
    (folder / "scans").mkdir()
    for name, first in names.items():
        sitk.WriteImage(whole[:220, :, first : first + 14], folder / f"scans/{name}.nii")
    marks = "".join(f"{name},0,0,0,5\n" for name in list(names)[:3])
    (folder / "annotations.csv").write_text(f"seriesuid,coordX,coordY,coordZ,diameter_mm\n{marks}")
    return folder


def train(inputs, out, validate_on="b.nii", **changes):
    chosen = [inputs / "scans" / validate_on] if validate_on else []
    scans = inputs / "scans"
    return xcaps_keras.train_finder(inputs, scans, inputs, out, TINY | changes, validate_on=chosen)


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_stopped_training_goes_on_and_its_finder_can_be_named(
    inputs, real_data, tmp_path, monkeypatch
):
    out = tmp_path / "finder"
    with monkeypatch.context() as patch:
        patch.setattr(run, "with_mistakes", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(inputs, out)
    with pytest.raises(InputError, match=r"has no finder\.json"):
        Finder.load(out)
    first = out / "rounds/1/nodules/model.keras"
    written = first.stat().st_mtime_ns
    with pytest.raises(InputError, match="begun with other samples"):
        train(inputs, out, samples=12)

    train(inputs, out)
    assert first.stat().st_mtime_ns == written
    for name in networks.SHAPES:
        assert np.isfinite(pd.read_csv(out / name / "history.csv")["val_loss"]).all()
        recipe = json.loads((out / name / "recipe.json").read_text())
        assert recipe["scans"] == {"a": "train", "b": "validation"}
    scan, at = real_data / "lidc-dicom", NODULES["0003-14-3"]
    own, shipped = (xcaps_keras.explain(scan, at=at, finder=each) for each in (out, None))
    assert own["p_nodule"] != shipped["p_nodule"]


def test_what_cannot_train_is_refused(inputs, tmp_path, capsys):
    with pytest.raises(InputError, match="left to validate on"):
        train(inputs, tmp_path / "out", validate_on=None)
    with pytest.raises(InputError, match="of a test patient"):
        train(inputs, tmp_path / "out", validate_on=next((inputs / "scans").glob("LIDC*")).name)
    with pytest.raises(InputError, match="in use already"):
        scans = {"validate_on": inputs / "scans/b.nii", "thresholds_on": inputs / "scans/a.nii"}
        xcaps_keras.train_finder(inputs, inputs / "scans", inputs, tmp_path / "out", **scans)
    with pytest.raises(InputError, match="holds no finder"):
        train(inputs, inputs)
    flags = [f"--{flag}={inputs}" for flag in ("data", "scans", "truth", "out")]
    assert main(["train-finder", *flags, "--set", "epochs=3"]) == 2
    assert "nodules_epochs" in capsys.readouterr().err


def test_a_finder_of_a_later_release_is_refused(tmp_path):
    folder = shutil.copytree(networks.SHIPPED_FINDER, tmp_path / "finder")
    card = json.loads((folder / "finder.json").read_text())
    (folder / "finder.json").write_text(json.dumps(card | {"format_version": 2}))
    with pytest.raises(InputError, match="later release"):
        Finder.load(folder)


def test_the_marking_loss_is_the_weighted_focal_loss():
    random = np.random.default_rng(0)
    weights, logits = random.random((2, 3, 3, 2), np.float32), random.normal(0, 3, (2, 3, 3, 1))
    expected = np.zeros(2)
    for sample, row, column in np.ndindex(2, 3, 3):
        chance = 1 / (1 + np.exp(-logits[sample, row, column, 0]))
        as_lesion, as_none = weights[sample, row, column]
        expected[sample] -= as_lesion * (1 - chance) * np.log(chance) / 10
        expected[sample] -= as_none * chance * np.log(1 - chance) / 10
    np.testing.assert_allclose(tasks.marking_loss(weights, logits.astype("f4")), expected, 1e-5)


def test_the_nodules_network_turns_with_its_input():
    model = tasks.RECIPES["nodules"].build()
    planes = np.random.default_rng(0).random((1, 24, 32, views.WINDOWS), np.float32)
    turned = model(np.rot90(planes, axes=(1, 2)).copy())
    np.testing.assert_allclose(turned, np.rot90(model(planes), axes=(1, 2)), atol=1e-4)


@pytest.mark.parametrize("scans", [2, 4, 10])
def test_the_levels_allow_so_many_false_marks_and_warn_of_most_normal_clicks(scans):
    false, normal = np.linspace(20, 0, 21), np.linspace(-1, 19.5, 100) - 1.35 * scans
    fitted = levels.levels_for(views.NODULES, false, scans, normal, np.linspace(-1, 6, 20))
    assert np.sum(false >= fitted.search) == int(1.35 * scans + 0.5)
    assert np.mean(normal < fitted.mark) == pytest.approx(0.97, abs=0.02)
    assert max(fitted.mark, fitted.one_slice) < fitted.search
