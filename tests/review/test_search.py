"""A scan with no marks, and a reader's corrections, with a stand-in for the finder."""

import json
import re

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk

from tests import ct_files
from tests.ct_files import phantom, save
from tests.nodule_marks import label_image
from tests.review.pages import OVERFLOWING, slide, text_of
from tests.review.stand_in import VESSEL
from xcaps_keras import InputError, explain
from xcaps_keras.cli import main
from xcaps_keras.review import scan_page

pytestmark = pytest.mark.usefixtures("finder")
SPACING = (1, 1, 2)
LARGE, SMALL, WEAK, SPECK = (15, 10, 10), (-20, -20, -20), (-20, 20, 0), (25, -25, 20)
BALLS = [(LARGE, 9, 30), (SMALL, 4.6, 30), (WEAK, 3, 30), (SPECK, 1.2, 30)]


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ct") / "JaneDoe"
    for file in ct_files.write_dicom(phantom(BALLS, SPACING), folder):
        ct_files.edit_dicom(file, StudyInstanceUID="1.2.3", FrameOfReferenceUID="1.2.4")
    return folder


def test_a_search_lists_nodules_and_sets_weaker_candidates_apart(scan, tmp_path):
    result = explain(scan, out=tmp_path)
    table = pd.read_csv(tmp_path / "nodules.csv", dtype={"lung_rads": str})
    np.testing.assert_allclose(table[["centreX", "centreY", "centreZ"]], [LARGE, SMALL], atol=2)
    assert table["nodule_found"].all() and table["detector_score"].between(0.4, 1).all()
    assert table["lung_rads"].tolist() == ["4B", "4A"] and result["lung_rads"] == "4B"
    assert [each["label"] for each in result["weak_candidates"]] == [3]
    assert sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "mask.nii.gz")).max() == 2
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "misses about 10 in 100 nodules" in page and "1.2 false marks" in page
    assert page.index('id="found"') < page.index('id="weak"') and "JaneDoe" not in page
    assert f"<title>Lung nodules of {result['scan']}" in page

    counts = [len(explain(scan, min_score=score)["nodules"]) for score in (0, 0.25, 0.8, 1)]
    assert counts == [4, 3, 1, 0]


@pytest.mark.parametrize(
    "lungs, category, words",
    [("whole", None, "can miss nodules"), ("part", "0", "only part of"), ("none", "0", "No lungs")],
)
def test_nothing_found_is_never_called_normal(scan, tmp_path, finder, lungs, category, words):
    finder.lungs, finder.threshold = lungs, 0.99
    assert main(["explain", str(scan), "--dicom", f"--out={tmp_path}"]) == 0
    assert len((tmp_path / "nodules.csv").read_text("utf-8").splitlines()) == 1
    page = (tmp_path / "report.html").read_text("utf-8").split("</style>")[1]
    assert words in page and not re.search(r"\bnormal\b", page)
    assert explain(scan)["lung_rads"] == category


def test_the_warnings_of_a_scan_reach_each_row(tmp_path, finder):
    finder.lungs = "part"
    explain(save(phantom(BALLS, (1, 1, 4)), tmp_path / "ct.nii"), out=tmp_path / "out")
    warnings = pd.read_csv(tmp_path / "out/nodules.csv")["warning"]
    assert len(warnings) == 2 and warnings.str.contains("part of the lungs.*are 4 mm apart").all()


def test_a_nodule_at_a_gap_is_not_measured(tmp_path):
    files = ct_files.write_dicom(phantom(BALLS, SPACING), tmp_path / "ct")
    for file in files[26:29]:
        file.unlink()
    result = explain(tmp_path / "ct", at=[LARGE, SMALL], out=tmp_path / "out")
    cut, whole = result["nodules"]
    keys = ("long_axis_mm", "volume_mm3", "mean_diameter_mm", "diameter_mm", "lung_rads")
    assert [cut[key] for key in keys] == [None] * 5 and "gap of 8 mm" in cut["warnings"][0]
    assert all(whole[key] for key in keys) and result["lung_rads"] == "0"


def test_an_own_outline_is_ranked_whatever_the_finder_thinks(scan):
    [clicked] = explain(scan, at=[WEAK])["nodules"]
    [outlined] = explain(scan, nodules=label_image([(WEAK, 3, 1)], SPACING))["nodules"]
    assert (clicked["nodule_found"], outlined["nodule_found"]) == (False, True)
    assert VESSEL in outlined["warnings"][0] and outlined["sentence"].startswith("Long axis")


def test_one_position_has_its_dicom_objects(scan, tmp_path):
    explain(scan, at=LARGE, dicom=True, out=tmp_path)
    assert len(pydicom.dcmread(tmp_path / "seg.dcm").SegmentSequence) == 1
    explain(scan, at=LARGE, out=tmp_path)
    assert not list(tmp_path.glob("*.dcm"))


