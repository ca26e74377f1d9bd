"""CheXpert's folders of patients and studies, wherever a download or a user has put them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from xcaps_keras.core.folders import subfolders_of
from xcaps_keras.core.tables import resolve_path

# The part's folder, the patient, and the rest.
PATH = re.compile(r"(?:([^/\\]*)[/\\]+)?(patient\d+)[/\\]+(study\d+[/\\]+[^/\\]+)")
_PATIENT = re.compile(r"patient\d+")
# Of the folders that hold patient folders, below the one given. Each zip of CheXpert Plus that is
# unpacked in place adds some, as in chexpertplus/PNG/CHUNK/CHUNK/PNG/train.
_DEPTH = 7


def key_of(text: str) -> str:
    """The end of a path, which is the same in every layout."""
    match = PATH.search(text)
    return f"{match[2]}/{match[3]}".replace("\\", "/") if match else text


class PatientFolders:
    def __init__(self, root: Path) -> None:
        roots = [root]
        if "batch" in root.name.lower():  # the tables come in batch 1, most images in the others
            roots = [one for one in subfolders_of(root.parent) if "batch" in one.name.lower()]
        self._holders: dict[str, list[str]] = defaultdict(list)
        for top in roots:
            for patient in _patients_under(top, _DEPTH):
                self._holders[patient.name].append(str(patient.parent))

    def find(self, text: str, table: Path, suffixes: Sequence[str] = ()) -> str:
        """The file that a table's path means, or else where it was expected.

        With `suffixes`, the file may have any of them in place of its own.
        """
        match = PATH.search(text)
        holders = self._holders.get(match[2], []) if match else []
        if not holders or text.startswith(("/", "..")) or text[1:2] == ":":
            as_written = resolve_path(table, text)
            if not match or as_written.is_file():
                return os.path.normpath(as_written)
        assert match
        part, key = match[1] or "", key_of(text)
        # CheXlocalize's `val` is the table's `valid`.
        holders = sorted(holders, key=lambda at: (Path(at).name[:3] != part[:3], len(at)))
        holders = holders or [f"{table.parent}/{part}".rstrip("/")]
        stem = key.rpartition(".")[0]
        others = (f"{holder}/{stem}{suffix}" for suffix in suffixes for holder in holders)
        return next(filter(os.path.isfile, others), f"{holders[0]}/{key}")


def _patients_under(folder: Path, depth: int) -> Iterator[Path]:
    for inner in subfolders_of(folder):
        if _PATIENT.fullmatch(inner.name):
            yield inner
        elif depth:
            yield from _patients_under(inner, depth - 1)
