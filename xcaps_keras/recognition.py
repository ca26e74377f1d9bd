"""Tell what a path holds by its content."""

import os
from pathlib import Path

from data_prep import chexpert, chexpert_plus, mimic, nih, own_images, rsna
from data_prep.radiograph_labels import image_column
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.folders import archive_advice, files_under, tables_in, texts_first
from xcaps_keras.core.kinds import Kind, Source
from xcaps_keras.core.schema import OUTLINES
from xcaps_keras.core.table_files import table_suffix
from xcaps_keras.core.tables import has_columns, head_of, read_table
from xcaps_keras.ct.outcome_column import OUTCOME
from xcaps_keras.ct.table import READINGS_FILE
from xcaps_keras.ct.volumes import VOLUME_SUFFIXES, volume_format, volume_suffix
from xcaps_keras.radiographs.data.images import is_image, read_header

_SAMPLED_FILES = 100  # enough to tell a folder of CT from one of radiographs
_EXPECTED = (
    f"Give a nodule table ({READINGS_FILE}), CT as DICOM, NIfTI, NRRD or MHD, radiographs, a "
    "table with an `image` column, or the folder of CheXpert, MIMIC-CXR-JPG, NIH or RSNA. Unpack "
    "archives, and save workbooks as CSV UTF-8 or .xlsx."
)
# These are often downloaded in part, so a prediction takes the images that are there.
_LARGE_SETS = {Kind.NIH: nih, Kind.MIMIC: mimic, Kind.CHEXPERT_PLUS: chexpert_plus}


def recognise(given: PathLike, *, labelled: bool = True) -> Source:
    """Without `labelled`, a folder of images is all its images, whatever CSVs lie among them."""
    if str(given) == OUTLINES:
        return Source(Kind.OUTLINES, Path(OUTLINES), Path(OUTLINES))
    path = Path(os.path.normpath(Path(given).expanduser().absolute()))
    if not path.exists():
        raise InputError("does not exist. Check the path.", file=given)
    if path.is_dir():
        return _recognise_folder(path, labelled)
    is_table = table_suffix(path.name) is not None
    return Source(_kind_of_table(path) if is_table else _kind_of_files(path, [path]), path, path)


def _recognise_folder(folder: Path, labelled: bool) -> Source:
    nodule_tables = [file for file in tables_in(folder) if _is_nodule_table(file)]
    if (folder / READINGS_FILE).is_file():
        nodule_tables = [folder / READINGS_FILE]
    if nodule_tables:
        return Source(Kind.NODULE_TABLE, folder, _only(nodule_tables))
    if chexpert.find_tables(folder):
        return Source(Kind.CHEXPERT, folder, folder)
    for kind, layout in _LARGE_SETS.items():
        if labelled and (table := layout.find_table(folder)):
            return Source(kind, folder, table)
    if (table := rsna.find_table(folder)) and not image_column(table):
        return Source(Kind.RSNA, folder, table)
    tables = own_images.find_label_tables(folder)
    if tables and labelled:
        return Source(Kind.IMAGE_TABLE, folder, _only(tables))
    try:
        return Source(_kind_of_files(folder, files_under(folder)), folder, folder)
    except InputError:
        if not tables:
            raise
        return Source(Kind.IMAGE_TABLE, folder, _only(tables))  # its images lie elsewhere


def _only(tables: list[Path]) -> Path:
    tables = texts_first(tables)
    if len(tables) > 1:
        names = ", ".join(table.name for table in tables)
        raise InputError(f"{tables[0].parent} has several tables: {names}. Give the path of one.")
    return tables[0]


def _is_nodule_table(file: Path) -> bool:
    """Predictions have a `nodule` column too, and radiographs may have a finding of that name."""
    if not has_columns(file, ["nodule", "image"]):
        return False
    head = head_of(file).lower()
    return "malignancy" in head or any(suffix in head for suffix in VOLUME_SUFFIXES)


def _has_nodule_outcomes(file: Path) -> bool:
    return has_columns(file, ["nodule", OUTCOME]) and not image_column(file)


def _kind_of_table(file: Path) -> Kind:
    if file.name == READINGS_FILE or _is_nodule_table(file):
        return Kind.NODULE_TABLE
    if has_columns(file, ["seriesuid"]):
        return Kind.CANDIDATES
    for kind, layout in _LARGE_SETS.items():
        if layout.is_table(file):
            return kind
    if chexpert.is_table(file):
        return Kind.CHEXPERT
    if has_columns(file, ["nodule", "malignancy"]) or _has_nodule_outcomes(file):
        return Kind.NODULE_TABLE  # whose reader names the column that it lacks
    if image_column(file):
        return Kind.IMAGE_TABLE
    if has_columns(file, [rsna.ID]):
        return Kind.RSNA
    columns = ", ".join(read_table(file, []))[:200]
    raise InputError(
        f"has the columns {columns}. A table needs `nodule` and `image` (nodules), "
        "`seriesuid` (candidates), `image` or `Path` (radiographs), or `patientId` (RSNA).",
        file=file,
    )


def _kind_of_files(path: Path, files: list[Path]) -> Kind:
    if volume_format(path):
        return Kind.VOLUMES
    volumes = sum(1 for file in files if volume_suffix(file))
    others = [file for file in files if not volume_suffix(file)]
    step = max(1, len(others) // _SAMPLED_FILES)
    images = list(filter(is_image, others[::step]))
    if any(_is_ct(file) for file in images):
        return Kind.CT_DICOM
    if volumes and volumes >= len(images) * step:
        return Kind.VOLUMES
    if images or any(map(is_image, others)):
        return Kind.IMAGES
    raise InputError(
        f"holds no data that can be read. {archive_advice(files) or _EXPECTED}", file=path
    )


def _is_ct(file: Path) -> bool:
    try:
        return read_header(file).modality == "CT"
    except InputError:
        return False
