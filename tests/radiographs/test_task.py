import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.policy import precision_policy
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.training.batches import batches
from xcaps_keras.radiographs.model.network import Network
from xcaps_keras.sources import open_radiographs


def gradients(task, batch):
    with tf.GradientTape() as tape:
        losses = task.losses(batch, training=True)
        total = tf.reduce_sum(losses["loss"] * batch["weight"])
    return losses, tape.gradient(total, task.model.trainable_variables)


def descend(task, first_batch, steps=2):
    for step in range(steps):
        _, slopes = gradients(task, first_batch(task, seed=step))
        for variable, slope in zip(task.model.trainable_variables, slopes, strict=True):
            variable.assign_sub(0.1 * slope)
    return np.concatenate([weights.ravel() for weights in task.model.get_weights()])


def templates(task):
    return task.model.get_layer("head").get_layer("finding_caps").templates.numpy()


@pytest.fixture(scope="module")
def boxed(table):
    images = table.images.index[table.labels["Spot"] == 1]
    box = {"finding": "Spot", "x": 0.0, "y": 6.0, "width": 12.5, "height": 12.0}
    return replace(table, boxes=pd.DataFrame({"image": images, **box}))


@pytest.fixture(scope="module")
def usual_weights(make_task, first_batch, boxed):
    return descend(make_task(table=boxed), first_batch)


def test_weights_are_identical_with_the_boxes_removed(make_task, first_batch, boxed, usual_weights):
    weights = descend(make_task(table=replace(boxed, boxes=None)), first_batch)
    np.testing.assert_array_equal(weights, usual_weights)


@pytest.mark.parametrize(
    "change",
    [
        {"inverted_routing": False},
        {"coordinates": True},
        {"regularisation": 0},
        {"crop": False},
        {"drop": False},
        {"peekaboo_on": "image"},
        {"hide_and_seek": 0.5},
        {"flip": False},
        {"altered_copies": True},
        {"crop_softness": 0},
        {"dropout": 0},
        {"supervised_boxes": 8},
    ],
    ids=str,
)
def test_each_switch_changes_training(change, make_task, first_batch, boxed, usual_weights):
    weights = descend(make_task(table=boxed, **change), first_batch)
    assert np.isfinite(weights).all()
    assert np.abs(weights - usual_weights).max() > 1e-4


def test_the_loss_is_the_mean_of_the_looks_that_are_on(make_task, first_batch):
    task = make_task(crop=False, regularisation=0, quiet_weight=0)
    losses = task.losses(first_batch(task), training=True)
    assert set(losses) == {"loss", "whole", "drop"}
    np.testing.assert_allclose(losses["loss"], (losses["whole"] + losses["drop"]) / 2)
    assert not templates(task).any()


@pytest.mark.parametrize("model", ["decaps", "capsnet", "cnn"])
def test_an_ignored_label_adds_no_loss(model, make_task, first_batch):
    task = make_task(model)
    targets = tf.constant([[np.nan, np.nan], [np.nan, 1]])
    losses, slopes = gradients(task, first_batch(task, 2) | {"targets": targets})
    assert losses["whole"][0] == 0 < losses["whole"][1]
    assert all(np.isfinite(slope).all() and np.any(slope) for slope in slopes)


def test_templates_ignore_padding_absent_findings_and_validation(make_task, first_batch):
    short, padded = make_task(), make_task()
    short.losses(first_batch(short, 2), training=True)
    padded.losses(first_batch(padded) | {"weight": tf.constant([1.0] * 2 + [0] * 6)}, True)
    padded.losses(first_batch(padded), training=False)
    np.testing.assert_allclose(templates(padded), templates(short), atol=1e-9)
    lengths = np.linalg.norm(templates(padded), axis=-1)
    np.testing.assert_allclose(lengths, [[1e-4, 0]] * 2, rtol=1e-4)


def test_the_cache_changes_nothing_and_is_filled_once(
    make_task, first_batch, monkeypatch, tmp_path
):
    # On some processors, an image's last digits depend on its place in a batch.
    features = Network.features
    monkeypatch.setattr(
        Network,
        "features",
        lambda self, images: tf.map_fn(lambda x: features(self, x[None])[0], tf.identity(images)),
    )
    np.testing.assert_array_equal(
        descend(make_task(cache_features=True), first_batch), descend(make_task(), first_batch)
    )
    files = set(tmp_path.glob("kept/features/*/*/*"))
    assert len(files) == 2 * 16 + 4
    make_task("cnn", cache_features=True)
    assert set(tmp_path.glob("kept/features/*/*/*")) == files
    make_task(cache_features=True, image_size=40)
    assert len(list(tmp_path.glob("kept/features/*/*/*"))) == 2 * len(files)


def test_a_large_table_fills_the_cache_as_it_trains(make_task, monkeypatch, tmp_path):
    monkeypatch.setattr("xcaps_keras.radiographs.train.inputs.MOST_READ_AHEAD", 10)
    task = make_task(cache_features=True, standardise=False)
    assert not list(tmp_path.glob("kept/features/*/*/*"))
    settings = TrainingSettings(batch_size=8)
    epoch = list(batches(task, "train", settings, tf.distribute.InputContext()).take(2))
    assert all(np.any(batch["features"]) for batch in epoch)
    assert len(list(tmp_path.glob("kept/features/*/*/*"))) >= 16


