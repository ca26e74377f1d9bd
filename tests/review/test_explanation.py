"""The shipped model and finder on real scans."""

import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.special import softmax

import xcaps_keras
from tests.conftest import ROOT
from tests.ct_files import NODULES
from tests.nodule_data import TINY, small_table
from tests.review.reading import content_at
from xcaps_keras import InputError, explain
from xcaps_keras.ct.body import Body
from xcaps_keras.ct.scans import Voxel, read_scan
from xcaps_keras.ct.table import read_nodule_table

POINT = np.array(NODULES["0003-14-1"])


@pytest.fixture(scope="module")
def model():
    return xcaps_keras.load_model()


@pytest.fixture(scope="module")
def scan(real_data):
    return read_scan(real_data / "lidc-dicom")


@pytest.fixture(scope="module")
def plain(model, scan):
    return content_at(model, scan, POINT)


def test_the_explanation_is_its_shown_scores_curves(model, plain):
    assert plain == json.loads(json.dumps(plain))
    logits = np.sum([plain["bias"], *plain["contributions"].values()], axis=0)
    np.testing.assert_allclose(logits, plain["logits"], atol=1e-4)
    np.testing.assert_allclose(softmax(logits), plain["distribution"], atol=1e-4)
    np.testing.assert_allclose(
        model.curves.logits([*plain["attributes"].values()]), logits, atol=1e-3
    )
    total = plain["baseline"] + sum(plain["effects"].values())
    assert total == pytest.approx(plain["malignancy"], abs=1e-4)
    # Its readers rated it 4.25, and outlined 22.6 mm and 5,450 mm3.
    assert plain["malignancy"] > 3.5 and 18 < plain["diameter_mm"] < 28
    assert plain["short_axis_mm"] < plain["long_axis_mm"] > plain["diameter_mm"]
    assert plain["volume_mm3"] == pytest.approx(5450, rel=0.25)
    assert plain["nodule_found"] and plain["p_nodule"] > 0.5 and plain["outline"] == "model"
    assert f"Raised most by {max(plain['effects'], key=plain['effects'].get)}" in plain["sentence"]


def test_an_assumption_moves_its_own_contribution_alone(model, scan, plain):
    assumed = content_at(model, scan, POINT, assume={"subtlety": 1})
    moved = [
        name
        for name, logits in plain["contributions"].items()
        if not np.allclose(logits, assumed["contributions"][name], atol=1e-5)
    ]
    assert moved == ["subtlety"] and assumed["words"]["subtlety"] == "extremely subtle"
    hazy = np.array(NODULES["0003-14-0"])
    signs = [
        content_at(model, scan, hazy, assume)["often_called"] for assume in ({}, {"texture": 5})
    ]
    assert [("part-solid or ground glass" in each) for each in signs] == [True, False]
    assert assumed["malignancy_without_assumptions"] == pytest.approx(plain["malignancy"])


@pytest.mark.parametrize("nodule", list(NODULES)[1:])  # the first has no patch
def test_any_click_gives_the_score_of_the_nodules_own_patch(model, scan, real_data, nodule):
    patch = read_nodule_table(real_data / "lidc-nodules").patch(nodule)
    [expected] = model.predict(patch.image, patch.spacing)["malignancy"]
    shifts = [(0, 0, 0), (3, 0, 0), (0, -3, 0), (0, 2, 2.5), (-2, 0, -2.5)]
    found = [content_at(model, scan, np.add(NODULES[nodule], at)) for at in shifts]
    assert all(each["nodule_found"] for each in found)
    scores = [each["malignancy"] for each in found]
    assert np.ptp(scores) < 0.15 and scores[0] == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("factor", [1.6, 2.2])
def test_a_mass_is_measured_whole_and_scores_no_lower(model, scan, plain, factor):
    larger = replace(scan, axes=scan.axes * factor, origins=scan.origins * factor)
    mass = content_at(model, larger, POINT * factor)
    assert mass["long_axis_mm"] == pytest.approx(factor * plain["long_axis_mm"], rel=0.2)
    assert mass["attributes"]["size"] > 1.3 * plain["attributes"]["size"]
    assert mass["malignancy"] > plain["malignancy"] - 0.15
    assert mass["nodule_found"] and "a mass" in mass["warnings"][0]


def test_the_user_has_the_last_word(model, scan):
    point = POINT + np.array([2, 0, 5])
    kept = content_at(model, scan, point, keep_slice=True)
    given = scan.voxel_at(point)
    np.testing.assert_allclose(kept["centre_lps"], scan.point_of(given), atol=0.01)
    [expected] = model.predict([scan.patch(given, 30)], scan.spacing)["malignancy"]
    assert kept["malignancy"] == pytest.approx(expected, abs=1e-3)

    box = Body(Voxel(given.slice, given.row - 3, given.column - 3), np.ones((1, 7, 7), bool))
    own = content_at(model, scan, point, body=box)
    assert own["outline"] == "user" and own["assumed"] == {}
    assert own["volume_mm3"] == pytest.approx(49 * np.prod(scan.spacing) * 2.5, abs=0.01)
    assert own["attributes"]["size"] == pytest.approx(own["diameter_mm"], rel=1e-3)


@pytest.mark.parametrize("voxel, there", [((256, 20, 70), "air"), ((170, 250, 5), "soft tissue")])
def test_a_point_outside_the_lung_leads_with_that(model, scan, voxel, there):
    content = content_at(model, scan, scan.point_of_stored(voxel))
    assert not content["nodule_found"] and content["p_nodule"] < 0.5
    assert (
        content["sentence"].startswith("Nothing like a nodule") and there in content["warnings"][0]
    )


def test_a_run_defined_by_an_outline_takes_a_mask(real_data, tmp_path):
    run = ROOT / "tests/stored_runs/format-1/xcaps-paper"
    image = real_data / "lidc-nodules/images/0003-14-1.nii.gz"
    with pytest.raises(InputError, match="Give one with --mask"):
        explain(image, voxel=(35, 35, 0), run=run)

    mask = real_data / "lidc-nodules/masks/0003-14-1-90.nii.gz"
    result = explain(image, voxel=(35, 35, 0), run=run, mask=mask, out=tmp_path / "out")
    area = sitk.GetArrayFromImage(sitk.ReadImage(mask)).sum() * 0.8203**2
    assert result["diameter_mm"] == pytest.approx(2 * np.sqrt(area / np.pi), rel=1e-3)


def test_an_own_run_shows_similar_nodules_with_their_ids_as_text(real_data, tmp_path, no_export):
    def with_markup(rows):
        return rows.assign(nodule="<i>" + rows["nodule"])

    table = small_table(real_data, tmp_path / "table", change=with_markup)
    run = xcaps_keras.train("xcaps", data=table, out=tmp_path / "run", epochs=1, settings=TINY)
    image = real_data / "lidc-volumes/images/0003-14-3.nii.gz"
    result = explain(image, voxel=(35, 35, 2), run=run, out=tmp_path / "out")
    trained_on = json.loads((run / "splits.json").read_text())["0"]["train"]
    assert len(result["similar"]) == 5
    assert {each["nodule"] for each in result["similar"]} <= set(trained_on)
    page = (tmp_path / "out/report.html").read_text()
    assert all(each["nodule"].replace("<i>", "&lt;i&gt;") in page for each in result["similar"])
    assert not any(each["nodule"] in page for each in result["similar"])
