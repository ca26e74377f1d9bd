import numpy as np
import pandas as pd
import pytest

from tests.nodule_data import small_table
from xcaps_keras.core.config import resolve_settings
from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.nodules.data.samples import NoduleSamples
from xcaps_keras.nodules.train import teacher

TUNED = resolve_settings("nodules", "xcaps", "tuned", {})


def test_an_opinion_follows_the_features_and_not_the_patients_own_score():
    random = np.random.default_rng(0)
    features = pd.DataFrame(random.normal(size=(200, 3)))
    scores = {"spiculation": 3 + features[0], "margin": random.normal(3, 1, 200)}
    nodules = pd.DataFrame(scores | {"readers": 4, "patient": np.arange(200) // 2})
    opinions = teacher.second_opinions(features, nodules)
    assert opinions["spiculation"].corr(nodules["spiculation"]) > 0.95
    assert abs(opinions["margin"].corr(nodules["margin"])) < 0.2  # noise that it must not recall


def test_the_teacher_has_more_say_where_there_are_fewer_readers():
    nodules = pd.DataFrame({"margin": [1, 1, np.nan], "readers": [1, 4, 2]})
    blend = teacher.blended(nodules, pd.DataFrame({"margin": [3.0] * 3}))
    np.testing.assert_allclose(blend["margin"], [(1 + 4 * 3) / 5, (4 + 4 * 3) / 8, np.nan])


def test_only_the_training_nodules_edge_concepts_are_read_and_changed(
    real_data, tmp_path, monkeypatch
):
    monkeypatch.setattr(teacher, "cache_folder", lambda: tmp_path)
    samples = NoduleSamples(read_nodule_table(small_table(real_data, tmp_path / "t", 8)), TUNED)
    training, held_out = samples.owners[:-5], samples.owners[-5:]
    try:
        lengths = teacher.taught(samples, training).columns["lengths"]
    except InputError as error:
        pytest.skip(str(error))
    changed = pd.DataFrame(lengths != samples.columns["lengths"], samples.owners, [*TUNED.concepts])
    assert tuple(changed.columns[changed.any()]) == teacher.TAUGHT
    assert not changed.loc[held_out].any(axis=None)

    monkeypatch.setattr(teacher, "_network", None)  # the features are kept
    samples.table.nodules.loc[held_out, list(teacher.TAUGHT)] = 5.0
    np.testing.assert_array_equal(teacher.taught(samples, training).columns["lengths"], lengths)
