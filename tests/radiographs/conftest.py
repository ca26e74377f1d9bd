import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.radiographs.tiny import FINDINGS, TINY, write_images
from xcaps_keras.core.config import resolve_settings
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.runs import Split
from xcaps_keras.pretrained.hub import download_weights
from xcaps_keras.radiographs.model.predictor import RadiographModel
from xcaps_keras.radiographs.train.task import RadiographTask
from xcaps_keras.sources import open_radiographs


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "xcaps_keras.radiographs.model.feature_cache.cache_folder", lambda: tmp_path / "kept"
    )


@pytest.fixture
def loaded(model, monkeypatch):
    """Commands get the test module's `model`, which is already loaded and traced."""
    monkeypatch.setattr(RadiographModel, "load", lambda *_: model)


@pytest.fixture(scope="session")
def hub_file():
    """A backbone's published weights; the test is skipped where they can't be had."""

    def fetch(name):
        try:
            return download_weights(name)
        except InputError as error:
            pytest.skip(str(error))

    return fetch


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return open_radiographs(write_images(tmp_path_factory.mktemp("radiographs")))


@pytest.fixture(scope="session")
def split(table):
    images = table.images.index.tolist()
    return Split(train=images[:16], validation=images[16:20], test=images[20:])


@pytest.fixture(scope="session")
def make_task(table, split):
    def make(model="decaps", table=table, preset="tuned", base=TINY, **overrides):
        values = base | {"findings": FINDINGS} | overrides
        keras.utils.set_random_seed(0)
        return RadiographTask(
            model, resolve_settings("radiographs", model, preset, values), table, split
        )

    return make


@pytest.fixture(scope="session")
def first_batch():
    def load(task, count=8, seed=0):
        seeds = np.stack([np.full(count, seed), np.arange(count)], axis=1)
        batch = task.load("train", tf.range(count, dtype=tf.int64), tf.constant(seeds))
        return batch | {"weight": tf.ones(count)}

    return load
