import io
import struct

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.uid import JPEG2000Lossless, RLELossless

from xcaps_keras import InputError
from xcaps_keras.radiographs.data.images import is_image, read_header, read_radiograph
from xcaps_keras.sources import open_radiographs

NAME = "stage_2_train_images/0004cfab-14fd-4e49-80ba-63a80b6bddd6"


@pytest.fixture(scope="module")
def original(real_data):
    return real_data / "rsna-dicom" / f"{NAME}.dcm"


@pytest.fixture(scope="module")
def grey(original):
    """A radiograph that isn't square, and spans 0..255 exactly."""
    pixels = read_radiograph(original)[::4, 112:912:4]
    return np.round((pixels - pixels.min()) * 255 / np.ptp(pixels)).astype(np.uint8)


def dicom_of(original, pixels, bits, photometric="MONOCHROME2"):
    dataset = pydicom.dcmread(original, stop_before_pixels=True)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(pixels, photometric, bits)
    return dataset


def test_a_jpeg_dicom_and_its_converted_copy_agree(real_data, original):
    pixels = read_radiograph(original)
    assert (pixels.shape, pixels.dtype) == ((1024, 1024), np.float32)
    smaller = np.asarray(Image.fromarray(pixels).resize((448, 448)))
    converted = read_radiograph(real_data / "rsna-448" / f"{NAME}.jpg")
    assert np.abs(smaller - converted).mean() < 2
    assert read_header(original).view == "PA"


@pytest.mark.parametrize("syntax", ["raw", "RLE", "JPEG 2000"])
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_every_dicom_form_gives_the_same_pixels(
    original, grey, tmp_path, bits, photometric, syntax
):
    top = 2**bits - 1
    stored = np.round(grey * (top / 255)).astype(np.uint8 if bits == 8 else np.uint16)
    stored = top - stored if photometric == "MONOCHROME1" else stored
    dataset = dicom_of(original, stored, bits, photometric)
    if syntax == "RLE":
        dataset.compress(RLELossless)
    elif syntax == "JPEG 2000":
        Image.fromarray(stored).save(stream := io.BytesIO(), "JPEG2000", no_jp2=True)
        dataset.PixelData = encapsulate([stream.getvalue()])
        dataset["PixelData"].VR = "OB"
        dataset.file_meta.TransferSyntaxUID = JPEG2000Lossless
    dataset.save_as(path := tmp_path / "IM0001")
    assert is_image(path)
    np.testing.assert_allclose(read_radiograph(path), grey, atol=0.1)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.PNG"),
        ("RGB", "a.png"),
        ("RGBA", "a.png"),
        ("LA", "a.png"),
        ("P", "a.png"),
        ("I;16", "a.png"),
        ("I;16", "a.TIF"),
        ("RGB", "a.bmp"),
    ],
)
def test_every_picture_form_gives_the_same_pixels(grey, tmp_path, mode, name):
    if mode == "I;16":
        picture = Image.fromarray(grey.astype(np.uint16) * 16)
    elif mode == "P":  # its indices run against its colours
        picture = Image.fromarray(255 - grey)
        picture.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    else:
        picture = Image.fromarray(grey).convert(mode)
    picture.save(path := tmp_path / name)
    assert is_image(path)
    np.testing.assert_allclose(read_radiograph(path), grey, atol=1e-3)


def test_a_uniform_image_is_black_and_finite(tmp_path):
    Image.new("L", (8, 6), 90).save(path := tmp_path / "flat.png")
    np.testing.assert_array_equal(read_radiograph(path), np.zeros((6, 8)))


@pytest.mark.parametrize("share", [0, 0.005, 0.5])
@pytest.mark.parametrize("form", ["jpg", "jpeg-dicom", "raw-dicom"])
def test_a_file_cut_short_is_refused_in_one_message(
    real_data, original, grey, tmp_path, capfd, form, share
):
    whole = real_data / "rsna-448" / f"{NAME}.jpg" if form == "jpg" else original
    if form == "raw-dicom":
        dicom_of(original, grey, 8).save_as(whole := tmp_path / "whole.dcm")
    content = whole.read_bytes()
    (path := tmp_path / f"cut{whole.suffix}").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match=f"{path.name} can't be decoded"):
        read_radiograph(path)
    assert capfd.readouterr().err == ""


def test_ct_and_several_frames_are_refused(original, grey, tmp_path):
    dataset = dicom_of(original, grey, 8)
    dataset.Modality = "CT"
    dataset.save_as(tmp_path / "ct.dcm")
    with pytest.raises(InputError, match="CT image, not a radiograph"):
        read_radiograph(tmp_path / "ct.dcm")
    picture = Image.fromarray(grey)
    picture.save(tmp_path / "stack.tif", save_all=True, append_images=[picture])
    with pytest.raises(InputError, match="2 frames"):
        read_radiograph(tmp_path / "stack.tif")


def lookup_table(first, entries, bits):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW", np.asarray(entries, "<u2").tobytes())
    return [item]


def read_as_dicom(original, folder, stored, photometric="MONOCHROME2", **tags):
    dataset = dicom_of(original, stored, 16, photometric)
    dataset.update(tags)
    pydicom.filewriter.correct_ambiguous_vr(dataset, True)
    dataset.save_as(folder / "chest.dcm")
    return read_radiograph(folder / "chest.dcm")


