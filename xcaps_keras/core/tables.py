"""Tables, read as people and spreadsheets save them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike, atomic
from xcaps_keras.core.row_faults import (
    note_row,
    refuse_lines,
    refuse_rows,
    refusing_together,
    sound_rows,
)
from xcaps_keras.core.table_files import HEAD_LINES, check_table_size, heads_of, open_text

BLANKS = ("", "na", "n/a", "#n/a", "nan", "<na>", "null")  # in lower case
_END = "end of the file"  # read last: a quote that is still open takes it in
_SEPARATORS = ",;\t|"
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?$)['\s]*[=+\-@]")
_THOUSANDS_OR_DECIMAL = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# Thousands that can be nothing else: 1 024, 1.024,5 and 1,024.5.
_SPACES = " \xa0\u202f"
_GROUPED = (
    rf"[+-]?[1-9]\d{{0,2}}(?:(?:[{_SPACES}]\d{{3}})+(?:[.,]\d+)?"
    r"|(?:\.\d{3})+,\d+|(?:,\d{3})+\.\d+)"
)
_TOTALS = re.compile(r"(grand )?(totals?|sum|mean|average|count)([ :(][^/\\.]*)?", re.IGNORECASE)


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]
    sheet: int = 0

    def lacks(self, wanted: Sequence[str]) -> list[str]:
        present = set(map(column_key, self.names))
        return [name for name in wanted if column_key(name) not in present]


def column_key(name: str) -> str:
    """What is left of a column's name without its letter case and word separators."""
    return re.sub(r"[\s_./\-]", "", unicodedata.normalize("NFKC", name).casefold())


def columns_of(path: PathLike, wanted: Sequence[str]) -> list[str]:
    """The header that has most of the wanted names. No file is refused here."""
    return _find_header(_heads(Path(path)), wanted).names


def has_columns(path: PathLike, names: Sequence[str]) -> bool:
    return Path(path).is_file() and not _find_header(_heads(Path(path)), names).lacks(names)


def head_of(path: Path) -> str:
    return "\n".join(_heads(path))


@refusing_together
def read_table(
    path: PathLike, required: Sequence[str], optional: Sequence[str] = (), *, others: bool = True
) -> pd.DataFrame:
    """Read every cell as stripped text, indexed by line number.

    Required and optional columns take the spelling asked for; the others keep their own. Without
    `others` those are dropped unread, for a table whose cells hold pages of text.
    """
    path = Path(path)
    check_table_size(path, is_prose=not others)
    spelling = {column_key(name): name for name in (*optional, *required)}
    try:
        header = _find_header(heads_of(path, errors="strict"), required)
        if missing := header.lacks(required):
            found = ", ".join(filter(None, header.names))[:200] or "nothing"
            raise InputError(
                f"has no column {', '.join(missing)}: its header holds {found}. "
                f"The table needs a header row with {', '.join(required)}.",
                file=path,
            )
        if not others:
            kept = [name if column_key(name) in spelling else "" for name in header.names]
            header = replace(header, names=kept)
        rows = _rows(path, header, unnamed=others)
    except UnicodeDecodeError as error:
        raise InputError('is not UTF-8 text. Save it as "CSV UTF-8".', file=path) from error
    if not rows:
        sound_rows(pd.DataFrame(), path)
        cause = "has a header but no rows" if header.names else "is empty"
        raise InputError(f"{cause}. Add the rows, or give another table.", file=path)

    names = [spelling.get(column_key(name), name) for name in header.names]
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"has the column {twice[0]} twice. Remove or rename one.", file=path)
    frame = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="line"), names, dtype=str)
    frame = frame[[name for name in names if name]]
    frame.attrs |= {"separator": header.separator, "file": str(path)}
    return frame


def numbers(frame: pd.DataFrame, column: str, path: PathLike) -> pd.Series:
    """A column of `read_table` as floats, with NaN for blanks."""
    codes, distinct = pd.factorize(frame[column])
    text = pd.Series(distinct, dtype=str).str.replace("−", "-")
    grouped = text.str.fullmatch(_GROUPED)
    text[grouped] = text[grouped].map(_ungrouped)
    values = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(float)

    def refuse(bad: pd.Series, problem: str) -> None:
        cells = frame[column]
        bad_rows = pd.Series(bad.to_numpy(bool)[codes], frame.index)
        refuse_rows(path, bad_rows, lambda line: f"{column} is {cells[line]!r}, {problem}.")

    refuse(
        ~text.str.lower().isin(BLANKS) & ~np.isfinite(values),
        "which is not a number. Write a plain number such as 3 or 2.5",
    )
    could_be_thousands = text.str.fullmatch(_THOUSANDS_OR_DECIMAL) & ~grouped
    comma, point = text.str.contains(",", regex=False), text.str.contains(".", regex=False)
    surely_commas = (comma & ~could_be_thousands).any() or (
        frame.attrs.get("separator") == ";" and comma.any() and not point.any()
    )
    if (could_be_thousands & point).any() and not (point & ~could_be_thousands).any():
        surely_commas = surely_commas or _has_decimal_commas(frame)
    refuse(
        could_be_thousands & (point if surely_commas else comma),
        "which may be a decimal or thousands. Use a decimal point and no thousands separator",
    )
    return pd.Series(values[codes], frame.index, name=column)


