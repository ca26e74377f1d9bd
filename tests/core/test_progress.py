import logging
import time

from xcaps_keras.cli import console
from xcaps_keras.core import progress as module
from xcaps_keras.core.progress import progress


def test_a_log_gets_whole_lines_of_long_work_and_nothing_of_short_work(caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    assert list(progress(range(3), "Reading")) == [0, 1, 2]
    assert not caplog.messages
    monkeypatch.setattr(module, "SECONDS_BETWEEN_LINES", 0.01)
    for _ in progress(range(2), "Folds"):
        for _ in progress(range(3), "Reading", unit="image"):
            time.sleep(0.02)
    assert any(line.startswith("Reading: 2 of 3 images in 00:0") for line in caplog.messages)
    assert all(line.isprintable() for line in caplog.messages)


def test_a_command_that_is_silent_for_long_says_that_it_is_still_working(capsys, monkeypatch):
    monkeypatch.setattr(console, "LONGEST_SILENCE_SECONDS", 0.02)
    said, deadline = "", time.monotonic() + 10
    with console.messages_on_stderr():
        while not said and time.monotonic() < deadline:
            time.sleep(0.02)
            said = capsys.readouterr().err
    assert said.startswith("Still working")
