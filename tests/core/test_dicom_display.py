"""The tags that change how a film is shown."""

import numpy as np
import pydicom
import pytest

from xcaps_keras.core.dicom_files import TagError
from xcaps_keras.core.dicom_pixels import display_notes, displayed_values

FILM = np.random.default_rng(0).integers(100, 900, (20, 30)).astype(np.uint16)
ROW, COLUMN = np.indices(FILM.shape) + 1
BOX = {
    "ShutterLeftVerticalEdge": 3,
    "ShutterRightVerticalEdge": 25,
    "ShutterUpperHorizontalEdge": 5,
    "ShutterLowerHorizontalEdge": 18,
}
IN_BOX = (COLUMN >= 3) & (COLUMN <= 25) & (ROW >= 5) & (ROW <= 18)
DISC = {"CenterOfCircularShutter": [9, 14], "RadiusOfCircularShutter": 8}
IN_DISC = (ROW - 9) ** 2 + (COLUMN - 14) ** 2 <= 64


def film(pixels=FILM, photometric="MONOCHROME2", **tags):
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(pixels, photometric, 16)
    dataset.update(tags)
    return dataset


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(("shade", "extreme"), [(None, np.min), (0, np.min), (65535, np.max)])
@pytest.mark.parametrize(
    ("shape", "tags", "is_open"),
    [
        ("RECTANGULAR", BOX, IN_BOX),
        ("CIRCULAR", DISC, IN_DISC),
        (["RECTANGULAR", "CIRCULAR"], BOX | DISC, IN_BOX & IN_DISC),
        ("POLYGONAL", {"VerticesOfThePolygonalShutter": [5, 3, 5, 25, 18, 25, 18, 3]}, IN_BOX),
        ("BITMAP", {"ShutterOverlayGroup": 0x6000}, IN_DISC),
    ],
)
def test_a_shutter_hides_what_lies_outside_it(shape, tags, is_open, shade, extreme, photometric):
    glaring = np.where(is_open, FILM, 60_000).astype(np.uint16)
    dataset = film(glaring, photometric, ShutterShape=shape, ShutterPresentationValue=shade, **tags)
    overlay = {0x10: ("US", 20), 0x11: ("US", 30), 0x100: ("US", 1), 0x102: ("US", 0)}
    overlay[0x3000] = "OW", pydicom.pixels.pack_bits((~IN_DISC).astype(np.uint8))
    for element, value in overlay.items():
        dataset.add_new((0x6000, element), *value)
    plain = displayed_values(film(FILM, photometric))
    expected = np.where(is_open, plain, extreme(plain[is_open]))
    np.testing.assert_array_equal(displayed_values(dataset), expected)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ShutterShape": "RECTANGULAR"}, "no ShutterLeftVerticalEdge"),
        ({"ShutterShape": "STAR"}, "ShutterShape"),
        ({"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [1, 2]}, "three or more"),
        ({"ShutterShape": "BITMAP"}, "ShutterOverlayGroup"),
        ({"ShutterShape": "RECTANGULAR", **dict.fromkeys(BOX, 0)}, "covers the whole"),
    ],
)
def test_a_shutter_that_cannot_be_applied_is_named(tags, cause):
    with pytest.raises(TagError, match=cause):
        displayed_values(film(**tags))


def test_a_presentation_table_is_applied():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "OW", np.arange(255, -1, -1, dtype="<u2").tobytes())
    expected = (FILM.max() - FILM) / np.ptp(FILM) * 255
    shown = displayed_values(film(PresentationLUTSequence=[table]))
    np.testing.assert_allclose(shown, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("keyword", "usual", "odd"),
    [
        ("PresentationIntentType", "FOR PRESENTATION", "FOR PROCESSING"),
        ("PixelAspectRatio", [1, 1], [4, 3]),
        ("ImagerPixelSpacing", [0.139, 0.14], [0.1, 0.2]),
        ("ImageRotation", 0, 90),
        ("ImageHorizontalFlip", "N", "Y"),
        ("PatientOrientation", ["L", "F"], ["R", "F"]),
        ("PatientOrientation", ["A", "F"], ["L", "H"]),
    ],
)
def test_a_tag_that_is_not_applied_is_named(keyword, usual, odd):
    assert display_notes(film(**{keyword: usual})) == []
    [note] = display_notes(film(**{keyword: odd}))
    assert keyword in note
