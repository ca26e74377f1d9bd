"""The manual's examples run, and its lists and links are whole."""

import inspect
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
import SimpleITK as sitk

import xcaps_keras
from tests.conftest import ROOT
from tests.ct_files import NODULES
from tests.doc_commands import anchor_of, blocks_of, sections_of
from xcaps_keras.cli.program import build_parser
from xcaps_keras.core.config import read_config_file, resolve_settings
from xcaps_keras.registry import TASKS

PAGES = {page: page.read_text("utf-8") for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}
# The tutorial and each how-to are run by tests of their own.
TAUGHT = [page for page in PAGES if page.parent.name == "how-to" or page.name == "tutorial.md"]


def blocks(language):
    pages = [page for page in PAGES if page not in TAUGHT]
    return [code for page in pages for _, code in blocks_of(page, language)]


@pytest.mark.parametrize("page", TAUGHT, ids=lambda page: page.name)
def test_every_section_that_teaches_has_a_test(page):
    tests = "".join(file.read_text("utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    name = page.relative_to(ROOT).as_posix()
    untested = [anchor for anchor in sections_of(PAGES[page]) if f'"{name}#{anchor}"' not in tests]
    assert f'"{name}"' in tests or untested == []


def test_python_examples_run(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    series = next((real_data / "lidc-dicom").rglob("3000611*"))
    slices = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(series))
    sitk.WriteImage(sitk.ReadImage(slices), "scan.nii.gz")
    point = {"label": "A", "position": NODULES["0003-14-3"]}
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": [point]}
    Path("points.mrk.json").write_text(json.dumps({"markups": [markup]}))
    assert len(blocks("python")) >= 3
    for code in blocks("python"):
        exec(code, {})


def test_every_command_is_understood():
    pattern = re.compile(r"^(?:xcaps |python (train|evaluate)\.py)([^\n\[]*)$", re.MULTILINE)
    commands = [
        " ".join(found)
        for text in PAGES.values()
        for found in pattern.findall(text.replace("\\\n", " "))
    ]
    assert len(commands) > 20
    for command in commands:
        assert build_parser().parse_args(shlex.split(command, comments=True))


def test_the_study_file_is_understood(tmp_path):
    (tmp_path / "study.yaml").write_text(
        next(code for code in blocks("yaml") if "solidity" in code)
    )
    settings = resolve_settings(
        "nodules", "xcaps", "tuned", read_config_file(tmp_path / "study.yaml")
    )
    assert list(settings.attributes) == ["solidity", "spiculation"]


def test_the_settings_page_is_current_and_lists_every_setting():
    text = PAGES[ROOT / "docs/settings.md"]
    generated = runpy.run_path(ROOT / "docs/make_settings.py")["page"]()
    assert text == generated, "run `python docs/make_settings.py`"
    for task in TASKS.values():
        assert [key for key in task.settings().model_dump() if f"| `{key}` |" not in text] == []


@pytest.mark.parametrize("name", xcaps_keras.__all__)
def test_the_public_api_is_listed_as_it_is(name):
    public, shown = getattr(xcaps_keras, name), name
    if inspect.isfunction(public):
        parameters = inspect.signature(public).parameters.values()
        plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        shown += str(plain).replace("'", '"')
    assert f"| `{shown}` |" in PAGES[ROOT / "docs/python-api.md"]


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([\w./-]+\.md)?(?:#([\w-]+))?\)", text):
            linked = PAGES[(page.parent / target).resolve()] if target else text
            headings = re.findall(r"^#+ (.*)", linked, re.MULTILINE)
            assert anchor in ["", *map(anchor_of, headings)], page
