import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from tests import ct_files
from tests.ct_files import save
from xcaps_keras import InputError, check
from xcaps_keras.ct.patches import Patch, read_patch
from xcaps_keras.ct.table import read_nodule_table, table_of_patches
from xcaps_keras.sources import open_nodules

HEADER = "nodule,patient,reading,image,mask,firmness,calcification,malignancy"
ROWS = [
    "007,P1,a,one.nii,mask.nii,0,6,4",
    "007,P1,b,one.nii,,10,3,5",
    "007,P1,c,one.nii,mask.nii,,,3",
    "8,P2,a,two.nii,,2,6,3",
]
BALL = ct_files.phantom([((3, -6, 0), 8, 40)], (2.0, 1.0, 10.0))


def table_in(folder, rows=ROWS, header=HEADER, **options):
    save(BALL, folder / "one.nii")
    save(BALL + 1, folder / "two.nii")
    save(BALL > 0, folder / "mask.nii")
    (folder / "readings.csv").write_text("\n".join([header, *rows]))
    return read_nodule_table(folder, attributes={"firmness": (0, 10)}, **options)


def test_the_shared_table_has_the_documented_cohort(real_data):
    table = read_nodule_table(real_data / "lidc-nodules")
    cohort = table.nodules.query("cohort")
    assert (len(table.nodules), len(table.readings)) == (2155, 5636)
    assert (len(cohort), cohort["patient"].nunique()) == (980, 524)
    assert (cohort["malignancy"] > 3).sum() == 437
    assert table.notes[0].startswith("12 of the nodules have more than four readings")


def test_readings_are_averaged_by_nodule(tmp_path):
    table = table_in(tmp_path)
    assert list(table.nodules.index) == ["007", "8"]
    nodule = table.nodules.loc["007"]
    assert list(nodule[["readers", "firmness", "calcification", "malignancy"]]) == [3, 5, 0.5, 4]
    assert nodule["malignancy_sd"] == pytest.approx((2 / 3) ** 0.5)
    assert list(table.nodules["cohort"]) == [True, False]
    assert table.patch("007").masks.any(axis=(1, 2, 3)).tolist() == [True, False, True]
    assert table.patch("007").spacing == (1.0, 2.0)
    assert table.patch("007").diameter_mm() == pytest.approx(16, abs=0.5)
    assert np.isnan(table.patch("8").diameter_mm())


