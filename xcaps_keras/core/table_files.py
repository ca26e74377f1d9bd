"""A table's file as text: CSV as it is, gzipped CSV unpacked, and a workbook's sheets as CSV."""

import csv
import gzip
import io
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from xcaps_keras.core import limits
from xcaps_keras.core.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_PACKED_SUFFIXES = (".csv.gz", ".tsv.gz")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
HEAD_LINES = 50
_HEAD_CHARACTERS = 100_000
_ENCODING = "utf-8-sig"


def table_suffix(name: str) -> str | None:
    suffixes = (*TABLE_SUFFIXES, *_PACKED_SUFFIXES, *_WORKBOOK_SUFFIXES)
    return next((suffix for suffix in suffixes if name.lower().endswith(suffix)), None)


def table_stem(path: Path) -> str:
    return path.name.lower().removesuffix(table_suffix(path.name) or "")


def is_workbook(path: Path) -> bool:
    return table_suffix(path.name) in _WORKBOOK_SUFFIXES


def heads_of(path: Path, errors: str = "replace") -> list[str]:
    """The start of a text file, or of each of a workbook's sheets."""
    if is_workbook(path):
        status = path.stat()
        return _sheet_heads(path, status.st_mtime_ns, status.st_size)
    with _unpacking(path), io.TextIOWrapper(_open(path), _ENCODING, errors) as text:
        return [text.read(_HEAD_CHARACTERS)]


@contextmanager
def open_text(path: Path, sheet: int = 0) -> Iterator[TextIO]:
    if is_workbook(path):
        with _visible_sheets(path) as sheets:
            text = _as_csv(sheets[sheet], limits.MAX_TABLE_ROWS + 2)
        _check_rows(path, text.count("\n"))
        yield io.StringIO(text, newline="")
        return
    with _unpacking(path), io.TextIOWrapper(_open(path), _ENCODING, newline="") as stream:
        yield stream


def check_table_size(path: Path, *, is_prose: bool = False) -> None:
    """The lines of a table with prose in its cells say nothing about its rows."""
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{cause}. Give the path of a CSV file.", file=path)
    limit = limits.MAX_PROSE_TABLE_BYTES if is_prose else limits.MAX_TABLE_BYTES
    _check_bytes(path, path.stat().st_size, limit)
    if is_workbook(path):
        return
    size = lines = 0
    with _unpacking(path), _open(path) as file:
        for block in iter(partial(file.read, 2**20), b""):
            size, lines = size + len(block), lines + block.count(b"\n")
            _check_bytes(path, size, limit)
    if not is_prose:
        _check_rows(path, lines)


def _check_bytes(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"is larger than the limit of {limit // 2**20} MiB for such a table, unpacked. "
            "Split it, or save only the columns that are needed as CSV.",
            file=path,
        )


def _check_rows(path: Path, lines: int) -> None:
    if lines - 1 > limits.MAX_TABLE_ROWS:
        raise InputError(
            f"has {lines - 1:,} rows, and the limit is {limits.MAX_TABLE_ROWS:,}. Split it.",
            file=path,
        )


def _open(path: Path) -> Any:
    return gzip.open(path) if table_suffix(path.name) in _PACKED_SUFFIXES else path.open("rb")


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError("is cut short, or is no gzip file. Fetch it again.", file=path) from error


@lru_cache(16)  # recognition asks for the same header again and again
def _sheet_heads(path: Path, _modified: int, _size: int) -> list[str]:
    with _visible_sheets(path) as sheets:
        return [_as_csv(sheet, HEAD_LINES) for sheet in sheets] or [""]


@contextmanager
def _visible_sheets(path: Path) -> Iterator[list[Any]]:
    import openpyxl  # slow to import, and few tables are workbooks

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            unpacked = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
            _check_bytes(path, unpacked, limits.MAX_WORKBOOK_BYTES)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        except InputError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
            raise InputError(
                "can't be opened as a workbook: it is damaged, or has a password. Save it "
                'again, or as "CSV UTF-8".',
                file=path,
            ) from error


def _as_csv(sheet: Any, most_rows: int) -> str:
    """A line for each of the sheet's rows, so that messages name the row that the user sees."""
    sheet.reset_dimensions()  # some programs write wrong ones, and rows would be lost
    rows = [list(map(_cell_text, row)) for row in islice(sheet.iter_rows(), most_rows)]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    padded = (row and row + [""] * (width - len(row)) for row in rows)
    csv.writer(text, lineterminator="\n").writerows(padded)
    return text.getvalue()


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        shown = cell.number_format or ""  # "000" is how a sheet keeps an id's leading zeros
        return str(int(value)).zfill(len(shown) if set(shown) == {"0"} else 0)
    return "" if value is None else " ".join(str(value).splitlines())
