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


def test_a_blank_header_gets_a_warning(tmp_path):
    for sform in (np.eye(4), None):
        assert "looks blank" in read_scan(save(tmp_path / "ct.nii", sform=sform)).notes[0]
    assert "looks blank" in read_scan(sitk.GetImageFromArray(VOXELS.T)).notes[0]
    resampled = np.eye(4) + np.eye(4, k=3) * 40
    assert read_scan(save(tmp_path / "ct.nii", sform=resampled)).notes == ()
    (tmp_path / "readings.csv").write_text("nodule,image\nn1,blank.nii\n")
    save(tmp_path / "blank.nii", sform=np.eye(4))
    assert any("looks blank" in note and "n1" in note for note in check(tmp_path).notes)


@pytest.mark.parametrize("padding", [-3024, -1500])
def test_padding_hides_no_missing_or_doubled_intercept(real_data, tmp_path, padding):
    plane = sitk.GetArrayFromImage(ct_files.real_scan(real_data)[:, :, 60]).T[..., None]
    plane[np.hypot(*np.indices(plane.shape)[:2] - 255.5) > 250] = padding
    assert is_ct_file(save(tmp_path / "ct.nii", plane))
    for shift in (1024, -1024):
        path = save(tmp_path / "ct.nii", plane + shift)
        assert "not in Hounsfield units" in check(path).errors[0]
    assert not is_ct_file(save(tmp_path / "lungs.nii", (plane < -500).astype(np.uint8)))
