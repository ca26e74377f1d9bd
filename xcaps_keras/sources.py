"""Open whatever a path holds as one of the two tables."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from data_prep import chexpert, chexpert_plus, lidc, mimic, nih, own_images, rsna
from data_prep.lidc.database import series_uids
from xcaps_keras.core.cache import cache_folder
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.kinds import Kind, Source
from xcaps_keras.core.schema import ATTRIBUTE_SCALES, Scale
from xcaps_keras.ct.patches import is_whole_scan
from xcaps_keras.ct.table import (
    READINGS_FILE,
    NoduleTable,
    read_nodule_table,
    table_of_patches,
)
from xcaps_keras.ct.volume_header import StatedSpacing
from xcaps_keras.ct.volumes import volume_files
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.recognition import recognise
from xcaps_keras.registry import TaskName

_READERS = {
    Kind.CHEXPERT_PLUS: chexpert_plus.read_chexpert_plus,
    Kind.MIMIC: mimic.read_mimic,
    Kind.NIH: nih.read_nih,
    Kind.RSNA: rsna.read_rsna,
    Kind.IMAGE_TABLE: own_images.read_image_table,
}
_GIVE_POSITIONS = "Use `xcaps explain SCAN --at=X,Y,Z`, or `xcaps predict` with a candidates CSV"


def task_of(path: PathLike) -> TaskName:
    return recognise(path, labelled=False).kind.task


def open_nodules(
    path: PathLike,
    *,
    attributes: Mapping[str, Scale] = ATTRIBUTE_SCALES,
    labelled: bool = True,
    spacing: StatedSpacing = None,
) -> NoduleTable:
    return replace(_read_nodules(path, attributes, labelled), spacing=spacing)


def _read_nodules(path: PathLike, attributes: Mapping[str, Scale], labelled: bool) -> NoduleTable:
    source = recognise(path, labelled=labelled)
    if source.kind is Kind.OUTLINES:
        return lidc.outlines_table()
    if source.kind is Kind.NODULE_TABLE:
        is_standard = source.table == source.path / READINGS_FILE
        table = source.path if is_standard else source.table  # a run is named after its source
        return read_nodule_table(table, attributes=attributes, labelled=labelled)
    if source.kind is Kind.CT_DICOM and source.path.is_dir() and lidc.is_lidc_tree(source.path):
        prepared = lidc.prepare(source.path, _prepared_folder(source.path))
        return read_nodule_table(prepared, attributes=attributes, labelled=labelled)
    if source.kind is Kind.VOLUMES and not labelled:
        files = volume_files(source.path)
        if scan := next(filter(is_whole_scan, files), None):
            raise InputError(
                f"is a whole scan, not a nodule's patch. {_GIVE_POSITIONS}.", file=scan
            )
        return table_of_patches(source.path, files)

    if source.kind.task == "radiographs":
        fix = "not lung nodules. Use a radiograph model, such as decaps, or give nodule data"
    elif labelled:
        fix = f"but no readers' scores. List the nodules' scores or outcomes in a {READINGS_FILE}"
    else:
        fix = f"not nodules' patches. {_GIVE_POSITIONS}"
    raise InputError(f"holds {source.kind.value}, {fix}.", file=path)


def open_radiographs(
    path: PathLike, *, labelled: bool = True, laterals: bool = False, every_row: bool = False
) -> RadiographTable:
    """Without `labelled`, missing files keep their rows, so that prediction reports each.

    `every_row` gives the table as it is written, with any labels that there are.
    """
    source = recognise(path, labelled=labelled or every_row)
    if source.kind.task == "nodules":
        raise InputError(
            f"holds {source.kind.value}, not radiographs. Use a nodule model, such as "
            "xcaps, or give radiographs.",
            file=path,
        )
    if source.kind is Kind.IMAGES and labelled and not every_row:
        raise InputError(
            "holds radiographs but no labels. Give a UTF-8 CSV with an `image` column and "
            "a column of 1 and 0 per finding, or a public data set's folder with its tables.",
            file=path,
        )
    table = _read_radiographs(source, labelled)
    if every_row:
        return table
    if not laterals:
        table = table.without_laterals()
    return table.without_missing() if labelled else table


def lidc_scans_among(series: Iterable[str]) -> int:
    return len(series_uids().intersection(series))


def _read_radiographs(source: Source, labelled: bool) -> RadiographTable:
    if source.kind is Kind.IMAGES:
        return own_images.read_images(source.path)
    if source.kind is Kind.CHEXPERT:
        return chexpert.read_chexpert(source.path, labelled=labelled)
    return _READERS[source.kind](source.path, source.table, labelled=labelled)


def _prepared_folder(root: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:12]
    return cache_folder() / f"lidc-{digest}"
