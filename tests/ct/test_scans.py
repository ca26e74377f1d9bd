import itertools
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import example, given
from hypothesis import strategies as st
from pydicom.uid import RLELossless

from tests import ct_files
from tests.ct_files import NODULES, cut_short, edit_dicom, save, write_dicom
from xcaps_keras import InputError
from xcaps_keras.core import limits
from xcaps_keras.ct.candidates import ScanFolder
from xcaps_keras.ct.checks import LabelImageError
from xcaps_keras.ct.scans import read_scan

POINT = np.array(NODULES["0003-14-1"])
UP = np.array([0, 0, 2.5])  # one slice
NODULE_SLICE = 5


@pytest.fixture(scope="module")
def volume(real_data):
    return ct_files.real_crop(real_data)


def patch_at(path, point=POINT, **options):
    scan = read_scan(path, **options)
    return scan.patch(scan.voxel_at(point), 8.0)


def expected_at(volume, point=POINT):
    x, y, z = volume.TransformPhysicalPointToIndex(tuple(point))
    return sitk.GetArrayFromImage(volume)[z, y - 10 : y + 11, x - 10 : x + 11]


def test_the_downloaded_tree_reads_as_itk_reads_its_one_ct_series(real_data):
    scan = read_scan(real_data / "lidc-dicom")
    assert scan.describe().startswith("140 axial slices, 2.5 mm apart, of 512 x 512")
    assert scan.notes == ()
    for point in NODULES.values():
        expected = expected_at(ct_files.real_scan(real_data), point)
        np.testing.assert_array_equal(scan.patch(scan.voxel_at(point), 8.0), expected)


@given(
    orientation=st.sampled_from(ct_files.ORIENTATIONS),
    suffix=st.sampled_from([*ct_files.SUFFIXES, ""]),
    offset=st.tuples(*[st.integers(-3, 3)] * 3),
)
@example("RAS", "", (0, 0, 0))  # prone
@example("RPI", "", (1, 2, 3))  # feet first
@example("PLS", "", (1, 2, 3))
@example("LIP", "", (1, 2, 3))  # coronal
def test_one_point_gives_one_patch(volume, tmp_path_factory, orientation, suffix, offset):
    path = save(volume, tmp_path_factory.mktemp("scan") / f"ct{suffix}", orientation)
    point = POINT + offset
    np.testing.assert_array_equal(patch_at(path, point), expected_at(volume, point))


@pytest.mark.parametrize("name", ["ct.nii.gz", "ct"])
def test_voxel_indices_are_in_the_files_own_order(volume, tmp_path, name):
    scan = read_scan(save(volume, tmp_path / name, "RAS"))
    expected = sitk.DICOMOrient(volume, "RAS").TransformIndexToPhysicalPoint((7, 20, 3))
    np.testing.assert_allclose(scan.point_of_stored((7, 20, 3)), expected, atol=1e-3)
    with pytest.raises(InputError, match="90 x 80 x 13"):
        scan.point_of_stored((7, 20, 13))


@pytest.mark.parametrize("name", ["ct.mhd", "ct"])
def test_non_square_pixels_keep_their_sizes(volume, tmp_path, name):
    scan = read_scan(save(volume[::2], tmp_path / name, "PLS"))
    assert scan.spacing == pytest.approx((0.8203, 1.6406), abs=1e-3)
    assert scan.patch(scan.voxel_at(POINT), 8.0).shape == (21, 11)


def test_other_files_beside_the_slices_are_ignored(volume, real_data, tmp_path):
    files = write_dicom(volume, tmp_path)
    others = [*real_data.glob("lidc-dicom/*/*/*/300061[23]*/*"), *real_data.rglob("072.xml")]
    others += [next(real_data.glob("rsna-dicom/**/*.dcm"))]
    for number, other in enumerate(others):
        shutil.copy(other, tmp_path / f"other-{number}{other.suffix}")
    for name in ("._1.dcm", ".DS_Store", "DICOMDIR"):
        (tmp_path / name).write_bytes(b"\0\5\x16\7")
    edit_dicom(files[0], tmp_path / "scout.dcm", SeriesInstanceUID="1.2", ImageType=["LOCALIZER"])
    files[NODULE_SLICE].rename(tmp_path / "IM0001")
    assert read_scan(tmp_path).notes == ()
    np.testing.assert_array_equal(patch_at(tmp_path), expected_at(volume))


