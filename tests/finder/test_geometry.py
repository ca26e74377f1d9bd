"""Resampling, regions and outlines, with stand-in networks that mark whatever is dense."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import ct_files
from tests.ct_files import phantom
from xcaps_keras.ct.measures import measure
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.finder import blocks, marking, views
from xcaps_keras.finder.outlining import outline
from xcaps_keras.finder.views import NODULES

CENTRE = np.array([8.0, -12.0, 5.0])
SPACINGS = st.tuples(st.floats(0.5, 0.95), st.floats(0.5, 0.95), st.floats(0.5, 5.0))
LUNG_WINDOW = 1


def marker(planes):
    return 16 * (np.array([views.halved(plane) for plane in planes[..., LUNG_WINDOW]]) - 0.5)


def outliner(inputs):
    return 12 * (inputs[..., LUNG_WINDOW] - 0.49)


def regions_of(scan):
    block = blocks.resample(scan, *blocks.bounds_of(scan), 1.0, views.POOLED)
    logits = marking.mark(marker, block, ~marking.outputs_of(block).values)
    return list(marking.regions_in(logits, 0, NODULES))


@given(spacing=SPACINGS, tilt=st.floats(-0.3, 0.3), step=st.sampled_from([1.0, 3.0]))
def test_a_block_holds_what_the_scan_has_at_each_place(spacing, tilt, step):
    scan, slope = read_scan(phantom([], spacing)), np.array([3.0, -5.0, 7.0])
    heights = scan.heights + np.resize([0, 0.2 * spacing[2], 0], len(scan.heights))  # uneven
    origins = scan.origins[0] * (1, 1, 0) + heights[:, None] * (0, tilt, 1)
    pixels = np.moveaxis(np.indices(scan.shape), 0, -1)[..., ::-1] @ scan.axes[:, :2].T
    scan = replace(scan, origins=origins, read_slice=lambda at: (origins[at] + pixels) @ slope)
    place = blocks.place_of(CENTRE, scan)
    np.testing.assert_allclose(blocks.point_at(place, scan), CENTRE, atol=1e-9)
    block = blocks.resample(scan, place - 9, place + 9, step)
    places = block.places(np.argwhere(np.ones(block.values.shape)))
    expected = blocks.point_at(places, scan) @ slope
    np.testing.assert_allclose(block.values.ravel(), expected, atol=1.5 + step)


def test_beyond_a_scan_there_is_air_at_the_sides_and_lung_at_the_ends():
    scan = read_scan(phantom([((0, 0, 0), 60, 40)]))
    block = blocks.resample(scan, (-12, -12, 30), (40, 50, 50), 1.0)
    places = np.array([[20, 40, 40], [20, -9, 40], [-9, 40, 40]])
    assert block.at(places).tolist() == [40, -1024, -850]


def test_the_marks_are_the_mean_of_three_planes_where_they_are_asked_for():
    random = np.random.default_rng(0)
    block = blocks.Block(2 * random.integers(-500, 100, (8, 16, 24), np.int16), np.zeros(3), 1.0)
    asked = random.random((4, 8, 12)) < 0.2
    logits = marking.mark(lambda planes: marker(planes**2), block, asked)
    assert (logits.values[~asked] == marking.NOTHING).all() and logits.low.tolist() == [0.5] * 3
    for index in np.argwhere(asked):
        cube = block.values[tuple(map(slice, 2 * index, 2 * index + 2))]
        planes = [((cube.mean(axis) + 1000) / 1200) ** 2 for axis in range(3)]
        assert logits.values[tuple(index)] == pytest.approx(16 * (np.mean(planes) - 0.5), abs=1e-4)


def test_a_ball_shows_on_all_nine_planes_and_a_tube_does_not():
    def is_round(planes):
        """High where the middle is dense and a ring around it is not."""
        radii = np.linalg.norm(views.grid(planes.shape[1]), axis=-1)
        dense = planes[..., LUNG_WINDOW] > 0.5
        logits = np.where(dense[:, radii < 2].all(1) & ~dense[:, abs(radii - 12) < 1].any(1), 5, -5)
        return np.broadcast_to(logits[:, None, None], (len(planes), 28, 28))

    tube = [((step, step, 0), 3, 30) for step in range(-25, 25)]
    for balls, planes in (([((0, 0, 0), 3, 30)], 9), (tube, 7)):
        scan = read_scan(phantom(balls, (0.9, 0.9, 1)))
        block = blocks.resample(scan, *blocks.bounds_of(scan), 1.0)
        logits = marking.logits_around(is_round, block, blocks.place_of(np.zeros(3), scan), NODULES)
        assert np.sum(logits > 0) == planes


@settings(max_examples=8)
@given(spacing=SPACINGS, orientation=st.sampled_from(ct_files.ORIENTATIONS))
def test_any_spacing_and_orientation_gives_the_same_nodule(spacing, orientation):
    scan = read_scan(sitk.DICOMOrient(phantom([(CENTRE, 8, 30)], spacing), orientation))
    [region] = regions_of(scan)
    np.testing.assert_allclose(blocks.point_at(region.centre, scan), CENTRE, atol=1.2)
    measured = measure(outline(outliner, scan, region), scan).values
    assert measured["long_axis_mm"] == pytest.approx(16, abs=1.7)
    assert measured["volume_mm3"] == pytest.approx(4 / 3 * np.pi * 8**3, rel=0.1)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_each_nodule_is_one_region_even_where_two_nearly_touch(count):
    balls = [((0, 0, 0), 5, 30), ((0, 0, 13.5), 8, 30), ((-20, 12, -10), 3, 30)][:count]
    scan = read_scan(phantom(balls, (0.8, 0.8, 1.0)))
    centres = sorted(blocks.point_at(each.centre, scan).tolist()[::-1] for each in regions_of(scan))
    np.testing.assert_allclose(centres, sorted(centre[::-1] for centre, *_ in balls), atol=1)


def test_an_outline_stays_near_its_region_though_a_vessel_leads_on():
    tube = [((0, 0, step), 2, 30) for step in range(-38, 0)]
    scan = read_scan(phantom([((0, 0, 0), 4, 30), *tube]))
    region = marking.ball_at(blocks.place_of(np.zeros(3), scan), 0, NODULES)
    heights = scan.heights[list(outline(outliner, scan, region).sections)]
    assert -10 < heights.min() < -3 and 1.5 < heights.max() < 5


def test_nothing_is_outlined_in_plain_lung():
    scan = read_scan(phantom([]))
    assert outline(outliner, scan, marking.ball_at(np.full(3, 40.0), 0, NODULES)) is None
