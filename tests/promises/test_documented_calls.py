"""What the user docs of the last release show keeps working. Add to this file at each release."""

import inspect
import json
import shlex

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import xcaps_keras
from tests.nodule_data import small_table
from xcaps_keras.cli.program import build_parser

# The calls that take long. The tests of each command run them, so here they need only be accepted.
COMMANDS = """
train --model decaps --data d --preset paper --fold all --out r --config c --set batch_size=8 seed=1
train --model xcaps --fold 3 --epochs 2 --seed 1 --scans s --resume
evaluate a b --data d --out o --scans s --threshold 0.3 --overwrite
predict c.csv --run r --out o.csv --scans s --calls --overwrite
explain s --at=-23.5,40,-170 --assume spiculation=5 --mask m --series 3:2 --keep-slice --out o
explain s --ras=1,2,3 --ras=4,5,6 --run r --out o --overwrite
explain s --voxel=1,2,3 --out o
explain s --nodules marks.mrk.json --dicom --out o
sample --out phantom.nii.gz --overwrite
prepare lidc root --out o
check path
export r --out o --format litert --overwrite
download lidc --out o --first 20 --yes
reproduce xcaps --data d --out o --preset paper --fold 1 --epochs 2 --set seed=1
"""
CALLS = {  # the positional parameters, then the keywords
    "train": ("model", "preset data fold out epochs seed resume settings config scans"),
    "evaluate": ("runs", "data out scans threshold overwrite"),
    "predict": ("source", "run out scans calls overwrite"),
    "explain": (
        "scan",
        "at ras voxel nodules run out assume mask series keep_slice dicom overwrite",
    ),
    "export": ("run out", "overwrite format"),
    "sample": ("out", "overwrite"),
    "check": ("path", ""),
    "prepare_lidc": ("dicom_root out", ""),
    "download_lidc": ("out", "first confirm"),
    "reproduce": ("paper", "data out preset fold epochs settings"),
    "load_model": ("run", ""),
    "build_model": ("model", "preset data fold settings"),
    "build_datasets": ("model", "preset data fold settings"),
    "build_losses": ("model", "preset data settings"),
}
SCORES = {"malignancy", "p1", "p2", "p3", "p4", "p5", "p_malignant", "confidence", "spiculation"}
MEASURES = {"long_axis_mm", "short_axis_mm", "volume_mm3", "mean_hu", "p_nodule", "nodule_found"}


@pytest.mark.parametrize("command", COMMANDS.strip().splitlines())
def test_a_documented_command_is_accepted(command):
    build_parser().parse_args(shlex.split(command))


@pytest.mark.parametrize("name", CALLS)
def test_a_documented_call_is_accepted(name):
    positional, keywords = (names.split() for names in CALLS[name])
    signature = inspect.signature(getattr(xcaps_keras, name))
    bound = signature.bind(*positional, **{key: key for key in keywords})
    assert all(parameter == value for parameter, value in bound.arguments.items())


def test_the_errors_are_of_their_documented_kinds():
    assert issubclass(xcaps_keras.InputError, ValueError)
    assert issubclass(xcaps_keras.TrainingError, RuntimeError)


def test_a_sample_is_explained_into_the_documented_files(tmp_path):
    scan, table = xcaps_keras.sample(tmp_path / "phantom.nii.gz")
    first = pd.read_csv(table).head(1)
    one = xcaps_keras.explain(scan, at=first[["x", "y", "z"]].iloc[0].tolist(), out=tmp_path / "a")
    assert one == json.loads((tmp_path / "a/explanation.json").read_bytes())
    assert one.keys() >= {"malignancy", "distribution", "attributes", *MEASURES}
    terms = np.sum([one["bias"], *one["contributions"].values()], axis=0)
    np.testing.assert_allclose(terms, one["logits"], atol=1e-3)

    several = xcaps_keras.explain(scan, nodules=first, out=tmp_path / "b")
    assert several.keys() >= {"sentence", "warnings", "disclaimer", "nodules", "failures"}
    [nodule] = several["nodules"]
    assert (nodule["nodule"], nodule["label"]) == (first["nodule"][0], 1)
    assert nodule["malignancy"] == pytest.approx(one["malignancy"])
    for name in ("report.html", "mask.nii.gz", "nodules.mrk.json", "nodules/1/explanation.json"):
        assert (tmp_path / "b" / name).is_file()
    columns = {"nodule", "centreX", "centreY", "centreZ", "label", *SCORES, *MEASURES}
    assert set(pd.read_csv(tmp_path / "b/nodules.csv")) >= columns


def test_a_patch_gets_one_answer_as_a_table_a_frame_an_image_and_an_array(real_data, tmp_path):
    table = small_table(real_data, tmp_path, patients=1)
    assert not xcaps_keras.check(table).errors
    predicted = xcaps_keras.predict(table, out=tmp_path / "p.csv")
    assert set(pd.read_csv(tmp_path / "p.csv")) >= {"nodule", *SCORES}

    row = pd.read_csv(table / "readings.csv")[["nodule", "image"]].head(1)
    image = sitk.ReadImage(row["image"][0])
    model = xcaps_keras.load_model()
    outputs = model.predict([sitk.GetArrayFromImage(image).squeeze()], image.GetSpacing()[1::-1])
    assert outputs.keys() >= {"spread", "prediction_set", "patch", "segmentation", "diameter_mm"}
    assert outputs["contributions"].shape == (1, len(model.concepts), 5)
    for answer in (xcaps_keras.predict(row), xcaps_keras.predict(image), outputs):
        assert answer["malignancy"][0] == pytest.approx(predicted["malignancy"][0], abs=1e-3)