@pytest.mark.parametrize("number, original_wins", [(900, True), (0, False)])
def test_of_two_slices_at_one_position_the_lower_number_stays(
    volume, tmp_path, number, original_wins
):
    files = write_dicom(volume, tmp_path)
    edit_dicom(files[NODULE_SLICE], tmp_path / "a.dcm", InstanceNumber=number, RescaleIntercept=0)
    assert np.array_equal(patch_at(tmp_path), expected_at(volume)) == original_wins


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), cut_short])
def test_a_lost_slice_warns_and_refuses_only_points_on_it(volume, tmp_path, damage):
    damage(write_dicom(volume, tmp_path)[NODULE_SLICE - 2])
    assert "some may be missing" in read_scan(tmp_path).notes[-1]
    for point in (POINT, POINT - UP, POINT - 3 * UP):
        np.testing.assert_array_equal(patch_at(tmp_path, point), expected_at(volume, point))
    with pytest.raises(InputError, match="has no slice at"):
        patch_at(tmp_path, POINT - 2 * UP)


@pytest.mark.parametrize("keep", [0, 0.005, 0.02, 0.03, 0.99])
def test_a_truncated_file_is_counted_without_its_name(volume, tmp_path, keep):
    file = write_dicom(volume, tmp_path)[0]
    cut_short(file, keep)
    [note] = read_scan(tmp_path).notes
    assert "A file was skipped" in note and "cut short" in note and file.stem not in note
    assert ScanFolder(tmp_path).read(read_scan(tmp_path).series.uid).notes == (note,)


@pytest.mark.parametrize("lost", [[], [4], [4, 5, 6], [3, 4, 6, 7]])
def test_an_outline_knows_the_gaps_that_it_touches(volume, tmp_path, lost):
    files = write_dicom(volume, tmp_path)
    for index in lost:
        files[index].unlink()
    scan, kept = read_scan(tmp_path), [k for k in range(len(files)) if k not in lost]
    for first, last in itertools.combinations_with_replacement(range(len(kept)), 2):
        around = kept[max(first - 1, 0) : last + 2]
        widest = np.diff(around).max()
        assert scan.gap_beside(first, last) == (2.5 * widest if widest > 1 else None)


def test_a_thicker_part_of_a_scan_is_no_gap(volume, tmp_path):
    files = write_dicom(volume, tmp_path)
    for index in (7, 9, 11):
        files[index].unlink()
    point = POINT + 3.6 * UP
    np.testing.assert_array_equal(patch_at(tmp_path, point), expected_at(volume, POINT + 3 * UP))


def test_compressed_slices_are_read_and_a_truncated_one_is_counted(volume, tmp_path):
    files = write_dicom(volume, tmp_path)
    for file in files:
        header = pydicom.dcmread(file)
        header.compress(RLELossless)
        header.save_as(file)
    np.testing.assert_array_equal(patch_at(tmp_path), expected_at(volume))
    cut_short(files[0])
    [note] = read_scan(tmp_path).notes
    assert "cut short" in note


def test_several_series_are_listed_and_one_can_be_chosen(volume, tmp_path):
    write_dicom(volume, tmp_path, "1.2.111111")
    files = write_dicom(volume + 7, tmp_path, "1.2.222222")
    assert ScanFolder(tmp_path).files_of("1.2.222222") == sorted(files)
    assert read_scan(tmp_path, files=files).series.uid == "1.2.222222"
    with pytest.raises(InputError, match=r"(?s)2 CT series.*--series.*1.2.111111.*1.2.222222"):
        read_scan(tmp_path)
    np.testing.assert_array_equal(patch_at(tmp_path, series="1.2.222222"), expected_at(volume) + 7)


def test_slope_and_intercept_are_applied_and_padding_is_clipped(volume, tmp_path):
    padded = sitk.Image(volume)
    padded[volume.TransformPhysicalPointToIndex(tuple(POINT))] = -3024
    write_dicom(padded, tmp_path, slope=0.5, intercept=-100)
    expected = expected_at(volume)
    expected[10, 10] = -1024
    np.testing.assert_array_equal(patch_at(tmp_path), expected)


@pytest.mark.parametrize("low, high", [(0, 1), (0, 255), (-3, 3), (0, 4095)])
def test_scaled_volumes_are_refused(volume, tmp_path, low, high):
    scaled = sitk.RescaleIntensity(sitk.Cast(volume, sitk.sitkFloat32), low, high)
    with pytest.raises(InputError, match=r"ct\.nii is not in Hounsfield units"):
        read_scan(save(scaled, tmp_path / "ct.nii"))


