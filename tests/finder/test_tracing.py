"""Tracing and warnings, with a stand-in network that outlines whatever is denser than lung."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import ct_files
from tests.ct_files import phantom, save
from xcaps_keras import InputError
from xcaps_keras.ct.formats.scan_masks import body_near
from xcaps_keras.ct.measures import measure
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.finder.plausibility import doubt_about, doubt_at
from xcaps_keras.finder.screening import screen
from xcaps_keras.finder.tracing import trace

LARGE, SMALL = np.array([8.0, -12.0, 5.0]), np.array([-16.0, 12.0, -10.0])
BALLS = [(LARGE, 8, 30), (SMALL, 3, 30), (LARGE + np.array([14, 0, 0]), 2, 30)]
SHIFTS = st.tuples(*[st.floats(-1, 1)] * 3).filter(lambda shift: np.linalg.norm(shift) > 0.1)


def thresholder(views):
    return 20 * (views[..., :1] - 0.5)


def scan_of(balls, *spacing):
    return read_scan(phantom(balls, *spacing))


@pytest.fixture(scope="module")
def scan():
    return scan_of(BALLS)


@given(shift=SHIFTS, ball=st.sampled_from(BALLS[:2]), reach=st.floats(0, 1))
def test_any_point_in_a_nodule_or_2_mm_off_gives_its_outline(scan, shift, ball, reach):
    centre, radius, _ = ball
    point = centre + reach * min(radius + 2, 8) * np.array(shift) / np.linalg.norm(shift)
    body = trace(thresholder, scan, point)
    np.testing.assert_allclose(scan.point_of(body.centre), centre, atol=0.81)
    volume = measure(body, scan).values["volume_mm3"]
    assert volume == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.25)


def test_a_click_in_a_small_nodule_stays_there_beside_a_large_one(scan):
    body = trace(thresholder, scan, BALLS[2][0])
    np.testing.assert_allclose(scan.point_of(body.centre), BALLS[2][0], atol=0.8)


def test_the_outline_stops_at_the_neck_between_two_nodules():
    scan = scan_of([((0, 0, 0), 5, 30), ((0, 0, 12.5), 8, 30)], (0.8, 0.8, 1.0))
    body = trace(thresholder, scan, np.array([1.0, 0, 1]))
    assert abs(scan.point_of(body.centre)[2]) < 1 and scan.heights[max(body.sections)] < 6


@settings(max_examples=8)
@given(
    spacing=st.tuples(st.floats(0.6, 1.0), st.floats(0.6, 1.0), st.floats(0.5, 5.0)),
    orientation=st.sampled_from(ct_files.ORIENTATIONS),
)
def test_any_spacing_and_orientation_gives_the_same_nodule(spacing, orientation):
    scan = read_scan(sitk.DICOMOrient(phantom(BALLS[:1], spacing), orientation))
    body = trace(thresholder, scan, LARGE + np.array([2, -1, 2]))
    assert (np.abs(scan.point_of(body.centre) - LARGE) <= np.maximum(spacing, 1)).all()
    assert measure(body, scan).values["long_axis_mm"] == pytest.approx(16, abs=1.7)


def test_the_field_widens_until_a_mass_fits():
    scan = scan_of([((0, 0, 0), 30, 30)], (1, 1, 3))
    body = trace(thresholder, scan, np.array([2.0, 3, -4]))
    assert measure(body, scan).values["long_axis_mm"] == pytest.approx(60, rel=0.05)


@pytest.mark.parametrize("gap", [0.7, 2.5, 5.0])
@pytest.mark.parametrize(
    "steps, is_vessel",
    [([0], False), (range(-30, 30), True), (range(30), False)],
    ids=["ball", "tube", "ball at a tube's end"],
)
def test_a_vessel_shows_by_running_on(gap, steps, is_vessel):
    radius = 2.5 if is_vessel else 1.0
    balls = [((0, 0, 0), 2.5, 30), *(((0.3 * step, 0, step), radius, 30) for step in steps)]
    scan = read_scan(phantom(balls, (0.8, 0.8, gap)))
    voxel = scan.voxel_at(np.zeros(3))
    pixels = np.argwhere(scan.read_slice(voxel.slice) > 0)
    screening = screen(lambda views: np.full((len(views), 1), 3.0), scan, voxel, pixels)
    assert (screening.p_nodule < 0.5) == is_vessel


@pytest.mark.parametrize(
    "balls, cause",
    [
        ([], "outlined in lung"),
        ([((0, 0, 0), 55, -1000)], "outlined in air"),
        ([((0, 0, 0), 55, 40)], "soft tissue"),
        ([((0, 0, 0), 55, 700)], "bone"),
        ([((0, 0, 0), 55, -1000), ((0, 0, 0), 6, 40)], "open air"),
        ([((14, 0, 0), 4, 30)], "outlined in lung"),
        ([((100, 0, 0), 101, 40)], "doesn't bulge"),
    ],
)
def test_no_nodule_is_a_doubt_that_says_what_is_there(balls, cause):
    scan = scan_of(balls, (1, 1, 5))
    body = trace(thresholder, scan, np.zeros(3))
    voxel = body.centre if body else scan.voxel_at(np.zeros(3))
    assert cause in doubt_at(scan, voxel, body and body.sections[voxel.slice])


def test_a_nodule_on_the_chest_wall_is_no_doubt():
    patch = np.where(np.arange(40) < 20, -850, 40) * np.ones((40, 1))
    nodule = (np.hypot(*(np.indices((40, 40)) - 20)) < 6) & (patch < 0)
    assert doubt_about(np.where(nodule, 40, patch), nodule, 1.0) is None


@pytest.mark.parametrize("part", [np.s_[:], np.s_[40:, 10:60, 20:]], ids=["whole", "cropped"])
def test_a_mask_is_placed_by_position_and_only_its_nearest_object_counts(scan, tmp_path, part):
    mask = save(phantom(BALLS)[part] > 0, tmp_path / "mask.nrrd", "RAI")
    measured = measure(body_near(mask, scan, LARGE + 3), scan).values
    assert measured["volume_mm3"] == pytest.approx(4 / 3 * np.pi * 8**3, rel=0.03)
    assert measured["mean_hu"] == 30
    with pytest.raises(InputError, match="marks nothing within 5 mm"):
        body_near(mask, scan, np.array([-30.0, -30.0, 30.0]))
