"""MIMIC-CXR-JPG, whose labels are by study, and whose split and views are in two more tables."""

import re
from pathlib import Path

import pandas as pd

from data_prep.chexpert import DEFAULT_FINDINGS, FINDINGS
from data_prep.radiograph_labels import add_split, read_labels, repeated_rows
from xcaps_keras.core.columns import check_filled
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.folders import subfolders_of, tables_in
from xcaps_keras.core.row_faults import refusing_together, sound_rows
from xcaps_keras.core.schema import SPLIT
from xcaps_keras.core.table_files import table_stem
from xcaps_keras.core.tables import read_table
from xcaps_keras.radiographs.data.table import UNKNOWN, RadiographTable, image_frame, views_in

_NAME = re.compile(r"mimic-cxr-[\d.]+-(chexpert|negbio|split|metadata|test-set-labeled)")
_BY_RADIOLOGIST = "labeled"  # the end of the name of their table, which has a part of the test
_OPACITY = {"Airspace Opacity": "Lung Opacity"}
_LABELLERS = ("chexpert", "negbio")
_IMAGE, _STUDY, _PATIENT = _IDS = ("dicom_id", "study_id", "subject_id")
_POSITION, _VIEW_CODE = "ViewPosition", "ViewCodeSequence_CodeMeaning"
_VIEW_CODES = {"postero-anterior": "PA", "antero-posterior": "AP"}
_WGET_FOLDERS = ("physionet.org/files/mimic-cxr-jpg/*", "files/mimic-cxr-jpg/*", "mimic-cxr-jpg/*")


def is_table(file: Path) -> bool:
    return _NAME.fullmatch(table_stem(file)) is not None


def find_table(folder: Path) -> Path | None:
    """One of the tables in a download's folder, one below, or where `wget -r` puts them."""
    deep = sorted(one for pattern in _WGET_FOLDERS for one in folder.glob(pattern) if one.is_dir())
    folders = [folder, *subfolders_of(folder), *reversed(deep)]
    return next((file for inner in folders for file in tables_in(inner) if is_table(file)), None)


@refusing_together
def read_mimic(source: Path, table: Path, *, labelled: bool = True) -> RadiographTable:
    """The labels are the CheXpert labeller's, unless NegBio's table is given or is the only one."""
    files = {_role(file): file for file in tables_in(table.parent) if is_table(file)}
    listing = _needed(files, (SPLIT, "metadata"), table)
    rows = read_table(listing, _IDS, [SPLIT])
    for column in _IDS:
        check_filled(rows[column], listing)
    rows = sound_rows(rows, listing).drop_duplicates(_IMAGE)
    folders = f"{table.parent}/files/p" + rows[_PATIENT].str[:2] + "/p" + rows[_PATIENT]
    names = rows[_IMAGE] + ".jpg"
    images = image_frame(
        names.tolist(),
        (folders + "/s" + rows[_STUDY] + "/" + names).tolist(),
        rows[_PATIENT].tolist(),
        _views(rows[_IMAGE], files["metadata"]) if "metadata" in files else None,
    )
    if not labelled:
        return RadiographTable(str(source), "mimic", images, images[[]])

    _needed(files, ("metadata",), table)  # or a third of the images would be unknown laterals
    is_chosen = source == table and _role(table) in _LABELLERS
    by_study = _labels(table if is_chosen else _needed(files, _LABELLERS, table))
    labels = by_study.reindex(rows[_STUDY]).set_axis(images.index)
    notes = add_split(images, rows)
    if _BY_RADIOLOGIST in files and SPLIT in images:
        file, tested = files[_BY_RADIOLOGIST], images[SPLIT] == "test"
        theirs = _labels(file).reindex(columns=labels.columns, fill_value=UNKNOWN)
        labels[tested] = theirs.reindex(rows[_STUDY]).set_axis(images.index)[tested]
        notes.append(f"The test part is the studies that a radiologist labelled, in {file.name}.")
    defaults = tuple(name for name in DEFAULT_FINDINGS if name in labels) or tuple(labels)
    whole = RadiographTable(
        str(source), "mimic", images, labels, default_findings=defaults, notes=notes
    )
    return whole.without(labels.isna().any(axis="columns"), "part of a study without labels.")


def _role(file: Path) -> str:
    return table_stem(file).rpartition("-")[2]


def _needed(files: dict[str, Path], roles: tuple[str, ...], table: Path) -> Path:
    for role in roles:
        if role in files:
            return files[role]
    raise InputError(
        f"{table.parent} has no mimic-cxr-2.0.0-{roles[0]}.csv.gz. Download it into that folder."
    )


def _views(images: pd.Series, metadata: Path) -> list[str]:
    rows = read_table(metadata, [_IMAGE], [_POSITION, _VIEW_CODE]).drop_duplicates(_IMAGE)
    views = views_in(rows.filter([_POSITION, _VIEW_CODE]).replace(_VIEW_CODES))
    return pd.Series(views, rows[_IMAGE]).reindex(images, fill_value="").tolist()


def _labels(file: Path) -> pd.DataFrame:
    rows = read_table(file, [_STUDY], [*FINDINGS, *_OPACITY]).rename(columns=_OPACITY)
    if not (findings := [name for name in FINDINGS if name in rows]):
        raise InputError(f"{file} has no column of labels, such as Edema. Download it again.")
    labels = sound_rows(read_labels(rows, findings, file), file)
    studies = rows.loc[labels.index, _STUDY]
    first = ~repeated_rows(studies, labels, file)
    return labels[first].set_axis(studies[first])
