"""A folder of scans: what is listed, what is kept between attempts, and the page."""

import json
import re
import shutil
import subprocess
import sys
import time
from functools import partial

import pandas as pd
import pytest

from tests import ct_files
from tests.ct_files import phantom, save
from tests.doc_commands import run_page
from tests.review.pages import OVERFLOWING, text_of
from xcaps_keras import InputError, explain
from xcaps_keras.cli import main
from xcaps_keras.review.scan_list import MASKS, OTHER_FILES, OUTPUTS, list_scans

SPACING = (1.6, 1.6, 2)
UID = "1.2.826.0.1.555555"
NAMES = "[...document.querySelectorAll('#scans tbody tr:not([hidden])')].map(r => r.dataset.name)"


def drawn(*radii):
    return phantom([((25 * at - 15, 0, 0), mm, 30) for at, mm in enumerate(radii)], SPACING)


@pytest.fixture
def folder(tmp_path):
    """Three scans, two that are damaged, and three things that are no scans."""
    folder = tmp_path / "DoeFamily"
    files = ct_files.write_dicom(drawn(12, 4.6), folder / "DoeJane/ct", UID)
    for file in files:
        ct_files.edit_dicom(file, StudyInstanceUID="1.2.3", FrameOfReferenceUID="1.2.4")
    scout = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "SeriesInstanceUID": "1.2.9"}
    ct_files.edit_dicom(files[0], folder / "DoeJane/scout.dcm", **scout)
    ct_files.edit_dicom(files[0], folder / "DoeJane/mr.dcm", Modality="MR", SeriesInstanceUID="1.8")
    (folder / "DoeJane/ct/DoeJane-lost.dcm").write_bytes(b"")
    save(drawn(5), folder / "=DoeJohn.nii.gz")
    save(drawn(1.5), folder / "DoeJim.mhd")
    save(drawn(5) > 0, folder / "DoeJohn-mask.nrrd")
    ct_files.cut_short(save(drawn(5), folder / "DoeJoe.nii.gz"))
    (folder / "DoeJill").mkdir()
    (folder / "DoeJill/DoeJill.dcm").write_bytes(files[0].read_bytes()[:-500])
    return folder


def contents(out):
    return {
        p.relative_to(out).as_posix(): p.read_bytes() for p in out.rglob("[!.]*") if p.is_file()
    }


def written_at(out):
    return {file.parent.name: file.stat().st_mtime_ns for file in out.glob("scans/*/report.html")}


def test_from_a_folder_to_the_worklist_and_back(folder, finder, browser, tmp_path):
    out = tmp_path / "out"
    assert main(["explain", str(folder), "--workers=1", f"--out={out}"]) == 2
    scans = pd.read_csv(out / "scans.csv", dtype=str).fillna("")
    assert scans["seriesuid"].tolist() == [UID, "'=DoeJohn", "DoeJim", "DoeJill", "DoeJoe"]
    assert scans["nodules"].tolist() == ["2", "1", "0", "", ""]
    assert scans["lung_rads"].tolist() == ["4B", "4A", "", "", ""]
    assert (scans["error"] != "").tolist() == [False] * 3 + [True] * 2
    assert "skipped" in scans["warning"][0] and all(
        (out / r).is_file() for r in scans["report"][:3]
    )
    nodules = pd.read_csv(out / "nodules.csv")
    assert nodules.iloc[:, 0].tolist() == [UID, UID, "'=DoeJohn"]
    assert nodules["malignancy"].max() == pytest.approx(float(scans["malignancy"][0]))
    for file in (path for path in out.rglob("*") if path.is_file()):
        is_listed = file.parent == out and file.suffix == ".csv"
        assert is_listed or not re.search(rb"Doe[JF]|555555|Secret\^", file.read_bytes()), file

    names = scans["name"].tolist()
    browser.open(out / "index.html")
    assert browser.evaluate(NAMES) == names[:3]
    assert all(name in text_of(browser, "#failed") for name in names[3:])
    assert text_of(browser, "#failed").count("cut short") == 2
    assert f"{OTHER_FILES} (2); {MASKS} (1)" in text_of(browser, "main")
    browser.click("thead [value=name]")
    assert browser.evaluate(NAMES) == sorted(names[:3])
    browser.evaluate(
        "f = document.forms[0]; f.least.value = 5; f.dispatchEvent(new Event('input'))"
    )
    assert browser.evaluate(NAMES) == names[:1]
    browser.follow("#scans tr:not([hidden]) th a")
    assert names[0] in text_of(browser, "h1")
    browser.follow("header a")
    assert browser.evaluate(NAMES) == names[:1]
    browser.evaluate("sessionStorage.clear()")
    for width in (390, 820):
        browser.open(out / "index.html", width=width)
        assert browser.evaluate(OVERFLOWING) == []
    text, pictures = browser.sheets(tmp_path / "index.pdf")[0]
    assert pictures >= 2 and "Nodules" in text and all(name in text for name in names)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_odd_files_fail_alone(finder, tmp_path):
    good = save(drawn(5), tmp_path / "in/a.nii")
    good.with_name("M\udcfcller.nii").write_bytes(good.read_bytes())
    good.with_name("gone.nii").symlink_to(tmp_path / "nowhere")
    result = explain(good.parent, out=tmp_path / "out", workers=1)
    assert [bool(row["error"]) for row in result["scans"]] == [False, True, True]
    assert len(pd.read_csv(tmp_path / "out/scans.csv")) == 3


