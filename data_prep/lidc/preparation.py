"""An LIDC-IDRI DICOM tree, whole or partial, as a nodule table."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import pandas as pd

from data_prep.lidc.cutting import image_name, mask_name, write_nodule
from data_prep.lidc.database import SCORES, AnnotatedScan, annotated_scans, series_uids
from data_prep.lidc.nodules import nodules_of
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.folders import check_name, files_under, is_hidden
from xcaps_keras.core.progress import progress
from xcaps_keras.core.tables import read_table, write_table
from xcaps_keras.ct.dicom import Series, index_folder, read_slices
from xcaps_keras.ct.table import READINGS_FILE

logger = logging.getLogger(__name__)

SKIPPED_FILE = "skipped.csv"
_MARKER_FILE = ".prepared-lidc"
_COLUMNS = ["nodule", "patient", "reading", "image", "mask", *SCORES, "scanner"]
_FILES_TO_RECOGNISE = 2000
_SKIPS_TO_LOG = 10


@dataclass
class _Outcome:
    rows: list[dict[str, str | int]] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # what, and why


def is_lidc_tree(path: PathLike) -> bool:
    """Whether the folder's first files include a slice of one of LIDC-IDRI's CT scans."""
    headers = map(read_slices, files_under(Path(path))[:_FILES_TO_RECOGNISE])
    return any(isinstance(one, list) and one[0].series_uid in series_uids() for one in headers)


def prepare(root: PathLike, out: PathLike) -> Path:
    """Write the nodules of the scans under `root` to `out`, keeping those already there."""
    root, out = Path(root), Path(out)
    _check_folders(root, out)
    folder = index_folder(root)
    found = {series.uid: series for series in folder.series}
    scans = [scan for scan in annotated_scans() if scan.series_uid in found]
    if not scans:
        raise InputError(
            f"holds none of LIDC-IDRI's CT scans: it has {len(found)} other CT series and "
            f"{len(folder.skipped)} damaged files. Give the folder of LIDC's DICOM files, or "
            "fetch them with `xcaps download lidc`.",
            file=root,
        )
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER_FILE).touch()

    total = _Outcome(skipped={str(file): cause for file, cause in folder.skipped.items()})
    for uid in sorted(found.keys() - series_uids()):
        total.skipped[f"series {uid}"] = "it is not one of LIDC-IDRI's annotated scans"
    # Threads suffice: SimpleITK compresses without the interpreter's lock.
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        outcomes = pool.map(lambda scan: _prepare_scan(scan, found[scan.series_uid], out), scans)
        for outcome in progress(outcomes, "Cutting nodules", len(scans), unit="scan"):
            total.rows += outcome.rows
            total.skipped |= outcome.skipped

    _report_skipped(total.skipped, out / SKIPPED_FILE)
    table = _add_rows(total.rows, out / READINGS_FILE)
    if table.empty:
        raise InputError(
            f"gave no nodule: {out / SKIPPED_FILE} says why for each scan. Add more scans, "
            "or download these again.",
            file=root,
        )
    write_table(table, out / READINGS_FILE)
    logger.info(
        "Found %d of LIDC-IDRI's %d scans. %s holds %d nodules and %d readings.",
        *(len(scans), len(series_uids()), out, table["nodule"].nunique(), len(table)),
    )
    return out


def _check_folders(root: Path, out: Path) -> None:
    if not root.is_dir():
        cause = "is not a folder" if root.exists() else "does not exist"
        raise InputError(f"{cause}. Give the folder that holds LIDC-IDRI's DICOM files.", file=root)
    check_name(out)
    is_used = out.is_file() or not all(is_hidden(entry.name) for entry in out.glob("*"))
    if is_used and not (out / _MARKER_FILE).exists():
        raise InputError(
            "exists, and `xcaps prepare lidc` didn't write it. Give a new or empty folder "
            "as --out.",
            file=out,
        )


def _prepare_scan(scan: AnnotatedScan, series: Series, out: Path) -> _Outcome:
    outcome = _Outcome()
    if not scan.readings:
        outcome.skipped[f"{scan.patient}, scan {scan.id}"] = "no reader outlined a nodule in it"
    maker = series.slices[0].manufacturer.partition(" ")[0]
    scanner = maker.upper() if len(maker) <= 2 else maker.title()  # "GE", "Siemens"
    for nodule in nodules_of(scan):
        try:
            if not (out / image_name(nodule)).exists():
                write_nodule(nodule, series, out)
        except InputError as error:
            outcome.skipped[f"nodule {nodule.id}"] = str(error)
            continue
        for reading, row in zip(nodule.readings, nodule.rows(), strict=True):
            files = {"image": image_name(nodule), "mask": mask_name(nodule, reading)}
            outcome.rows.append({**row, **files, "scanner": scanner})
    return outcome


def _add_rows(rows: list[dict[str, str | int]], file: Path) -> pd.DataFrame:
    """Rows already written stay as they are: their scans may be gone, or a user edited them."""
    new = pd.DataFrame(rows, columns=_COLUMNS)
    if not file.exists():
        return new
    old = read_table(file, ["nodule"], _COLUMNS[1:])
    return pd.concat([old, new[~new["nodule"].isin(old["nodule"])]])


def _report_skipped(skipped: dict[str, str], file: Path) -> None:
    write_table(pd.DataFrame(list(skipped.items()), columns=["skipped", "cause"]), file)
    for what, cause in islice(skipped.items(), _SKIPS_TO_LOG):
        logger.warning("Skipped %s: %s", what, cause)
    if len(skipped) > _SKIPS_TO_LOG:
        logger.warning("Skipped %d more: see %s", len(skipped) - _SKIPS_TO_LOG, file)
