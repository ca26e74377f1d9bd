"""`xcaps explain` from its arguments to its files, with the shipped model on a real scan."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import xcaps_keras
from tests import ct_files, nodule_marks
from tests.browser import chromium
from tests.conftest import ROOT
from tests.ct_files import NODULES, save
from tests.doc_commands import run_page
from xcaps_keras import InputError, explain
from xcaps_keras.cli import main
from xcaps_keras.ct.formats.placing import voxels_of
from xcaps_keras.ct.formats.reading import read_marks
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.review import flow

POINT = np.array(NODULES["0003-14-1"])
CLEAR_LUNG = POINT + np.array([-22, -28, 0])
CENTRES = ["centreX", "centreY", "centreZ"]


@pytest.fixture(scope="module", autouse=True)
def model():
    model = xcaps_keras.load_model()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(model), "load", lambda run: model)
        yield model


@pytest.fixture(scope="module")
def crop(real_data, tmp_path_factory):
    return save(ct_files.real_crop(real_data), tmp_path_factory.mktemp("JaneDoe") / "ct.nii")


@pytest.fixture(scope="module")
def whole(real_data):
    return read_scan(ct_files.series_folder(real_data))


@pytest.fixture
def read_once(whole, monkeypatch):
    monkeypatch.setattr(flow, "read_scan", lambda *_: whole)


def files_in(folder):
    found = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix() for path in found}


def centres(result):
    return np.array([nodule["centre_lps"] for nodule in result["nodules"]])


def test_from_slicer_to_the_report_and_back(read_once, whole, real_data, tmp_path):
    (tmp_path / "points.mrk.json").write_text(nodule_marks.markups(NODULES, "RAS"))
    run_page(
        "docs/how-to/ct-scans.md#from-3d-slicer-to-the-report-and-back",
        tmp_path,
        {"corrected.seg.nrrd": "why/mask.nii.gz"},
    )
    out = tmp_path / "why"
    assert files_in(out) == {
        *("report.html", "nodules.csv", "nodules.mrk.json", "mask.nii.gz", "seg.dcm", "sr.dcm"),
        *(f"nodules/{label}/explanation.json" for label in (1, 2, 3, 4)),
    }
    table = pd.read_csv(out / "nodules.csv")
    assert table["nodule"].tolist() == list(NODULES) and table["label"].tolist() == [1, 2, 3, 4]
    for row in table.itertuples():
        content = json.loads((out / f"nodules/{row.label}/explanation.json").read_text("utf-8"))
        assert (row.malignancy, row.volume_mm3) == pytest.approx(
            (content["malignancy"], content["volume_mm3"])
        )
    mask = sitk.ReadImage(out / "mask.nii.gz")
    assert mask.IsSameImageGeometryAs(ct_files.real_scan(real_data), 1e-4, 1e-4)
    voxels = np.bincount(sitk.GetArrayViewFromImage(mask)[50:100].ravel())[1:]
    whole_voxels_mm3 = voxels * np.prod(mask.GetSpacing())
    # The finder's volume counts the voxels at the edge in part, which a mask can't hold.
    np.testing.assert_allclose(whole_voxels_mm3, table["volume_mm3"], rtol=0.1)
    for name in files_in(out) - {"seg.dcm", "sr.dcm"}:
        assert not re.search(rb"LIDC-IDRI-0003|1\.3\.6\.1\.4", (out / name).read_bytes())

    from_seg, from_mask = (read_marks(out / n, whole).marks for n in ("seg.dcm", "mask.nii.gz"))
    assert [mark.name for mark in from_seg] == list(NODULES)
    for one, other in zip(from_seg, from_mask, strict=True):
        np.testing.assert_array_equal(voxels_of(one.body), voxels_of(other.body))
    again = pd.read_csv(tmp_path / "why-corrected/nodules.csv")
    np.testing.assert_allclose(again["volume_mm3"], whole_voxels_mm3, rtol=1e-3)
    for found in (again[CENTRES], centres(explain("", nodules=out / "nodules.mrk.json"))):
        assert np.linalg.norm(found - table[CENTRES].to_numpy(), axis=1).max() < 4
    by_readers = explain("", nodules=real_data / "lidc-dicom")
    apart = np.linalg.norm(centres(by_readers) - table[CENTRES].to_numpy(), axis=1)
    # The first is ground glass, of which the model outlines the denser part and its reader all.
    assert apart[1:].max() < 4 and apart[0] < by_readers["nodules"][0]["short_axis_mm"] / 2

    with chromium() as browser:
        browser.open(out / "report.html")
        shown = "[...document.querySelectorAll('#found tbody th a')].map(a => a.hash)"
        ranked = table[table["nodule_found"]].sort_values("malignancy", ascending=False)
        assert browser.evaluate(shown) == [f"#nodule-{label}" for label in ranked["label"]]
        browser.click(".overview a[href='#nodule-3'] circle")
        assert browser.evaluate("document.querySelector(':target').id") == "nodule-3"


def test_each_kind_of_mark_is_told_apart_and_names_stay_text(crop, tmp_path, capsys):
    name = "=1+1 <img src=x> ../../up"
    points = {"lung": CLEAR_LUNG, name: POINT, "twin": POINT + 1, "far": (0, 0, 900)}
    (tmp_path / "points").write_text(nodule_marks.markups(points))
    out = tmp_path / "out"
    assert main(["explain", str(crop), f"--nodules={tmp_path / 'points'}", f"--out={out}"]) == 2
    assert re.search(r"far is not explained.*outside", capsys.readouterr().err)
    doubtful, nodule = pd.read_csv(out / "nodules.csv").itertuples()
    assert (doubtful.nodule_found, nodule.nodule_found) == (False, True)
    assert (nodule.nodule, nodule.label, nodule.also_marked_as) == (f"'{name}", 2, "twin")
    assert {path.name for path in (out / "nodules").iterdir()} == {"1", "2"}
    page = (out / "report.html").read_text("utf-8")
    assert "<img src=x>" not in page and "&lt;img src=x&gt;" in page and "JaneDoe" not in page
    assert "Not explained: far" in page and "Marked twice: Nodule 3 (twin)" in page
    assert (
        page.index('id="found"') < page.index('id="doubtful"') < page.index("Nodule 1 (lung)</a>")
    )


def test_one_position_replaces_our_files_and_no_others(crop, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    out = tmp_path / "out"
    several = explain(crop, at=[POINT], out="~/out")
    one = explain(crop, at=POINT, out=out)
    assert one == several["nodules"][0]
    assert files_in(out) == {"report.html", "explanation.json", "mask.nii.gz"}
    assert json.loads((out / "explanation.json").read_text("utf-8")) == one

    mask = sitk.ReadImage(out / "mask.nii.gz")
    assert mask[mask.TransformPhysicalPointToIndex(tuple(POINT))] == 1
    sitk.WriteImage(sitk.BinaryErode(mask, (2, 2, 0)), out / "mask.nii.gz")
    with pytest.raises(InputError, match=r"another mask\.nii\.gz.*--overwrite"):
        explain(crop, at=POINT, out=out)
    smaller = explain(crop, at=POINT, mask="~/out/mask.nii.gz", out=out, overwrite=True)
    assert smaller["volume_mm3"] < 0.8 * one["volume_mm3"]


def test_images_tables_and_each_kind_of_position_agree(crop, real_data):
    turned = sitk.DICOMOrient(ct_files.real_crop(real_data), "IRA")
    expected = explain(crop, at=POINT)
    frame = pd.DataFrame([POINT], pd.Index(["007"], name="name"), list("xyz"))
    [by_frame] = explain(turned, nodules=frame)["nodules"]
    assert by_frame["nodule"] == "007"
    by_voxel = explain(
        turned, voxel=[turned.TransformPhysicalPointToIndex(tuple(POINT)), (999,) * 3]
    )
    assert "outside" in by_voxel["failures"][0]["cause"]
    for result in (by_frame, by_voxel["nodules"][0], explain(crop, ras=POINT * (-1, -1, 1))):
        assert result["malignancy"] == pytest.approx(expected["malignancy"], abs=1e-3)
        assert result["centre_lps"] == pytest.approx(expected["centre_lps"], abs=0.02)
    above = POINT + np.array([0, 0, 5])
    assert explain(crop, at=above, keep_slice=True)["centre_lps"] == pytest.approx(above, abs=0.5)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"mask": "m.nii"}, "needs a position"),
        ({"assume": {"margin": 1}}, "corrects one nodule"),
        ({"min_score": 2}, "from 0 to 1"),
        ({"at": POINT, "min_score": 0.5}, "for a search"),
        ({"at": POINT, "part": "1/2"}, "a folder of scans"),
        ({"corrections": "lost.json"}, "no file of corrections"),
        ({"at": POINT, "ras": POINT}, "Give one position"),
        ({"at": POINT, "nodules": "points.fcsv"}, "Give one position"),
        ({"at": (1, 2)}, "three numbers"),
        ({"at": [POINT, (1, 2)]}, "three numbers"),
        ({"at": (0, 0, 0)}, "is outside"),
        ({"at": [(0, 0, 0), (1, 1, 1)]}, r"(?s)No nodule can be explained.*2: .*is outside"),
        ({"at": POINT, "assume": {"spiculation": 9}}, "outside its scale"),
        ({"at": POINT, "assume": {"colour": 1}}, "no concept 'colour'"),
        ({"at": [POINT, CLEAR_LUNG], "assume": {"spiculation": 5}}, "corrects one nodule"),
        ({"at": POINT, "mask": "lost.nii"}, "lost.nii does not exist"),
        ({"at": POINT, "dicom": True}, "is not DICOM"),
        ({"nodules": "lost.fcsv"}, "does not exist"),
        ({"nodules": np.zeros((3, 3, 3))}, "is a ndarray"),
        ({"nodules": pd.DataFrame({"x": [1], "y": "a", "z": 1})}, "^the DataFrame, line 2: y"),
    ],
)
def test_bad_input_is_refused_before_any_work(crop, model, monkeypatch, tmp_path, options, message):
    monkeypatch.delattr(type(model), "load")
    with pytest.raises(InputError, match=message):
        explain(crop, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_radiograph_is_told_that_it_takes_no_option_of_ct(real_data, tmp_path):
    film = next((real_data / "rsna-448").rglob("*.jpg"))
    with pytest.raises(InputError, match="radiographs, which takes no --dicom"):
        explain(film, dicom=True, out=tmp_path)


def test_the_manuals_commands_run(crop, tmp_path):
    (tmp_path / "points.mrk.json").write_text(nodule_marks.markups({"a": POINT}))
    ran = run_page("docs/explaining.md", tmp_path, {"scan.nii.gz": crop})
    assert ran.names["one"]["assumed"] == {"spiculation": 5}
    documented = (ROOT / "docs/explaining.md").read_text("utf-8")
    assert [key for key in ran.names["scan"]["nodules"][0] if f"`{key}`" not in documented] == []


def test_candidates_get_explains_numbers_and_keep_their_own_columns(crop, real_data, monkeypatch):
    monkeypatch.chdir(crop.parent)
    own = {"malignancy": [5, 1], "class": [1, 0], "patient": ["007", "=A1"]}
    frame = pd.DataFrame([POINT, CLEAR_LUNG], columns=["coordX", "coordY", "coordZ"])
    predicted = xcaps_keras.predict(frame.assign(seriesuid="ct", **own), out="p.csv")
    assert predicted[["input_malignancy", "class", "patient"]].T.to_numpy().tolist() == [
        *own.values()
    ]
    assert predicted["nodule_found"].tolist() == [True, False] and predicted["warning"][1]
    expected = explain(crop, at=POINT)
    for key in ("malignancy", "p_nodule", "long_axis_mm", "short_axis_mm", "volume_mm3", "mean_hu"):
        assert predicted[key][0] == pytest.approx(expected[key])

    patch = real_data / "lidc-nodules/images/0003-14-1.nii.gz"
    scores = [
        xcaps_keras.predict(source, out="p.csv")["malignancy"][0]
        for source in (
            patch,
            sitk.ReadImage(patch),
            pd.DataFrame({"nodule": "a", "image": [patch]}),
        )
    ]
    assert scores == pytest.approx([scores[0]] * 3, abs=1e-4)
    pd.read_csv("p.csv").assign(note="seen").to_csv("p.csv", index=False)
    with pytest.raises(InputError, match="--overwrite"):
        xcaps_keras.predict(patch, out="p.csv")
    xcaps_keras.predict(patch, out="p.csv", overwrite=True)
    assert "note" not in pd.read_csv("p.csv")