def test_the_how_to_runs(finder, tmp_path):
    for name, radius in (("a", 5), ("b", 9)):
        save(drawn(radius), tmp_path / f"scans/{name}.nii")
    ran = run_page(
        "docs/how-to/ct-scans.md#from-a-folder-to-a-worklist",
        tmp_path,
        append={"explain": "--workers 1"},
    )
    assert ran.names["first"]["seriesuid"].tolist() == ["b"]


def test_only_new_and_changed_scans_are_done_again(folder, finder, tmp_path, caplog):
    out = folder / "out"  # its own files are no input

    def done_again(**options):
        before = written_at(out)
        result = explain(folder, out=out, workers=1, **options)
        after = written_at(out)
        changed = {name for name in after if after[name] != before.get(name)}
        return {row["seriesuid"] for row in result["scans"] if row["name"] in changed}

    assert len(done_again()) == 3
    first = contents(out)
    assert done_again() == set() and contents(out) == first
    save(drawn(9), folder / "DoeJim.mhd")
    save(drawn(6), folder / "DoeJoe.nii.gz")
    assert done_again() == {"DoeJim", "DoeJoe"} and len(written_at(out)) == 4
    name = pd.read_csv(out / "scans.csv", index_col=0).at[UID, "name"]
    (out / "scans" / name / "mask.nii.gz").unlink()
    assert done_again() == {UID}

    own = json.loads((out / "scans" / name / "nodules/1/explanation.json").read_text("utf-8"))
    pixels = re.search(r'data-pixels="(\w+)', (out / "scans" / name / "report.html").read_text())[1]
    decisions = [{"point_lps": own["point_lps"], "verdict": "rejected"}]
    saved = {"xcaps_corrections": 1, "scan": name, "pixels": pixels, "nodules": decisions}
    (tmp_path / "corrections-1.json").write_text(json.dumps(saved))
    assert done_again(corrections=tmp_path) == {UID}
    assert pd.read_csv(out / "scans.csv", index_col=0).at[UID, "nodules"] == 1
    (tmp_path / "corrections-2.json").write_text(json.dumps(saved | {"scan": "scan-0123abcd"}))
    assert done_again(corrections=tmp_path) == set() and "scan-0123abcd" in caplog.text
    assert len(done_again(min_score=0.1)) == 4
    assert list_scans(folder).passed_over[OUTPUTS] == 4


@pytest.mark.parametrize("name", ["Doe.nii", "Doe.nii.gz", "Doe.mhd", "Doe"])
def test_a_scans_code_does_not_follow_from_its_name_or_uid(name, tmp_path):
    def code(place, density):
        write = save if "." in name else partial(ct_files.write_dicom, uid=UID)
        write(phantom([((0, 0, 0), 200, density)], (4, 4, 4)), tmp_path / place / name)
        (scan,) = list_scans(tmp_path / place).scans
        return scan.name

    first = code("a", 5)
    shutil.copytree(tmp_path / "a", tmp_path / "copy", copy_function=shutil.copy)
    assert list_scans(tmp_path / "copy").scans[0].name == first != code("b", 6)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (r"DERIVED\SECONDARY\SCREEN SAVE", {"ImagePositionPatient": None}),
        (r"DERIVED\SECONDARY\OTHER\CT_SOM5 PROT", {"ImagePositionPatient": None}),
        (r"DERIVED\SECONDARY\VRT", {"SamplesPerPixel": 3}),
        (r"DERIVED\PRIMARY\AXIAL\CT_SOM5 MIP", {}),
        (r"DERIVED\SECONDARY\REFORMATTED\MIN IP", {}),
    ],
)
def test_a_studys_screens_and_projections_are_passed_over(kind, changes, tmp_path):
    scan = phantom([], (4, 4, 8))
    for file in ct_files.write_dicom(scan, tmp_path / "thin", UID):
        ct_files.edit_dicom(file, ImageType=r"DERIVED\SECONDARY\AXIAL")
    for file in (others := ct_files.write_dicom(scan, tmp_path / "other")):
        ct_files.edit_dicom(file, ImageType=kind, **changes)
    listed = list_scans(tmp_path)
    assert [each.seriesuid for each in listed.scans] == [UID]
    assert listed.passed_over[OTHER_FILES] == len(others)
    with pytest.raises(InputError, match="dose reports and MIP images"):
        explain(tmp_path / "other", at=(0, 0, 0))


