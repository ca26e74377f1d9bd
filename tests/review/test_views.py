import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image

from tests import ct_files
from xcaps_keras.core.report.images import image_uri, windowed
from xcaps_keras.ct.body import Body
from xcaps_keras.ct.measures import Measured
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import Voxel, read_scan
from xcaps_keras.review.overview import Projection
from xcaps_keras.review.planes import densities, inside, three_planes
from xcaps_keras.review.views import border_path, nodule_views

CENTRE = np.array([3.0, -5.0, 0.0])
RADII = np.array([6.0, 9.0, 12.0])  # each its own, so that swapped axes show
EVEN = np.arange(-30, 30.5, 1.0)
UNEVEN = np.concatenate([np.arange(-30, 0, 2.0), np.arange(0, 30, 0.5)])


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    file = tmp_path_factory.mktemp("ct") / "ct.nii"
    return read_scan(ct_files.save(ct_files.phantom([((0, 0, 0), 9, 0)], (0.6, 0.9, 4)), file))


def egg(points):
    return np.where(np.linalg.norm((points - CENTRE) / RADII, axis=-1) <= 1, 0.0, -800.0)


def ramp(points):
    return points @ (3.0, 5.0, 7.0)


def scan_of(blank, density, heights, tilt=0.0):
    """`density` is a function of LPS points. `tilt` shifts each slice backward as it rises."""
    origins = np.array([(-40, -40 + tilt * z, z) for z in heights])
    within = np.moveaxis(np.indices(blank.shape)[::-1], 0, -1) @ blank.axes[:, :2].T
    axes = blank.axes.copy()
    axes[:, 2] = np.median(np.diff(origins, axis=0), axis=0) if len(heights) > 1 else (0, 0, 1)
    return replace(
        blank, origins=origins, axes=axes, read_slice=lambda k: density(origins[k] + within)
    )


def outlined(scan, long_axis=None):
    voxels = np.stack([scan.read_slice(k) for k in range(len(scan.origins))]) > -400
    low, high = np.argwhere(voxels).min(axis=0), np.argwhere(voxels).max(axis=0) + 1
    body = Body(Voxel(*low), voxels[tuple(map(slice, low, high))])
    centre = scan.point_of(scan.voxel_at(CENTRE))
    return Nodule(1, "", centre, centre, body, measured=Measured({}, long_axis))


def pixels_of(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.split(",")[1]))).convert("LA"))


@pytest.mark.parametrize("heights, tilt", [(EVEN, 0), (UNEVEN, 0), (UNEVEN, 0.3)])
def test_each_pixel_has_the_density_at_its_place(blank, heights, tilt):
    scan = scan_of(blank, ramp, heights, tilt)
    for plane in three_planes(scan, CENTRE, 40, 50):
        down, right = np.meshgrid(plane.offsets_mm, plane.offsets_mm, indexing="ij")
        points = CENTRE + down[..., None] * plane.down + right[..., None] * plane.right
        # Within 0.2 mm: Pillow's cubic is not exact on a slope.
        np.testing.assert_allclose(densities(scan, plane), ramp(points), atol=1)
        np.testing.assert_allclose(plane.place(points[7, 31]), (31.5, 7.5), atol=1e-6)


@pytest.mark.parametrize("heights, tilt", [(EVEN, 0), (UNEVEN, 0), (UNEVEN, 0.3)])
def test_the_outline_is_true_to_scale_and_lies_on_the_nodule(blank, heights, tilt):
    scan = scan_of(blank, egg, heights, tilt)
    body = outlined(scan).body
    planes = three_planes(scan, CENTRE, 40, 160)
    for plane, axes in zip(planes, ([0, 1], [0, 2], [1, 2]), strict=True):
        region, bright = inside(scan, plane, body), densities(scan, plane) > -400
        extent = (np.ptp(np.argwhere(region), axis=0)[::-1] + 1) * plane.pixel_mm
        np.testing.assert_allclose(extent, 2 * RADII[axes], atol=1.3)
        assert (region & bright).sum() / (region | bright).sum() > 0.93


