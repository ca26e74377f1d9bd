import inspect
import io
import logging
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import create_autospec

import pytest

import xcaps_keras
from xcaps_keras import InputError, TrainingError
from xcaps_keras.cli import main
from xcaps_keras.cli.program import COMMANDS

ROOT = Path(__file__).parents[2]
NAMES = list(COMMANDS)


@pytest.fixture
def call_of(monkeypatch):
    """Run a command line against a stand-in with the real function's signature."""

    def run(function, line):
        real = getattr(xcaps_keras, function)
        stand_in = create_autospec(real, return_value={})
        monkeypatch.setitem(vars(xcaps_keras), function, stand_in)
        assert main(line.split()) == 0
        call = stand_in.call_args
        return inspect.signature(real).bind(*call.args, **call.kwargs).arguments

    return run


@pytest.mark.parametrize(
    ("function", "line", "expected"),
    [
        (
            "train",
            "train --model cnn --fold all --set a=1 b=x=y --epochs 2 --set c=3,4 --resume --seed 0",
            {"fold": "all", "settings": {"a": "1", "b": "x=y", "c": "3,4"}, "epochs": 2, "seed": 0},
        ),
        ("train", "train --model xcaps", {"fold": 0, "preset": "tuned", "resume": False}),
        ("evaluate", "evaluate a b --data d", {"runs": ["a", "b"], "data": "d", "out": None}),
        ("predict", "predict c.csv --scans s --out p.csv", {"source": "c.csv", "scans": "s"}),
        (
            "explain",
            "explain scan --at -1.5,2,-3 --assume size=8 --assume margin=2 --out o",
            {"at": (-1.5, 2, -3), "ras": None, "assume": {"size": 8, "margin": 2}},
        ),
        ("explain", "explain scan --voxel=1,2,3 --out o", {"voxel": (1, 2, 3), "at": None}),
        ("prepare_lidc", "prepare lidc root --out o", {"out": "o"}),
        ("export", "export r --out o", {"run": "r", "out": "o"}),
        ("export", "export r --out=~/o", {"out": str(Path.home()) + "/o"}),
        ("download_lidc", "download lidc --out o --first 3", {"first": 3, "confirm": False}),
        ("request", "request s --ras 1,2,3 --out o", {"source": "s", "ras": [(1, 2, 3)]}),
        (
            "train_finder",
            "train-finder --data d --scans a b --truth t --out o --set x=1",
            {"scans": ["a", "b"], "truth": "t", "settings": {"x": "1"}},
        ),
        ("reproduce", "reproduce decaps --data d --out o --fold 3", {"paper": "decaps", "fold": 3}),
    ],
)
def test_flags_reach_the_public_function(call_of, function, line, expected):
    arguments = call_of(function, line)
    assert {name: arguments[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("train", "required: --model"),
        ("train --model xcaps --fold 7", "no fold 7: give 0 to 4, or all"),
        ("train --model xcaps --epochs 0", "at least 1"),
        ("train --model xcaps --set epochs", "NAME=VALUE"),
        ("train --model xcaps --epoch 3", "unrecognized arguments: --epoch"),
        ("predict images", "required: --out"),
        ("explain scan --at=1,2 --out o", "three numbers"),
        ("explain scan --at=1,2,nan --out o", "'nan' is not a number"),
        ("explain scan --at=1,2,3 --ras=1,2,3 --out o", "not allowed with"),
    ],
)
def test_bad_usage_is_one_line_and_exit_code_2(capsys, line, message):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    [printed] = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2
    assert message in printed


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (InputError("a.csv is empty."), 2, "error: a.csv is empty."),
        (PermissionError(13, "Permission denied", "out"), 2, "Permission denied: 'out'"),
        (TrainingError("The loss is NaN."), 1, "error: The loss is NaN."),
        (KeyboardInterrupt(), 130, "Interrupted"),
    ],
)
def test_errors_become_a_message_and_an_exit_code(monkeypatch, capsys, error, code, message):
    def export(run, out, **_):
        logging.getLogger("xcaps_keras.api.export").warning("Mind %s", run)
        raise error

    monkeypatch.setitem(vars(xcaps_keras), "export", export)
    assert main(["export", "run", "--out", "out"]) == code
    warning, last = capsys.readouterr().err.splitlines()
    assert warning == "warning: Mind run"
    assert message in last


def test_a_name_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setitem(vars(xcaps_keras), "export", lambda run, out, **_: out)
    assert main(["export", "run", "--out", "Zoë-肺"]) == 0
    assert "Zoë-\\u80ba" in terminal.buffer.getvalue().decode("cp1252")


@pytest.mark.parametrize(
    ("line", "code"),
    [("-m xcaps_keras --help", 0), ("train.py --model xcaps --fold 7", 2), ("evaluate.py", 2)],
)
def test_help_and_usage_errors_import_nothing_heavy(line, code):
    command = [sys.executable, "-X", "importtime", *line.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert done.returncode == code
    assert "xcaps_keras" in imported
    assert not imported & {"tensorflow", "keras", "pandas"}


def test_tensorflow_starts_in_silence_and_leaves_stderr_open(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    script = (
        "from xcaps_keras.cli.console import silence_tensorflow; silence_tensorflow();"
        "import sys, keras; keras.ops.ones(2); print('mine', file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "mine\n")


@pytest.mark.parametrize("name", NAMES)
def test_the_manual_has_every_flag(capsys, name):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    usage = capsys.readouterr().out.partition("\n\n")[0]
    manual = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    section = manual.split(f"\n## {name}\n")[1].partition("\n## ")[0]
    assert [flag for flag in re.findall(r"--[\w-]+", usage) if flag not in section] == []
