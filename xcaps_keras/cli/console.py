"""What reaches the terminal: this package's messages, and not TensorFlow's."""

import logging
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from tqdm import tqdm

LONGEST_SILENCE_SECONDS = 50
_STDERR = 2


class _Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._began = self._spoke = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        self._say(prefix + record.getMessage())

    def break_silences(self, done: threading.Event) -> None:
        """Some work can't be counted, and a silent log looks like that of a job that hangs."""
        while not done.wait(LONGEST_SILENCE_SECONDS / 10):
            if (now := time.monotonic()) - self._spoke > LONGEST_SILENCE_SECONDS:
                self._say(f"Still working, after {tqdm.format_interval(now - self._began)}.")

    def _say(self, line: str) -> None:
        self._spoke = time.monotonic()
        tqdm.write(line, file=sys.stderr)  # keeps progress bars whole


@contextmanager
def messages_on_stderr() -> Iterator[None]:
    from xcaps_keras.core.litert import AROUND_CHATTER  # `--help` needs no NumPy

    # Pillow warns of a huge image just before the reader refuses it.
    warnings.filterwarnings("ignore", message="Image size .* exceeds limit")
    # These two remark on every tag that bends the standard, as most hospitals' files do.
    warnings.filterwarnings("ignore", category=UserWarning, module="(pydicom|highdicom)")
    logging.getLogger("pydicom").propagate = False
    handler = _Messages()
    loggers = [logging.getLogger(name) for name in ("xcaps_keras", "data_prep")]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        logger.propagate = False  # absl gives the root logger a handler, which would repeat them
    shows_all = os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0"
    token = AROUND_CHATTER.set(nullcontext if shows_all else _hidden_stderr)
    done = threading.Event()
    if not sys.stderr.isatty():
        threading.Thread(target=handler.break_silences, args=[done], daemon=True).start()
    try:
        yield
    finally:
        done.set()
        AROUND_CHATTER.reset(token)
        for logger in loggers:
            logger.removeHandler(handler)
            logger.propagate = True


def silence_tensorflow() -> None:
    """Hide TensorFlow's log without importing it. TF_CPP_MIN_LOG_LEVEL=0 shows it again."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).addFilter(_is_error)
    if _QuietFinder not in sys.meta_path:
        sys.meta_path.insert(0, _QuietFinder)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


@contextmanager
def _hidden_stderr() -> Iterator[None]:
    sys.stderr.flush()
    terminal = os.dup(_STDERR)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)
    try:
        yield
    finally:
        os.dup2(terminal, _STDERR)
        os.close(terminal)


class _QuietLoader(SourceFileLoader):
    """TensorFlow's native libraries write to stderr as they load, before any log level applies."""

    def exec_module(self, module: ModuleType) -> None:
        # TensorFlow imports JAX where it is installed, for a converter that no command uses.
        hides_jax = "jax" not in sys.modules
        if hides_jax:
            sys.modules["jax"] = None  # type: ignore[assignment]
        try:
            with _hidden_stderr():
                super().exec_module(module)
        finally:
            if hides_jax:
                del sys.modules["jax"]


class _QuietFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "tensorflow" else None
        if spec and spec.origin:
            spec.loader = _QuietLoader(name, spec.origin)
        return spec