def test_a_cache_that_cannot_be_written_names_the_fix(make_task, tmp_path):
    (tmp_path / "kept").write_text("a file where the folder should be")
    with pytest.raises(InputError, match="XDG_CACHE_HOME"):
        make_task(cache_features=True)


def test_a_changed_image_gets_new_features(make_task, first_batch, table, tmp_path):
    folder = shutil.copytree(table.images["path"].iloc[0].removesuffix("000.png"), tmp_path / "a")
    options = {"table": open_radiographs(folder), "cache_features": True, "flip": False}
    before = first_batch(make_task(**options), 2)["features"]
    shutil.copy(folder / "023.png", folder / "000.png")
    after = first_batch(make_task(**options), 2)["features"]
    assert np.any(before[0] != after[0])
    np.testing.assert_array_equal(before[1], after[1])


@pytest.mark.parametrize("cached", [True, False])
def test_an_unreadable_image_stops_training_at_once(cached, make_task, table, tmp_path):
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    images = table.images.copy()
    images.loc["017", "path"] = str(tmp_path / "cut.png")
    with pytest.raises(InputError, match=r"cut\.png"):
        make_task(table=replace(table, images=images), cache_features=cached)


def test_features_are_standardised_on_the_training_part(make_task, first_batch):
    task = make_task(flip=False)
    features = task.model.get_layer("backbone")(first_batch(task, 16)["images"])
    standardised = task.model.get_layer("standardise")(features).numpy()
    np.testing.assert_allclose(standardised.mean(axis=(0, 1, 2)), 0, atol=0.01)
    assert np.median(standardised.std(axis=(0, 1, 2))) == pytest.approx(1, abs=0.01)


def test_supervised_boxes_reach_that_many_images_and_flip_with_them(make_task, first_batch, boxed):
    batch = first_batch(make_task(table=boxed, supervised_boxes=6), 16)
    cover, mirrored = batch["box_cover"].numpy(), batch["view_draws"][:, 0].numpy() < 0.5
    supervised = cover.any(axis=(1, 2, 3))
    assert supervised.sum() == 6
    assert set(mirrored[supervised]) == {True, False}
    expected = np.zeros((8, 8, 2))
    expected[1:3, :3, 0] = 1, 1, 0.5
    for found, flipped in zip(cover[supervised], mirrored[supervised], strict=True):
        np.testing.assert_allclose(found, expected[:, ::-1] if flipped else expected)
    with pytest.raises(InputError, match="8 training images"):
        make_task(table=boxed, supervised_boxes=9)


@pytest.mark.parametrize("model", ["cnn", "capsnet"])
def test_baselines_get_the_prior_and_the_quiet_loss(model, make_task, first_batch):
    task = make_task(model)
    before = task.losses(first_batch(task), training=True)
    assert np.any(before["quiet"])
    priors = task.model.get_layer("neck").get_layer("anatomy").log_priors
    priors.assign(np.zeros(priors.shape))
    assert np.abs(task.losses(first_batch(task), True)["whole"] - before["whole"]).max() > 1e-4


def test_the_finetuned_preset_trains_its_upper_stage_on_crops_of_the_image(make_task, first_batch):
    task = make_task(preset="finetuned", base={"backbone_weights": "random", "image_size": 64})
    backbone = task.model.get_layer("backbone")
    kernels = {name: backbone.get_layer(f"{name}-1-conv2").kernel for name in ("layer2", "layer3")}
    before = {name: kernel.numpy() for name, kernel in kernels.items()}
    batch = first_batch(task, 2)
    assert batch["images"].shape == (2, 128, 128, 1)
    assert {"crop", "drop"} < set(gradients(task, batch)[0])
    descend(task, first_batch, steps=1)
    assert [np.array_equal(kernels[name], before[name]) for name in kernels] == [True, False]


def test_baselines_refuse_the_settings_of_decaps(make_task):
    with pytest.raises(InputError, match="cnn has no distillation"):
        make_task("cnn", distillation=True)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_agrees_with_float32(policy, make_task, first_batch):
    options = {"train_backbone": True, "peekaboo_on": "image"}
    exact = make_task(**options)
    with precision_policy(policy):
        mixed = make_task(**options)
    mixed.model.set_weights(exact.model.get_weights())
    losses, slopes = gradients(mixed, first_batch(mixed, 2))
    assert all(np.isfinite(slope).all() for slope in slopes)
    expected = exact.losses(first_batch(exact, 2), training=True)
    np.testing.assert_allclose(losses["whole"], expected["whole"], atol=0.03)


def test_the_paper_preset_steps_on_a_26_by_26_grid_with_random_weights(make_task, first_batch):
    task = make_task(preset="paper", base={"backbone_weights": "random"})
    assert task.model.input.shape == (None, 448, 448, 1)
    assert task.model.output["maps"].shape == (None, 4, 2, 26, 26)
    losses, slopes = gradients(task, first_batch(task, 1))
    assert set(losses) == {"loss", "whole", "crop", "drop", "templates"}
    assert len(slopes) > 100
    assert all(np.isfinite(slope).all() and np.any(slope) for slope in slopes)
