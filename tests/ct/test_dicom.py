"""CT in DICOM as scanners, old archives and converters write it."""

import copy
import io
import shutil
import subprocess
import sys

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.dataelem import RawDataElement

from tests.ct_files import write_dicom
from xcaps_keras import InputError, check
from xcaps_keras.ct.candidates import ScanFolder
from xcaps_keras.ct.scans import read_scan

VOXELS = np.random.default_rng(0).integers(-1000, 400, (8, 10, 12)).astype(np.int16)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    image = sitk.GetImageFromArray(VOXELS)
    image.SetSpacing((0.75, 0.5, 2.5))
    image.SetOrigin((-10.5, 20.25, -100))
    return [file.read_bytes() for file in write_dicom(image, tmp_path_factory.mktemp("ct"))]


@pytest.fixture
def slices(originals):
    slices = [pydicom.dcmread(io.BytesIO(content)) for content in originals]
    for number, one in enumerate(slices, start=1):
        one.InstanceNumber, one.SeriesNumber = number, 3
    return slices


def saved(slices, folder, **options):
    for number, one in enumerate(slices):
        one.save_as(folder / f"IM{number:03}", **options)
    return folder


def voxels_of(scan):
    return np.stack([scan.read_slice(index) for index in range(len(scan.origins))])


def assert_clean(path, expected=VOXELS):
    scan = read_scan(path)
    np.testing.assert_array_equal(voxels_of(scan), expected)
    np.testing.assert_allclose(scan.point_of_stored((2, 2, 2)), (-9, 21.25, -95))
    assert (scan.notes, check(path).errors) == ((), [])


def set_text(dataset, keyword, text):
    tag, value = pydicom.tag.Tag(keyword), text.encode() + b" " * (len(text) % 2)
    dataset[tag] = RawDataElement(tag, "DS", len(value), value, 0, False, True)


def second_pass(slices, shift_mm, **values):
    others = copy.deepcopy(slices)
    for one in others:
        one.ImagePositionPatient[2] += shift_mm
        one.RescaleIntercept += 7
        one.SOPInstanceUID = pydicom.uid.generate_uid()
        one.update({key: value(one) if callable(value) else value for key, value in values.items()})
    return others


@pytest.mark.parametrize("shift_mm", [0, 1.25])
@pytest.mark.parametrize(
    "marks",
    [
        {"AcquisitionNumber": 2, "InstanceNumber": lambda one: one.InstanceNumber + 100},
        {"AcquisitionTime": "101500"},
        {"InstanceNumber": lambda one: one.InstanceNumber + 8},
        {"InstanceNumber": lambda one: 17 - one.InstanceNumber},
        {},
    ],
    ids=["acquisition", "time", "counted on", "there and back", "counted again"],
)
def test_two_passes_are_never_mixed_and_each_can_be_chosen(slices, tmp_path, shift_mm, marks):
    saved(slices + second_pass(slices, shift_mm, **marks), tmp_path)
    first, second = read_scan(tmp_path), read_scan(tmp_path, "3:2")
    np.testing.assert_array_equal(voxels_of(first), VOXELS)
    np.testing.assert_array_equal(voxels_of(second), VOXELS + 7)
    [note] = first.notes
    assert "2 passes" in note and "Pass 1 is read" in note and "--series 3:2" in note
    assert any(note in line for line in check(tmp_path).notes)
    in_table = ScanFolder(tmp_path).read(f"{first.series.uid}:2")
    np.testing.assert_array_equal(voxels_of(in_table), VOXELS + 7)
    with pytest.raises(InputError, match="has no pass 3"):
        read_scan(tmp_path, "3:3")


@pytest.mark.parametrize("slab", [1, 2, 4])
def test_slabs_that_follow_one_another_are_one_pass(slices, tmp_path, slab):
    for index, one in enumerate(slices):
        one.AcquisitionNumber, one.InstanceNumber = index // slab, index % slab
    assert_clean(saved(slices + slices[:2], tmp_path))  # and a file copied twice is one slice


def test_a_slab_that_overlaps_a_little_extends_the_scan(slices, tmp_path):
    upper = second_pass(slices[:5], 16.25, AcquisitionNumber=2)
    scan = read_scan(saved(slices + upper, tmp_path))
    np.testing.assert_array_equal(voxels_of(scan), [*VOXELS, *VOXELS[1:5] + 7])
    assert scan.notes[0].startswith("1 of the slices repeat a position")


@pytest.mark.parametrize("implicit", [True, False])
@pytest.mark.parametrize("has_meta", [True, False])
def test_files_without_a_preamble(slices, tmp_path, implicit, has_meta):
    for one in slices:
        one.preamble, one.SpacingBetweenSlices = None, 0
        if not has_meta:
            one.file_meta = pydicom.dataset.FileMetaDataset()
        elif implicit:
            one.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    assert_clean(saved(slices, tmp_path, implicit_vr=implicit, little_endian=True))


