"""A user's own radiographs: a CSV of images and findings, a folder of images, or one image."""

import os
from pathlib import Path

import pandas as pd

from data_prep.radiograph_labels import (
    AGE_COLUMNS,
    SEX_COLUMNS,
    VIEW_COLUMNS,
    add_split,
    boxes_beside,
    first_of,
    image_column,
    label_columns,
    match_boxes,
    read_labels,
    repeated_rows,
)
from xcaps_keras.core.columns import NO_PATIENTS, check_filled, read_patients
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.folders import files_under, tables_in
from xcaps_keras.core.row_faults import refusing_together, sound_rows
from xcaps_keras.core.schema import BOX_COLUMNS, SPLIT
from xcaps_keras.core.table_files import table_suffix
from xcaps_keras.core.tables import has_columns, read_table, resolve_path
from xcaps_keras.radiographs.data.images import is_image
from xcaps_keras.radiographs.data.table import RadiographTable, image_frame, views_in

_NEVER_IMAGES = (".json", ".html", ".md", ".xml", ".db", ".ini", ".log", ".yaml", ".py", ".ipynb")
_NAMED = 3


def read_images(source: Path) -> RadiographTable:
    """One image, or every image under a folder, without labels."""
    found = {file: is_image(file) for file in files_under(source)} if source.is_dir() else {}
    files = [file for file in found if found[file]] or [source]
    root = source if source.is_dir() else source.parent
    written = [file.relative_to(root).as_posix() for file in files]
    images = image_frame(written, [str(file) for file in files])
    others = [file.name for file in found if not found[file] and _might_be_an_image(file)]
    note = (
        f"{len(others):,} files are left out, as they are not DICOM, PNG, JPEG, TIFF, BMP or "
        f"WebP images: {', '.join(others[:_NAMED])}{', ...' * (len(others) > _NAMED)}"
    )
    return RadiographTable(str(source), "images", images, images[[]], notes=[note] * bool(others))


def find_label_tables(folder: Path) -> list[Path]:
    """The tables in a folder that name images, other than predictions and tables of boxes."""
    return [
        file
        for file in tables_in(folder)
        if image_column(file)
        and not has_columns(file, ["finding", *BOX_COLUMNS])
        and not has_columns(file.with_suffix(".boxes.csv"), ["peak_x"])
    ]


@refusing_together
def read_image_table(source: Path, table: Path, *, labelled: bool = True) -> RadiographTable:
    column = image_column(table) or "image"
    optional = (*VIEW_COLUMNS, *SEX_COLUMNS, *AGE_COLUMNS, SPLIT)
    rows = read_table(table, [column], optional)
    check_filled(rows[column], table)
    patients = read_patients(rows, table) if labelled else None
    findings, notes = _findings(rows.drop(columns=column), table) if labelled else ([], [])
    labels = sound_rows(read_labels(rows, findings, table), table)
    rows = rows.loc[labels.index]
    paths = rows[column].map(lambda text: _path(table, text))
    first = ~repeated_rows(paths, pd.concat([labels, patients], axis=1, join="inner"), table)
    rows = rows[first]
    images = image_frame(
        rows[column].tolist(),
        paths[first].tolist(),
        None if patients is None else patients[rows.index].tolist(),
        views_in(rows.filter(VIEW_COLUMNS)),
        sexes=first_of(rows, SEX_COLUMNS),
        ages=first_of(rows, AGE_COLUMNS),
    )
    labels = labels[first].set_axis(images.index)
    if not labelled:
        return RadiographTable(str(source), "image-table", images, labels)

    notes += add_split(images, rows)
    if patients is None:
        notes.append(NO_PATIENTS)
    boxes = boxes_beside(table, findings)
    ids = pd.Series(images.index, images["path"])
    boxed = boxes["image"].map(lambda text: text if text in images.index else None)
    boxed = boxed.fillna(boxes["image"].map(lambda text: ids.get(_path(table, text))))
    boxes, unused = match_boxes(boxes, boxed, findings)
    return RadiographTable(
        str(source), "image-table", images, labels, boxes, tuple(findings), notes + unused
    )


def _might_be_an_image(file: Path) -> bool:
    is_index = file.name.upper() == "DICOMDIR"
    return not (is_index or table_suffix(file.name) or file.suffix.lower() in _NEVER_IMAGES)


def _path(table: Path, text: str) -> str:
    return os.path.normpath(resolve_path(table, text))


def _findings(rows: pd.DataFrame, table: Path) -> tuple[list[str], list[str]]:
    findings, others = label_columns(rows)
    notes = [f"These columns don't hold labels: {', '.join(others)}."] if others else []
    if not findings:
        raise InputError(
            f"{table} has no finding. Add a column per finding that holds 1, 0, or -1 for "
            f"uncertain. {' '.join(notes)}".strip()
        )
    if blanks := int((rows[findings] == "").to_numpy().sum()):
        notes.append(f"{blanks:,} blank labels count as 0.")
    return findings, notes
