"""The label and box columns that radiograph tables share."""

from collections.abc import Sequence
from itertools import filterfalse
from pathlib import Path

import pandas as pd

from xcaps_keras.core.columns import PATIENT_COLUMNS
from xcaps_keras.core.folders import tables_in
from xcaps_keras.core.row_faults import refuse_rows
from xcaps_keras.core.schema import BOX_COLUMNS, SPLIT, UNCERTAIN
from xcaps_keras.core.split_column import read_split
from xcaps_keras.core.table_files import table_stem
from xcaps_keras.core.tables import BLANKS, column_key, has_columns, numbers, read_table
from xcaps_keras.radiographs.data.table import UNKNOWN, no_boxes

IMAGE_COLUMNS = ("image", "path", "image path", "file", "file name", "file path", "image index")
SEX_COLUMNS = ("sex", "gender", "patient sex", "patient gender")
AGE_COLUMNS = ("age", "patient age")
VIEW_COLUMNS = ("view", "view position", "projection", "AP/PA", "Frontal/Lateral")
_NEVER_FINDINGS = {
    *map(column_key, (*PATIENT_COLUMNS, *SEX_COLUMNS, *AGE_COLUMNS, *VIEW_COLUMNS, *BOX_COLUMNS)),
    *map(column_key, ("id", "index", "study", "study id", "fold", SPLIT, "male", "female")),
}
_MOST_SLIPS = 0.2
_WORDS = {
    **dict.fromkeys(("true", "yes", "y", "positive", "pos", "present", "x", "✓", "✔"), 1.0),
    **dict.fromkeys((*BLANKS, "?", "unknown"), UNKNOWN),
    **dict.fromkeys(("", "false", "no", "n", "negative", "neg", "absent"), 0.0),
    "uncertain": UNCERTAIN,
}


def image_column(table: Path) -> str | None:
    return next((name for name in IMAGE_COLUMNS if has_columns(table, [name])), None)


def first_of(rows: pd.DataFrame, names: Sequence[str]) -> pd.Series | None:
    return next((rows[name] for name in names if name in rows), None)


def is_blank(cells: pd.Series) -> pd.Series:
    return cells.isin([text for text in cells.unique() if text.lower() in BLANKS])


def add_split(images: pd.DataFrame, rows: pd.DataFrame) -> list[str]:
    """Give `images` the split column of their `rows`, if that is usable. Returns notes."""
    parts, notes = read_split(rows, pd.Series(images.index, rows.index))
    if parts is not None:
        images[SPLIT] = parts.tolist()
    return notes


def parse_labels(cells: pd.Series) -> pd.Series:
    """1, 0, UNCERTAIN or UNKNOWN, with a blank as 0; NaN for what is no label."""
    return cells.map({text: _label(text) for text in cells.unique()}).astype("float32")


def describes_image(name: str) -> bool:
    """Whether a column is about the patient or the film, and so no finding, whatever it holds."""
    return column_key(name) in _NEVER_FINDINGS


def label_columns(rows: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The columns that hold labels, and for each of the others a line where it doesn't.

    A column with only a few such cells counts as labels, so that a slip is refused, not skipped.
    """
    findings, others = [], []
    for name in filterfalse(describes_image, rows):
        filled = rows[name][~is_blank(rows[name])]
        bad = parse_labels(filled).isna()
        if len(filled) and (bad.mean() <= _MOST_SLIPS or bad.sum() == 1 < (~bad).sum()):
            findings.append(str(name))
        else:
            others.append(f"{name} ({f'see line {bad.idxmax()}' if len(filled) else 'empty'})")
    return findings, others


def read_labels(rows: pd.DataFrame, findings: Sequence[str], table: Path) -> pd.DataFrame:
    labels = pd.DataFrame({name: parse_labels(rows[name]) for name in findings}, rows.index)
    for name in findings:
        _check_labels(rows[name], labels[name], table)
    return labels


def repeated_rows(keys: pd.Series, values: pd.DataFrame, table: Path) -> pd.Series:
    """Mark the rows that repeat an earlier one's image, which must agree with it."""
    repeated = keys.duplicated()
    if repeated.any():
        differs = (values != values.groupby(keys).transform("first")).any(axis="columns")
        refuse_rows(
            table,
            differs,
            lambda line: (
                f"{keys[line]} is also on line {(keys == keys[line]).idxmax()}, with other "
                "values. Correct or remove one row."
            ),
        )
    return repeated


def box_numbers(rows: pd.DataFrame, table: Path) -> pd.DataFrame:
    """The boxes of the rows that have one."""
    boxes = pd.DataFrame({name: numbers(rows, name, table) for name in BOX_COLUMNS})
    boxes = boxes.dropna(how="all")
    bad = boxes.isna().any(axis="columns") | (boxes["width"] <= 0) | (boxes["height"] <= 0)
    problem = (
        "the box is incomplete or empty. Give x, y, and a width and height above 0, or leave all "
        "four blank."
    )
    refuse_rows(table, bad, lambda _: problem)
    return boxes[~bad]


def table_beside(table: Path, *stems: str) -> Path | None:
    """The table in the same folder with the first of these names, in lower case, that one has."""
    beside = {table_stem(file): file for file in reversed(tables_in(table.parent))}
    return next((beside[stem] for stem in stems if stem in beside), None)


def boxes_beside(table: Path, findings: Sequence[str], *own_names: str) -> pd.DataFrame:
    """The rows of `boxes.csv` in the table's folder, with `image` as that file writes it."""
    file = table_beside(table, *own_names, "boxes")
    if file is None or (file.suffix.lower() != ".csv" and not has_columns(file, BOX_COLUMNS)):
        return no_boxes()
    column = image_column(file) or "image"
    rows = read_table(file, [column, "finding", *BOX_COLUMNS])
    spelling = {column_key(name): name for name in findings}
    names = rows["finding"].map(lambda text: spelling.get(column_key(text), text))
    boxes = box_numbers(rows, file)
    return pd.DataFrame({"image": rows[column], "finding": names}).join(boxes, how="inner")


def match_boxes(
    boxes: pd.DataFrame, ids: pd.Series, findings: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Give each box its image's id (NaN if unknown). Those that match nothing become a note."""
    known = ids.notna() & boxes["finding"].isin(findings)
    matched = boxes.assign(image=ids)[known].astype({"image": str}).reset_index(drop=True)
    if known.all():
        return matched, []
    return matched, [
        f"{(~known).sum():,} rows of the table of boxes name an image or a finding that the labels "
        f"lack, first line {known.idxmin()}. They are not used."
    ]


def _check_labels(cells: pd.Series, labels: pd.Series, table: Path) -> None:
    fix = "A label is 1, 0, -1 for uncertain, NA for unknown, or blank for 0."
    refuse_rows(table, labels.isna(), lambda line: f"{cells.name} is {cells[line]!r}. {fix}")


def _label(text: str) -> float:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        value = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return float("nan")
    return value if value in (1, 0, UNCERTAIN) else float("nan")
