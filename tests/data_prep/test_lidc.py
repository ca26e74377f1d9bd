import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from data_prep.lidc import cohort_series, is_lidc_tree, outlines_table
from data_prep.lidc.database import annotated_scans
from data_prep.lidc.nodules import nodules_of
from tests import ct_files
from xcaps_keras import InputError, prepare_lidc
from xcaps_keras.ct.table import read_nodule_table

SAMPLE_SCAN = 14
# With it: a scan whose tolerance must tighten, one where that fails, and one with holes.
ORACLE_SCANS = [SAMPLE_SCAN, 327, 252, 581]
IDS = [f"0003-14-{number}" for number in range(4)]


@pytest.fixture(scope="module")
def pylidc(real_data, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / ".pylidcrc").write_text(f"[dicom]\npath = {real_data / 'lidc-dicom/LIDC-IDRI'}\n")
    script = Path(__file__).with_name("pylidc_oracle.py")
    command = [sys.executable, script, home / "result", *map(str, ORACLE_SCANS)]
    subprocess.run(command, env={**os.environ, "HOME": str(home)}, check=True)
    return pickle.loads((home / "result").read_bytes())


@pytest.fixture(scope="module")
def prepared(real_data, tmp_path_factory):
    return prepare_lidc(real_data / "lidc-dicom", tmp_path_factory.mktemp("prepared"))


@pytest.fixture(scope="module")
def outlines():
    return outlines_table()


@pytest.fixture
def flat_tree(real_data, tmp_path):
    """The sample's slices in one folder; returns it, and each file by its slice's z."""
    folder = tmp_path / "flat"
    folder.mkdir()
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(ct_files.series_folder(real_data)))
    copies = [folder / f"{number * 37 % 140}.dcm" for number in range(140)]
    for file, copy in zip(files, copies, strict=True):
        shutil.copyfile(file, copy)
    return folder, dict(zip(scan_by_id(SAMPLE_SCAN).slice_z, copies, strict=True))


def scan_by_id(wanted):
    return next(scan for scan in annotated_scans() if scan.id == wanted)


def test_the_outlines_have_the_published_counts(outlines):
    cohort = outlines.nodules.query("cohort")
    assert (len(outlines.nodules), len(outlines.readings)) == (2651, 6859)
    assert (len(cohort), (cohort["malignancy"] > 3).sum()) == (1180, 518)
    assert outlines.notes[0].startswith("14 of the nodules")
    assert (outlines.patch(IDS[1]).image == -1024).all()


def test_the_cohort_lies_in_638_scans(outlines, monkeypatch):
    monkeypatch.setattr("data_prep.lidc.outlines.outlines_table", lambda: outlines)
    assert len(set(cohort_series())) == 638


def test_ids_and_scores_are_those_of_the_shared_table(outlines, real_data):
    shared = read_nodule_table(real_data / "lidc-nodules").nodules.drop(columns="scanner")
    pd.testing.assert_frame_equal(outlines.nodules.loc[shared.index, shared.columns], shared)


@pytest.mark.parametrize("scan", ORACLE_SCANS)
def test_groups_and_masks_equal_pylidcs(pylidc, scan):
    nodules = nodules_of(scan_by_id(scan))
    assert [[r.id for r in nodule.readings] for nodule in nodules] == pylidc["groups"][scan]
    for nodule in nodules:
        masks, corner = nodule.draw()
        for reading, mask in zip(nodule.readings, masks, strict=True):
            ours = set(map(tuple, np.argwhere(mask) + corner))
            assert ours == set(map(tuple, pylidc["masks"][reading.id]))


def test_prepared_pixels_and_masks_equal_pylidcs(pylidc, prepared):
    table = read_nodule_table(prepared)
    assert list(table.nodules.index) == IDS
    volume = pylidc["volume"].clip(-1024, 3072)
    for nodule in nodules_of(scan_by_id(SAMPLE_SCAN)):
        patch, corner = table.patch(nodule.id), nodule.draw()[1]
        box = tuple(map(slice, corner, corner + patch.image.shape))
        np.testing.assert_array_equal(patch.image, volume[box])
        for reading, mask in zip(nodule.readings, patch.masks, strict=True):
            theirs = pylidc["masks"][reading.id] - corner
            assert mask[tuple(theirs.T)].all() and mask.sum() == len(theirs)


def test_middle_slices_are_the_shared_patches(prepared, real_data):
    ours, shared = read_nodule_table(prepared), read_nodule_table(real_data / "lidc-nodules")
    pd.testing.assert_frame_equal(ours.nodules.loc[IDS[1:]], shared.nodules.loc[IDS[1:]])
    for nodule in IDS[1:]:
        patch, expected = ours.patch(nodule), shared.patch(nodule)
        np.testing.assert_array_equal(patch.image[patch.middle], expected.image[0])
        np.testing.assert_array_equal(patch.masks[:, patch.middle], expected.masks[:, 0])


