"""NIfTI as other programs write it, and headers and values that no CT has."""

import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from tests import ct_files
from xcaps_keras import InputError, check
from xcaps_keras.ct.patches import read_patch
from xcaps_keras.ct.scans import is_ct_file, read_scan
from xcaps_keras.ct.volumes import read_stored

VOXELS = np.random.default_rng(0).integers(-1000, 100, (12, 10, 6)).astype(np.int16)  # x, y, z
AFFINE = np.array([[-0.7, 0, 0, 30], [0, 0.8, 0, -20], [0, 0, 2.5, -100], [0, 0, 0, 1]])


def save(path, voxels=VOXELS, sform=AFFINE, qform=None, kind=nibabel.Nifti1Image, **fields):
    image = kind(voxels, None)
    image.set_qform(qform, int(qform is not None))
    image.set_sform(sform, int(sform is not None))
    content = image.to_bytes()
    header = image.header_class(content[: image.header.sizeof_hdr])
    for name, value in fields.items():
        header[name] = value
    content = header.binaryblock + content[header.sizeof_hdr :]
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def assert_placed(scan, affine=AFFINE, voxels=VOXELS):
    for index in [(0, 0, 0), (11, 2, 3), (4, 9, 5)]:
        point = (affine @ (*index, 1))[:3] * (-1, -1, 1)
        np.testing.assert_allclose(scan.point_of_stored(index), point, atol=1e-3)
        voxel = scan.voxel_at(point)
        assert scan.read_slice(voxel.slice)[voxel[1:]] == voxels[index]


@given(
    order=st.permutations(range(3)),
    signs=st.tuples(*[st.sampled_from([-1, 1])] * 3),
    skew=st.sampled_from([0, 1e-4, 0.02, 0.25]),
    kind=st.sampled_from([nibabel.Nifti1Image, nibabel.Nifti2Image]),
)
def test_any_affine_places_the_voxels_as_nibabel_does(tmp_path_factory, order, signs, skew, kind):
    affine = AFFINE[:, [*order, 3]] * (*signs, 1)
    affine[:3, :3] = (np.eye(3) + skew * np.tri(3, k=-1).T) @ affine[:3, :3]
    path = save(tmp_path_factory.mktemp("nifti") / "ct.nii", sform=affine, kind=kind)
    assert_placed(read_scan(path), nibabel.load(path).affine)
    assert read_scan(path).notes == ()


def test_the_sform_wins_over_a_different_qform_with_a_note(tmp_path):
    moved = AFFINE + np.eye(4, k=3) * 40
    scan = read_scan(save(tmp_path / "both.nii", qform=moved))
    assert_placed(scan)
    assert "sform and qform" in scan.notes[0]
    assert_placed(read_scan(save(tmp_path / "qform.nii", sform=None, qform=moved)), moved)


def test_two_voxel_sizes_in_one_header_are_refused(tmp_path):
    with pytest.raises(InputError, match="different voxel sizes"):
        read_scan(save(tmp_path / "ct.nii", qform=AFFINE * (1, 1, 2, 1)))


def test_scaling_byte_order_and_stated_units_are_applied(tmp_path):
    stored = (VOXELS + 1024).astype(np.uint16) * 2
    assert_placed(read_scan(save(tmp_path / "a.nii", stored, scl_slope=0.5, scl_inter=-1024)))
    in_metres = np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE
    assert_placed(read_scan(save(tmp_path / "b.nii", sform=in_metres, xyzt_units=1)))
    header = nibabel.Nifti1Header(endianness=">")
    nibabel.Nifti1Image(VOXELS[..., None], AFFINE, header).to_filename(tmp_path / "c.nii")
    assert_placed(read_scan(tmp_path / "c.nii"))


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz", "ct.nii (1).gz", "ct.nrrd", "ct"])
@pytest.mark.parametrize("saved_as", ["ct.nii", "ct.nii.gz", "ct.nrrd", "ct.mha"])
def test_the_named_file_is_read_by_its_content(tmp_path, saved_as, name):
    sitk.WriteImage(sitk.ReadImage(save(tmp_path / "a.nii", qform=AFFINE)), tmp_path / saved_as)
    path = (tmp_path / saved_as).rename(tmp_path / name)
    for neighbour in {"ct.nii", "ct.nii.gz"} - {name}:
        save(tmp_path / neighbour, VOXELS - 1)
    assert_placed(read_scan(path))
    assert check(path).errors == []


@pytest.mark.parametrize("scale", [1e-3, 0.1, 10, 1e3, (1, 1, 1e-3)])
@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ""])
def test_a_spacing_in_another_unit_is_refused_by_every_reader(tmp_path, scale, suffix):
    image = sitk.GetImageFromArray(VOXELS.T)
    image.SetSpacing(np.multiply((0.7, 0.7, 2.5), scale).tolist())
    path = ct_files.save(image, tmp_path / f"ct{suffix}")
    for read in [read_scan, read_patch] if suffix else [read_scan]:
        with pytest.raises(InputError, match="which no CT has"):
            read(path)
    assert "which no CT has" in check(path).errors[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"srow_x": [0, 0, 0, 0]},
        {"srow_y": [0, np.nan, 0, 0]},
        {"sform_code": 0, "qform_code": 1, "pixdim": [1, 0, 0, 0, 1, 1, 1, 1]},
    ],
)
def test_an_impossible_header_is_named(tmp_path, fields):
    with pytest.raises(InputError, match="impossible header"):
        read_scan(save(tmp_path / "ct.nii", **fields))


