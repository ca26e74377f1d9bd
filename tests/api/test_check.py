import os
import shutil
import sys

import pandas as pd
import pytest

from tests import ct_files
from tests.doc_commands import run_page
from tests.nodule_data import small_table
from tests.radiograph_files import write_chexpert, write_own_table
from xcaps_keras import check
from xcaps_keras.cli import main
from xcaps_keras.ct.patches import read_patch


def assert_each_is_named(messages, expected):
    assert len(messages) == len(expected), messages
    for text in expected:
        assert any(text in message for message in messages), (text, messages)


def test_clean_chexpert_is_counted(real_data, tmp_path, capsys):
    report = check(write_chexpert(real_data, tmp_path))
    assert (report.counts["images"], report.counts["test part"]) == (8, 4)
    assert report.balance["Edema"] == {"positive": 2, "negative": 4, "uncertain": 2}
    assert main(["check", str(tmp_path)]) == 0
    assert "radiographs in CheXpert's layout" in capsys.readouterr().out


def test_every_problem_of_a_radiograph_table_is_listed(real_data, tmp_path, capsys):
    rows = [f"images/{number}.jpg,{number % 2},0" for number in (0, 1, 2, 3, 4, 9)]
    table = write_own_table(
        real_data, tmp_path, "\n".join(["image,Mass,Edema", *rows, "images/5.jpg,2,0", ",1,0", "x"])
    )
    (tmp_path / "images" / "2.jpg").write_bytes(b"damaged")
    shutil.copyfile(tmp_path / "images" / "3.jpg", tmp_path / "images" / "4.jpg")
    (tmp_path / "boxes.csv").write_text("image,finding,x,y,width,height\n0,Mass,400,0,100,10\n")
    report = check(table)
    assert_each_is_named(
        report.errors, ["line 8: Mass", "line 9: image", "line 10", "2.jpg can't", "9.jpg does not"]
    )
    assert_each_is_named(
        report.notes,
        [
            "no patient column",
            "no AUC (1): Edema",
            "another (2): 3, 4",
            "edge (1): 0",
            "labelled 0",
        ],
    )
    assert main(["check", str(table)]) == 2
    assert "line 10" in capsys.readouterr().out


def test_every_problem_of_a_nodule_table_is_listed(real_data, tmp_path):
    folder = small_table(real_data, tmp_path, patients=2)
    clean = check(folder)
    readings = pd.read_csv(folder / "readings.csv")
    assert (clean.errors, clean.counts["readings"]) == ([], len(readings))
    readings.loc[0, "malignancy"] = 9
    readings.loc[2, "margin"] = 0
    readings.loc[readings["nodule"] == readings["nodule"].iloc[-1], "image"] = "absent.nii.gz"
    readings.to_csv(folder / "readings.csv", index=False)
    expected = ["line 2: malignancy is 9", "line 4: margin is 0", "absent.nii.gz does not exist"]
    assert_each_is_named(check(folder).errors, expected)


def test_a_nodule_table_without_scores_is_fit_for_prediction(real_data, tmp_path):
    report = check(small_table(real_data, tmp_path, 1, lambda rows: rows[["nodule", "image"]]))
    assert report.errors == []
    assert_each_is_named(report.notes, ["prediction only"])


def test_dicom_ct_is_counted_and_its_damage_noted(real_data, tmp_path):
    series = max((real_data / "lidc-dicom").glob("**"), key=lambda f: len([*f.glob("*.dcm")]))
    for file in sorted(series.glob("*.dcm"))[:4]:
        shutil.copyfile(file, copy := tmp_path / file.name)
    copy.write_bytes(copy.read_bytes()[:100_000])
    report = check(tmp_path)
    assert report.counts == {"CT series": 1, "slices": 3, "LIDC-IDRI scans": 1}
    assert f"Skipped {copy}" in report.notes[0]


@pytest.mark.parametrize(("faulty", "errors"), [(0, 0), (2, 2), (40, 26)])
def test_candidates_and_the_end_of_a_long_list(tmp_path, faulty, errors):
    path = tmp_path / "candidates.csv"
    ct_files.save(ct_files.phantom([], (4, 4, 10)), tmp_path / "1.2.nii")
    path.write_text("seriesuid,coordX,coordY,coordZ\n1.2,1,2,3\n" + "1.2,left,2,3\n" * faulty)
    assert len(check(path).errors) == errors


