"""The three columns of a table that give a position, with their unit and coordinate system."""

import csv
import re
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from xcaps_keras.core.columns import check_filled
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.row_faults import refuse_rows
from xcaps_keras.core.table_files import HEAD_LINES
from xcaps_keras.core.tables import column_key, head_of, numbers
from xcaps_keras.ct.scans import RAS_TO_LPS

_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0}
_INDEX_UNITS = r"vox|voxels?|px|pix|pixels?|index|idx|ijk"
_SYSTEM = r"(?<![a-z])(ras|lps)(?![a-z])"
# LUNA16's, plain ones, our own and others', and those of a table that 3D Slicer exports.
_STEMS = ["coord{}", "{}", "centre{}", "center{}", "centroid{}", "pos{}", "position{}", "world{}"]
_NAMES = [
    *([stem.format(axis) for axis in "xyz"] for stem in _STEMS),
    *([axis + stem.format("") for axis in "xyz"] for stem in _STEMS),
    list("lps"),
    list("ras"),
]
_SYSTEM_COLUMN = r"(coord(inate)?s?)?(system|space|frame|convention)|coord(inate)?s"


def position_columns(file: Path) -> list[str] | None:
    """As the header spells them: `x`, `coordX`, `X (mm)`, `centre_x_ras` and the like."""
    for line in head_of(file).split("\n")[:HEAD_LINES]:
        for cells in _splits(line):
            # Where a table has both, millimetres replace voxels.
            cells.sort(key=lambda cell: _unit(cell) in _MM_PER_UNIT)
            spelled = {_bare(cell): cell.strip() for cell in cells}
            found = [[spelled[n] for n in names] for names in _NAMES if spelled.keys() >= {*names}]
            if found:
                return max(found, key=lambda columns: _unit(columns[0]) in _MM_PER_UNIT)
    return None


def lps_points(rows: pd.DataFrame, columns: list[str], file: Path) -> np.ndarray:
    """[row, 3] in millimetres, from the rows of `read_table`."""
    points = np.empty((len(rows), 3))
    for axis, column in enumerate(columns):
        if _unit(column) not in _MM_PER_UNIT:
            raise InputError(
                f"has the column {column}, which counts voxels. Give LPS millimetres, or give each "
                "nodule with --voxel.",
                file=file,
            )
        check_filled(values := numbers(rows, column, file), file)
        points[:, axis] = values * _MM_PER_UNIT[_unit(column)]
    return np.where(_is_ras(rows, columns, file)[:, None], points * RAS_TO_LPS, points)


def system_columns(rows: pd.DataFrame) -> list[str]:
    """The columns that say in which system each row's position is."""
    return [
        name
        for name, cells in rows.items()
        if (
            re.fullmatch(_SYSTEM_COLUMN, _bare(str(name)))
            and cells.str.fullmatch("[A-Za-z]{3,5}").any()
        )
        or (set(cells.str.lower().unique()) - {""} or {""}) <= {"ras", "lps"}
    ]


def _is_ras(rows: pd.DataFrame, columns: list[str], file: Path) -> np.ndarray:
    """By the columns' names, the lines above them, or a column. LPS, where none says."""
    said = " ".join(
        [*_above(file, columns[0]), *map(_spaced, columns), "".join(map(_bare, columns))]
    )
    stated = set(re.findall(_SYSTEM, said.lower()))
    is_ras = pd.Series("ras" in stated, rows.index)
    is_lps = pd.Series("lps" in stated, rows.index)
    for name in system_columns(rows):
        cells = rows[name].str.lower()
        is_unknown = ~cells.isin(["ras", "lps", "world"])
        refuse_rows(
            file, is_unknown, lambda _: "the position is in neither LPS nor RAS. Convert it."
        )
        is_ras, is_lps = is_ras | (cells == "ras"), is_lps | (cells == "lps")
    if (is_ras & is_lps).any():
        raise InputError("says both RAS and LPS of its positions. Remove the wrong one.", file=file)
    return is_ras.to_numpy()


def _above(file: Path, column: str) -> list[str]:
    """The lines of title above the header."""

    def is_title(line: str) -> bool:
        return all(column_key(column) not in map(column_key, cells) for cells in _splits(line))

    return list(takewhile(is_title, head_of(file).split("\n")[:HEAD_LINES]))


def _splits(line: str) -> list[list[str]]:
    return [next(csv.reader([line], delimiter=d, skipinitialspace=True), []) for d in ",;\t|"]


def _spaced(name: str) -> str:
    """`xRAS_mm` as `x ras mm`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=RAS)|(?<=LPS)", " ", name)
    return " ".join(re.findall(r"[^\W_]+", parted.lower()))


def _unit(name: str) -> str:
    units = rf"\b({'|'.join(_MM_PER_UNIT)}|{_INDEX_UNITS})\b"
    return found[1] if (found := re.search(units, _spaced(name))) else "mm"


def _bare(name: str) -> str:
    return "".join(
        word for word in _spaced(name).split() if word not in (_unit(name), "ras", "lps", "in")
    )