def test_marks_come_from_a_table_and_dicom_is_written(folder, finder, tmp_path):
    marks = pd.DataFrame({"seriesuid": [UID, "DoeJim", "DoeLost"], "x": -15, "y": 0, "z": 0})
    result = explain(folder, nodules=marks, out=tmp_path / "out", workers=1, dicom=True)
    rows = {row["seriesuid"]: row for row in result["scans"]}
    assert rows.keys() == {UID, "DoeJim", "DoeLost"} and rows[UID]["nodules"] == 1
    assert "line 4" in rows["DoeLost"]["error"]
    assert rows["DoeJim"]["nodules"] == 0 and "not DICOM" in rows["DoeJim"]["warning"]
    assert [file.parent.name for file in tmp_path.glob("out/*/*/seg.dcm")] == [rows[UID]["name"]]
    assert "Doe" not in (tmp_path / "out/index.html").read_text("utf-8")
    # Marks that name no scan are those of the folder's one DICOM series.
    assert len(explain(folder, nodules=marks[["x", "y", "z"]][:1])["nodules"]) == 1
    with pytest.raises(InputError, match="such as 2/8"):
        explain(folder, out=tmp_path / "out", part="0/2")


def test_a_folder_with_one_scan_is_that_scan_and_namesakes_get_their_paths(finder, tmp_path):
    save(drawn(5), tmp_path / "in/a/ct.nii")
    save(drawn(5) > 0, tmp_path / "in/lungs/ct.nii")
    save(drawn(5) > 0, tmp_path / "in/a/label.nii")
    assert len(explain(tmp_path / "in")["nodules"]) == 1
    save(drawn(6), tmp_path / "in/b/ct.nii")
    marks = pd.DataFrame({"seriesuid": ["a/ct", "b/ct"], "x": [-15, 30], "y": 0, "z": 0})
    rows = explain(tmp_path / "in", nodules=marks, out=tmp_path / "out", workers=1)["scans"]
    assert [(row["seriesuid"], row["nodules"]) for row in rows] == [("a/ct", 1), ("b/ct", 0)]


@pytest.fixture(scope="module")
def real(real_data, tmp_path_factory):
    """Real and damaged scans, the command for them, and the files of an unbroken run."""
    folder = tmp_path_factory.mktemp("real")
    for name, form in zip(ct_files.NODULES, ("", ".nii.gz", ".mhd", ""), strict=True):
        save(ct_files.real_crop(real_data, name), folder / f"in/{name}{form}")
    ct_files.cut_short(save(ct_files.real_crop(real_data), folder / "in/0.nii.gz"))
    explain(folder / "in", out=folder / "out", workers=1)
    command = [sys.executable, "-m", "xcaps_keras", "explain", folder / "in"]
    return command, contents(folder / "out")


def test_after_any_kill_the_same_command_ends_with_the_same_files(real, tmp_path):
    command, unbroken = real
    command = [*command, "--workers=2", f"--out={tmp_path}"]
    moments = ["scans/*/.partial-*/new/mask.nii.gz", "scans/*/report.html", ".partial-*/new/*.csv"]
    for moment, stop in zip(moments, ("kill", "terminate", "kill"), strict=True):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not has(tmp_path, moment):
                time.sleep(0.002)
            assert process.poll() is None, moment
            getattr(process, stop)()
        for report in tmp_path.glob("scans/*/report.html"):
            whole = {name for name in unbroken if report.parent.name in name}
            assert whole <= contents(tmp_path).keys()
    assert subprocess.run(command, capture_output=True).returncode == 2
    assert contents(tmp_path) == unbroken and not has(tmp_path, "**/.partial-*")


def has(folder, pattern):
    try:
        return any(folder.glob(pattern))
    except FileNotFoundError:  # a folder went while it was listed
        return False


def test_two_jobs_share_a_folder_and_their_parts_become_one_worklist(real, tmp_path):
    command, unbroken = real
    options = ["--workers=1", f"--out={tmp_path}"]
    jobs = [subprocess.Popen([*command, *options, f"--part={n}/2"]) for n in (1, 2)]
    assert sorted(job.wait() for job in jobs) == [0, 2] and not (tmp_path / "index.html").exists()
    before = written_at(tmp_path)
    explain(command[-1], out=tmp_path, workers=1)
    assert len(before) == 4 and written_at(tmp_path) == before and contents(tmp_path) == unbroken
