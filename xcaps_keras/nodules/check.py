"""`xcaps check` for nodule tables, candidates and CT scans."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from xcaps_keras.core.check_report import CheckReport
from xcaps_keras.core.columns import read_patients
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.kinds import Kind, Source
from xcaps_keras.core.row_faults import refuse_lines, sound_rows
from xcaps_keras.core.schema import ATTRIBUTE_SCALES, MALIGNANCY, OUTLINES_NOTICE, SPLIT
from xcaps_keras.core.split_column import read_split
from xcaps_keras.core.tables import has_columns, read_table
from xcaps_keras.ct.candidates import COORDINATES, ScanFolder, read_candidates
from xcaps_keras.ct.dicom import Series, index_folder
from xcaps_keras.ct.outcome_column import OUTCOME, blanks_note, read_outcomes
from xcaps_keras.ct.patches import is_whole_scan, read_patch
from xcaps_keras.ct.scans import Scan, read_scan, scan_of_series
from xcaps_keras.ct.table import UNDECIDED, NoduleTable
from xcaps_keras.ct.volume_header import StatedSpacing
from xcaps_keras.ct.volumes import volume_files

_SCANS_DESCRIBED = 10


OpenTable = Callable[..., NoduleTable]


def check_nodules(
    source: Source,
    report: CheckReport,
    open_table: OpenTable,
    spacing: StatedSpacing = None,
    scans: Path | None = None,
) -> None:
    if source.kind is Kind.CANDIDATES:
        _check_candidates(source.table, report, ScanFolder(scans or source.table.parent, spacing))
    elif source.kind is Kind.CT_DICOM:
        _check_dicom(source.path, report)
    elif source.kind is Kind.VOLUMES:
        files = [str(file) for file in volume_files(source.path)]
        report.counts["files"] = len(files)
        _note_scans(report.read_files(partial(_describe_volume, spacing), files), report)
    else:
        _check_table(source, report, partial(open_table, spacing=spacing))


def _check_table(source: Source, report: CheckReport, open_table: OpenTable) -> None:
    def has(column: str) -> bool:
        return source.kind is Kind.OUTLINES or has_columns(source.table, [column])

    attributes = {name: scale for name, scale in ATTRIBUTE_SCALES.items() if has(name)}
    labelled = has(MALIGNANCY) or has(OUTCOME)
    table = report.read_rows(
        lambda: open_table(source.table, attributes=attributes, labelled=labelled)
    )
    if table is None:
        return
    report.counts["nodules"] = len(table.nodules)
    report.notes += table.notes
    if labelled:
        report.counts["patients"] = table.patients.nunique()
    if SPLIT in table.nodules:
        report.count_split(table.nodules[SPLIT], table.patients, table.pixel_keys)
    if table.has_outcomes:
        _count_outcomes(table.nodules[OUTCOME], report)
    if table.has_ratings:
        _count_scores(table, report)
        lacking = [name for name in ATTRIBUTE_SCALES if name not in attributes]
        report.note_each("LIDC attributes absent, so training needs `attributes` set", lacking)
    elif not labelled:
        report.notes.append(
            f"There is no {MALIGNANCY} or {OUTCOME} column: the table is for prediction only."
        )
    if not table.has_pixels:
        report.notes.append(OUTLINES_NOTICE)
        return
    doubts = report.read_files(partial(_doubts_about, table), [*table.nodules.index])
    for doubt in dict.fromkeys(chain.from_iterable(doubts.values())):
        report.note_each(doubt, [nodule for nodule, own in doubts.items() if doubt in own])


def _doubts_about(table: NoduleTable, nodule: str) -> list[str]:
    patch = table.patch(nodule, warn=False)
    doubts = [f"{note} Nodules" for note in patch.notes]
    if table.has_masks and not patch.outline().any():
        doubts.append("Nodules with no outline on their middle slice")
    return doubts


def _count_scores(table: NoduleTable, report: CheckReport) -> None:
    nodules = table.nodules
    cohort = nodules[MALIGNANCY][nodules["cohort"]]
    report.counts |= {
        "readings": len(table.readings),
        "cohort": len(cohort),
    }
    benign = int((cohort < UNDECIDED).sum())
    report.balance["cohort"] = {"benign": benign, "malignant": len(cohort) - benign}
    for name in (MALIGNANCY, *table.attributes):
        counts = np.floor(table.readings[name] + 0.5).value_counts().sort_index()
        report.balance[name] = {f"{score:g}": int(count) for score, count in counts.items()}


def _count_outcomes(outcomes: pd.Series, report: CheckReport) -> None:
    benign, malignant = (int((outcomes == value).sum()) for value in (0, 1))
    report.balance[OUTCOME] = {"benign": benign, "malignant": malignant}


def _check_candidates(csv: Path, report: CheckReport, folder: ScanFolder) -> None:
    def read() -> pd.DataFrame:
        candidates = read_candidates(csv)
        if has_columns(csv, [OUTCOME]):
            rows = read_table(csv, [OUTCOME], [SPLIT]).loc[candidates.index]
            candidates[OUTCOME] = read_outcomes(rows, csv)
            read_patients(rows, csv)
            read_split(rows, candidates["seriesuid"])
        return sound_rows(candidates, csv)

    candidates = report.read_rows(read)
    if candidates is None:
        return
    report.counts |= {"candidates": len(candidates), "scans": candidates["seriesuid"].nunique()}
    if OUTCOME in candidates:
        _count_outcomes(candidates[OUTCOME], report)
        report.notes += blanks_note(candidates[OUTCOME])
    _check_positions(candidates, csv, report, folder)


def _check_positions(
    candidates: pd.DataFrame, csv: Path, report: CheckReport, folder: ScanFolder
) -> None:
    """In the scans that `predict` would read. Each one that is missing is an error."""
    by_scan = dict(iter(candidates.groupby("seriesuid", sort=False)))
    outside: dict[int, str] = {}

    def place(name: str) -> list[str]:
        scan = folder.read(name)
        for line, point in by_scan[name][COORDINATES].iterrows():
            try:
                scan.voxel_at(point)
            except InputError as error:
                outside[line] = str(error)
        return _describe(scan)

    _note_scans(report.read_files(place, [*by_scan], at_once=1), report)
    report.read_rows(lambda: refuse_lines(csv, list(outside), outside.__getitem__))


def _check_dicom(root: Path, report: CheckReport) -> None:
    folder = index_folder(root)
    if root.is_file() and folder.series and folder.series[0].slices[0].frame is None:
        report.errors.append(f"{root} is one slice. Give the folder of its scan.")
        return
    found = {series.uid: series for series in folder.series}
    report.counts |= {
        "CT series": len(found),
        "slices": sum(len(series.slices) for series in folder.series),
    }
    report.series = list(found)
    report.notes += [f"Skipped {file}: {cause}." for file, cause in folder.skipped.items()]
    if not found:
        causes = [f" {file.name}: {cause}." for file, cause in folder.skipped.items()]
        report.errors.append(
            f"{root} has no CT series that can be read.{''.join(causes[:1])} Copy the scans again."
        )
    if len(found) > 1:
        report.notes.append("`xcaps explain` reads one series: choose it with --series.")
    _note_scans(report.read_files(lambda uid: _describe_series(found[uid]), [*found]), report)


def _describe_series(series: Series) -> list[str]:
    scan = scan_of_series(series, series.slices[0].file.parent)
    for index in range(len(scan.origins)):
        scan.read_slice(index)  # slices are decoded on demand, and any may be damaged
    return _describe(scan)


def _describe_volume(spacing: StatedSpacing, file: str) -> list[str]:
    described = _describe(read_scan(file, spacing=spacing))
    if not is_whole_scan(Path(file)):
        read_patch(Path(file), spacing=spacing)  # as `predict` would take it
    return described


def _describe(scan: Scan) -> list[str]:
    return [scan.describe(), *scan.notes]


def _note_scans(described: dict[str, list[str]], report: CheckReport) -> None:
    for name, lines in described.items():
        shown = lines if len(described) <= _SCANS_DESCRIBED else lines[1:]
        report.notes += [f"{name}: {line}" for line in shown]