@pytest.mark.parametrize(
    "row, message",
    [
        ("9,P3,a,one.nii,,2,6,9", "line 6: malignancy is 9, outside its scale of 1 to 5"),
        ("9,P3,a,one.nii,,11,6,2", "line 6: firmness is 11, outside its scale of 0 to 10"),
        ("9,P3,a,one.nii,,2,0,2", "line 6: calcification is 0.*6 means none"),
        ("9,P3,a,one.nii,,2,6,", "line 6: malignancy is blank"),
        ("9,P3,a,one.nii,,2,6,NA", "line 6: malignancy is blank"),
        ("9,p2,a,one.nii,,2,6,2", "line 6: patient 'p2' is spelled 'P2' above"),
        ("9,,a,one.nii,,2,6,2", "line 6: patient is blank"),
        ("8,P3,b,two.nii,,2,6,2", "line 6: nodule '8' has patient 'P3' here and 'P2' on line 5"),
        ("8,P2,b,one.nii,,2,6,2", "line 6: nodule '8' has image 'one.nii' here"),
        ("8,P2,a,two.nii,,2,6,2", "line 6: reading 'a' of nodule '8' is listed twice"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        table_in(tmp_path, [*ROWS, row])


def test_prediction_needs_two_columns_and_reads_no_score(tmp_path):
    table = table_in(tmp_path, ["x,one.nii,99"], "Nodule,Image,malignancy", labelled=False)
    assert "malignancy" not in table.readings
    assert not table.has_masks and table.patch("x").masks is None


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        table_in(tmp_path, [f"{ROWS[0]},2"], f"{HEADER},format_version")


def test_the_fingerprint_follows_content_and_not_place_or_order(tmp_path):
    original = table_in(tmp_path / "a").fingerprint()
    assert table_in(tmp_path / "b", ROWS[::-1]).fingerprint() == original
    assert table_in(tmp_path / "c", [*ROWS[:3], "8,P2,a,two.nii,,2,6,4"]).fingerprint() != original
    swapped = table_in(tmp_path / "d")
    shutil.copy(tmp_path / "d/one.nii", tmp_path / "d/two.nii")
    assert swapped.fingerprint() != original


@given(
    orientations=st.tuples(*[st.sampled_from(ct_files.ORIENTATIONS)] * 2),
    suffix=st.sampled_from(ct_files.SUFFIXES),
)
def test_any_orientation_and_format_gives_one_patch(tmp_path_factory, orientations, suffix):
    folder = tmp_path_factory.mktemp("patch")
    image = save(BALL, folder / f"image{suffix}", orientations[0])
    patch = read_patch(image, [save(BALL > 0, folder / "mask.nii.gz", orientations[1])])
    np.testing.assert_array_equal(patch.image, sitk.GetArrayFromImage(BALL))
    np.testing.assert_array_equal(patch.masks[0], patch.image > 0)
    assert patch.spacing == pytest.approx((1.0, 2.0))


def test_a_flipped_2d_patch_is_turned_back(tmp_path):
    plane = BALL[:, :, 4]
    patch = read_patch(save(sitk.Flip(plane, [True, True]), tmp_path / "flipped.nii"))
    np.testing.assert_array_equal(patch.image[0], sitk.GetArrayFromImage(plane))


@pytest.mark.parametrize(
    "image, mask, message",
    [
        (sitk.RescaleIntensity(BALL, 0, 255), None, "not in Hounsfield units"),
        (sitk.Cast(BALL, sitk.sitkFloat32) * float("nan"), None, "NaN"),
        (sitk.Compose([BALL] * 3), None, "several channels"),
        (BALL[:, 4:5], None, "no axial slice"),
        (BALL, sitk.GetImageFromArray(np.ones((8, 80, 40), np.uint8)), "of 1 x 1 mm"),
    ],
    ids=["scaled", "nan", "colour", "coronal", "mask without header"],
)
def test_a_bad_patch_names_its_cause(tmp_path, image, mask, message):
    masks = None if mask is None else [save(mask, tmp_path / "mask.mha")]
    sitk.WriteImage(image, tmp_path / "image.mha")
    with pytest.raises(InputError, match=message):
        read_patch(tmp_path / "image.mha", masks)


def test_a_picture_without_a_pixel_size_is_refused(tmp_path):
    with pytest.raises(InputError, match="NIfTI, NRRD or MHD"):
        read_patch(save(BALL[:, :, 4], tmp_path / "patch.tif"))


def test_the_outline_is_the_majoritys_or_else_anyones():
    masks = np.zeros((4, 1, 1, 3), bool)
    masks[0, 0, 0, :2] = True
    assert Patch(masks[0] * 0.0, masks, (1, 1)).outline().tolist() == [[True, True, False]]
    masks[1, 0, 0, 1:] = True
    assert Patch(masks[0] * 0.0, masks, (1, 1)).outline().tolist() == [[False, True, False]]


def test_patch_files_are_named_by_stem_unless_stems_repeat(tmp_path):
    files = [tmp_path / "a/1.2.nii.gz", tmp_path / "b/3.nrrd"]
    assert list(table_of_patches(tmp_path, files).nodules.index) == ["1.2", "3"]
    repeated = table_of_patches(tmp_path, [*files, tmp_path / "3.mha"])
    assert list(repeated.nodules.index) == ["a/1.2.nii.gz", "b/3.nrrd", "3.mha"]


def test_a_whole_scan_is_no_patch_but_a_generous_crop_is(tmp_path):
    crop = save(sitk.Image(256, 256, sitk.sitkInt16) - 900, tmp_path / "crop.nii")
    assert read_patch(crop, spacing=1).image.shape == (1, 256, 256)
    scan = save(sitk.Image(300, 300, 3, sitk.sitkInt16) - 900, tmp_path / "scan.nii")
    with pytest.raises(InputError, match=r"scan\.nii is 300 x 300 x 3 .* whole scan"):
        read_patch(scan, spacing=1)


def test_a_mask_saved_from_a_bare_array_is_never_mirrored(tmp_path):
    def read(orientation):
        image = sitk.DICOMOrient(BALL, orientation)
        mask = sitk.GetImageFromArray(sitk.GetArrayFromImage(image > 0))
        mask.SetSpacing(image.GetSpacing())
        image_file = save(image, tmp_path / "image.nii", orientation)
        return read_patch(image_file, [save(mask, tmp_path / "mask.nii")])

    patch = read("LPS")
    np.testing.assert_array_equal(patch.masks[0], patch.image > 0)
    with pytest.raises(InputError, match=r"mask\.nii has another origin and orientation"):
        read("RAS")


def test_outcomes_need_no_ratings_and_blanks_are_counted(tmp_path):
    words = ["Benign", "MALIGNANT", "0", "1.0", "", "NA"]
    rows = [f"n{number},one.nii,{word}" for number, word in enumerate(words)]
    table = table_in(tmp_path, [*rows, "n1,one.nii,"], "nodule,image,Outcome")
    assert table.nodules.query("cohort")["outcome"].tolist() == [0, 1, 0, 1]
    assert table.has_outcomes and not table.has_ratings
    assert "2 of 6 nodules have a blank outcome" in table.notes[-1]


@pytest.mark.parametrize(
    "row, message",
    [
        ("b,two.nii,probably", "line 3: outcome is 'probably'"),
        ("b,two.nii,2", "line 3: outcome is '2'"),
        ("a,one.nii,1", "line 3: nodule 'a' has outcome '1' here and 'benign' on line 2"),
    ],
)
def test_an_unclear_outcome_is_refused_by_row(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        table_in(tmp_path, ["a,one.nii,benign", row], "nodule,image,outcome")


def with_columns(folder, names, cells):
    rows = [f"{row},{more}" for row, more in zip(ROWS, cells, strict=True)]
    return table_in(folder, rows, f"{HEADER},{names}")


def test_outcomes_and_a_split_leave_a_rated_tables_fingerprint_alone(tmp_path):
    table = with_columns(tmp_path, "outcome,Split", ["malignant,Train", ",", "NA,train", ",VAL"])
    np.testing.assert_array_equal(table.nodules["outcome"], [1, np.nan])
    assert table.nodules["split"].tolist() == ["train", "validation"]
    assert table.fingerprint() == table_in(tmp_path).fingerprint()


@pytest.mark.parametrize(
    "column, cells, message",
    [
        ("outcome", ["1", "", "", "adenocarcinoma"], "line 5: outcome is 'adenocarcinoma'"),
        ("outcome", ["1", "0", "", "0"], "line 3: nodule '007' has outcome '0' here and '1'"),
        ("split", ["train", "train", "train", "tset"], "line 5: split is 'tset'"),
        ("split", ["train", "test", "train", "val"], "line 3: case '007' is in `test` here"),
    ],
)
def test_a_slip_beside_ratings_is_refused_by_row(tmp_path, column, cells, message):
    with pytest.raises(InputError, match=message):
        with_columns(tmp_path, column, cells)


@pytest.mark.parametrize("name", ["Patient", "patient_id", "MRN", "Patient Number", "PatientID"])
def test_the_patient_is_read_under_any_usual_name_and_stays_on_one_side(tmp_path, name):
    rated = table_in(tmp_path, header=HEADER.replace("patient", name))
    assert rated.fingerprint() == table_in(tmp_path).fingerprint()
    rows = ["a,P1,one.nii,1,train", "b,P2,one.nii,0,val", "c,P1,two.nii,0,test"]
    table = table_in(tmp_path, rows, f"nodule,{name},image,outcome,note")
    assert table.patients.tolist() == ["P1", "P2", "P1"]
    with pytest.raises(InputError, match=r"line 4: patient 'P1' is in `test` .* on line 2"):
        table_in(tmp_path, rows, f"nodule,{name},image,outcome,split")


def test_a_patient_whose_zeros_a_spreadsheet_dropped_is_no_other_patient(tmp_path):
    with pytest.raises(InputError, match="line 3: patient '7' is spelled '007'"):
        table_in(tmp_path, ["a,007,one.nii,1", "b,7,two.nii,0"], "nodule,MRN,image,outcome")


def test_a_nodule_is_known_by_its_pixels_in_another_format_and_orientation(real_data, tmp_path):
    first, second = sorted((real_data / "lidc-nodules/images").iterdir())[:2]
    copy = save(sitk.Flip(sitk.ReadImage(first), [True, False]), tmp_path / "copy.nrrd")
    keys = table_of_patches(tmp_path, [first, copy, second, tmp_path / "absent.nii"]).pixel_keys
    assert keys.iloc[0] == keys.iloc[1] != keys.iloc[2] != keys.iloc[3] == ""


def test_check_refuses_a_copy_across_the_split_as_train_does(real_data, tmp_path):
    first, second = sorted((real_data / "lidc-nodules/images").iterdir())[:2]
    copy = save(sitk.ReadImage(first), tmp_path / "copy.nrrd")
    for image, errors in [(second, 0), (copy, 1)]:
        rows = [f"a,P1,{first},1,train", f"b,P2,{image},0,test"]
        table_in(tmp_path, rows, "nodule,patient,image,outcome,split")
        found = check(tmp_path).errors
        assert ["b (test) and a (train)" in error for error in found] == [True] * errors


def test_a_spacing_column_serves_only_the_images_whose_header_is_blank(tmp_path):
    save(sitk.GetImageFromArray(sitk.GetArrayFromImage(BALL[:, :, 4])), tmp_path / "bare.nii")
    rows = ["a;bare.nii;0,7", "b;one.nii;about 2", "c;bare.nii;"]
    table = table_in(tmp_path, rows, "nodule;image;Spacing", labelled=False)
    assert table.patch("a").spacing == pytest.approx((0.7, 0.7))
    assert table.patch("b").spacing == (1.0, 2.0)
    with pytest.raises(InputError, match="blank header"):
        table.patch("c")
    stated = open_nodules(tmp_path, labelled=False, spacing=0.5)
    assert [stated.patch(name).spacing[0] for name in "abc"] == pytest.approx([0.7, 1, 0.5])
    assert check(tmp_path).errors and not check(tmp_path, spacing=0.5).errors


def test_a_stack_is_recentred_on_its_largest_slice(real_data):
    stack, flat = (read_nodule_table(real_data / name) for name in ("lidc-volumes", "lidc-nodules"))
    moved = 0
    for nodule in stack.nodules.index[:8]:
        patch, largest = stack.patch(nodule), stack.patch(nodule).at_largest()
        areas = [each.masks[:, each.middle].sum(axis=(1, 2)).max() for each in (patch, largest)]
        assert areas[1] >= 0.9 * flat.patch(nodule).masks.sum(axis=(1, 2, 3)).max()
        moved += areas[1] > areas[0]
    assert moved


@pytest.mark.parametrize(
    "mask",
    [
        (BALL > 0)[1:],
        sitk.ConstantPad((BALL > 0)[8:], (0, 0, 0), (8, 0, 0)),
        sitk.ConstantPad(BALL > 0, (90, 200, 5), (70, 100, 3)),
        sitk.Expand(BALL > 0, (3, 1, 3), sitk.sitkNearestNeighbor),
    ],
    ids=["cropped", "shifted", "whole scan", "finer"],
)
def test_a_mask_on_another_grid_is_placed_by_its_header(tmp_path, mask):
    patch = read_patch(save(BALL, tmp_path / "image.nii"), [save(mask, tmp_path / "m.nrrd", "RAI")])
    np.testing.assert_array_equal(patch.masks[0], patch.image > 0)


def test_a_shifted_mask_is_placed_on_an_image_at_the_origin_and_a_far_one_is_named(tmp_path):
    image = sitk.Image(BALL)
    image.SetOrigin((0, 0, 0))
    shifted = sitk.ConstantPad((image > 0)[8:], (0, 0, 0), (8, 0, 0))
    patch = read_patch(save(image, tmp_path / "a.nii"), [save(shifted, tmp_path / "m.nii")])
    np.testing.assert_array_equal(patch.masks[0], patch.image > 0)
    shifted.SetOrigin((300, 0, 0))
    with pytest.raises(InputError, match=r"marks nothing within .* origins are \(300\.0, 0\.0"):
        read_patch(save(BALL, tmp_path / "b.nii"), [save(shifted, tmp_path / "m.nii")])