def test_decimal_commas_are_decimal_points(slices, tmp_path):
    for one in slices:
        one.PixelData = (one.pixel_array * 2).tobytes()
        for keyword in ("PixelSpacing", "ImagePositionPatient", "ImageOrientationPatient"):
            set_text(one, keyword, "\\".join(map(str, one[keyword].value)).replace(".", ","))
        set_text(one, "RescaleSlope", "0,5")
        set_text(one, "RescaleIntercept", "-1024,0")
    assert_clean(saved(slices, tmp_path))


@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        ("PixelSpacing", "0.5,0.75"),
        ("PixelSpacing", "0\\0"),
        ("RescaleSlope", "one"),
        ("RescaleType", "MGML"),
    ],
)
def test_an_unusable_tag_is_named(slices, tmp_path, keyword, text):
    for one in slices:
        set_text(one, keyword, text)
    with pytest.raises(InputError, match=keyword):
        read_scan(saved(slices, tmp_path))
    assert keyword in check(tmp_path).errors[0]


@pytest.mark.parametrize(
    ("stored", "bits", "tags"),
    [
        (4095, 12, [("PixelPaddingValue", "US", 4095)]),
        (63536, 16, [("PixelPaddingValue", "US", 63536)]),
        (63536, 12, [("PixelPaddingValue", "SS", -2000)]),
        (63536, 16, []),
        (4050, 16, [("PixelPaddingValue", "US", 4095), ("PixelPaddingRangeLimit", "US", 4000)]),
    ],
)
def test_unsigned_padding_is_air(slices, tmp_path, stored, bits, tags):
    expected = VOXELS.copy()
    expected[:, :3, :3], expected[:, 5, 5] = -1024, 2096 - 1024  # 63536 cut to 12 bits
    for one, plane in zip(slices, expected, strict=True):
        one.PixelRepresentation, one.BitsStored, one.HighBit = 0, bits, bits - 1
        one.PixelData = np.where(plane == -1024, stored, plane + 1024.0).astype("u2").tobytes()
        for tag in tags:
            one.add_new(*tag)
    assert_clean(saved(slices, tmp_path), expected)


def test_a_padding_value_that_is_also_water_cuts_no_holes(slices, tmp_path):
    expected = VOXELS.copy()
    expected[:, 5, 5] = 0
    for one, plane in zip(slices, expected, strict=True):
        plane[:, 0] = 0
        one.PixelData, one.RescaleIntercept = plane.tobytes(), 0
        one.add_new("PixelPaddingValue", "SS", 0)
    expected[:, :, 0] = -1024
    assert_clean(saved(slices, tmp_path), expected)


def test_how_a_ct_is_displayed_leaves_its_units_alone(slices, tmp_path):
    for one in slices:
        one.PhotometricInterpretation, one.PresentationLUTShape = "MONOCHROME1", "INVERSE"
        one.WindowCenter, one.WindowWidth = 40, 400
    assert_clean(saved(slices, tmp_path))


@pytest.mark.skipif(not shutil.which("dcmcjpeg"), reason="needs DCMTK's dcmcjpeg")
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("options", [["+e1"], ["+el", "+sv", "6"]])
def test_lossless_jpeg(slices, tmp_path, options, signed):
    for one, plane in zip(slices, VOXELS, strict=True) if signed else ():
        one.PixelData, one.RescaleIntercept = plane.tobytes(), 0
    for file in saved(slices, tmp_path).iterdir():
        subprocess.run(["dcmcjpeg", *options, file, file], check=True, capture_output=True)
    assert "JPEG Lossless" in pydicom.dcmread(file).file_meta.TransferSyntaxUID.name
    assert_clean(tmp_path)


def packed(slices, folder, syntax, encode):
    for number, one in enumerate(slices):
        frame = bytes(encode(one.pixel_array))
        one.file_meta.TransferSyntaxUID = syntax
        one.add_new("PixelData", "OB", pydicom.encaps.encapsulate([frame]))
        one["PixelData"].is_undefined_length = True
        options = {"implicit_vr": False, "little_endian": True, "force_encoding": True}
        pydicom.dcmwrite(folder / f"IM{number}", one, **options)
    return folder


def test_high_throughput_jpeg_2000(slices, tmp_path):
    def encode(plane):
        return imagecodecs.htj2k_encode(plane, reversible=True, resolutions=1)

    if not hasattr(imagecodecs, "htj2k_encode"):
        pytest.skip("this imagecodecs decodes HTJ2K, but can't write it")
    assert_clean(packed(slices, tmp_path, pydicom.uid.HTJ2KLossless, encode))


def test_jpeg_ls(slices, tmp_path):
    for one in slices:
        one.PixelRepresentation = 0
        one.compress(pydicom.uid.JPEGLSLossless)
    assert_clean(saved(slices, tmp_path))