def test_a_readers_decisions_show_last_and_reach_the_files(scan, browser, tmp_path):
    out = tmp_path / "out"
    before = explain(scan, out=out)
    browser.open(out / "report.html")
    assert "reader" not in text_of(browser, "#nodules")
    slide(browser, "calcification", 1, within="#nodule-1")
    browser.click("#nodule-2 [value=rejected]")
    browser.click("#nodule-3 [value=kept]")
    browser.open(out / "report.html")  # a reload keeps them
    rating = text_of(browser, "#nodule-1 [data-show=malignancy]")
    assert float(rating) < before["nodules"][0]["malignancy"] - 0.3
    assert f"{rating} with the reader's values" in text_of(browser, "[data-row=nodule-1]")
    assert "rejected by the reader" in text_of(browser, "[data-row=nodule-2]")
    assert "before the reader's changes" in text_of(browser, ".lead")
    saved = browser.download("#corrections .save", tmp_path)
    browser.click("#corrections .discard")
    assert "reader" not in text_of(browser, "#nodules") + text_of(browser, ".lead")

    assert main(["explain", str(scan), f"--corrections={saved}", "--dicom", f"--out={out}"]) == 0
    table = pd.read_csv(out / "nodules.csv", keep_default_na=False)
    assert f"{table['malignancy'][0]:.1f}" == rating and table["corrected"][0] == "calcification"
    assert table["reader_verdict"].tolist() == ["", "rejected", "kept"]
    assert table["nodule_found"].tolist() == [True, False, True]
    assert pydicom.dcmread(out / "seg.dcm").SegmentSequence[1].SegmentLabel.startswith("Rejected")
    assert b"A reader set calcification to 1" in (out / "sr.dcm").read_bytes()
    browser.open(out / "report.html")
    assert browser.evaluate("document.querySelector('#corrections').hidden")
    assert "A reader rejected 1 mark" in text_of(browser, ".lead")

    with pytest.raises(InputError, match="has no mark at"):
        explain(scan, at=[SPECK], corrections=saved)
    with pytest.raises(InputError, match="not the scan on whose page"):
        explain(phantom(BALLS[:2], SPACING), corrections=saved)
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"nodules": [{"verdict": 1}]}))
    with pytest.raises(InputError, match=r"no file of corrections \(nodules"):
        explain(scan, corrections=saved)


@pytest.mark.parametrize("width", [390, 820])
def test_nothing_is_out_of_sight_on_a_small_screen(scan, browser, tmp_path, width):
    explain(scan, out=tmp_path)
    browser.open(tmp_path / "report.html", width=width)
    browser.evaluate("document.querySelector('.anyway').open = true")
    assert browser.evaluate(OVERFLOWING) == []


def test_each_sheet_names_its_scan_and_nodule_and_loses_nothing(scan, browser, tmp_path):
    result = explain(scan, out=tmp_path)
    browser.open(tmp_path / "report.html")
    browser.evaluate("document.querySelector('.anyway').open = true")
    sheets = browser.sheets(tmp_path / "report.pdf")
    assert all(result["scan"] in text for text, _ in sheets)
    assert all(re.search(r"Nodule \d", text) for text, _ in sheets if re.search(r"\d mm", text))
    assert all(each["lung_rads_rule"] in sheets[0][0] for each in result["nodules"])
    looked = [pictures for text, pictures in sheets if "Where it looked" in text]
    assert len(looked) == 3 and min(looked) >= 8
    [why] = [text for text, _ in sheets if "Why: Nodule 3" in text]
    assert why.index("not counted as a nodule") < why.index("Rating")


def test_a_ring_takes_its_own_click(browser, tmp_path):
    beside = [((15, 10, 10), 4.6, 30), ((8, -20, 10), 3, 30)]
    explain(phantom(beside, SPACING), out=tmp_path)
    browser.open(tmp_path / "report.html")
    browser.click(".overview a[href='#nodule-1'] circle")
    assert browser.evaluate("document.querySelector(':target').id") == "nodule-1"


def test_nodules_with_no_room_get_pages_of_their_own(scan, browser, tmp_path, monkeypatch):
    monkeypatch.setattr(scan_page, "_SECTIONS_BYTES", 1)
    explain(scan, out=tmp_path)
    browser.open(tmp_path / "report.html")
    assert "other 2 has a page of its own" in text_of(browser, "#elsewhere")
    browser.follow("#weak th a")
    assert text_of(browser).startswith("Nodule 3")
    browser.follow("header a")
    assert browser.evaluate("document.querySelectorAll('article').length") == 1
