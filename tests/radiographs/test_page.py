"""The page of a radiograph in a real browser, with many calls and a long name."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.browser import chromium
from xcaps_keras.radiographs.explain.explanation import explain_radiograph
from xcaps_keras.radiographs.model.outputs import LOCATIONS, at_level
from xcaps_keras.radiographs.model.predictor import RadiographModel
from xcaps_keras.radiographs.settings import RadiographSettings

CALLED = ("Pleural_Thickening", "Enlarged Cardiomediastinum", "Edema", "Lung Opacity")
FINDINGS = (*CALLED, "Mass", "Hernia")
RECORD = {"positives": 40, "negatives": 400, "true_calls": 10, "false_calls": 30, "auc": 0.8}


def write_page(folder, unfamiliar):
    count = len(FINDINGS)
    located = (np.full((1, count, 8, 8), 0.5), np.full((1, count, 1, 4), 90.0))
    located += (np.ones((1, count, 1)), np.ones((1, count, 1, 2)))
    outputs = dict(zip(LOCATIONS, located, strict=True))
    outputs |= {at_level(name, level): outputs[name] for name in LOCATIONS for level in (1, 2)}
    scores = np.array([[0.9, 0.8, 0.7, 0.6, 0.1, 0.9]])
    outputs |= dict.fromkeys(("probabilities", "coarse", "fine"), scores)
    outputs |= {"unfamiliar": [unfamiliar], "other_hospital": [not unfamiliar], "valid_input": [1]}
    fit = {
        "thresholds": dict.fromkeys(FINDINGS, 0.5) | {"Hernia": 1.0},
        "validation": dict.fromkeys(FINDINGS, RECORD),
        "maps": {"Lung Opacity": {"cases": 20, "pointing_gain": 4, "iou_gain": 1}},
    }
    settings = RadiographSettings(findings=FINDINGS, calibrate=True)
    model = RadiographModel("decaps", settings, SimpleNamespace(), [fit])
    model.predict = lambda _: outputs
    image = folder / f"{'1.2.840.113619' * 4}.png"
    Image.linear_gradient("L").resize((400, 480)).save(image)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RadiographModel, "load", lambda *_: model)
        explain_radiograph(None, image, folder)
    return folder / "report.html"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return write_page(tmp_path_factory.mktemp("page"), unfamiliar=0)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def test_each_call_has_its_record_and_only_checked_maps_have_boxes(page):
    text = page.read_text("utf-8")
    assert text.count("25% of such calls were right") == 2 * len(CALLED)  # the lead, and its part
    assert text.count("No box is drawn") == len(CALLED) - 1
    assert "xcaps calibrate" in text
    assert "Pleural_Thickening" not in text
    assert "Hernia" not in text.partition("can't judge")[0]


@pytest.mark.parametrize("width", [390, 820])
def test_nothing_lies_off_the_screen(browser, page, width):
    browser.open(page, width)
    edges = "[...document.querySelectorAll('main *, h1')].map(e => e.getBoundingClientRect().right)"
    assert max(browser.evaluate(edges)) <= width
    assert browser.evaluate("document.documentElement.scrollWidth") <= width


def test_in_print_a_heading_stays_with_its_maps(browser, page, tmp_path):
    browser.open(page)
    sheets = browser.sheets(tmp_path / "page.pdf")
    assert len(sheets) > 2
    assert any("Cases that it found" in text for text, _ in sheets)
    for number, (text, _) in enumerate(sheets, start=1):
        assert f"{browser.evaluate('document.title')}, by xcaps" in " ".join(text.split())
        assert f"{number} of {len(sheets)}" in text
        assert text.count(" is called, with") == text.count("From the whole image")


def test_the_answer_for_another_picture_is_folded_away_but_there(browser, tmp_path):
    browser.open(write_page(tmp_path, unfamiliar=1), 390)
    assert "Edema" not in browser.evaluate("document.body.innerText")
    browser.click("summary")
    assert "Edema is called" in browser.evaluate("document.body.innerText")
    for text, pictures in browser.sheets(tmp_path / "page.pdf"):
        assert "trust this answer" in text or not pictures