@pytest.mark.parametrize(
    ("photometric", "shape", "is_inverted"),
    [
        ("MONOCHROME2", "INVERSE", True),
        ("MONOCHROME1", "INVERSE", True),
        ("MONOCHROME2", "IDENTITY", False),
    ],
)
@pytest.mark.parametrize("kind", [np.int16, np.uint16])
def test_the_presentation_shape_inverts_once_and_padding_is_black(
    original, grey, tmp_path, photometric, shape, is_inverted, kind
):
    stored = (255 - grey if is_inverted else grey).astype(kind) + 1000
    padding = -2000 if kind is np.int16 else 4095
    stored = np.pad(stored, 9, constant_values=padding)
    tags = {"PresentationLUTShape": shape, "PixelPaddingValue": padding}
    pixels = read_as_dicom(original, tmp_path, stored, photometric, **tags)
    np.testing.assert_allclose(pixels, np.pad(grey, 9), atol=1e-3)


@pytest.mark.parametrize("sequence", ["ModalityLUTSequence", "VOILUTSequence"])
@pytest.mark.parametrize(("first", "bits"), [(0, 16), (100, 12), (-500, 8)])
def test_lookup_tables_are_applied(original, grey, tmp_path, sequence, first, bits):
    table = np.random.default_rng(0).permutation(1024) // 4
    stored = (np.argsort(table)[grey.astype(int) * 4] + first).astype(np.int16)
    pixels = read_as_dicom(
        original, tmp_path, stored, **{sequence: lookup_table(first, table, bits)}
    )
    np.testing.assert_allclose(pixels, grey, atol=1e-3)


def test_the_window_follows_the_rescale_and_an_unusable_one_is_passed_over(
    original, grey, tmp_path
):
    def read(centre, width):
        tags = {"RescaleSlope": 0.5, "RescaleIntercept": -100}
        tags |= {"WindowCenter": [centre, 7], "WindowWidth": [width, 7]}
        return read_as_dicom(original, tmp_path, grey.astype(np.uint16) * 2 + 200, **tags)

    expected = np.clip((grey - (120 - 0.5)) / (161 - 1) + 0.5, 0, 1) * 255  # PS3.3, C.11.2.1.2.1
    np.testing.assert_allclose(read(120, 161), expected, atol=0.01)
    for unusable in [(0, 0), (9000, 100)]:
        np.testing.assert_allclose(read(*unusable), grey, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "channels"), [("a.png", 3), ("a.png", 4), ("a.png", 2), ("a.tif", 3)]
)
def test_deep_colour_keeps_every_grey_level(grey, tmp_path, name, channels):
    planes = np.dstack([grey.astype(np.uint16) * 16] * channels)
    sitk.WriteImage(sitk.GetImageFromArray(planes, isVector=True), tmp_path / name)
    np.testing.assert_allclose(read_radiograph(tmp_path / name), grey, atol=1e-2)


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_a_tiff_whose_zero_is_white_has_bone_bright(grey, tmp_path, kind):
    Image.fromarray(255 - grey.astype(kind)).save(path := tmp_path / "a.tif")
    black_is_zero = struct.pack("<HHIH", 262, 3, 1, 1)
    path.write_bytes(path.read_bytes().replace(black_is_zero, struct.pack("<HHIH", 262, 3, 1, 0)))
    np.testing.assert_allclose(read_radiograph(path), grey, atol=1e-3)


@pytest.mark.parametrize(("name", "form"), [("a.jpg", "MPO"), ("a.tif", "TIFF")])
def test_a_preview_is_no_second_frame(grey, tmp_path, name, form):
    picture = Image.fromarray(grey).convert("RGB")
    options = {"quality": 98} if form == "MPO" else {}
    picture.save(tmp_path / name, form, save_all=True, append_images=[picture.reduce(4)], **options)
    assert np.abs(read_radiograph(tmp_path / name) - grey).mean() < 2


def test_a_folders_files_are_read_or_counted(original, grey, tmp_path):
    for name, form in [("a.jfif", "JPEG"), ("b", "PNG"), ("c.dcm", "PNG"), ("e.gif", "GIF")]:
        Image.fromarray(grey).save(tmp_path / name, form)
    bare = dicom_of(original, grey, 8)
    bare.preamble, bare.file_meta = None, pydicom.dataset.FileMetaDataset()
    bare.save_as(tmp_path / "d", implicit_vr=True, little_endian=True)
    table = open_radiographs(tmp_path, labelled=False)
    assert table.images.index.tolist() == list("abcd")
    assert "1 files are left out" in table.notes[0] and "e.gif" in table.notes[0]
    for path in table.images["path"]:
        assert np.abs(read_radiograph(path) - grey).mean() < 4


@pytest.mark.parametrize(
    "name, options", [("a.png", {}), ("a.tif", {"compression": "tiff_deflate"})]
)
def test_a_changed_bit_in_pixels_that_have_a_checksum_is_refused(name, options, tmp_path):
    random, file = np.random.default_rng(0), tmp_path / name
    Image.fromarray(random.binomial(255, 0.5, (64, 64)).astype(np.uint8)).save(file, **options)
    whole = file.read_bytes()
    read_radiograph(file)
    for at in random.integers(200, len(whole) - 300, 60):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(InputError, match="damaged"):
            read_radiograph(file)
