"""Training and prediction from end to end, on a few real patients."""

import json
import shutil
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest

import xcaps_keras
from tests.nodule_data import TINY, small_table, untrained
from tests.studies import open_study
from xcaps_keras import InputError
from xcaps_keras.core.config import resolve_settings
from xcaps_keras.core.runs import SHIPPED_RUN, Run
from xcaps_keras.core.schema import ATTRIBUTES
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.nodules.model.builders import build_nodule_model
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.nodules.train.transfer import start_from_run

SMALL_PAPER = {"patch_size": 16, "filters": 8, "primary_types": 2}
TEXT = ["prediction_set", "nodule_found", "warning"]


@pytest.fixture(scope="module")
def data(real_data, tmp_path_factory):
    return small_table(real_data, tmp_path_factory.mktemp("table"))


@pytest.fixture(scope="module")
def train(data, tmp_path_factory):
    defaults = {"data": data, "fold": 3, "epochs": 3, "settings": TINY}
    defaults["out"] = tmp_path_factory.mktemp("run")
    return lambda **changes: xcaps_keras.train("xcaps", **defaults | changes)


@pytest.fixture(scope="module")
def run(train):
    return train()


@pytest.fixture(scope="module")
def paper_run(train, tmp_path_factory):
    return train(preset="paper", settings=SMALL_PAPER, out=tmp_path_factory.mktemp("paper"))


def test_a_run_is_complete_and_lowers_its_loss(run, paper_run):
    for folder in (run / "fold-3", paper_run / "fold-3"):
        for name in ("model.keras", "curves.png", "logs", "saved_model/1/saved_model.pb"):
            assert (folder / name).exists()
        history = pd.read_csv(folder / "history.csv")
        assert history["epoch"].tolist() == [1, 2, 3]
        assert history["loss"].iloc[-1] < history["loss"].iloc[0]


def test_predictions_need_no_label_or_mask_and_ignore_row_order(run, data, real_data, tmp_path):
    bare = small_table(real_data, tmp_path, change=lambda rows: rows[["nodule", "image"]][::-1])
    xcaps_keras.predict(bare, run=run, out=tmp_path / "bare.csv")
    written = pd.read_csv(tmp_path / "bare.csv", index_col="nodule")
    full = xcaps_keras.predict(data, run=run).set_index("nodule").drop(columns=TEXT)
    np.testing.assert_allclose(written.loc[full.index, full.columns], full, atol=1e-4)
    assert set(ATTRIBUTES) < set(full)
    shares, levels = full[[f"p{level}" for level in range(1, 6)]].to_numpy(), np.arange(1, 6)
    spread = np.sqrt(shares @ levels**2 - (shares @ levels) ** 2)
    np.testing.assert_allclose(full["malignancy"], shares @ levels, atol=1e-5)
    np.testing.assert_allclose(full["p_malignant"], shares @ [0, 0, 0.5, 1, 1], atol=1e-5)
    np.testing.assert_allclose(full["confidence"], 1 - spread / 2, atol=1e-4)


def test_an_unreadable_image_is_named_and_the_rest_are_predicted(run, real_data, tmp_path):
    (tmp_path / "cut.nii.gz").write_bytes(b"no image")
    good = real_data / "lidc-nodules/images/0003-14-1.nii.gz"
    (tmp_path / "readings.csv").write_text(f"nodule,image\nbad,cut.nii.gz\n007,{good}\n")
    with pytest.raises(InputError, match=r"cut\.nii\.gz"):
        xcaps_keras.predict(tmp_path, run=run, out=tmp_path / "out.csv")
    rows = pd.read_csv(tmp_path / "out.csv", dtype={"nodule": str}, index_col="nodule")
    assert rows["malignancy"].notna().to_dict() == {"bad": False, "007": True}
    assert "cut.nii.gz" in rows.at["bad", "warning"]
    with pytest.raises(InputError, match="would be lost"):
        xcaps_keras.predict(tmp_path, run=run, out=tmp_path / "readings.csv")


