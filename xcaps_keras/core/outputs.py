"""The one way in which a command writes its outputs: together or not at all, one writer at a time,
and over nothing but what that command wrote.

Each output folder keeps a hidden record of checksums, so a file that the user has since edited
counts as theirs.
"""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from xcaps_keras.core.errors import BusyError, InputError

RECORD_FILE = ".xcaps-written"
_NEW, _OLD, _MOVES = "new", "old", "moves.json"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(
    command: str,
    folder: Path,
    names: Sequence[str],
    *,
    overwrite: bool = False,
    leftovers: Collection[str] = (),
    inputs: Collection[Path] = (),
    wait: bool = False,
) -> Iterator[Path]:
    """Yield an empty folder to write into. If the block ends well, its files move to `folder`.

    `names` are checked before the work begins, and whatever else is written, after it. A name
    that ends in "/" is a folder, replaced whole. The first name stands for the set: it is in
    `folder` only while the set is whole, and a second writer of it gets a `BusyError`, unless it
    is told to `wait`. `leftovers` are glob patterns of what the command writes only at times.
    Those of an earlier call would pass for this one's, so they go, unless they are `inputs`.
    """
    for name in names:
        _check_place(folder, name)
    with _workplace(folder, names[0], wait) as work:
        stage = work / _NEW

        def earlier(written: Sequence[str]) -> list[str]:
            record = _Record(command, folder)
            return _replaceable(record, [*names, *written], leftovers, inputs, overwrite)

        earlier([])
        try:
            yield stage
            if written := _written(stage, names):
                old = earlier(written)
                _Record(command, folder).add(stage, written)  # first: a kill may come at any step
                _swap(folder, work, old, written)
        except OSError as error:
            raise _named(error, folder, work) from error


