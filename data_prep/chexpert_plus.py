"""CheXpert Plus: a table of reports, labels as JSON lines, and images as PNG or DICOM."""

import json
from pathlib import Path

import pandas as pd

from data_prep.chexpert import DEFAULT_FINDINGS, FINDINGS
from data_prep.patient_folders import PatientFolders, key_of
from data_prep.radiograph_labels import read_labels
from xcaps_keras.core.columns import check_filled
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.folders import subfolders_of, tables_in
from xcaps_keras.core.row_faults import refuse_lines, refusing_together, sound_rows
from xcaps_keras.core.schema import SPLIT
from xcaps_keras.core.tables import has_columns, read_table
from xcaps_keras.radiographs.data.table import RadiographTable, image_frame, views_in

_PATH, _PATIENT = "path_to_image", "deid_patient_id"
_VIEW_COLUMNS = ("frontal_lateral", "ap_pa")
# The impression comes first, as CheXpert's own labels are from that section of the report.
_LABEL_FILES = ("impression_fixed.json", "report_fixed.json", "findings_fixed.json")
_SUFFIXES = (".png", ".jpg", ".dcm")  # the table says .jpg, whichever was downloaded


def is_table(file: Path) -> bool:
    return has_columns(file, [_PATH, _PATIENT])


def find_table(folder: Path) -> Path | None:
    folders = [folder, *subfolders_of(folder)]
    return next((file for inner in folders for file in tables_in(inner) if is_table(file)), None)


@refusing_together
def read_chexpert_plus(source: Path, table: Path, *, labelled: bool = True) -> RadiographTable:
    """As in CheXpert, the `valid` rows are the test part."""
    optional = (*_VIEW_COLUMNS, "sex", "age", SPLIT)
    rows = read_table(table, [_PATH, _PATIENT], optional, others=False)
    for column in (_PATH, _PATIENT):
        check_filled(rows[column], table)
    rows = sound_rows(rows, table).drop_duplicates(_PATH)
    root = source if source.is_dir() else table.parent
    folders = PatientFolders(root)
    held_out = rows.get(SPLIT, rows[_PATH]).str.lower().str.startswith(("valid", "test"))
    images = image_frame(
        rows[_PATH].tolist(),
        [folders.find(text, table, _SUFFIXES) for text in rows[_PATH]],
        rows[_PATIENT].tolist(),
        views_in(rows.filter(_VIEW_COLUMNS)),
        held_out.map({True: "test", False: "train"}).tolist() if held_out.nunique() > 1 else None,
        sexes=rows.get("sex"),
        ages=rows.get("age"),
    )
    if not labelled:
        return RadiographTable(str(source), "chexpert-plus", images, images[[]])

    file = _label_file(root, table)
    labels = _labels(file).reindex(rows[_PATH].map(key_of)).set_axis(images.index)
    notes = [
        f"The labels are those of {file.name}. CheXbert read them from the reports, those of the "
        "test part too, so figures don't compare with those published on radiologists' labels."
    ]
    defaults = tuple(name for name in DEFAULT_FINDINGS if name in labels) or tuple(labels)
    whole = RadiographTable(
        str(source), "chexpert-plus", images, labels, default_findings=defaults, notes=notes
    )
    return whole.without(labels.isna().any(axis="columns"), f"missing from {file.name}.")


def _label_file(root: Path, table: Path) -> Path:
    folders = [table.parent, root, *subfolders_of(table.parent), *subfolders_of(root)]
    for file in (folder / name for name in _LABEL_FILES for folder in folders):
        if file.is_file():
            return file
    raise InputError(
        f"{table} holds no labels, and {_LABEL_FILES[0]} is not beside it. Download CheXpert "
        "Plus's CheXbert labels, and unpack them into that folder."
    )


def _labels(file: Path) -> pd.DataFrame:
    """By the end of each image's path. A line is one image, with null for an unmentioned label."""
    keys, cells, damaged = {}, {}, []
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    record = json.loads(line)
                    keys[number] = key_of(record[_PATH])
                    cells[number] = [record.get(name, "absent") for name in FINDINGS]
            except (ValueError, TypeError, KeyError, RecursionError):
                damaged.append(number)
    problem = f"this is no JSON object with {_PATH}. Download the file again."
    refuse_lines(file, damaged, lambda _: problem)
    rows = pd.DataFrame(list(cells.values()), list(cells), list(FINDINGS), dtype=object)
    rows = sound_rows(rows, file)
    findings = [name for name in FINDINGS if (rows[name] != "absent").any()]
    if not findings:
        raise InputError(f"{file} has no labels, such as Edema. Download it again.")
    text = rows.fillna("").astype(str).replace({"absent": ""})
    labels = sound_rows(read_labels(text, findings, file), file).rename(index=keys)
    return labels[~labels.index.duplicated()]
