import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_collection_finish():
    """Spare the garbage collector the millions of objects that the imports made."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def draw_curves():
    """A fold's curves take as long as its tiny training, so tests get an empty file for them.

    This is the function that would draw them.
    """
    if not (history := sys.modules.get("xcaps_keras.core.training.history")):
        yield None
        return
    draw = history.HistoryWriter.draw
    with pytest.MonkeyPatch.context() as patch:
        touch = lambda self, *_: (self._folder / history.CURVES_FILE).touch()  # noqa: E731
        patch.setattr(history.HistoryWriter, "draw", touch)
        yield draw


@pytest.fixture(scope="session")
def real_data():
    """The folder of real sample data; tests that need it skip where it is absent."""
    folder = Path(os.environ.get("XCAPS_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real sample data at {folder}: set XCAPS_TEST_DATA")
    return folder.resolve()


@pytest.fixture
def no_export(monkeypatch):
    """Tracing a SavedModel takes longer than a tiny training, and only a server reads it."""
    for study in ("nodules.study.NoduleStudy", "radiographs.study.RadiographStudy"):
        monkeypatch.setattr(f"xcaps_keras.{study}.export", lambda *_: None)
