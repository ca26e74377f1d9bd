"""`xcaps detect`, with a stand-in search for all but the last test."""

import json

import numpy as np
import pandas as pd
import pytest

import xcaps_keras
from tests.ct_files import phantom, save
from xcaps_keras import InputError
from xcaps_keras.cli import main
from xcaps_keras.ct import phantom as sample
from xcaps_keras.finder.finder import Candidate, Finder, Search

HEADER = "seriesuid,coordX,coordY,coordZ,diameter_mm\n"
FOUND = {"none": [], "one": [(1, 0.9)], "many": [(1, 0.8), (20, 0.7), (30, 0.1)]}


@pytest.fixture
def searched(monkeypatch):
    names = []

    def search(self, scan):
        names.append(scan.source.stem)
        found = [Candidate(np.array([x, 0.0, 0]), score, None) for x, score in FOUND[names[-1]]]
        return Search(found, "whole")

    monkeypatch.setattr(Finder, "search", search)
    return names


@pytest.fixture
def scans(tmp_path):
    for name in FOUND:
        save(phantom([((0, 0, 0), 20, 30)], (0.9, 0.9, 4)), tmp_path / "scans" / f"{name}.nii")
    (tmp_path / "annotations.csv").write_text(f"{HEADER}none,0,0,0,6\none,0,0,0,6\nmany,0,0,0,6\n")
    return tmp_path / "scans"


def test_the_table_and_its_figures(scans, searched, tmp_path, capsys):
    out = tmp_path / "found.csv"
    command = ["detect", str(scans), f"--out={out}", "--workers=1"]
    assert main([*command, f"--truth={tmp_path}"]) == 0
    table = pd.read_csv(out)
    assert list(table) == ["seriesuid", "coordX", "coordY", "coordZ", "probability"]
    assert table["seriesuid"].tolist() == ["many"] * 3 + ["one"]
    figures = json.loads((tmp_path / "found.froc.json").read_text())
    assert figures["mean_sensitivity"]["value"] == pytest.approx(2 / 3)
    assert figures["at_threshold"]["false_marks_per_scan"]["value"] == pytest.approx(1 / 3)
    assert "Mean sensitivity: 0.667" in capsys.readouterr().out
    assert (tmp_path / "found.froc.svg").is_file()
    assert main(command) == 0 and not list(tmp_path.glob("found.froc.*"))


def test_a_scan_with_nothing_found_gives_the_header_alone(scans, searched, tmp_path):
    xcaps_keras.detect(scans / "none.nii", tmp_path / "found.csv")
    assert len((tmp_path / "found.csv").read_text().splitlines()) == 1


def test_a_stopped_command_searches_only_the_scans_that_are_left(
    scans, searched, tmp_path, monkeypatch
):
    search = Finder.search

    def stopping(self, scan):
        if len(searched) == 2:
            raise KeyboardInterrupt
        return search(self, scan)

    with monkeypatch.context() as patch:
        patch.setattr(Finder, "search", stopping)
        with pytest.raises(KeyboardInterrupt):
            xcaps_keras.detect(scans, tmp_path / "found.csv", workers=1)
    assert len(xcaps_keras.detect(scans, tmp_path / "found.csv", workers=1)) == 4
    assert sorted(searched) == sorted(FOUND)


def test_a_damaged_scan_gives_no_figure_and_costs_no_earlier_row(scans, searched, tmp_path):
    out, other = tmp_path / "found.csv", tmp_path / "other.csv"
    xcaps_keras.detect(scans, out, workers=1)
    (scans / "many.nii").write_bytes((scans / "many.nii").read_bytes()[:900])
    for file in (out, other):
        with pytest.raises(InputError, match=r"(?s)1 of 3 scans.*many\.nii"):
            xcaps_keras.detect(scans, file, truth=tmp_path, workers=1)
    assert (len(pd.read_csv(out)), len(pd.read_csv(other))) == (4, 1)
    assert not list(tmp_path.glob("*.froc.*"))


def test_a_reference_for_other_scans_is_refused(scans, searched, tmp_path):
    (tmp_path / "annotations.csv").write_text(f"{HEADER}1.2.3,0,0,0,6\n")
    with pytest.raises(InputError, match="names none of these scans"):
        xcaps_keras.detect(scans, truth=tmp_path)
    assert not searched


def test_the_sample_scans_four_nodules_are_found_and_nothing_else(tmp_path):
    xcaps_keras.sample(tmp_path / "phantom.nii.gz")
    table = xcaps_keras.detect(tmp_path / "phantom.nii.gz")
    points = table.loc[table["probability"] >= 0.5, ["coordX", "coordY", "coordZ"]].to_numpy()
    expected = sorted(nodule.centre for nodule in sample.NODULES)
    np.testing.assert_allclose(sorted(map(tuple, points)), expected, atol=2.5)
