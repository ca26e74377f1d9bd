"""Reading what a finder learns from, split by patient."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pydicom

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.progress import progress
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.splits import make_splits
from xcaps_keras.ct.scans import Scan
from xcaps_keras.ct.table import NoduleTable
from xcaps_keras.finder.froc import Reference
from xcaps_keras.finder.train.hosts import Host
from xcaps_keras.finder.train.lesions import Lesion

logger = logging.getLogger(__name__)

Readers = Mapping[str, Callable[[], Scan]]  # by `seriesuid`


@dataclass(frozen=True)
class WholeScan:
    name: str  # its `seriesuid`
    read: Callable[[], Scan]
    reference: Reference
    part: str


def parts_of_patients(table: NoduleTable, fold: int) -> dict[str, str]:
    if not (table.has_pixels and table.has_masks and table.has_ratings):
        raise InputError(
            "lacks images, masks or ratings. Give a table as `xcaps prepare lidc` writes it.",
            file=Path(table.source),
        )
    patients, given = table.patients, table.nodules.get("split")
    split = make_splits(
        patients, table.strata, TrainingSettings(), given=given, keys=table.pixel_keys
    )[fold]
    return {patient: part for part, nodules in split for patient in patients[nodules]}


def read_lesions(table: NoduleTable, parts: Mapping[str, str], part: str) -> dict[str, Lesion]:
    readings: pd.DataFrame = table.readings[table.readings["patient"].map(parts) == part]
    nodules = progress(readings.groupby("nodule"), f"Reading {part} nodules", unit="nodule")
    read = {str(nodule): Lesion.read(rows) for nodule, rows in nodules}
    lesions = {nodule: lesion for nodule, lesion in read.items() if lesion}
    if not lesions:
        raise InputError(f"has no outlined nodule in its {part} part.", file=Path(table.source))
    return lesions


def whole_scans(
    readers: Readers,
    for_validation: Readers,
    references: Mapping[str, Reference],
    parts: Mapping[str, str],
) -> list[WholeScan]:
    """A scan goes with its patient's nodules. One that the reference doesn't name may hold
    unmarked nodules, and is left out."""
    scans = []
    for name, read in sorted({**readers, **for_validation}.items()):
        if name in references:
            wanted = "validation" if name in for_validation else None
            part = parts.get(_patient_of(read()), wanted or "train")
            if wanted not in (None, part):
                raise InputError(f"Scan {name} is of a {part} patient. Validate on another scan.")
            scans.append(WholeScan(name, read, references[name], part))
    counts = [sum(scan.part == part for scan in scans) for part in ("train", "validation", "test")]
    logger.info(
        "Whole scans: %d to train on and %d to validate on. Left out: %d of test patients, and %d "
        "that the reference doesn't name.",
        *counts,
        len({*readers, *for_validation}) - len(scans),
    )
    if not all(counts[:2]):
        raise InputError(
            f"No whole scan is left to {'validate' if counts[0] else 'train'} on. Give one as "
            f"{'--validate-on' if counts[0] else '--scans'}, whose series' UID or file name is a "
            "`seriesuid` of --truth."
        )
    return scans


def further_scans(
    readers: Readers,
    references: Mapping[str, Reference],
    used: Iterable[WholeScan],
    parts: Mapping[str, str],
) -> list[WholeScan]:
    """Scans that only help to set the thresholds, so that no network has seen their patients."""
    taken = {scan.name for scan in used}
    for name, read in readers.items():
        if name in taken or name not in references or parts.get(_patient_of(read())) == "train":
            raise InputError(
                f"Scan {name} can't be added for the thresholds: it or its patient is in use "
                "already, or --truth doesn't name it. Give --thresholds-on another scan."
            )
    return [WholeScan(name, read, references[name], "thresholds") for name, read in readers.items()]


def read_hosts(scans: Iterable[WholeScan], scratch: Path) -> dict[str, Host]:
    return {
        scan.name: Host.of(scan.read(), scan.reference, scratch / f"{scan.part}-{at}.npy")
        for at, scan in enumerate(progress(list(scans), "Resampling scans", unit="scan"))
    }


def _patient_of(scan: Scan) -> str:
    """A volume file doesn't say, so it is known by its own name."""
    if not scan.dicom_slices:
        return scan.source.name.partition(".")[0]
    header = pydicom.dcmread(scan.dicom_slices[0].file, specific_tags=["PatientID"], force=True)
    return str(header.get("PatientID", ""))
