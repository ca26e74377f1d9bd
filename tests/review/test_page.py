"""The page in a real browser, beside what `--assume` gives."""

import copy
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest

import xcaps_keras
from tests import ct_files
from tests.conftest import ROOT
from tests.review.pages import slide, text_of
from tests.review.reading import nodule_at
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.finder.finder import Finder, Verdict
from xcaps_keras.nodules.model.curves import Curves
from xcaps_keras.review import wording
from xcaps_keras.review.explanation import facts_of
from xcaps_keras.review.page import Pages
from xcaps_keras.review.reading import Reader
from xcaps_keras.review.sliders import Slider

POINT = np.array(ct_files.NODULES["0003-14-1"])
NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?")
SHOWN = """Object.fromEntries([
    ...[...document.querySelectorAll("[data-show]")].map((e) => [e.dataset.show, e.textContent]),
    ...[...document.querySelectorAll("[data-bar]")].map((e) => [
        "bar " + e.dataset.bar,
        e.className.replace("raises", "+").replace("lowers", "-")
            + parseFloat(e.style.width).toFixed(1),
    ]),
    ["marked", [...document.querySelectorAll(".concept[data-assumed] input")].map(
        (e) => e.name).sort().join()],
])"""


@pytest.fixture(scope="module")
def scan(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ct") / "dicom"
    return read_scan(ct_files.save(ct_files.real_crop(real_data), folder))


@pytest.fixture(scope="module")
def model():
    return xcaps_keras.load_model()


@pytest.fixture(scope="module")
def adapted(model):
    """The same model, with curves to an outcome that are unlike its curves to the rating."""
    heights = np.random.default_rng(0).normal(0, 0.7, (len(model.concepts), 7))
    adapted = copy.copy(model)
    adapted.outcome_curves = Curves.of_heights(model.concepts, heights, np.array([0, -0.4]))
    return adapted


@pytest.fixture(scope="module")
def explained(model, scan):
    return nodule_at(model, scan, POINT)


@pytest.fixture
def outlined_once(explained, monkeypatch):
    """An assumption comes after the outline, which is most of the wait."""
    verdict = Verdict(explained.body, explained.p_nodule, None)
    monkeypatch.setattr(Finder, "examine", lambda *_: verdict)


@pytest.fixture
def show(browser, scan, model, tmp_path):
    def show(explained, model=model, **size):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        Pages(scan, "scan-1", Reader(model, None)).write_nodule(file, explained)
        browser.open(file, **size)
        return file

    return show


def assert_reads_alike(shown, expected):
    """The same words, and numbers that differ at most by the rounding of their last digit."""
    assert shown.keys() == expected.keys()
    for key, text in expected.items():
        assert NUMBER.sub("#", shown[key]) == NUMBER.sub("#", text), key
        for got, wanted in zip(NUMBER.findall(shown[key]), NUMBER.findall(text), strict=True):
            last_digit = 10.0 ** -len(wanted.partition(".")[2]) if "." in wanted else 0
            assert float(got) == pytest.approx(float(wanted), abs=1.01 * last_digit), key


def changed(nodule, **fields):
    nodule = replace(nodule, **fields)
    return replace(nodule, sentence=wording.sentence(facts_of(nodule)))


def test_the_page_leads_with_the_size_and_stands_alone(browser, show, scan, explained):
    file, content = show(explained), facts_of(explained)
    text = text_of(browser)
    long_axis, volume = f"{content['long_axis_mm']:.1f} mm", f"{content['volume_mm3']:,.0f} mm³"
    assert text.index(long_axis) < text.index(volume) < text.index("Malignancy")
    assert explained.sentence in text and "not a medical device" in text_of(browser, "body")
    [image] = [one for one in scan.dicom_slices if one.origin[2] == content["centre_lps"][2]]
    assert f"(DICOM image {image.instance:g})" in text
    assert "Size is not the long axis" in text and "your" not in text.lower()
    assert browser.evaluate("[...document.images].filter((each) => each.naturalWidth).length") >= 8
    asked = {each["request"]["url"][:5] for each in browser.happened("Network.requestWillBeSent")}
    assert asked <= {"file:", "data:"} and not re.search(r'(src|href)="(?!data:)', file.read_text())
    assert not re.search(r"Secret\^Name|19470321", file.read_text())


@pytest.mark.usefixtures("outlined_once")
@pytest.mark.parametrize("which", ["model", "adapted"])
def test_the_sliders_give_what_assume_gives(browser, show, scan, which, request):
    model, random = request.getfixturevalue(which), np.random.default_rng(1)
    plain = nodule_at(model, scan, POINT)
    positions = {name: Slider.on(scale).positions for name, scale in model.concepts.items()}
    everything = {name: float(random.choice(each)) for name, each in positions.items()}
    for assume in ({"size": 5.0, "spiculation": 1.0}, {"calcification": 0.3}, everything):
        assumed = nodule_at(model, scan, POINT, assume=assume)
        show(assumed, model)
        expected = browser.evaluate(SHOWN)
        show(plain, model)
        for name, value in assume.items():
            slide(browser, name, value)
        shown = browser.evaluate(SHOWN)
        assert_reads_alike(shown, expected)
        content = facts_of(assumed)
        assert float(shown["exact-malignancy"]) == pytest.approx(content["malignancy"], abs=0.01)
        typed = dict(word.split("=") for word in shlex.split(shown["flags"])[1::2])
        assert {name: float(value) for name, value in typed.items()} == assume
        if which == "adapted":
            assert float(shown["exact-p_outcome"][:-1]) == pytest.approx(
                100 * content["p_outcome"], abs=0.1
            )


@pytest.mark.usefixtures("outlined_once")
def test_a_curve_passes_through_what_each_value_would_give(browser, show, model, scan, explained):
    show(explained)
    points, left, top = browser.evaluate(
        """{
            const chart = document.querySelector(".concept:has([name=size]) .curve");
            const {left, top} = chart.querySelector(".now").style;
            [chart.querySelector("polyline").getAttribute("points"), left, top];
        }"""
    )
    low, high = model.concepts["size"]
    across, down = np.array([point.split(",") for point in points.split()], float).T / 100
    at_8_mm = nodule_at(model, scan, POINT, assume={"size": 8}).malignancy
    assert np.interp(8, low + across * (high - low), 5 - 4 * down) == pytest.approx(at_8_mm, 1e-3)
    dot = low + float(left[:-1]) / 100 * (high - low), 5 - float(top[:-1]) / 25
    content = facts_of(explained)
    assert dot == pytest.approx((content["attributes"]["size"], content["malignancy"]), 1e-3)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_mouse_moves_a_slider_and_reset_takes_it_back(browser, show, explained, width):
    show(explained, width=width)
    before = browser.evaluate(SHOWN)
    assert browser.evaluate("document.documentElement.scrollWidth") <= width

    browser.click("[name=size]", across=0.1)
    # The sentence above has grown, and the slider is still under the pointer.
    box = browser.evaluate("document.querySelector('[name=size]').getBoundingClientRect().toJSON()")
    assert box["y"] + box["height"] / 2 == pytest.approx(450, abs=1.5)
    browser.click("[name=texture]", across=0.1)
    assert browser.evaluate(SHOWN)["marked"] == "size,texture"
    assert "with your values" in text_of(browser, ".card.scored")
    assert "Without the assumptions" in text_of(browser, ".sentence")
    assert browser.evaluate("document.documentElement.scrollWidth") <= width

    browser.click(".concept:has([name=size]) .undo")
    assert browser.evaluate(SHOWN)["marked"] == "texture"
    browser.click(".reset")
    assert_reads_alike(browser.evaluate(SHOWN), before)
    assert "your" not in text_of(browser).lower()
    assert browser.evaluate("document.activeElement.className") == "reset screen"


@pytest.mark.parametrize("across", [0.1, 0.9])
def test_a_swipe_scrolls_and_only_a_sideways_drag_moves_a_slider(browser, show, explained, across):
    show(explained, width=390)
    before, value = browser.evaluate(SHOWN), "document.querySelector('[name=texture]').value"
    held = browser.evaluate(value)
    browser.swipe("[name=texture]", (4, -160), across)
    assert browser.evaluate(SHOWN) == before and browser.evaluate(value) == held
    top = browser.evaluate("document.querySelector('[name=texture]').getBoundingClientRect().top")
    assert top < 400  # it was in the middle of 900 pixels
    show(explained, width=390)
    browser.swipe("[name=texture]", (-100, 3), 0.6)
    assert browser.evaluate(SHOWN)["marked"] == "texture" and float(browser.evaluate(value)) < 3


@pytest.mark.usefixtures("outlined_once")
def test_reset_also_takes_back_the_commands_assumptions(browser, show, model, scan, explained):
    show(explained)
    own = browser.evaluate(SHOWN)
    show(nodule_at(model, scan, POINT, assume={"margin": 1.234}))
    assert text_of(browser, "[data-show=flags]") == "--assume margin=1.234"
    browser.click(".reset")
    assert_reads_alike(browser.evaluate(SHOWN), own)


def test_no_score_shows_before_a_doubt_is_read(browser, show, explained):
    warnings = ["This is probably a vessel.", "The slices are uneven."]
    doubted = changed(explained, doubt=warnings[0], notes=warnings[1:])
    assert doubted.sentence.startswith(warnings[0])
    show(doubted)
    text = text_of(browser)
    assert text.startswith("This may not be a nodule") and all(each in text for each in warnings)
    assert not re.search("of 5|suspicious|unlikely|mm³", text)
    browser.click(".anyway summary")
    assert wording.verdict(facts_of(doubted)) in text_of(browser)


def test_a_mass_is_called_one_above_its_score(browser, show, explained):
    sizes = replace(explained.measured, values=explained.measured.values | {"long_axis_mm": 48.0})
    mass = changed(explained, measured=sizes, notes=["This is a mass."])
    assert mass.sentence.index("a mass") < mass.sentence.index("Malignancy")
    show(mass)
    assert text_of(browser).index("This is a mass.") < text_of(browser).index("Malignancy")


def test_a_stored_run_has_no_sliders_and_says_why(browser, show, scan, explained):
    stored = xcaps_keras.load_model(ROOT / "tests/stored_runs/format-1/xcaps-paper")
    show(nodule_at(stored, scan, POINT, body=explained.body), stored)
    assert "effects include more than the scores" in text_of(browser)
    assert "nothing else" not in text_of(browser) and "Your outline" in text_of(browser)
    assert browser.evaluate("document.querySelectorAll('[type=range], .curve').length") == 0


def test_nodules_on_one_page_are_apart_and_their_names_are_text(
    browser, explained, scan, model, tmp_path
):
    name = "<b>left</b> & </script>"
    pages, file = Pages(scan, "scan-1", Reader(model, None)), tmp_path / "report.html"
    first, second = (pages.section(explained, at, name) for at in "ab")
    pages.write("explanation.html", file, section=first + second, sentence="", back=None)
    browser.open(file)
    before = text_of(browser, "#a")
    slide(browser, "size", 3, within="#b")
    assert text_of(browser, "#a") == before != text_of(browser, "#b")
    assert before.startswith(name)
    ids = browser.evaluate("[...document.querySelectorAll('[id]')].map((each) => each.id)")
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize("scale", [(1, 5), (0, 1), (2, 50), (0, 1000), (-0.25, 0.33)])
def test_a_slider_spans_any_scale_in_steps_that_can_be_typed(scale):
    slider = Slider.on(scale)
    positions = slider.positions
    assert 40 < len(positions) <= 500 and positions[0] == scale[0]
    assert 0 <= scale[1] - positions[-1] < slider.step
    assert [float(slider.text(each)) for each in positions] == positions.tolist()
