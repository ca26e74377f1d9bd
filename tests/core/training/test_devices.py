"""Two logical devices, and two workers over loopback, against one device; and a kill."""

import json
import os
import signal
import socket
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from tests.core.training.processes import TIMEOUT_SECONDS, started
from tests.core.training.tiny_models import SETTINGS, tiny_study, write_data
from tests.core.training.toy import ToyTask, before_step, saved_weights, train_toy
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.training import devices, loop
from xcaps_keras.core.training.checkpoints import Checkpoint
from xcaps_keras.core.training.history import HistoryWriter
from xcaps_keras.core.training.optimizer import FIRST_LOSS_SCALE
from xcaps_keras.core.training.steps import Steps
from xcaps_keras.core.training.strategy import get_strategy, is_writer

HALF = {"precision": "mixed_float16", "epochs": 5, "checkpoint_minutes": 0}
LAST_SAVED_STEP = 11  # of 15; the first few overflow, while the loss scale finds its level


def train_model(data, out, model, resume=False, validates=False, **settings):
    """Train a real model, and keep its last weights, moments and averages.

    Building graphs is nearly all of the cost. So nothing is published, TensorFlow doesn't optimise
    the graphs, and only some runs validate. The toy task does all three.
    """
    study, split = tiny_study(data, model, **{"precision": "float32"} | settings)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(loop, "_publish", keep_checkpoint))
        stack.enter_context(mock.patch.object(loop, "HistoryWriter"))
        if not validates:
            stack.enter_context(mock.patch.object(Steps, "validate", lambda _: {"loss": 1.0}))
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
        stack.callback(
            tf.config.optimizer.set_experimental_options, {"disable_meta_optimizer": False}
        )
        make_task = partial(study.task, split)
        loop.train_fold(make_task, study.settings, out / model, resume=resume, export=None)


def train_models(data, out, validates=True):
    for model in SETTINGS:
        train_model(data, out, model, validates=validates, schedule="constant")


def keep_checkpoint(task, checkpoint, export):
    os.link(checkpoint.path, checkpoint.path.with_name("kept.npz"))
    templates = [weight.numpy() for weight in task.model.weights if weight.name == "templates"]
    np.save(checkpoint.path.with_name("templates.npy"), np.ravel(templates))
    return {"val_loss": checkpoint.progress.history[-1]["val_loss"]}


class OverflowingTask(ToyTask):
    """Only the last replica's gradient is infinite, and its loss is as usual."""

    def losses(self, batch, training):
        context = tf.distribute.get_replica_context()
        factor = tf.where(context.replica_id_in_sync_group == 1, np.inf, 1.0)

        @tf.custom_gradient
        def overflow(loss):
            return tf.identity(loss), lambda gradient: gradient * factor

        return {"loss": overflow(super().losses(batch, training)["loss"])}


def use_two_devices():
    two = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)


def until_killed(data, out):
    """Each model's last checkpoint is within an epoch, but it trains on to its last step.

    That state is put aside, so one run is both the broken and the unbroken one. The first model
    is still in training when the second starts, so one kill ends both.
    """
    use_two_devices()
    save, waiting = Checkpoint.save, list(SETTINGS)

    def train_next():
        if not waiting:
            os.kill(os.getpid(), signal.SIGKILL)
        train_model(Path(data), Path(out), waiting.pop(), **HALF)

    def save_early(checkpoint, variables, best):
        if checkpoint.progress.step <= LAST_SAVED_STEP:
            save(checkpoint, variables, best)
        elif len(checkpoint.progress.history) == HALF["epochs"]:
            aside = Checkpoint(checkpoint.path.with_name("unbroken.npz"), checkpoint.progress)
            save(aside, variables, [])
            train_next()

    with mock.patch.object(Checkpoint, "save", save_early):
        train_next()


def on_two_devices(data, out):
    out = Path(out)
    use_two_devices()
    HistoryWriter.draw = lambda *_: None
    for model in SETTINGS:
        assert Checkpoint.open(out / "killed" / model).progress.step == LAST_SAVED_STEP
        train_model(Path(data), out / "killed", model, resume=True, **HALF)
    train_models(Path(data), out)
    train_toy(out / "toy")
    train_toy(out / "overflow", OverflowingTask, epochs=1, precision="mixed_float16")
    with pytest.raises(InputError, match="batch_size 5 can't be split evenly over 2 devices"):
        train_toy(out / "odd", batch_size=5)


def as_one_of_two_workers(data, out):
    out = Path(out)
    tf.config.set_visible_devices([], "GPU")
    get_strategy()
    HistoryWriter.draw = lambda *_: None
    train_models(Path(data), out, validates=False)
    signal_only_the_other = before_step(
        7, lambda: is_writer() or os.kill(os.getpid(), signal.SIGTERM)
    )
    with signal_only_the_other, pytest.raises(SystemExit):
        train_toy(out / "toy")
    if is_writer():
        assert Checkpoint.open(out / "toy").progress.step == 8
    train_toy(out / "toy", resume=True)
    devices._best_here = lambda: "mixed_bfloat16" if is_writer() else "mixed_float16"
    summary = train_toy(out / ("writer" if is_writer() else "other"), epochs=1, precision="auto")
    assert summary["precision"] == "mixed_float16"


