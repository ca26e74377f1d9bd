"""Work through many scans on all cores, and go on where an earlier attempt stopped."""

import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import joblib

from xcaps_keras import __version__
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import write_text
from xcaps_keras.core.litert import fingerprint
from xcaps_keras.core.progress import progress
from xcaps_keras.registry import PACKAGE
from xcaps_keras.review.scan_list import ListedScan, stamps

Result = TypeVar("Result")
_BYTES_A_WORKER = 1.5 * 2**30
_IDLE_SECONDS = 10


def in_parallel(
    work: Callable[[ListedScan], Result], scans: Sequence[ListedScan], workers: int | None = None
) -> Iterator[tuple[ListedScan, Result | InputError]]:
    """Each scan with its result or its fault, as they end. `work` is sent to other processes."""
    if workers is not None and workers < 1:
        raise InputError(f"--workers is {workers}. Give at least 1.")
    count = max(1, min(workers or _affordable_workers(), len(scans)))
    tasks = (joblib.delayed(_attempt)(work, scan, os.getpid()) for scan in scans)
    with joblib.parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=_IDLE_SECONDS):
        results = joblib.Parallel(count, return_as="generator_unordered", batch_size=1)(tasks)
    try:
        yield from progress(results, "Scans", total=len(scans), unit="scan")
    except BrokenExecutor as error:
        raise InputError(
            "A worker was stopped, probably for lack of memory. What is done is kept: repeat the "
            "command with fewer --workers."
        ) from error


class Progress:
    """Results that wait in a hidden folder beside `out`, until all of them are written to it."""

    def __init__(self, out: Path | None, *facts: Any) -> None:
        self._folder = out and out.with_name(f".{out.name}.progress")
        self._facts = (__version__, *facts)

    def get(self, *key: Any) -> Any:
        file = self._file(key)
        return json.loads(file.read_bytes()) if file and file.is_file() else None

    def put(self, result: Any, *key: Any) -> None:
        if file := self._file(key):
            write_text(file, json.dumps(result))

    def clear(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _file(self, key: tuple[Any, ...]) -> Path | None:
        return self._folder and self._folder / f"{fingerprint([], self._facts, key)}.json"


@contextmanager
def resumably(
    work: Callable[[ListedScan], Any],
    scans: Sequence[ListedScan],
    kept: Progress,
    workers: int | None = None,
) -> Iterator[list[Any]]:
    """Yield each scan's result (JSON must hold it) or its `InputError`, for the block to write."""
    keys = {scan: (scan.seriesuid, scan.spacing, stamps(scan.files)) for scan in scans}
    results = {scan: kept.get(*key) for scan, key in keys.items()}
    waiting = [scan for scan in scans if results[scan] is None]
    for scan, result in in_parallel(work, waiting, workers):
        results[scan] = result
        if not isinstance(result, InputError):
            kept.put(result, *keys[scan])
    yield list(results.values())
    kept.clear()


def models_digest(run: Path | None, finder: Path | None) -> str:
    """Changes when the run or the finder does, so that their old results are not kept."""
    folders = [*([run] if run else []), finder or PACKAGE / "shipped" / "finder"]
    patterns = ("*.json", "*.keras", "*/*.keras", "fold-*/summary.json")
    return fingerprint(file for f in folders for p in patterns for file in sorted(f.glob(p)))


def _affordable_workers() -> int:
    if not hasattr(os, "sysconf"):  # Windows
        return joblib.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(joblib.cpu_count(), int(memory / _BYTES_A_WORKER))


def _attempt(
    work: Callable[[ListedScan], Result], scan: ListedScan, parent: int
) -> tuple[ListedScan, Result | InputError]:
    if os.getpid() != parent:
        _become_worker(parent)
    try:
        return scan, work(scan)
    except InputError as error:
        return scan, error
    except Exception as error:  # one odd scan must not keep the others from their results
        return scan, InputError(f"{scan.path} could not be read: {error!r}")


@cache
def _become_worker(parent: int) -> None:
    """Be silent, as the parent reports everything, and don't outlive a parent that was killed."""

    def watch() -> None:
        while os.getppid() == started_by:
            time.sleep(0.2)
        os._exit(1)

    started_by = parent if os.name == "posix" else os.getppid()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    threading.Thread(target=watch, daemon=True).start()