@pytest.mark.parametrize("name", ["ct.nii", "ct"])
def test_a_window_that_has_cut_off_the_lung_is_refused(volume, tmp_path, name):
    with pytest.raises(InputError, match="cut off at -160"):
        read_scan(save(sitk.Clamp(volume, sitk.sitkInt16, -160, 240), tmp_path / name))


def test_a_mask_is_told_from_a_scan_in_other_units(volume, tmp_path):
    with pytest.raises(LabelImageError):
        read_scan(save(volume > 0, tmp_path / "mask.nii"))
    with pytest.raises(InputError) as refusal:
        read_scan(save(volume + 1024, tmp_path / "ct.nii"))
    assert not isinstance(refusal.value, LabelImageError)
    assert refusal.value.file == tmp_path / "ct.nii" and "ct.nii" not in refusal.value.cause


def test_a_point_outside_gives_the_extent_and_says_if_it_is_ras(volume, tmp_path):
    scan = read_scan(save(volume, tmp_path / "ct.nrrd"))
    low = volume.GetOrigin()[2]
    with pytest.raises(InputError, match=f"z {low:.1f} to {low + 30:.1f} mm. Give the position"):
        scan.voxel_at(POINT + 9 * UP)
    with pytest.raises(InputError, match="With x and y negated it would fit"):
        scan.voxel_at(POINT * (-1, -1, 1))


def test_a_patch_at_the_edge_is_padded_with_air(volume, tmp_path):
    patch = patch_at(save(volume, tmp_path / "ct.mha"), volume.GetOrigin())
    assert (patch[:10] == -1024).all() and (patch[:, :10] == -1024).all()
    np.testing.assert_array_equal(patch[10:, 10:], sitk.GetArrayFromImage(volume)[0, :11, :11])


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_a_truncated_volume_is_refused(volume, tmp_path, suffix):
    cut_short(save(volume, tmp_path / f"ct{suffix}"))
    with pytest.raises(InputError, match="cut short"):
        read_scan(tmp_path / f"ct{suffix}")


def test_an_upper_case_suffix_is_read(volume, tmp_path):
    path = save(volume, tmp_path / "ct.nii.gz").rename(tmp_path / "CT.NII.GZ")
    np.testing.assert_array_equal(patch_at(path), expected_at(volume))


def test_size_is_refused_from_the_header_alone(tmp_path, monkeypatch):
    (tmp_path / "huge.mhd").write_text(
        "NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_SHORT\nElementDataFile = no.raw\n"
    )
    with pytest.raises(InputError, match="9000 x 9000 x 9000 voxels, over the limit"):
        read_scan(tmp_path / "huge.mhd")
    monkeypatch.setattr(limits, "MAX_VOLUME_VOXELS", 20_000)
    with pytest.raises(InputError, match="100 x 100 x 4 voxels, over the limit"):
        read_scan(save(ct_files.phantom([], (0.8, 0.8, 20)), tmp_path / "dicom"))


def test_wrong_paths_name_their_cause(tmp_path):
    (tmp_path / "scan.png").touch()
    for name, cause in [
        ("no", "does not exist"),
        ("scan.png", "not a NIfTI"),
        ("", "no CT slices"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_scan(tmp_path / name)


@given(orientation=st.sampled_from(ct_files.ORIENTATIONS))
def test_an_image_in_memory_is_a_scan_whose_arrays_go_back_on_its_grid(volume, orientation):
    image = sitk.DICOMOrient(volume, orientation)
    np.testing.assert_array_equal(patch_at(image), expected_at(volume))
    back = read_scan(image).to_stored(sitk.GetArrayFromImage(volume))
    np.testing.assert_array_equal(back, sitk.GetArrayFromImage(image))


@pytest.mark.parametrize("orientation", ["LPS", "RPI", "LPI", "LIP"])
def test_a_scan_knows_its_dicom_files(volume, tmp_path, orientation):
    scan = read_scan(save(volume, tmp_path / "ct", orientation))
    stored = [pydicom.dcmread(one.file).pixel_array - 1024 for one in scan.series.slices]
    np.testing.assert_array_equal(scan.to_stored(sitk.GetArrayFromImage(volume)), stored)
    if orientation == "LIP":
        assert scan.dicom_slice(3) is None
    else:
        assert scan.dicom_slice(3).origin[2] == pytest.approx(scan.origins[3, 2])