@given(at=st.integers(0, 347), byte=st.sampled_from([0, 1, 0x7F, 0x80, 0xFF]))
def test_a_damaged_header_is_read_or_refused(tmp_path_factory, at, byte):
    path = save(tmp_path_factory.mktemp("nifti") / "ct.nii", qform=AFFINE)
    content = bytearray(path.read_bytes())
    content[at] = byte
    path.write_bytes(content)
    assert is_ct_file(path) == (check(path).errors == [])


@pytest.mark.parametrize("form", ["identity", "no form", "nrrd", "mha", "memory"])
def test_a_blank_header_is_refused_until_the_spacing_is_stated(tmp_path, form):
    scan = sitk.GetImageFromArray(VOXELS.T)
    if form in ("nrrd", "mha"):
        scan = ct_files.save(scan, tmp_path / f"ct.{form}")
    elif form != "memory":
        scan = save(tmp_path / "ct.nii", sform=np.eye(4) if form == "identity" else None)
    for spacing in (None, (0.7, 0.8)):
        with pytest.raises(InputError, match=r"blank header.*--spacing"):
            read_scan(scan, spacing=spacing)
    for spacing in ("0.7,0.8,2.5", "0.7 x 0.8 x 2.5", [0.7, 0.8, 2.5]):
        stated = read_scan(scan, spacing=spacing)
        assert stated.spacing == pytest.approx((0.8, 0.7))
        assert np.diff(stated.heights) == pytest.approx([2.5] * 5)
        assert "0.7 x 0.8 x 2.5 mm, was stated" in stated.notes[0] and not stated.is_oriented
    assert read_scan(scan, spacing=1).spacing == (1, 1)


@pytest.mark.parametrize(
    ("spacing", "cause"),
    [
        *((bad, "one, two or three") for bad in ("", "0,7", "a", "nan", -1, [1, 1, 1, 1])),
        (0.0007, "which no CT has"),
        ("2.5,0.7,0.7", "along its first axis"),
    ],
)
def test_a_stated_spacing_that_cannot_be_right_is_refused(tmp_path, spacing, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(save(tmp_path / "ct.nii", sform=np.eye(4)), spacing=spacing)


def test_a_real_header_wins_over_a_stated_spacing(tmp_path):
    resampled = np.eye(4) + np.eye(4, k=3) * 40
    for affine in (AFFINE, resampled):
        scan = read_scan(save(tmp_path / "ct.nii", sform=affine), spacing=0.5)
        assert_placed(scan, affine)
        assert scan.notes == () and scan.is_oriented


def test_a_slice_past_the_limit_is_refused_from_its_header(tmp_path):
    path = save(tmp_path / "ct.nii", dim=[3, 8100, 8100, 1, 1, 1, 1, 1])
    with pytest.raises(InputError, match="8100 x 8100 pixels, over the limit"):
        read_scan(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
def test_a_changed_bit_in_packed_voxels_never_gives_other_values(tmp_path, suffix):
    image = sitk.ReadImage(save(tmp_path / "plain.nii", qform=AFFINE))[:, :, :]
    (folder := tmp_path / "packed").mkdir()
    sitk.WriteImage(image, path := folder / f"ct{suffix}", useCompression=True)
    assert_placed(read_scan(path))
    data = next((file for file in folder.iterdir() if file != path), path)
    whole, refused = data.read_bytes(), 0
    for at in range(len(whole) - 900, len(whole), 13):
        data.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        try:
            voxels = read_stored(path)[0]
        except InputError as error:
            refused += "damaged" in str(error)
        else:
            np.testing.assert_array_equal(voxels, VOXELS.T)
    assert refused > 60


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize("size", [b"12 50 6", b"11 10 6"])
def test_packed_voxels_of_another_size_than_stated_are_refused(tmp_path, suffix, size):
    image = sitk.GetImageFromArray(VOXELS.T)
    sitk.WriteImage(image, path := tmp_path / f"ct{suffix}", useCompression=True)
    path.write_bytes(path.read_bytes().replace(b"12 10 6", size))
    with pytest.raises(InputError, match="damaged"):
        read_stored(path)


def test_a_wrong_checksum_is_found_behind_spare_bytes(tmp_path):
    packed = gzip.compress(save(tmp_path / "ct.nii").read_bytes() + bytes(2**20))
    (path := tmp_path / "ct.nii.gz").write_bytes(packed)
    assert_placed(read_scan(path))
    path.write_bytes(packed[:-8] + bytes(4) + packed[-4:])
    assert "damaged" in check(path).errors[0]


@pytest.mark.parametrize("padding", [-3024, -1500])
def test_padding_hides_no_missing_or_doubled_intercept(real_data, tmp_path, padding):
    plane = sitk.GetArrayFromImage(ct_files.real_scan(real_data)[:, :, 60]).T[..., None]
    plane[np.hypot(*np.indices(plane.shape)[:2] - 255.5) > 250] = padding
    assert is_ct_file(save(tmp_path / "ct.nii", plane))
    for shift in (1024, -1024):
        path = save(tmp_path / "ct.nii", plane + shift)
        assert "not in Hounsfield units" in check(path).errors[0]
    assert not is_ct_file(save(tmp_path / "lungs.nii", (plane < -500).astype(np.uint8)))