@contextmanager
def _workplace(folder: Path, main: str, wait: bool) -> Iterator[Path]:
    """A hidden folder that is this process's alone, cleared of what a killed one left."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    work = folder / f".partial-{hashlib.sha256(os.fsencode(main)).hexdigest()[:12]}"
    lock_file = work.with_suffix(".lock")
    try:
        lock = FileLock(lock_file, blocking=wait).acquire()
    except Timeout:
        raise BusyError(
            "is being written by another command. Wait for it, or choose another --out.",
            file=folder / main,
        ) from None
    with lock:
        try:
            _clear(folder, work)
            (work / _NEW).mkdir(parents=True)
            yield work
        finally:
            _clear(folder, work)
            with suppress(OSError):  # Windows refuses, and there filelock removes it
                lock_file.unlink()
            _remove_empty(made)


def _written(stage: Path, names: Sequence[str]) -> list[str]:
    """What is in `stage`, with the first name first."""
    named = [name for name in names if (stage / name).exists()]
    wholes = tuple(name for name in names if name.endswith("/"))
    files = (path.relative_to(stage).as_posix() for path in stage.rglob("*") if path.is_file())
    return named + sorted(name for name in files if not (name in named or name.startswith(wholes)))


def _replaceable(
    record: "_Record",
    names: Sequence[str],
    leftovers: Collection[str],
    inputs: Collection[Path],
    overwrite: bool,
) -> list[str]:
    """The earlier outputs that are to go, with the first name first. Refuses to lose a file."""
    folder, going = record.folder, dict.fromkeys(names)
    for name in going:
        _check_place(folder, name)
    kept = {path.resolve() for path in inputs}
    is_unrecorded = (folder / names[0]).exists() and not record.lists(names[0])
    for pattern in leftovers:
        for path in sorted(folder.glob(pattern)):
            name = path.relative_to(folder).as_posix()
            if not path.is_file() or kept & {path.resolve(), folder.resolve()}:
                continue
            # Under a pattern such as figures/*, the user may keep files of their own.
            has_our_name = "*" not in Path(pattern).name
            if record.is_ours(name) or (has_our_name and (is_unrecorded or record.lists(name))):
                going[name] = None
    for name in () if overwrite else going:
        record.refuse_foreign(name)
    return [name for name in going if os.path.lexists(folder / name)]


def _swap(folder: Path, work: Path, old: Sequence[str], new: Sequence[str]) -> None:
    """All old files leave before a new one comes, so the two are never seen together."""
    moves = [(name, f"{work.name}/{_OLD}/{name}") for name in old]
    moves += [(f"{work.name}/{_NEW}/{name}", name) for name in reversed(new)]
    (work / f"{_MOVES}.new").write_text(json.dumps(moves))
    (work / f"{_MOVES}.new").replace(work / _MOVES)
    for source, target in moves:
        _move(folder / source, folder / target)
    (work / _MOVES).unlink()
    for name in old:
        _remove_empty(folder / parent for parent in Path(name).parents[:-1])


def _clear(folder: Path, work: Path) -> None:
    """Undo a swap that did not end, and remove the work."""
    if (work / _MOVES).exists():
        for source, target in reversed(json.loads((work / _MOVES).read_bytes())):
            if os.path.lexists(folder / target) and not os.path.lexists(folder / source):
                _move(folder / target, folder / source)
        (work / _MOVES).unlink()
    shutil.rmtree(work, ignore_errors=True)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _remove_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):  # stops at the first that holds anything
        for folder in folders:
            folder.rmdir()


def _named(error: OSError, folder: Path, work: Path) -> InputError:
    """A failed write, under the name that the user knows. Any other error is raised again."""
    paths = [Path(os.fsdecode(name)) for name in (error.filename, error.filename2) if name]
    inside = [path.relative_to(work) for path in paths if path.is_relative_to(work)]
    if not (inside or error.errno in _NO_ROOM):
        raise error
    return InputError(
        f"can't be written: {error.strerror}. Nothing was replaced. Make room, close any program "
        "that has it open, or choose another --out.",
        file=folder.joinpath(*inside[0].parts[1:]) if inside else folder,
    )


class _Record:
    """A line of JSON for each write. Lines are only added, so that commands can share a folder."""

    def __init__(self, command: str, folder: Path) -> None:
        self._command, self.folder = command, folder
        self._file = folder / RECORD_FILE
        self._lines = set(self._file.read_bytes().splitlines()) if self._file.is_file() else set()

    def lists(self, name: str) -> bool:
        start = self._start(name)
        return any(line.startswith(start) for line in self._lines)

    def is_ours(self, name: str) -> bool:
        return self.lists(name) and self._line(self.folder, name) in self._lines

    def refuse_foreign(self, name: str) -> None:
        path = self.folder / name
        holds = path.exists() and (any(path.iterdir()) if path.is_dir() else path.stat().st_size)
        if holds and not self.is_ours(name):
            raise InputError(
                f"holds another {name.rstrip('/')}, which would be lost: `xcaps {self._command}` "
                "did not write it, or it has been changed since. Choose another --out, or add "
                "--overwrite.",
                file=self.folder,
            )

    def add(self, stage: Path, names: Iterable[str]) -> None:
        lines = (self._line(stage, name) for name in names)
        if added := b"".join(line + b"\n" for line in lines if line not in self._lines):
            with self._file.open("ab", buffering=0) as record:
                record.write(added)

    def _start(self, name: str) -> bytes:
        return json.dumps([name.rstrip("/"), self._command])[:-1].encode()

    def _line(self, root: Path, name: str) -> bytes:
        return self._start(name) + f', "{_checksum(root / name)}"]'.encode()


def _check_place(folder: Path, name: str) -> None:
    path = folder / name
    parent = next(parent for parent in path.absolute().parents if parent.exists())
    if not parent.is_dir():
        raise InputError("is a file, where a folder is needed. Choose another --out.", file=parent)
    if not os.access(parent, os.W_OK):
        raise InputError("may not be written to. Choose another --out.", file=parent)
    if path.exists() and not (path.is_dir() if name.endswith("/") else path.is_file()):
        needed = "folder" if name.endswith("/") else "file"
        raise InputError(
            f"is in the way of a {needed} of that name. Choose another --out.", file=path
        )


def _checksum(path: Path) -> str:
    if path.is_dir():
        parts = [(each.name, _checksum(each)) for each in sorted(path.iterdir())]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
