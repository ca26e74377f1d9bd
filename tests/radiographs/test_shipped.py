"""The shipped DECAPS on real images. Its backbone is a download, without which these skip."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from matplotlib import cbook
from PIL import Image
from sklearn.metrics import roc_auc_score

from data_prep.nih import FINDINGS
from tests.doc_commands import run_page
from xcaps_keras import InputError, explain, load_model
from xcaps_keras.core.runs import Run
from xcaps_keras.radiographs.data.images import read_radiograph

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


def test_the_page_marks_findings_whose_answer_is_worth_little(loaded, tested, tmp_path):
    findings = explain(tested.index[0], out=tmp_path)["findings"]
    expected = {
        "Hernia": "too few cases to check",
        "Emphysema": "poor at this finding",
        "Nodule": "misses most cases",
    }
    page = (tmp_path / "report.html").read_text("utf-8")
    for name, caution in expected.items():
        assert findings[name]["caution"] == caution
        assert f"{name} <small>{caution}</small>" in page
    assert findings["Effusion"]["caution"] is None


def test_the_how_to_runs(loaded, tested, real_data, tmp_path):
    shutil.copy(min(real_data.glob("rsna-dicom/**/*.dcm")), tmp_path / "chest.dcm")
    shutil.copy(tested.index[0], tmp_path / "chest.jpg")
    (tmp_path / "radiographs").mkdir()
    for file in tested.index[:2]:
        shutil.copy(file, tmp_path / "radiographs")
    ran = run_page("docs/how-to/read-a-radiograph.md", tmp_path)
    first = pd.read_csv(tmp_path / "findings.csv").iloc[0]
    assert first["Lung Opacity"] == pytest.approx(
        ran.names["probabilities"]["Lung Opacity"], abs=1e-3
    )
    assert first["Hernia call"] in (0, 1)
    explanation = json.loads((tmp_path / "chest" / "explanation.json").read_bytes())
    assert (explanation["width"], explanation["calibrated"]) == (1024, True)


def test_without_a_connection_it_says_how_to_get_the_backbone(monkeypatch):
    def refuse(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"no connection.*hf download facebook/dinov2-small"):
        load_model("shipped-decaps")
