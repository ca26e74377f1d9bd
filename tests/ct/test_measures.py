import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ct_files import phantom, save
from xcaps_keras.ct.body import Body
from xcaps_keras.ct.measures import long_axis, measure, short_axis, width_mm
from xcaps_keras.ct.scans import Voxel, read_scan
from xcaps_keras.finder.views import View

SPACINGS = st.tuples(st.floats(0.5, 0.9), st.floats(0.5, 0.9))


@given(seed=st.integers(0, 999), mm=st.floats(0.5, 0.9))
def test_the_long_axis_is_the_farthest_pair_of_pixels_edge_to_edge(seed, mm):
    pixels = np.argwhere(np.random.default_rng(seed).uniform(size=(9, 7)) < 0.3)
    farthest = max(np.linalg.norm(one - other) for one in pixels for other in pixels)
    assert width_mm(pixels, (mm, mm)) == pytest.approx((farthest + 1) * mm)


@given(angle=st.floats(0, np.pi), spacing=SPACINGS)
def test_an_ellipse_gives_its_two_axes(angle, spacing):
    rows, columns = ((np.indices((81, 81)).T - 40) * spacing).T
    along, across = (
        rows * np.cos(angle) + columns * np.sin(angle),
        columns * np.cos(angle) - rows * np.sin(angle),
    )
    pixels = np.argwhere(np.hypot(along / 15, across / 6) <= 1)
    long = long_axis(pixels, spacing)
    lengths = [
        np.linalg.norm(ends[1] - ends[0]) for ends in (long, short_axis(pixels, spacing, long))
    ]
    assert lengths == pytest.approx([30, 12], abs=1)


def test_a_ball_gives_its_volume_and_density_and_one_slice_no_volume(tmp_path):
    image = phantom([((0, 0, 0.5), 10, 55)], (0.7, 0.8, 2.0))
    scan = read_scan(save(image, tmp_path / "ct.nii"))
    inside = np.array([scan.read_slice(at) > 0 for at in range(len(scan.origins))])
    measured = measure(Body(Voxel(0, 0, 0), inside), scan)
    assert measured.values["volume_mm3"] == pytest.approx(4 / 3 * np.pi * 1000, rel=0.02)
    assert measured.values["mean_hu"] == 55
    np.testing.assert_allclose(np.linalg.norm(measured.long_axis, axis=1), 10, atol=0.6)

    flat = read_scan(save(image[:, :, 20:21], tmp_path / "slice.nii"))
    values = measure(Body(Voxel(0, 0, 0), inside[20:21]), flat).values
    assert values["volume_mm3"] is None and values["long_axis_mm"] == pytest.approx(20, abs=1)


@given(spacing=SPACINGS, row=st.integers(0, 59), column=st.integers(0, 59))
def test_what_a_view_cuts_is_pasted_back_in_its_place(spacing, row, column):
    ramp = np.add.outer(np.arange(60.0), 2 * np.arange(60.0))
    view = View((row, column), spacing, 20.0)
    pasted, corner = view.paste(view.cut(ramp), ramp.shape)
    true = ramp[corner[0] :, corner[1] :][: pasted.shape[0], : pasted.shape[1]]
    assert np.median(np.abs(pasted - true)) < 1e-3
