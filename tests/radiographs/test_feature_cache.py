from types import SimpleNamespace

import numpy as np
import pytest

from xcaps_keras.core.errors import InputError
from xcaps_keras.radiographs.data.views import View
from xcaps_keras.radiographs.model import feature_cache
from xcaps_keras.radiographs.model.feature_bytes import packed, packed_size, unpacked
from xcaps_keras.radiographs.model.feature_cache import GIB, LIMIT_VARIABLE, FeatureCache
from xcaps_keras.radiographs.settings import RadiographSettings

SETTINGS = RadiographSettings(image_size=32, crop_detail=1)
FILE_BYTES = 8 * 8 * 2 + 4


@pytest.fixture
def computed(table):
    """Ask a newly opened cache for some images, and count those that reach the backbone."""

    def ask(*places, gain=1.0, trains=True):
        seen = []

        def backbone(images):
            seen.extend(images)
            return gain * images[:, ::4, ::4]

        views = [View(table.images["path"].iloc[place]) for place in places]
        cache = FeatureCache(backbone, SETTINGS)
        if trains:
            cache.make_room(1)
        found = cache.features(views)
        expected = [gain * view.load(SETTINGS)[::4, ::4] for view in views]
        np.testing.assert_allclose(found, expected, atol=1e-3)
        return len(seen) - 1  # less the probe

    return ask


@pytest.fixture
def room_for_four(monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, str(4.5 * FILE_BYTES / GIB))


@pytest.mark.parametrize(
    "damage", [lambda x: x[:50], lambda x: b"", lambda x: x[:50] + b"\xff" * 9 + x[59:]]
)
def test_a_cut_or_damaged_file_is_computed_again(damage, computed, tmp_path):
    assert [computed(0), computed(0)] == [1, 0]
    (file,) = tmp_path.glob("kept/features/*/*/*")
    file.write_bytes(damage(file.read_bytes()))
    assert [computed(0), computed(0)] == [1, 0]


def test_other_arithmetic_gets_other_features_and_rounding_does_not(computed):
    assert [computed(0, gain=gain) for gain in (1, 1 + 1e-6, 1 + 5e-4, 1)] == [1, 0, 1, 0]


def test_other_code_for_reading_images_gets_other_features(computed, monkeypatch):
    computed(0)
    monkeypatch.setattr(feature_cache, "_READERS", (*feature_cache._READERS, pytest))
    assert computed(0) == 1


@pytest.mark.usefixtures("room_for_four")
def test_the_files_that_were_used_longest_ago_make_room(computed):
    assert [computed(*places) for places in ((0, 1), (2, 3), (0, 1), (4, 5))] == [2, 2, 0, 2]
    assert [computed(0, 1, 4, 5), computed(2, 3)] == [0, 2]


@pytest.mark.usefixtures("room_for_four")
def test_of_features_that_do_not_fit_a_part_is_kept(computed, tmp_path):
    assert [computed(*range(6)), computed(*range(6))] == [6, 2]
    assert len(list(tmp_path.glob("kept/features/*/*/*"))) == 4


@pytest.mark.usefixtures("room_for_four")
def test_scoring_drops_none_of_a_trainings_features(computed):
    assert [computed(0, 1, 2, 3), computed(4, 5, trains=False), computed(0, 1, 2, 3)] == [4, 2, 0]


@pytest.mark.parametrize(
    ("gib", "disk", "free", "bits", "share"),
    [
        (1, 30, 10, 16, 1),
        (107, 600, 500, 16, 1),
        (107, 250, 200, 8, 1),
        (107, 600, 40, 4, 1),
        (107, 100, 90, 4, 1),
        (1600, 600, 500, 4, 0.5),
        (1, 600, 1, 16, 0),
    ],
)
def test_features_get_fewer_bits_only_if_a_third_of_the_disk_or_its_free_space_is_too_little(
    gib, disk, free, bits, share, monkeypatch
):
    monkeypatch.delenv(LIMIT_VARIABLE, raising=False)
    usage = SimpleNamespace(total=disk * GIB, free=free * GIB)
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    cache = FeatureCache(lambda images: images, SETTINGS)
    assert cache.make_room(gib * GIB // cache.file_bytes) == pytest.approx(share, abs=0.01)
    assert cache.bits == bits


@pytest.mark.parametrize(("room", "bits"), [(6 * 72, 8), (6 * 40, 4)])
def test_rounded_features_are_kept_apart_and_are_the_same_in_every_epoch(
    room, bits, table, computed, monkeypatch, tmp_path
):
    views, seen = [*map(View, table.images["path"][:6])], []
    monkeypatch.setenv(LIMIT_VARIABLE, str(room / GIB))
    cache = FeatureCache(lambda images: seen.extend(images) or images[:, ::4, ::4], SETTINGS)
    assert (cache.make_room(6), cache.bits) == (1, bits)
    np.testing.assert_array_equal(cache.features(views), cache.features(views))
    assert len(seen) == 1 + 6
    assert sum(file.stat().st_size for file in tmp_path.glob("kept/features/*/*/*")) == room
    assert computed(0, trains=False) == 1


@pytest.mark.parametrize("bits", [16, 8, 4])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 3, 5), (4, 4, 6)])
def test_a_packed_value_is_within_half_a_step_of_its_own_channels_range(shape, bits):
    scales = np.array([1, 0, 1e-4, 60000, -3, 100])[: shape[-1]]
    grid = (np.random.default_rng(0).uniform(-1, 1, shape) * scales).astype(np.float16)
    content = packed(grid, bits)
    assert len(content) == packed_size(shape, bits)
    half_step = np.ptp(grid.astype(float), axis=(0, 1)) / (2**bits - 1) / 2
    errors = abs(unpacked(content, shape, bits).astype(float) - grid)
    assert (errors <= (0 if bits == 16 else half_step + 1e-3 * abs(scales))).all()


@pytest.mark.parametrize("text", ["lots", "-1", "nan"])
def test_a_limit_that_is_no_size_is_named(text, computed, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, text)
    with pytest.raises(InputError, match=LIMIT_VARIABLE):
        computed(0)
