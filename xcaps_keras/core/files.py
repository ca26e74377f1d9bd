"""Writes that leave the old file or the new one, never a part of either."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to fill with a file or a folder, then move it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        scratch = Path(folder) / path.name
        try:
            yield scratch
            if scratch.is_file():
                with scratch.open("r+b") as written:
                    os.fsync(written.fileno())
        except OSError as error:
            if error.errno and error.filename in (None, str(scratch)):  # a full disk names none
                error.filename = str(path)
            raise
        if path.is_dir() and not scratch.is_file():
            shutil.move(path, Path(folder) / ".replaced")
        scratch.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
