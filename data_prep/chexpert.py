"""CheXpert, in each layout that it is handed out in, and data sets that copy its layout."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from data_prep.patient_folders import PATH, PatientFolders, key_of
from data_prep.radiograph_labels import (
    add_split,
    boxes_beside,
    is_blank,
    label_columns,
    match_boxes,
    read_labels,
    repeated_rows,
)
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.folders import subfolders_of, tables_in
from xcaps_keras.core.row_faults import refuse_rows, refusing_together, sound_rows
from xcaps_keras.core.schema import SPLIT
from xcaps_keras.core.table_files import table_stem
from xcaps_keras.core.tables import has_columns, head_of, read_table
from xcaps_keras.radiographs.data.table import LATERAL, RadiographTable, image_frame, views_in

FINDINGS = (
    "No Finding",
    "Enlarged Cardiomediastinum",
    "Cardiomegaly",
    "Lung Opacity",
    "Lung Lesion",
    "Edema",
    "Consolidation",
    "Pneumonia",
    "Atelectasis",
    "Pneumothorax",
    "Pleural Effusion",
    "Pleural Other",
    "Fracture",
    "Support Devices",
)
DEFAULT_FINDINGS = ("Cardiomegaly", "Edema", "Consolidation", "Atelectasis", "Pleural Effusion")
_TRAIN, _VALID, _TEST = ("train",), ("valid", "val_labels"), ("test_labels", "test")
_NAMES = _TRAIN + _VALID + _TEST


def is_table(file: Path) -> bool:
    """Whether the file has a Path column, and CheXpert's patient and study folders in it."""
    # Only the start: the pattern is slow on a long text that lacks it.
    return has_columns(file, ["Path"]) and PATH.search(head_of(file)[:10_000]) is not None


def find_tables(folder: Path) -> dict[Path, str]:
    """The label tables in a download's folder or one below, each with the part that it is."""
    for folders in ([folder], subfolders_of(folder)):
        named = [f for inner in folders for f in tables_in(inner) if table_stem(f) in _NAMES]
        # One sound table vouches for its neighbours, so that a damaged one is refused, not missed.
        downloads = {file.parent for file in named if is_table(file)}
        files = [file for file in named if file.parent in downloads]
        train, valid, test = (_one_named(files, names) for names in (_TRAIN, _VALID, _TEST))
        if train and (held_out := valid or test):
            return {train: "train", held_out: "test"}
        if train or valid or test:
            return {file: "" for file in (train, valid, test) if file}
    return {}


@refusing_together
def read_chexpert(source: Path, *, labelled: bool = True) -> RadiographTable:
    """A folder gives train.csv with valid.csv as the test part; a file gives its own rows."""
    tables = find_tables(source) if source.is_dir() else {source: ""}
    first = next(iter(tables))
    folders = PatientFolders(source if source.is_dir() else source.parent)
    read = [_read_one(file, part, folders, labelled) for file, part in tables.items()]
    rows = pd.concat([rows for rows, _ in read], ignore_index=True)
    labels = pd.concat([labels for _, labels in read], join="inner", ignore_index=True)
    _check_parts_apart(rows, list(tables))
    images = image_frame(
        *(rows[column].tolist() for column in ("Path", "path", "patient", "view", "part")),
        sexes=rows["Sex"],
        ages=rows["Age"],
    )
    labels.index = images.index
    if not labelled:
        return RadiographTable(str(source), "chexpert", images, labels)

    findings = list(labels)
    if not findings:
        raise InputError(
            f"{' and '.join(map(str, tables))}: no finding is labelled throughout. "
            f"Add columns such as {', '.join(DEFAULT_FINDINGS)}."
        )
    boxes = boxes_beside(first, findings)
    ids = dict(zip(rows["key"], images.index, strict=True))
    boxes, notes = match_boxes(boxes, boxes["image"].map(key_of).map(ids), findings)
    if not source.is_dir():
        notes = []  # boxes.csv also covers the other table's images
        if table_stem(source) in _TRAIN and find_tables(source.parent).get(source):
            notes = [f"Only {source.name} is read. Give its folder to test on the validation set."]
        notes += add_split(images, read[0][0])
    if absent := sorted({name for _, own in read for name in own} - set(findings)):
        notes.append(f"Left out, as only one of the tables has them: {', '.join(absent)}.")
    defaults = [name for name in DEFAULT_FINDINGS if name in findings] or findings
    return RadiographTable(str(source), "chexpert", images, labels, boxes, tuple(defaults), notes)


def _one_named(files: Sequence[Path], names: Sequence[str]) -> Path | None:
    for name in names:
        found = [file for file in files if table_stem(file) == name]
        if len(found) > 1:
            raise InputError(
                f"There are several CheXpert tables: {found[0]} and {found[1]}. "
                "Give the folder of one download, or one file."
            )
        if found:
            return found[0]
    return None


def _read_one(
    file: Path, part: str, folders: PatientFolders, labelled: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    described = ("Sex", "Age", "Frontal/Lateral", "AP/PA", SPLIT)
    cells = read_table(file, ["Path"], [*described, *FINDINGS])
    own = [name for name in cells if name not in ("Path", *described, *FINDINGS)]
    findings = [name for name in FINDINGS if name in cells] + label_columns(cells[own])[0]
    if set(FINDINGS) <= set(cells) and not (cells[list(FINDINGS)] == "").any(axis=None):
        # Most of CheXpert's own labels are blank, which R and pandas write back as NA.
        cells = cells.assign(**{x: cells[x].mask(is_blank(cells[x]), "") for x in FINDINGS})
    written = cells["Path"]
    refuse_rows(
        file,
        written.map(PATH.search).isna(),
        lambda line: (
            f"Path is {written[line]!r}. In CheXpert's layout every path ends in "
            "patientNNNNN/studyN/FILE. Correct or remove the row."
        ),
    )
    labels = sound_rows(read_labels(cells, findings if labelled else [], file), file)
    cells = cells.loc[labels.index]
    keys = cells["Path"].map(key_of)
    views = pd.Series(views_in(cells.filter(["Frontal/Lateral", "AP/PA"])), cells.index)
    rows = cells.reindex(columns=["Sex", "Age", SPLIT], fill_value="").assign(
        Path=cells["Path"].str.replace("\\", "/"),
        key=keys,
        path=[folders.find(text, file) for text in cells["Path"].tolist()],
        patient=keys.str.partition("/")[0],
        view=views.mask(keys.str.contains("_lateral.", regex=False), LATERAL),
        part=part,
    )
    repeated = repeated_rows(keys, labels, file)
    return rows[~repeated], labels[~repeated]


def _check_parts_apart(rows: pd.DataFrame, tables: Sequence[Path]) -> None:
    patients = rows.drop_duplicates(["patient", "part"])["patient"]
    shared = [*patients[patients.duplicated()], *rows["key"][rows["key"].duplicated()]]
    if shared:
        raise InputError(
            f"{shared[0]} is in both {tables[0]} and {tables[-1].name}, so the test would not be "
            "independent. Remove the patient from one of them."
        )
