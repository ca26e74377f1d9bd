import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

from xcaps_keras.ops.attention import crop, enclosing_boxes, gliding_boxes, paste, scale_maps
from xcaps_keras.ops.regions import find_regions, finish_maps
from xcaps_keras.radiographs.train.box_supervision import box_loss
from xcaps_keras.radiographs.train.peekaboo import choose_maps, hide_and_seek

RANDOM = np.random.default_rng(0)


def test_regions_equal_scipys_connected_components():
    maps = finish_maps(np.random.default_rng(1).random((12, 20, 20), "float32"), 0.05).numpy()
    boxes, peaks, strengths = (part.numpy() for part in find_regions(tf.constant(maps), 0.7, 6))
    counts = set()
    for index, heat in enumerate(maps):
        labels, count = ndimage.label(heat >= 0.7, np.ones((3, 3)))
        counts.add(count)
        spans = ndimage.find_objects(labels)
        tops = ndimage.maximum_position(heat, labels, range(1, count + 1))
        for rank, top in enumerate(sorted(tops, key=lambda top: -heat[top])[:6]):
            rows, columns = spans[labels[top] - 1]
            expected = [rows.start, columns.start, rows.stop, columns.stop]
            np.testing.assert_allclose(boxes[index, rank] * 20, expected, atol=1e-4)
            np.testing.assert_allclose(peaks[index, rank] * 20 - 0.5, top, atol=1e-4)
            assert strengths[index, rank] == heat[top]
        assert not any(part[index, count:].any() for part in (boxes, peaks, strengths))
    assert min(counts) < 6 < max(counts)


@pytest.mark.parametrize("level", [0.0, 0.003, -7.0])
def test_a_flat_map_gives_the_whole_image(level):
    boxes, peaks, strengths = find_regions(finish_maps(tf.fill((1, 9, 9), level), 0.1), 0.5, 2)
    np.testing.assert_array_equal(boxes[0], [[0, 0, 1, 1], [0, 0, 0, 0]])
    np.testing.assert_array_equal(peaks[0, 0], [0.5, 0.5])
    np.testing.assert_array_equal(strengths[0], [1, 0])


def test_a_crop_is_the_resized_box_around_the_mask():
    images = RANDOM.random((1, 8, 8, 2), "float32")
    masks = np.zeros((1, 4, 4), bool)
    masks[0, 1, 3] = masks[0, 2, 2] = True
    boxes = enclosing_boxes(masks)
    np.testing.assert_array_equal(boxes, [[0.25, 0.5, 0.75, 1]])
    np.testing.assert_allclose(crop(images, boxes, 4), images[:, 2:6, 4:], atol=1e-6)
    # The rim differs, since a crop may look just past its box.
    larger = tf.image.resize(images[:, 2:6, 4:], (8, 8))[:, 1:-1, 1:-1]
    np.testing.assert_allclose(crop(images, boxes, 8)[:, 1:-1, 1:-1], larger, atol=1e-6)


def test_a_pasted_map_lies_in_its_box():
    maps = RANDOM.random((1, 4, 4), "float32")
    expected = np.zeros((1, 8, 8))
    expected[:, 1:5, 4:] = maps
    pasted = paste(tf.constant(maps), tf.constant([[0.125, 0.5, 0.625, 1]]), 8)
    np.testing.assert_allclose(pasted, expected, atol=1e-6)


def test_peekaboo_follows_a_positive_finding_or_else_any():
    maps = RANDOM.random((2, 2, 3, 4, 4), "float32")
    positive = np.float32([[1, 0, 1], [0, 0, 0]])
    head_draws = np.float32([[0.1, 0.9], [0.8, 0.2]])
    finding_draws = np.float32([[0.1, 0.9, 0.2]] * 2)
    chosen = choose_maps(tf.constant(maps), positive, head_draws, finding_draws)
    np.testing.assert_allclose(chosen, scale_maps(np.stack([maps[0, 1, 2], maps[1, 0, 1]])))


def test_hide_and_seek_blanks_whole_cells():
    draws = np.ones((1, 16), "float32")
    draws[0, 6] = 0.2
    expected = np.ones((1, 8, 8, 1))
    expected[0, 2:4, 4:6] = 0
    np.testing.assert_array_equal(hide_and_seek(tf.ones((1, 8, 8, 1)), draws, 0.5), expected)


def test_the_box_loss_is_zero_on_the_box_and_without_one():
    cover = np.zeros((3, 2, 2, 1), "float32")
    cover[:2, 0, 1] = 1
    maps = np.ones((3, 1, 2, 2), "float32")
    maps[0, 0] = cover[0, ..., 0]
    np.testing.assert_allclose(box_loss(cover, maps), [0, np.log(4), 0], atol=1e-5)


@pytest.mark.parametrize("level", [0.5, 1.0])
def test_a_crop_glides_as_a_far_cell_passes_the_level(level):
    maps = np.zeros((101, 8, 8), "float32")
    maps[:, 1:3, 1:3], maps[:, 7, 6] = 1, np.linspace(0, 1, 101)
    boxes = np.asarray(gliding_boxes(maps, level, 0.2))
    np.testing.assert_allclose(8 * boxes[[0, -1]], [[1, 1, 3, 3], [1, 1, 8, 7]], atol=1e-5)
    assert np.abs(np.diff(boxes, axis=0)).max() < 0.04
    assert np.abs(np.diff(enclosing_boxes(maps >= level), axis=0)).max() > 0.6
