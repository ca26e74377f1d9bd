import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.radiograph_files import sample_jpegs
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.data.preparation import prepare
from xcaps_keras.radiographs.data.views import alter
from xcaps_keras.radiographs.model.serving import prepare_in_graph

PICTURE = np.random.default_rng(0).uniform(40, 200, (48, 40)).astype("float32")
widths = st.tuples(st.integers(0, 12), st.integers(0, 12))
frames = st.lists(st.tuples(widths, widths, st.integers(0, 255)), max_size=2)


def kept_box(pixels):
    _, shape, frame = prepare(np.float32(pixels), 32, True)
    return np.round(frame * np.tile(shape, 2))


@given(frames)
def test_frames_of_any_shade_and_width_come_off_exactly(frames):
    pixels, corner = PICTURE, np.zeros(2)
    for rows, columns, shade in frames:
        pixels = np.pad(pixels, (rows, columns), constant_values=shade)
        corner += rows[0], columns[0]
    assert kept_box(pixels).tolist() == [*corner, *(corner + PICTURE.shape)]


@given(frames, st.sampled_from([16, 44, 64]), st.booleans())
def test_a_saved_model_prepares_an_image_alike(frames, size, trim):
    pixels = PICTURE
    for rows, columns, shade in frames:
        pixels = np.pad(pixels, (rows, columns), constant_values=shade)
    served = prepare_in_graph(tf.constant(pixels), size, trim)
    for found, expected in zip(served, prepare(pixels, size, trim), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_an_altered_copy_is_always_the_same_and_still_the_picture(real_data):
    for file in sample_jpegs(real_data, 4):
        image = prepare(read_radiograph(file), 64, True).image[..., 0]
        copy = alter(image)
        np.testing.assert_array_equal(copy, alter(image.copy()))
        assert (copy.min(), copy.max(), copy.dtype) == (-1, 1, np.float32)
        assert 0.3 < np.corrcoef(copy.ravel(), image.ravel())[0, 1] < 0.99


@pytest.mark.parametrize(
    "pixels", [np.full((20, 30), 7), np.pad(PICTURE[:3, :3], ((9, 8), (9, 18)))]
)
def test_a_blank_image_or_a_speck_is_kept_whole(pixels):
    assert kept_box(pixels).tolist() == [0, 0, 20, 30]


@pytest.mark.parametrize("shade", [255, 128, 0])
def test_a_frame_comes_off_a_radiograph_that_was_saved_as_jpeg(real_data, shade):
    for file in sample_jpegs(real_data, 8):
        pixels = read_radiograph(file)
        framed = np.pad(pixels, 45, constant_values=shade).astype(np.uint8)
        Image.fromarray(framed).save(jpeg := io.BytesIO(), "jpeg", quality=75)
        np.testing.assert_allclose(kept_box(Image.open(jpeg)) - 45, kept_box(pixels), atol=8)