def test_a_paper_run_needs_a_mask(paper_run, data, real_data, tmp_path):
    assert len(xcaps_keras.predict(data, run=paper_run)) > 20
    bare = small_table(real_data, tmp_path, change=lambda rows: rows[["nodule", "image"]])
    with pytest.raises(InputError, match="no masks"):
        xcaps_keras.predict(bare, run=paper_run)
    with pytest.raises(InputError, match="outline"):
        xcaps_keras.load_model(paper_run).predict([np.zeros((40, 40))], (0.7, 0.7))


def test_a_nodule_run_says_so_when_given_radiographs(run, real_data):
    with pytest.raises(InputError, match="not lung nodules"):
        xcaps_keras.predict(real_data / "rsna-dicom", run=run)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "already trained"),
        ({"fold": "all"}, "already trained"),
        ({"resume": True, "epochs": 4}, "epochs=3 instead of 4"),
        ({"fold": 0, "seed": 1}, "seed=0 instead of 1"),
        ({"fold": 7}, "no fold 7"),
        ({"data": "nowhere"}, "does not exist"),
        ({"settings": {"lerning_rate": "1"}}, "Did you mean learning_rate"),
    ],
)
def test_bad_commands_change_nothing(run, train, changes, message):
    before = {file: file.stat().st_mtime_ns for file in run.rglob("[!.]*") if file.is_file()}
    with pytest.raises(InputError, match=message):
        train(**changes)
    assert before == {
        file: file.stat().st_mtime_ns for file in run.rglob("[!.]*") if file.is_file()
    }


def test_a_run_begun_under_the_earlier_preset_goes_on_with_its_own_command(run, train, tmp_path):
    old = shutil.copytree(run, tmp_path / "old")
    config = json.loads((old / "config.json").read_bytes())
    config["settings"] |= {"zoom": 0.05, "noise_hu": 40.0}
    config["settings"] |= {"attribute_loss": "huber", "attribute_weight": 2.0}
    for key in ("dropout", "head", "more_slices"):
        del config["settings"][key]
    (old / "config.json").write_text(json.dumps(config))
    assert train(out=old, resume=True) == old
    assert train(out=old, resume=True, config=old / "config.json") == old
    with pytest.raises(InputError, match=r"noise_hu=40\.0 instead of 15"):
        train(out=old, resume=True, settings=TINY | {"noise_hu": 15})
    assert json.loads((old / "config.json").read_bytes()) == config


def test_other_data_and_foreign_folders_are_refused(run, train, real_data, tmp_path):
    other = small_table(real_data, tmp_path, patients=19)
    with pytest.raises(InputError, match="other data"):
        train(data=other, resume=True)
    with pytest.raises(InputError, match="is no run"):
        train(out=other)


def test_an_own_study_starts_from_the_shipped_model(real_data, tmp_path, no_export):
    def own(rows):
        rows = rows.drop_duplicates("nodule").assign(Solidity=lambda r: 2.5 * (r["texture"] - 1))
        return rows[["nodule", "patient", "image", "Solidity", "malignancy"]]

    data, config = small_table(real_data, tmp_path / "own", change=own), tmp_path / "study.yaml"
    config.write_text("attributes:\n  solidity: [0, 10]\ninitial_run: shipped\nepochs: 1\n")
    run = xcaps_keras.train("xcaps", data=data, config=config, out=tmp_path / "run")
    model = xcaps_keras.load_model(run)
    assert model.concepts == {"solidity": (0, 10)}
    kernels = [
        each.networks[0].get_layer("half_a").kernel for each in (model, xcaps_keras.load_model())
    ]
    assert np.corrcoef([np.ravel(kernel) for kernel in kernels])[0, 1] > 0.9
    assert xcaps_keras.evaluate(run)["runs"]