def resolve_path(table_path: PathLike, text: str) -> Path:
    """A path as a table has it: absolute or relative to the table, with either kind of slash."""
    path = Path(table_path).absolute().parent / text.replace("\\", "/")
    if not text.isascii() and not path.exists():
        # macOS spells an accent as a second character; Windows and Linux as one.
        spellings = (Path(unicodedata.normalize(form, str(path))) for form in ("NFC", "NFD"))
        return next(filter(Path.exists, spellings), path)
    return path


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write the columns, without the index, so that no cell is a formula in a spreadsheet."""
    guarded = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        guarded[name] = frame[name].map(_guard)
    with atomic(Path(path)) as scratch:
        guarded.rename(columns=_guard).to_csv(scratch, index=False, lineterminator="\n")


def _ungrouped(number: str) -> str:
    return re.sub(rf"[{_SPACES}]|[.,](?=.*[.,])", "", number)


def _has_decimal_commas(frame: pd.DataFrame) -> bool:
    """A table that was saved with them has them in every column."""
    if frame.attrs.get("separator") == ",":
        return False
    cells = (column for _, column in frame.select_dtypes(exclude="number").items())
    return any(one.str.fullmatch(r"[+-]?\d+,(?:\d\d?|\d{4,})").any() for one in cells)


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _clean(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell


def _heads(path: Path) -> list[str]:
    try:
        return heads_of(path)
    except InputError:
        return []


def _find_header(heads: Sequence[str], wanted: Sequence[str]) -> _Header:
    """The sheet, the line near its top, and the separator that give most of the wanted names."""
    headers = [replace(_header_in(head, wanted), sheet=n) for n, head in enumerate(heads)]
    return min(
        headers,
        key=lambda header: (len(header.lacks(wanted)), not header.names),
        default=_Header(1, ",", []),
    )


def _header_in(head: str, wanted: Sequence[str]) -> _Header:
    best, best_score = _Header(1, ",", []), (-len(wanted), 0)
    for number, line in enumerate(head.split("\n")[:HEAD_LINES], start=1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = _Header(number, separator, list(map(_clean, cells)))
            score = (-len(header.lacks(wanted)), sum(map(bool, header.names)))
            if score > best_score:
                best, best_score = header, score
    while best.names and not best.names[-1]:
        best.names.pop()
    return best


def _rows(path: Path, header: _Header, unnamed: bool) -> dict[int, list[str]]:
    # Files that were joined repeat the header.
    width = len(header.names)
    records = _records(path, header, unnamed)
    rows = {line: cells for line, cells in records if cells[:width] != header.names}
    while len(rows) > 1:
        line = next(reversed(rows))
        if not _TOTALS.fullmatch(title := next(filter(None, rows[line]))):
            break
        note_row(path, line, f"the row {title!r} sums up the others, and is left out.")
        del rows[line]

    ragged = {at: len(row) for at, row in rows.items() if len(row) < width or any(row[width:])}
    refuse_lines(
        path,
        list(ragged),
        lambda line: (
            f"the row has {ragged[line]} cells and the header {width}. Complete or remove the "
            f"row, and put quotes around any value that holds {header.separator!r}."
        ),
    )
    for cells in rows.values():
        del cells[width:]
    return {line: cells for line, cells in rows.items() if line not in ragged}


def _records(path: Path, header: _Header, unnamed: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that isn't empty. Without `unnamed`, cells under no name are made blank."""
    dropped = [] if unnamed else [at for at, name in enumerate(header.names) if not name]
    clean = cache(_clean)  # most cells repeat: sharing them keeps a large table quick and small
    with open_text(path, header.sheet) as text:
        lines: list[str] = []  # those of the record being read

        def body() -> Iterator[str]:
            for each in chain(islice(text, header.line, None), [_END]):
                lines.append(each)
                yield each

        reader = csv.reader(body(), delimiter=header.separator, skipinitialspace=True)
        line = header.line + 1
        try:
            for record in reader:
                if len(lines) > 1 and (lines[-1] is _END or _are_rows(lines, header)):
                    raise _open_quote(path, line)
                for at in dropped:
                    record[at : at + 1] = [""] * (at < len(record))
                if lines[-1] is not _END and any(cells := list(map(clean, record))):
                    yield line, cells
                line += len(lines)
                lines.clear()
        except csv.Error as error:  # the cell has grown past the reader's limit
            raise _open_quote(path, line) from error


def _are_rows(lines: list[str], header: _Header) -> bool:
    """Whether the lines that quotes have joined are rows of their own, and not one cell's text."""
    separator = header.separator
    is_spaced = lines[0].count(f"{separator} ") == lines[0].count(separator)

    def is_row(line: str) -> bool:
        in_prose = 0 if is_spaced else line.count(f"{separator} ")
        return line.count(separator) - in_prose >= len(header.names) - 1

    swallowed = [is_row(line) for line in lines[1:] if line.strip()]
    return is_row(lines[0]) and 2 * sum(swallowed) >= len(swallowed)


def _open_quote(path: Path, line: int) -> InputError:
    return InputError(
        f'has a quote (") on line {line} that is not closed there, so the rows after it would be '
        "lost. Remove the quote, or close it on that line.",
        file=path,
    )