def test_a_table_that_was_passed_over_is_named(real_data, tmp_path):
    table = write_own_table(real_data, tmp_path, "")
    table.write_text("image,Mass\nimages/0.jpg,1\n", encoding="utf-16")
    assert_each_is_named(check(tmp_path).notes, ["prediction only", f"(1): {table.name}"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("pattern", ["rsna-dicom/*/*.dcm", "lidc-nodules/images/0003-14-1.nii.gz"])
def test_a_file_name_that_is_not_utf8_is_one_error(real_data, tmp_path, pattern):
    sample = min(real_data.glob(pattern))
    for name in (b"plain", "Renée".encode("cp1252")):
        shutil.copyfile(sample, tmp_path / (os.fsdecode(name) + "".join(sample.suffixes)))
    assert_each_is_named(check(tmp_path).errors, ["not UTF-8. Rename"])


def test_candidates_are_checked_against_the_volumes_beside_them(tmp_path):
    image = ct_files.phantom([], (2, 2, 10))
    ct_files.save(image, tmp_path / "subset0" / "good.mhd")
    ct_files.save(image < 0, tmp_path / "seg-lungs-LUNA16" / "good.mhd")
    image.SetSpacing((0.002, 0.002, 0.01))
    ct_files.save(image, tmp_path / "metres.mhd")
    rows = ["good,0,0,0,benign", "good,0,0,900,1", "metres,0,0,0,", "far,0,0,0,0", "far,1,1,1,?"]
    path = tmp_path / "candidates.csv"
    path.write_text("\n".join(["seriesuid,coordX,coordY,coordZ,outcome", *rows, "Total,1,1,901,"]))
    report = check(path)
    causes = ["line 6: outcome", "which no CT has", "named far", "line 3: "]
    assert_each_is_named(report.errors, causes)
    assert_each_is_named(report.notes, ["line 7: the row 'Total'", "blank", "good: 8"])
    assert report.balance["outcome"] == {"benign": 2, "malignant": 1}


def test_candidates_with_a_patient_on_two_sides_are_refused(tmp_path):
    for name in "ab":
        ct_files.save(ct_files.phantom([], (4, 4, 10)), tmp_path / f"{name}.nii")
    (path := tmp_path / "candidates.csv").write_text(
        "seriesuid,coordX,coordY,coordZ,outcome,MRN,split\na,0,0,0,1,7,train\nb,0,0,0,0,7,test\n"
    )
    assert_each_is_named(check(path).errors, ["line 3: patient '7' is in `test`"])


def test_each_missing_scan_is_an_error_and_scans_may_lie_elsewhere(tmp_path):
    ct_files.write_dicom(ct_files.phantom([], (4, 4, 10)), tmp_path / "scans", "1.2.0")
    (tmp_path / "tables").mkdir()
    rows = "".join(f"1.2.{number},0,0,0\n" for number in range(30))
    (path := tmp_path / "tables" / "candidates.csv").write_text(
        f"seriesuid,coordX,coordY,coordZ\n{rows}"
    )
    assert len(check(path).errors) == 30
    errors = check(path, scans=tmp_path / "scans").errors
    assert_each_is_named(errors, [f"named 1.2.{number}," for number in range(1, 30)])


def test_rsnas_ids_are_counted_as_images(real_data, tmp_path):
    image = min(real_data.glob("rsna-dicom/*/*.dcm"))
    shutil.copy(image, tmp_path)
    (tmp_path / "labels.csv").write_text(f"patientId,Target\n{image.stem},0\n")
    report = check(tmp_path)
    assert report.counts["images"] == 1 and "patient" not in str(report)


def test_the_manual_cuts_a_patch_that_passes_the_check(real_data, tmp_path):
    scan = ct_files.real_crop(real_data)
    ct_files.save(scan, tmp_path / "scan.nii.gz", "RAS")
    ran = run_page("docs/nodule-data.md", tmp_path)
    assert ran.names["report"].errors == []
    patch = read_patch(tmp_path / "my-nodules" / "images" / "n1.nii.gz")
    at_the_point = scan[scan.TransformPhysicalPointToIndex(ran.names["point"])]
    assert patch.image.shape == (1, 71, 71) and patch.image[0, 35, 35] == at_the_point