@pytest.mark.parametrize("head", ["vectors", "curves"])
def test_contributions_add_up_over_folds_views_and_corrections(data, head):
    (settings, first), (_, second) = (untrained(test_views=4, head=head) for _ in range(2))
    calibrations = [{"typical_contributions": np.full((8, 5), at).tolist()} for at in (1, 2)]
    table = read_nodule_table(data)
    ids, assume = table.nodules.index[:3], {"Spiculation": 5, "size": [4, np.nan, 30]}
    both = NoduleModel(settings, [first, second], calibrations).predict_table(table, ids, assume)
    outputs = both.outputs
    total = outputs["bias"] + outputs["contributions"].sum(axis=1)
    np.testing.assert_allclose(total, outputs["logits"], atol=1e-4)
    alone = [NoduleModel(settings, [network], [{}]) for network in (first, second)]
    if head == "curves":  # the scores are averaged first
        logits = [each.curves.logits(outputs["concepts"]) for each in alone]
    else:
        logits = [each.predict_table(table, ids, assume).outputs["logits"] for each in alone]
    np.testing.assert_allclose(np.mean(logits, axis=0), outputs["logits"], atol=1e-4)
    np.testing.assert_allclose(both.frame["spiculation"], 5, atol=1e-4)
    np.testing.assert_allclose(both.frame["size"][::2], [4, 30], rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"assume": {"spikes": 5}}, "no concept 'spikes'"),
        ({"assume": {"margin": 9}}, "from 1 to 5"),
        ({"images": np.zeros((40, 40))}, "list of 2D slices"),
        ({"images": [np.full((9, 9), np.nan)]}, "NaN"),
        ({"images": [np.eye(9) * 255]}, "Hounsfield"),
        ({"images": [np.eye(9) * 0.83 + 0.02]}, "Hounsfield"),
        ({"images": [np.eye(9) * 3.1 - 0.6]}, "Hounsfield"),
        ({"images": [np.eye(9) * 900 + 150]}, "Hounsfield"),
        ({"spacings": (0.0007, 0.0007)}, "in mm"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    settings, network = untrained()
    good = {"images": [np.full((40, 40), -800.0)], "spacings": (0.7, 0.7)}
    with pytest.raises(InputError, match=message):
        NoduleModel(settings, [network], [{}]).predict(**good | arguments)


def test_further_slices_join_the_training_part_alone(data, real_data):
    study = open_study(
        "xcaps", "tuned", data, TINY | {"more_slices": str(real_data / "lidc-volumes")}
    )
    split = study.splits()[3]
    task = study.task(split)
    assert task.size("train") > 1.3 * len(split.train)
    assert task.size("validation") == len(split.validation)
    assert set(task._samples.owners[task._indices["train"]]) == set(split.train)


def test_a_fold_starts_from_the_fold_that_never_saw_its_test_patients():
    shipped, (settings, network) = Run.open("shipped"), untrained(filters=16, initial_run="shipped")
    start_from_run(network, settings, shipped.splits[2])
    donor = keras.saving.load_model(SHIPPED_RUN / "fold-2/model.keras")
    np.testing.assert_array_equal(network.get_layer("full").kernel, donor.get_layer("full").kernel)


def test_only_a_constant_model_is_reported_as_collapsed(data, tmp_path):
    study = open_study("xcaps", "tuned", data, {"test_views": 1})
    task = study.task(study.splits()[3])
    network = keras.saving.load_model(SHIPPED_RUN / "fold-3/model.keras")
    assert not task.finish(network, tmp_path)["collapsed"]
    network.set_weights([np.zeros_like(each) for each in network.get_weights()])
    assert task.finish(network, tmp_path)["collapsed"]


def test_each_model_loads_in_a_new_process(tmp_path):
    patches = np.random.default_rng(0).normal(0, 400, (3, 16, 16, 1)).astype("float32")
    np.save(tmp_path / "patches.npy", patches)
    expected = {}
    for name in ("xcaps", "capsnet", "cnn"):
        for preset, overrides in (("tuned", TINY), ("paper", SMALL_PAPER)):
            model = build_nodule_model(name, resolve_settings("nodules", name, preset, overrides))
            model.save(tmp_path / f"{name}-{preset}.keras")
            expected[f"{name}-{preset}"] = model(patches)["logits"]
    script = (
        "import glob, keras, numpy, xcaps_keras.layers\n"
        "for file in glob.glob('*.keras'):\n"
        "    numpy.save(file, keras.saving.load_model(file)(numpy.load('patches.npy'))['logits'])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for name, logits in expected.items():
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.keras.npy"), logits, atol=1e-6)


def test_a_training_on_patches_loads_no_scan_library(data):
    """SimpleITK alone would add 90 MiB to the peak."""
    program = (
        "import sys, xcaps_keras.nodules.study, xcaps_keras.sources as sources;"
        "sources.open_nodules(sys.argv[1]); print('SimpleITK' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program, data], capture_output=True, check=True)
    assert done.stdout.strip() == b"False"
