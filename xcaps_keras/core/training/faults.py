"""What keeps a fold safe from a second process, a signal and a full disk."""

import re
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn, Self

import tensorflow as tf
from filelock import FileLock, Timeout

from xcaps_keras.core.errors import InputError, TrainingError

LOCK_FILE = ".lock"


@contextmanager
def fold_lock(folder: Path) -> Iterator[None]:
    """Hold the fold. The system releases the lock when its process dies, however it dies."""
    try:
        lock = FileLock(folder / LOCK_FILE, blocking=False).acquire()
    except Timeout:
        raise InputError(
            "is being trained by another process. Wait for it, or choose another --fold.",
            file=folder,
        ) from None
    with lock:
        for killed_write in list(folder.rglob(".partial-*")):
            shutil.rmtree(killed_write, ignore_errors=True)
        yield


@contextmanager
def explained_failures(folder: Path) -> Iterator[None]:
    """Turn a full disk, full memory or a lost worker into one message that says how to go on."""
    resume = "Once that is fixed, repeat the command with --resume."
    try:
        yield
    except (OSError, tf.errors.ResourceExhaustedError) as error:
        raise TrainingError(f"Training in {folder} stopped: {error}. {resume}") from error
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        raise TrainingError(f"Training in {folder} lost a worker. {resume}") from error
    except tf.errors.OpError as error:
        # Of an error in Python code that `tf.data` ran, only the text comes back.
        if found := re.search(r"InputError: (.+)", error.message):
            raise InputError(f"{found[1]} {resume}") from error
        raise


class Interruption:
    """Holds back the first Ctrl-C or SIGTERM, so that the loop can end its step and save."""

    def __init__(self) -> None:
        self._signal: int | None = None
        self._handlers: dict[int, Any] = {}

    @property
    def requested(self) -> bool:
        return self._signal is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        self._restore_handlers()

    def leave(self) -> NoReturn:
        """End as the signal would have. A worker that got none follows the one that did."""
        if self._signal == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + signal.SIGTERM)

    def _receive(self, number: int, _: FrameType | None) -> None:
        self._signal = number
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
