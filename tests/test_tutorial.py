"""The tutorial works as written, with no data but what the package installs."""

import json

import pandas as pd
from scipy.spatial.distance import cdist

from data_prep.lidc import outlines
from tests.doc_commands import run_page
from tests.nodule_data import TINY


def test_the_tutorial_does_what_it_says(tmp_path, monkeypatch, no_export):
    few_scans = list(outlines.annotated_scans())[:40]
    monkeypatch.setattr(outlines, "annotated_scans", lambda: few_scans)
    tiny = " ".join(f"--set {key}={value}" for key, value in TINY.items())
    ran = run_page("docs/tutorial.md", tmp_path, {"--epochs 5": "--epochs 1"}, {"train": tiny})

    def read(file):
        return (tmp_path / file).read_text("utf-8")

    nodules = pd.read_csv(tmp_path / "why/nodules.csv")
    truth = pd.read_csv(tmp_path / "phantom.csv", index_col="nodule")
    apart = cdist(nodules[["centreX", "centreY", "centreZ"]], truth)
    nodules.index = truth.index[apart.argmin(axis=1)]
    assert nodules.index.is_unique and apart.min(axis=1).max() < 5
    assert len(nodules) == 4 and nodules["nodule_found"].all()
    assert read("why/report.html").count("<h2>Where it looked") >= 4
    assert (tmp_path / "why/mask.nii.gz").is_file()

    corrected = json.loads(read("corrected/explanation.json"))
    assert corrected == ran.names["result"]
    before = corrected["malignancy_without_assumptions"]
    assert abs(before - nodules.at["spiculated", "malignancy"]) < 0.1
    assert corrected["malignancy"] < before - 0.5

    missed = json.loads(read("missed/explanation.json"))
    assert not missed["nodule_found"] and missed["sentence"].startswith(missed["warnings"][0])

    report = read("first-report/report.html")
    assert "beside the baselines" in report and "Are the scores shown the reason" in report
    assert json.loads(read("first-report/metrics.json"))["runs"]
    assert len(pd.read_csv(tmp_path / "first-report/predictions.csv"))