def test_the_letters_say_where_each_side_points(blank):
    def beside_the_egg(points):  # to the patient's left, back and head
        return np.maximum(egg(points), np.where((points > CENTRE + 13).any(axis=-1), 100, -800))

    located = outlined(scan_of(blank, egg, EVEN))
    views = nodule_views(scan_of(blank, beside_the_egg, EVEN), located)
    assert [view.title for view in views] == ["Whole slice", "Axial", "Coronal", "Sagittal"]
    for view, usual in zip(views, ["RLAP", "RLAP", "RLSI", "APSI"], strict=True):
        grey, middle = pixels_of(view.images["lung"])[..., 0], view.pixels // 2
        edges = [grey[middle, 9], grey[middle, -9], grey[9, middle], grey[-9, middle]]
        assert "".join(view.letters[s] for s in ("left", "right", "top", "bottom")) == usual
        assert [edge > 200 for edge in edges] == [letter in "LPS" for letter in usual]


def test_the_marker_rings_the_nodule_on_the_whole_slice(blank):
    scan = scan_of(blank, egg, EVEN)
    whole = nodule_views(scan, outlined(scan))[0]
    x, y, radius = whole.ring
    bright = np.argwhere(pixels_of(whole.images["lung"])[..., 0] > 170) + 0.5
    np.testing.assert_allclose(bright.mean(axis=0), (y, x), atol=3)
    assert np.linalg.norm(bright - (y, x), axis=1).max() < radius


@pytest.mark.parametrize("rise, title", [(0, "Axial"), (-3, "Axial, 3.0 mm lower")])
def test_an_axis_is_drawn_at_its_length_on_the_slice_where_it_was_measured(blank, rise, title):
    scan = scan_of(blank, egg, EVEN)
    ends = CENTRE + np.array([[0, -8, rise], [0, 8, rise]])
    [view] = [view for view in nodule_views(scan, outlined(scan, ends)) if view.axes]
    assert view.title == title
    length = np.linalg.norm(np.subtract(*view.axes["long"])) * view.width_mm / view.pixels
    assert length == pytest.approx(16, abs=0.05)


def test_what_was_not_scanned_is_not_made_up(blank):
    heights = EVEN[(EVEN <= 10) & ((EVEN < -12) | (EVEN > -6))]
    scan = scan_of(blank, ramp, heights)
    coronal = three_planes(scan, CENTRE, 40, 40)[1]
    missing = -coronal.offsets_mm[np.isnan(densities(scan, coronal)).all(axis=1)]
    assert missing.tolist() == [*np.arange(19.5, 11, -1), *np.arange(-6.5, -12, -1)]

    shown = pixels_of(image_uri(windowed(np.array([[np.nan, -3000, -60, 3000]]), (-160, 240))))
    assert shown[0].tolist() == [[0, 0], [1, 255], [64, 255], [255, 255]]


def test_one_slice_has_no_upright_planes(blank):
    scan = scan_of(blank, egg, [0.0])
    assert [view.title for view in nodule_views(scan, outlined(scan))] == ["Whole slice", "Axial"]


def test_few_of_a_thin_scans_slices_are_read(blank):
    scan, read = scan_of(blank, egg, np.arange(-60, 60, 0.3)), set()
    counted = replace(scan, read_slice=lambda k: read.add(k) or np.zeros(scan.shape))
    nodule_views(counted, Nodule(1, "", CENTRE, CENTRE))
    assert len(read) <= 49 and np.abs(scan.heights[list(read)]).max() < 21


@given(arrays(bool, (5, 6)))
def test_the_border_encloses_exactly_the_region(region):
    crossings = np.zeros((2, 6, 7), int)
    for x, y, way, length in re.findall(r"M(\d+) (\d+)([hv])(\d+)", border_path(region)):
        for step in range(int(length)):
            if way == "h":
                crossings[0, int(y), int(x) + step] += 1
            else:
                crossings[1, int(y) + step, int(x)] += 1
    for axis in (0, 1):
        assert (crossings[axis].cumsum(axis)[:5, :6] % 2 == region).all()


def test_the_labels_of_marks_that_lie_behind_each_other_stand_apart():
    view = Projection("", ("A", "P"), None, 100, 100, [(50, 50), (51, 49), (50, 50), (10, 50)])
    first, second, third, alone = view.label_places([5] * 4, em=6)
    assert min(abs(first - second)[1], abs(first - third)[1], abs(second - third)[1]) >= 5
    assert alone[1] == first[1]
