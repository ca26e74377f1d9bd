from types import SimpleNamespace

import numpy as np
import pytest

from xcaps_keras.core.errors import InputError
from xcaps_keras.radiographs.data.views import View
from xcaps_keras.radiographs.model import feature_cache
from xcaps_keras.radiographs.model.feature_cache import GIB, LIMIT_VARIABLE, FeatureCache
from xcaps_keras.radiographs.settings import RadiographSettings

SETTINGS = RadiographSettings(image_size=32, crop_detail=1)
FILE_BYTES = 8 * 8 * 2 + 4


@pytest.fixture
def computed(table):
    """Ask a newly opened cache for some images, and count those that reach the backbone."""

    def ask(*places, gain=1.0):
        seen = []

        def backbone(images):
            seen.extend(images)
            return gain * images[:, ::4, ::4]

        views = [View(table.images["path"].iloc[place]) for place in places]
        found = FeatureCache(backbone, SETTINGS).features(views)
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


def test_the_default_limit_grows_for_a_large_training_up_to_a_third_of_the_disk(monkeypatch):
    monkeypatch.delenv(LIMIT_VARIABLE, raising=False)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=600 * GIB))
    cache = FeatureCache(lambda images: images[:, ::4, ::4], SETTINGS)
    shares = [cache.make_room(gib * GIB // FILE_BYTES) for gib in (1, 107, 400)]
    assert shares == pytest.approx([1, 1, 0.5])


@pytest.mark.parametrize("text", ["lots", "-1", "nan"])
def test_a_limit_that_is_no_size_is_named(text, computed, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, text)
    with pytest.raises(InputError, match=LIMIT_VARIABLE):
        computed(0)
