"""The shipped DECAPS on real images. Its backbone is a download, without which these skip."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
from matplotlib import cbook
from PIL import Image
from sklearn.metrics import roc_auc_score

from data_prep.nih import FINDINGS
from data_prep.other_hospitals import other_hospitals
from tests.doc_commands import run_page
from xcaps_keras import InputError, calibrate, explain, load_model, predict
from xcaps_keras.core.report.plan import plan_evaluation
from xcaps_keras.core.runs import Run
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.evaluate.names import with_public_names, with_run_names, without_fitted
from xcaps_keras.radiographs.model.lite import LiteGraph
from xcaps_keras.radiographs.model.predictor import RadiographModel
from xcaps_keras.sources import open_radiographs

SHIPPED = Run.open("shipped-decaps")


@pytest.fixture(scope="module")
def model(hub_file):
    hub_file(SHIPPED.config.settings["backbone"])
    return load_model("shipped-decaps")


@pytest.fixture(scope="module")
def tested(real_data):
    """The first ten RSNA test images of each class, by path."""
    rows = pd.read_csv(real_data / "rsna-448" / "stage_2_train_labels.csv")
    files = "rsna-448/stage_2_train_images/" + rows["patientId"] + ".jpg"
    labels = rows["Target"].groupby(files).max().filter(SHIPPED.splits[0].test)
    return labels.groupby(labels).head(10).rename(lambda name: real_data / name)


def test_it_is_small_and_no_test_image_was_learned_from():
    assert sum(file.stat().st_size for file in SHIPPED.path.rglob("*")) < 15 * 2**20
    assert SHIPPED.config.settings["findings"] == [*FINDINGS, "Lung Opacity"]
    for split in SHIPPED.splits.values():
        assert not set(split.test) & {*split.train, *split.validation}


def test_it_ranks_opacities_and_doubts_no_ordinary_film(model, tested):
    outputs = model.predict(list(map(read_radiograph, tested.index)))
    assert roc_auc_score(tested, outputs["probabilities"][:, -1]) > 0.75
    assert not outputs["unfamiliar"].any()


def test_it_says_what_is_wrong_with_other_pictures(model, tested, real_data):
    chest = read_radiograph(tested.index[0])
    volume = sitk.GetArrayFromImage(sitk.ReadImage(next(real_data.glob("lidc-clear/*.nii.gz"))))
    photograph = Image.open(cbook.get_sample_data("grace_hopper.jpg")).convert("L")
    strangers = [volume[64].clip(-1000, 400), np.array(photograph), np.zeros((64, 64))]
    outputs = model.predict([255 - chest, np.rot90(chest), np.rot90(chest, 2), *strangers])
    assert outputs["unfamiliar"].tolist() == [2, 3, 3, 1, 1, 1]


def test_an_inverted_film_gets_a_warning_and_its_answer_is_folded_away(loaded, tested, tmp_path):
    Image.fromarray(255 - np.array(Image.open(tested.index[0]))).save(tmp_path / "inverted.png")
    explanation = explain(tmp_path / "inverted.png", out=tmp_path / "out")
    assert "looks inverted" in explanation["warning"] == explanation["sentence"]
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "looks inverted" in page
    assert page.partition("<details>")[0].count("data:image/jpeg") == 1 < page.count("image/jpeg")


def test_plain_predictions_flag_an_unfamiliar_film(loaded, model, tested, tmp_path):
    shutil.copy(tested.index[0], tmp_path / "a.jpg")
    assert list(predict(tmp_path)) == ["image", *model.findings]
    Image.open(tested.index[0]).rotate(90).save(tmp_path / "b.png")
    predict(tmp_path, out=tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["image", *model.findings, "unfamiliar"]
    assert written["unfamiliar"].tolist() == [0, 1]


def test_only_findings_that_it_can_judge_are_called_and_only_wide_shadows_boxed(loaded, tested):
    findings = explain(tested.index[0])["findings"]
    judged = {name: each for name, each in findings.items() if each["judged"]}
    assert set(judged) == {"Cardiomegaly", "Effusion", "Edema", "Lung Opacity"}
    boxed = [name for name, each in judged.items() if each["boxes_beat_prior"]]
    assert boxed == ["Effusion", "Lung Opacity"]
    assert findings["Pneumothorax"]["threshold"] == 1 > findings["Pneumothorax"]["probability"]


def test_the_fast_path_gives_what_keras_does(model, tested):
    assert isinstance(model._graph, LiteGraph)
    images = [tested.index[0], np.pad(read_radiograph(tested.index[-1])[:400], 30)]
    fits = model.calls.calibrations
    in_keras = RadiographModel(
        "decaps", model.settings, model._graph.in_keras(), fits, model.familiarity
    )
    expected = in_keras.predict(images)
    for name, values in model.predict(images).items():
        np.testing.assert_allclose(values, expected[name], atol=2e-4, err_msg=name)


def test_an_answer_imports_no_tensorflow(model, tested, tmp_path):
    program = "import sys, xcaps_keras; xcaps_keras.explain(*sys.argv[1:2], out=sys.argv[2]);"
    program += "sys.exit(bool({'tensorflow', 'keras'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", program, tested.index[0], tmp_path], check=True)


def test_a_lateral_view_is_known_by_its_header_or_its_looks(model, real_data, tmp_path):
    film = pydicom.dcmread(min(real_data.glob("rsna-dicom/**/*.dcm")))
    film.ViewPosition = "LL"
    film.save_as(tmp_path / "lateral.dcm")
    volume = sitk.GetArrayFromImage(sitk.ReadImage(next(real_data.glob("lidc-clear/*.nii.gz"))))
    projection = volume.clip(-1000).mean(axis=2)[::-1]
    assert model.predict([tmp_path / "lateral.dcm", projection])["unfamiliar"].tolist() == [5, 1]


def test_another_hospitals_films_are_frontal_and_some_get_the_note(model, real_data):
    outputs = model.predict(sorted(real_data.glob("other-hospitals/hannover/*.jpg"))[:6])
    assert not outputs["unfamiliar"].any()
    assert outputs["other_hospital"].any()


def planned(data):
    opened = lambda path: with_public_names(open_radiographs(path), SHIPPED)  # noqa: E731
    return plan_evaluation(SHIPPED, data, opened, pixels=RadiographTable.marks)


def test_its_training_patients_are_left_out_by_name_or_by_pixels(real_data, tmp_path):
    def left_out(data):
        return planned(data).left_out

    split = SHIPPED.splits[0]
    learned = {Path(name).stem for name in (*split.train, *split.validation)}
    originals = {file.stem for file in real_data.glob("rsna-dicom/**/*.dcm")}
    assert left_out(real_data / "rsna-dicom") == len(originals & learned) > 0
    for number, name in enumerate([*split.train[:5], *split.test[:3]]):
        Image.open(real_data / name).resize((300, 300)).save(tmp_path / f"{number}.png")
    (tmp_path / "mine.csv").write_text("image,Mass\n" + "".join(f"{n}.png,0\n" for n in range(8)))
    assert left_out(tmp_path / "mine.csv") == 5


@pytest.mark.parametrize("patient", ["{}", "{:08}", "{}.0", None])
def test_in_nihs_download_other_films_of_its_training_patients_are_left_out(
    patient, real_data, tmp_path
):
    sample = pd.read_csv(real_data / "nih-256" / "all_findings.csv")
    own_numbers = sample["Path"].str.extract(r"patient(\d+)")[0].astype(int)
    assert own_numbers.tolist() == sample["Patient ID"].tolist()

    def numbers(ids):
        return sorted({int(x.split("patient")[1][:5]) for x in ids if x.startswith("nih-256")})

    split = SHIPPED.splits[0]
    learned, unseen = numbers(split.train)[:2] + numbers(split.validation)[:1], numbers(split.test)
    rows, unseen = [], [*unseen[:2], 99_999]
    (tmp_path / "images").mkdir()
    for number in learned + unseen:
        name, pixels = f"{number:08}_007.png", np.random.default_rng(number).bytes(64 * 64)
        Image.frombytes("L", (64, 64), pixels).save(tmp_path / "images" / name)
        row = {"Image Index": name, "Finding Labels": "Mass"}
        rows.append(row | ({"Patient ID": patient.format(number)} if patient else {}))
    pd.DataFrame(rows).to_csv(tmp_path / "Data_Entry_2017.csv", index=False)
    plan = planned(tmp_path)
    assert plan.left_out == 3
    assert [int(x[:8]) for part in plan.parts for x in part.test] == unseen


def test_columns_are_matched_by_synonyms_and_the_unused_are_named(table):
    labels = table.labels.set_axis(["pleural effusion", "Fracture"], axis="columns")
    renamed = with_run_names(replace(table, labels=labels), SHIPPED)
    assert list(renamed.labels) == ["Effusion", "Fracture"]
    assert "not used, as the model lacks them: Fracture" in renamed.notes[-1]


def test_calibrating_to_childrens_films(model, real_data, tmp_path):
    others = other_hospitals(real_data)
    rows = others.images[["path", "patient"]].join(others.labels[["Lung Opacity"]])
    rows = rows[rows["Lung Opacity"] >= 0].drop_duplicates("patient").sample(52, random_state=0)
    rows[:50].assign(Fracture=0).to_csv(tmp_path / "mine.csv", index=False)
    (tmp_path / "films").mkdir()
    film = shutil.copy(rows["path"].iloc[-1], tmp_path / "films")
    ran = run_page("docs/how-to/radiographs.md#calibrate-to-your-hospital", tmp_path)
    assert "Fracture" in ran.printed
    before, after = pd.read_csv(tmp_path / "runs/ours/calibration.csv").iloc
    assert after["calibration_error"] < before["calibration_error"]
    assert after["sensitivity"] > before["sensitivity"]
    new, old = (
        pd.read_csv(tmp_path / "findings.csv").iloc[0],
        model.predict([film])["probabilities"],
    )
    assert new["Edema"] == pytest.approx(old[0, model.findings.index("Edema")], abs=1e-4)
    assert new["Lung Opacity"] > old[0, -1]

    rows.to_csv(tmp_path / "all.csv", index=False)
    unseen = without_fitted(
        open_radiographs(tmp_path / "all.csv"), Run.open(tmp_path / "runs/ours")
    )
    assert unseen.images["patient"].tolist() == rows["patient"][50:].tolist()
    rows[:9].to_csv(tmp_path / "few.csv", index=False)
    with pytest.raises(InputError, match="9 usable images"):
        calibrate("shipped-decaps", data=tmp_path / "few.csv", out=tmp_path / "runs/ours")
    assert (tmp_path / "runs/ours/calibration.csv").exists()


def test_the_how_to_runs(loaded, tested, real_data, tmp_path):
    shutil.copy(min(real_data.glob("rsna-dicom/**/*.dcm")), tmp_path / "chest.dcm")
    shutil.copy(tested.index[0], tmp_path / "chest.jpg")
    (tmp_path / "radiographs").mkdir()
    for file in tested.index[:2]:
        shutil.copy(file, tmp_path / "radiographs")
    ran = run_page("docs/how-to/radiographs.md#read-a-radiograph", tmp_path)
    first = pd.read_csv(tmp_path / "findings.csv").iloc[0]
    assert first["Lung Opacity"] == pytest.approx(
        ran.names["probabilities"]["Lung Opacity"], abs=1e-3
    )
    assert (first["Hernia call"], first["unfamiliar"]) == (0, 0)
    explanation = json.loads((tmp_path / "chest" / "explanation.json").read_bytes())
    assert (explanation["width"], explanation["calibrated"]) == (1024, True)


def test_without_a_connection_it_says_how_to_get_the_backbone(monkeypatch):
    def refuse(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"no connection.*hf download facebook/dinov2-small"):
        load_model("shipped-decaps")