def free_addresses(count):
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("devices")
    write_data(root)
    cluster = {"worker": free_addresses(2)}
    with ExitStack() as stack:
        killed = stack.enter_context(started(until_killed, root, root / "devices" / "killed"))
        processes = []
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            worker = started(
                as_one_of_two_workers, root, root / "workers", environment={"TF_CONFIG": config}
            )
            processes.append(stack.enter_context(worker))
        assert killed.wait(TIMEOUT_SECONDS) == -signal.SIGKILL
        processes.append(stack.enter_context(started(on_two_devices, root, root / "devices")))
        train_models(root, root / "one")
        train_toy(root / "one" / "toy")
        for process in processes:
            assert process.wait(TIMEOUT_SECONDS) == 0
    return root


@pytest.mark.parametrize("model", SETTINGS)
@pytest.mark.parametrize("spread", ["devices", "workers"])
def test_real_models_end_as_on_one_device(runs, spread, model):
    """Adam's moments are compared too: its steps alone would hide a doubled gradient."""
    ours, theirs = runs / spread / model, runs / "one" / model
    assert json.loads((ours / "summary.json").read_text())["devices"] == 2
    with np.load(ours / "kept.npz") as actual, np.load(theirs / "kept.npz") as expected:
        assert actual.files == expected.files
        for name in set(expected.files) - {"progress-0"}:
            error = np.linalg.norm(actual[name] - expected[name])
            assert error <= 2e-4 * np.linalg.norm(expected[name]), name


@pytest.mark.parametrize("spread", ["devices", "workers"])
def test_templates_move_as_on_one_device(runs, spread):
    ours, theirs = (np.load(runs / each / "decaps" / "templates.npy") for each in (spread, "one"))
    assert np.abs(theirs).max() > 1e-5
    np.testing.assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize("spread", ["devices", "workers"])
def test_batch_normalisation_ends_as_on_one_device_and_workers_stop_and_resume(runs, spread):
    ours, theirs = (saved_weights(runs / each / "toy") for each in (spread, "one"))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("model", SETTINGS)
def test_real_models_learn_in_float16_on_two_devices_and_survive_kill_9(runs, model):
    folder = runs / "devices" / "killed" / model
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["devices"], summary["precision"]) == (2, "mixed_float16")
    with np.load(folder / "kept.npz") as resumed, np.load(folder / "unbroken.npz") as unbroken:
        state = {name: unbroken[name] for name in unbroken.files if name.startswith("variable")}
        for name, values in state.items():
            assert np.isfinite(values).all(), name
            np.testing.assert_array_equal(resumed[name], values, name)
    updates, scale, _ = (values for values in state.values() if values.ndim == 0)
    skipped = np.log2(FIRST_LOSS_SCALE / scale)  # each overflow halves it
    assert updates + skipped == 15
    assert updates >= 2


@pytest.mark.parametrize("model", SETTINGS)
def test_real_models_validate_on_two_devices_as_on_one(runs, model):
    ours, theirs = (
        json.loads((runs / each / model / "summary.json").read_text())["calibration"]["val_loss"]
        for each in ("devices", "one")
    )
    assert ours == pytest.approx(theirs, rel=1e-4)


def test_only_one_worker_writes_and_unlike_workers_agree_on_a_precision(runs):
    summary = json.loads((runs / "workers" / "writer" / "summary.json").read_text())
    assert summary["precision"] == "mixed_float16"
    assert not (runs / "workers" / "other").exists()


def test_an_overflow_on_the_second_device_alone_is_kept_from_the_weights(runs):
    assert np.isfinite(saved_weights(runs / "devices" / "overflow")).all()


@pytest.mark.parametrize(
    ("kind", "jobs", "writes"),
    [
        ("worker", ["worker"], True),
        ("worker", ["chief", "worker"], False),
        ("chief", ["chief"], True),
    ],
)
def test_the_chief_writes_if_there_is_one(monkeypatch, kind, jobs, writes):
    cluster = {job: ["127.0.0.1:1"] for job in jobs}
    monkeypatch.setenv(
        "TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": kind, "index": 0}})
    )
    assert is_writer() == writes


@pytest.mark.parametrize("config", ["worker 0", "[]", '{"cluster": {"worker": ["127.0.0.1:1"]}}'])
def test_a_wrong_tf_config_is_explained(monkeypatch, config):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(InputError, match="TF_CONFIG doesn't place this process in a cluster"):
        is_writer()