def twelve_bit_jpeg(plane):
    return imagecodecs.jpeg8_encode(plane.astype(np.uint16), 100, bitspersample=12)


def test_twelve_bit_jpeg(slices, tmp_path):
    scan = read_scan(packed(slices, tmp_path, pydicom.uid.JPEGExtended12Bit, twelve_bit_jpeg))
    np.testing.assert_allclose(voxels_of(scan), VOXELS, atol=2)


@pytest.mark.parametrize(
    ("syntax", "encode", "cause"),
    [
        (pydicom.uid.MPEG2MPML, bytes, "no decoder for its transfer syntax, MPEG2"),
        ("1.2.840.113619.5.99", bytes, "transfer syntax, 1.2.840.113619.5.99"),
        (pydicom.uid.JPEGExtended12Bit, lambda plane: twelve_bit_jpeg(plane)[:-40], "cut short"),
        (pydicom.uid.JPEGExtended12Bit, lambda plane: twelve_bit_jpeg(plane[1:]), "Rows and Col"),
        (pydicom.uid.JPEGExtended12Bit, lambda p: twelve_bit_jpeg(np.tile(p, 9)), "can't be decod"),
    ],
)
def test_pixels_that_cannot_be_decoded_name_their_cause(slices, tmp_path, syntax, encode, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(packed(slices, tmp_path, syntax, encode))


def test_more_pixels_than_the_header_describes_are_refused(slices, tmp_path):
    for one in slices:
        one.PixelData += bytes(24)
    assert_clean(saved(slices, tmp_path))  # blank padding
    for one in slices:
        one.Columns -= 2
    with pytest.raises(InputError, match="PixelData is longer"):
        read_scan(saved(slices, tmp_path))


@pytest.mark.parametrize("shift", [4, 0], ids=["as stated", "misstated"])
def test_values_in_the_high_bits(slices, tmp_path, shift):
    for one in slices:
        one.PixelData = (one.pixel_array << shift).tobytes()
        one.BitsStored, one.HighBit = 12, 15
    assert_clean(saved(slices, tmp_path))


def test_reading_leaves_the_callers_warnings_and_logging_alone():
    program = (
        "import logging, warnings, numpy; before = list(warnings.filters);"
        "import xcaps_keras.ct.scans;"
        "assert warnings.filters == before and logging.getLogger('pydicom').propagate"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def group(**sequences):
    holder = pydicom.Dataset()
    for keyword, values in sequences.items():
        item = pydicom.Dataset()
        item.update(values)
        setattr(holder, keyword, [item])
    return holder


@pytest.mark.parametrize("compressed", [False, True])
def test_enhanced_multi_frame_ct_as_a_file_or_in_a_folder(slices, tmp_path, compressed):
    order = [3, 1, 0, 2, 7, 6, 5, 4]
    enhanced = pydicom.Dataset()
    enhanced.SOPClassUID, enhanced.Modality = pydicom.uid.EnhancedCTImageStorage, "CT"
    enhanced.SeriesInstanceUID = "1.2.3"
    enhanced.SharedFunctionalGroupsSequence = [
        group(
            PixelMeasuresSequence={"PixelSpacing": [0.5, 0.75]},
            PlaneOrientationSequence={"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
        )
    ]
    enhanced.PerFrameFunctionalGroupsSequence = [
        group(
            PlanePositionSequence={"ImagePositionPatient": slices[k].ImagePositionPatient},
            PixelValueTransformationSequence={"RescaleSlope": 1, "RescaleIntercept": -1024 - k},
        )
        for k in order
    ]
    frames = np.array([VOXELS[k] + 1024 + k for k in order], np.uint16)
    enhanced.set_pixel_data(frames, "MONOCHROME2", 16)
    if compressed:
        enhanced.compress(pydicom.uid.RLELossless)
    saved([enhanced], tmp_path, enforce_file_format=True)
    assert_clean(tmp_path)
    assert_clean(tmp_path / "IM000")


def test_a_zip_and_a_single_slice_say_what_to_give(slices, tmp_path):
    (folder := tmp_path / "ct").mkdir()
    archive = shutil.make_archive(tmp_path / "download" / "ct", "zip", saved(slices, folder))
    for read in (read_scan, check):
        for path in (archive, tmp_path / "download"):
            with pytest.raises(InputError, match=r"ct\.zip is an archive: unpack it"):
                read(path)
    with pytest.raises(InputError, match="is one slice"):
        read_scan(folder / "IM000")
    assert "is one slice" in check(folder / "IM000").errors[0]


def test_a_dicom_folder_loads_no_other_formats_library(slices, tmp_path):
    program = (
        "import sys; from xcaps_keras.ct.scans import read_scan; read_scan(sys.argv[1]);"
        "print(*{'SimpleITK', 'nibabel', 'pandas', 'scipy', 'openpyxl'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, saved(slices, tmp_path)]
    assert subprocess.run(command, capture_output=True, check=True).stdout.strip() == b""
