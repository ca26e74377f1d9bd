"""The models, datasets and losses for Keras's own `fit`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.core.training.tiny_models import SETTINGS, write_data
from tests.doc_commands import run_page
from tests.studies import open_study
from xcaps_keras import InputError, build_datasets, build_losses, build_model


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


def test_the_how_to_trains_both_methods(data, tmp_path):
    replace = {
        "my-nodules": data["xcaps"],
        "my-radiographs": data["decaps"],
        '{"batch_size": 16}': SETTINGS["xcaps"] | {"stem": "paper", "primary_types": 2},
        '{"cache_features": False}': SETTINGS["decaps"],
        "epochs=40": "epochs=4",
        "epochs=10": "epochs=3",
    }
    names = run_page("docs/how-to/keras.md#train-with-fit", tmp_path, replace).names
    for losses in (names["history"].history["loss"], names["decaps"].history.history["loss"]):
        assert losses[-1] < losses[0]
    assert names["outputs"]["scores"].shape == names["targets"]["scores"].shape
    stored = keras.saving.load_model(tmp_path / "best.keras").loss["capsules"]
    assert stored.get_config() == names["network"].loss["capsules"].get_config()


@pytest.mark.parametrize(
    ("model", "method", "more"),
    [
        ("xcaps", "xcaps", {"correction_weight": 0}),
        ("cnn", "xcaps", {"stem": "paper", "primary_types": 1, "target": "mean"}),
        ("decaps", "decaps", {"balance": 0, "quiet_weight": 0}),
        ("cnn", "decaps", {"balance": 0, "quiet_weight": 0}),
    ],
)
def test_the_validation_loss_is_our_own_loops(data, model, method, more):
    choice = {"data": data[method], "settings": SETTINGS[method] | more}
    study = open_study(model, "tuned", choice["data"], choice["settings"])
    task = study.task(study.splits()[2])
    count = task.size("validation")
    batch = task.load("validation", tf.range(count, dtype=tf.int64), tf.ones((count, 2), tf.int64))
    expected = np.mean(task.losses(batch, training=False)["loss"])

    [(inputs, targets, *weights)] = build_datasets(model, fold=2, **choice)["validation"]
    outputs, weights = task.model(inputs), weights[0] if weights else {}
    losses = build_losses(model, **choice).items()
    total = sum(loss(targets[name], outputs[name], weights.get(name)) for name, loss in losses)
    assert float(total) == pytest.approx(expected, rel=2e-3)  # the loop's features are float16


def test_only_the_training_part_changes_from_epoch_to_epoch(data):
    datasets = build_datasets("xcaps", data=data["xcaps"], settings=SETTINGS["xcaps"])
    for part, changes in [("train", True), ("test", False)]:
        # Sorted, so that a new order alone doesn't count as new augmentation.
        first, second = (
            np.sort(np.concatenate([batch[0] for batch in datasets[part]]), None) for _ in "12"
        )
        assert np.array_equal(first, second) != changes


def test_a_model_is_built_without_data():
    small = {"filters": 4, "patch_size": 16, "primary_types": 1}
    network = build_model("xcaps", preset="paper", settings=small)
    assert network.output["capsules"].shape == (None, 6, 16)
    assert set(build_losses("xcaps", preset="paper")) == set(network.output)
    assert list(build_losses("capsnet", settings={"findings": "A,B"})) == ["scores"]
    with pytest.raises(InputError, match="needs its findings"):
        build_model("decaps")