def test_patches_keep_their_place_in_the_scan(prepared, real_data):
    patch = sitk.ReadImage(prepared / f"images/{IDS[2]}.nii.gz")
    scan = sitk.Resample(
        ct_files.real_scan(real_data), patch, interpolator=sitk.sitkNearestNeighbor
    )
    np.testing.assert_array_equal(*(sitk.GetArrayFromImage(each) for each in (patch, scan)))


def test_a_damaged_slice_costs_one_nodule_until_a_rerun_adds_it(flat_tree, prepared, tmp_path):
    folder, by_z = flat_tree
    damaged, out = by_z[ct_files.NODULES[IDS[0]][2]], tmp_path / "out"
    whole = damaged.read_bytes()
    ct_files.cut_short(damaged)
    by_z[min(by_z)].unlink()
    ct_files.write_dicom(ct_files.phantom([], (8, 8, 40)), folder, "1.2.345678")
    assert is_lidc_tree(folder)

    prepare_lidc(folder, out)
    assert list(read_nodule_table(out).nodules.index) == IDS[1:]
    causes = pd.read_csv(out / "skipped.csv", index_col="skipped")["cause"]
    assert "cut short" in causes[str(damaged)]
    assert "missing or damaged" in causes[f"nodule {IDS[0]}"]
    assert "not one of LIDC" in causes["series 1.2.345678"]

    written = {file: file.stat().st_mtime_ns for file in out.glob("*/*.nii.gz")}
    damaged.write_bytes(whole)
    prepare_lidc(folder, out)
    assert written == {file: file.stat().st_mtime_ns for file in written}
    assert read_nodule_table(out).fingerprint() == read_nodule_table(prepared).fingerprint()


def write_slices(folder, scan, indices):
    """Slices at the scan's own positions, each filled with its index less 1,000."""
    for index in indices:
        image = sitk.Image(512, 512, 1, sitk.sitkInt16) + (index - 1000)
        image.SetSpacing((scan.pixel_mm, scan.pixel_mm, 1))
        image.SetOrigin((0, 0, scan.slice_z[index]))
        ct_files.write_dicom(image, folder / f"{scan.id}-{index}", scan.series_uid)


def test_two_scans_of_one_patient_stay_one_patient(tmp_path):
    scans = [scan for scan in annotated_scans() if scan.patient == "LIDC-IDRI-0132"]
    nodules = [nodules_of(scan)[0] for scan in scans]
    for nodule in nodules:
        write_slices(tmp_path / "dicom", nodule.scan, nodule.annotated_slices())
    table = read_nodule_table(prepare_lidc(tmp_path / "dicom", tmp_path / "out"))
    assert table.nodules["patient"][[n.id for n in nodules]].tolist() == ["LIDC-IDRI-0132"] * 2


def test_uneven_slices_are_cut_at_their_own_positions(tmp_path):
    [scan] = [scan for scan in annotated_scans() if scan.patient == "LIDC-IDRI-0123"]
    assert np.ptp(np.diff(scan.slice_z)) > 0.5
    nodule = nodules_of(scan)[-1]
    write_slices(tmp_path / "dicom", scan, nodule.annotated_slices())
    out = prepare_lidc(tmp_path / "dicom", tmp_path / "out")
    patch = sitk.ReadImage(out / f"images/{nodule.id}.nii.gz")
    centre = [side // 2 for side in patch.GetSize()]
    index = nodule.draw()[1][0] + centre[2]
    assert patch[centre] == index - 1000
    assert patch.TransformIndexToPhysicalPoint(centre)[2] == pytest.approx(scan.slice_z[index])


def test_a_score_that_no_model_learns_may_be_outside_its_scale(outlines, tmp_path):
    odd = outlines.readings.query("reading == '3761'").assign(image="patch.nii")
    assert odd["internalStructure"].tolist() == [5]
    odd.to_csv(tmp_path / "readings.csv", index=False)
    assert len(read_nodule_table(tmp_path).nodules) == 1


def test_a_rerun_keeps_a_users_edits(real_data, prepared, tmp_path):
    out = shutil.copytree(prepared, tmp_path / "out")
    edited = pd.read_csv(out / "readings.csv").assign(margin=1, comment="checked")
    edited.to_csv(out / "readings.csv", index=False)
    prepare_lidc(ct_files.series_folder(real_data), out)
    pd.testing.assert_frame_equal(pd.read_csv(out / "readings.csv"), edited)


def test_foreign_folders_are_refused_and_left_alone(tmp_path):
    root = ct_files.save(ct_files.phantom([], (8, 8, 40)), tmp_path / "own")
    assert not is_lidc_tree(root)
    with pytest.raises(InputError, match="none of LIDC-IDRI's CT scans: it has 1 other"):
        prepare_lidc(root, tmp_path / "new")
    (tmp_path / "readings.csv").write_text("mine")
    with pytest.raises(InputError, match="didn't write it"):
        prepare_lidc(root, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["own", "readings.csv"]
    assert (tmp_path / "readings.csv").read_text() == "mine"


def test_a_folder_that_only_a_file_browser_has_touched_counts_as_empty(real_data, tmp_path):
    (tmp_path / ".DS_Store").touch()
    assert (prepare_lidc(real_data / "lidc-dicom", tmp_path) / "readings.csv").is_file()
