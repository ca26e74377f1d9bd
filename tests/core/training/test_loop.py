import json
import logging
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.core.training.toy import SIZES, ToyTask, train_toy
from xcaps_keras.core.errors import InputError, TrainingError
from xcaps_keras.core.training.history import HistoryWriter


class WorseningTask(ToyTask):
    """Validation wants the opposite of what training teaches."""

    def load(self, part, indices, seeds):
        batch = super().load(part, indices, seeds)
        return batch if part == "train" else batch | {"y": -batch["y"]}

    def finish(self, model, folder):
        return {"collapsed": True}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, draw_curves):
    folder = tmp_path_factory.mktemp("run") / "fold-0"
    exports = []
    with mock.patch.object(HistoryWriter, "draw", draw_curves):
        summary = train_toy(folder, export=lambda *arguments: exports.append(arguments))
    return folder, summary, exports


def test_a_fold_holds_its_results_and_no_checkpoint(finished):
    folder, summary, exports = finished
    names = {path.name for path in folder.glob("[!.]*")}
    assert names == {"model.keras", "history.csv", "curves.png", "logs", "summary.json"}
    assert json.loads((folder / "summary.json").read_text()) == summary
    assert summary.items() >= {"epochs": 4, "precision": "float32", "devices": 1}.items()
    assert summary["peak_memory_mib"] > 100
    assert Image.open(folder / "curves.png").width > 500
    [(_, calibration, target)] = exports
    assert (calibration, target) == (summary["calibration"], folder / "saved_model" / "1")


def test_history_and_tensorboard_show_the_task_being_learned(finished):
    folder, _, _ = finished
    history = pd.read_csv(folder / "history.csv")
    header = "epoch seconds samples loss distance val_loss val_distance learning_rate"
    assert list(history) == header.split()
    assert history["epoch"].tolist() == [1, 2, 3, 4]
    assert (history["samples"] == SIZES["train"]).all()
    assert history["val_loss"].min() < history["val_loss"][0] / 5
    events = EventAccumulator(str(folder / "logs")).Reload().Tensors("val_loss")
    logged = [tf.make_ndarray(event.tensor_proto) for event in events]
    np.testing.assert_allclose(logged, history["val_loss"], rtol=1e-5)


def test_a_finished_fold_is_refused_and_resuming_it_changes_nothing(finished):
    folder, summary, _ = finished
    before = {path: path.stat().st_mtime_ns for path in folder.glob("[!.]*")}
    with pytest.raises(InputError, match="fold-0 is already trained"):
        train_toy(folder)
    assert train_toy(folder, resume=True) == summary
    assert {path: path.stat().st_mtime_ns for path in folder.glob("[!.]*")} == before


def test_early_stopping_keeps_the_averaged_weights_of_the_best_epoch(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        summary = train_toy(tmp_path, WorseningTask, epochs=30, patience=2)
    history = pd.read_csv(tmp_path / "history.csv")
    assert summary["best_epoch"] == history["val_loss"].idxmin() + 1
    assert summary["epochs"] == summary["best_epoch"] + 2 < 30
    task = WorseningTask()
    task.model = keras.saving.load_model(tmp_path / "model.keras")
    batch = task.load("validation", tf.range(SIZES["validation"]), None)
    loss = np.mean(task.losses(batch, training=False)["loss"])
    assert loss == pytest.approx(history["val_loss"].min(), rel=1e-5)
    assert "collapsed" in caplog.text


def test_the_first_lines_say_the_device_the_size_and_the_time(tmp_path, caplog):
    caplog.set_level(logging.INFO, "xcaps_keras")
    rounding = []

    def export(*_):
        rounding.append(tf.config.experimental.tensor_float_32_execution_enabled())

    train_toy(tmp_path, epochs=1, batch_size=2, export=export)
    device, size, pace, epoch = caplog.messages[:4]
    assert device.endswith("in float32.") and "epoch 1/1" in epoch
    assert size == "57 of the model's 73 weights are trained. The fold needs about 1 MB of disk."
    assert pace.startswith("At the pace of the first steps, an epoch takes 00:")
    assert rounding == [False] and tf.config.experimental.tensor_float_32_execution_enabled()


def test_a_file_that_is_refused_while_loading_is_named(tmp_path):
    def read(_):
        raise InputError("is cut short.", file="a.png")

    class UnreadableTask(ToyTask):
        def load(self, part, indices, seeds):
            flag = tf.numpy_function(read, [indices], tf.float32)
            return super().load(part, indices, seeds) | {"flag": flag}

    with pytest.raises(InputError, match=r"^a\.png is cut short\. Once that is fixed"):
        train_toy(tmp_path, UnreadableTask)


def test_a_loss_that_is_not_finite_stops_training_and_leaves_the_policy_alone(tmp_path):
    class DivergingTask(ToyTask):
        def losses(self, batch, training):
            return {"loss": super().losses(batch, training)["loss"] * np.nan}

    with pytest.raises(TrainingError, match=r"became nan in epoch 1.*learning_rate"):
        train_toy(tmp_path, DivergingTask, precision="mixed_bfloat16")
    assert not (tmp_path / "summary.json").exists()
    assert keras.config.dtype_policy().name == "float32"
