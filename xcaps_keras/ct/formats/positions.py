"""Positions from tables and detectors, which may cover many scans."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from xcaps_keras.core.columns import PATIENT_COLUMNS, check_filled
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.row_faults import refuse_rows, refusing_together
from xcaps_keras.core.tables import BLANKS, numbers, read_table
from xcaps_keras.ct.coordinates import lps_points, position_columns
from xcaps_keras.ct.formats.marks import Mark, Marks, check_count, unplaced_note
from xcaps_keras.ct.nodule import ReaderVerdict
from xcaps_keras.ct.passes import split_pass
from xcaps_keras.ct.scans import IN_MEMORY, Scan
from xcaps_keras.ct.volumes import volume_suffix

_NAME_COLUMNS = ["nodule", "name", "id", "label"]
_SCORE_COLUMNS = ["probability", "detector_score"]
_VERDICT = "reader_verdict"
_PLACED = "defined"  # 0 or 1, in a table that 3D Slicer exports
# The first of these that a table has must name this scan.
_SCAN_COLUMNS = ["seriesuid", "SeriesInstanceUID", "scan", "image", "file", "filename", "path"]
# These may hold any name, but must not leave the rows of two scans mixed.
_GROUP_COLUMNS = [
    *PATIENT_COLUMNS,
    *(f"{group}{end}" for group in ("case", "study", "series", "exam") for end in ("", " id")),
    *("scan id", "image id", "StudyInstanceUID", "study date", "accession number"),
]
_UID = re.compile(r"\d+(\.\d+){4,}")


@refusing_together
def read_position_table(file: Path, scan: Scan) -> Marks:
    columns = position_columns(file)
    if columns is None:
        raise InputError(
            "holds no nodules in a form that can be read. Give 3D Slicer markups, a label image, a "
            "DICOM SEG or RTSTRUCT, MONAI's detections, or a UTF-8 CSV with the columns x, y, z "
            "or coordX, coordY, coordZ, in LPS millimetres.",
            file=file,
        )
    known = [*_SCAN_COLUMNS, *_GROUP_COLUMNS, *_NAME_COLUMNS, *_SCORE_COLUMNS, _PLACED, _VERDICT]
    rows = _this_scans_rows(read_table(file, columns, known), scan, file)
    check_count(len(rows), file)
    names = next((rows[name] for name in _NAME_COLUMNS if name in rows), pd.Series("", rows.index))
    is_placed = rows.get(_PLACED, pd.Series("", rows.index)) != "0"
    rows = rows[is_placed]
    scores = next(
        (numbers(rows, n, file) for n in _SCORE_COLUMNS if n in rows), [np.nan] * len(rows)
    )
    points = lps_points(rows, columns, file)
    each = zip(names[is_placed], points, scores, _verdicts(rows, file), strict=True)
    marks = [
        Mark(name, point, detector_score=None if np.isnan(score) else float(score), verdict=verdict)
        for name, point, score, verdict in each
    ]
    return Marks(marks, unplaced_note(names[~is_placed].tolist()))


def _verdicts(rows: pd.DataFrame, file: Path) -> list[Any]:
    cells = rows.get(_VERDICT, pd.Series("", rows.index)).str.lower()
    known = get_args(ReaderVerdict)
    refuse_rows(
        file,
        ~cells.isin([*known, *BLANKS]),
        lambda line: f"{_VERDICT} is {cells[line]!r}. Write kept or rejected, or leave it blank.",
    )
    return [cell if cell in known else None for cell in cells]


def _this_scans_rows(rows: pd.DataFrame, scan: Scan, file: Path) -> pd.DataFrame:
    named = [name for name in _SCAN_COLUMNS if name in rows and (rows[name] != "").any()][:1]
    for name in [*named, *(name for name in _GROUP_COLUMNS if name in rows)]:
        if name in named or rows[name][rows[name] != ""].nunique() > 1:
            check_filled(rows[name], file)
            rows = rows[rows[name] == _this_scans(rows[name].unique().tolist(), name, scan, file)]
    return rows


def detections_in(content: Any) -> list[dict[str, Any]]:
    """MONAI's bundle writes a list with an entry for each scan. Its tutorial wraps that list."""
    if isinstance(content, dict):
        lists = [[content]] if "box" in content else content.values()
        content = [entry for each in lists if isinstance(each, list) for entry in each]
    return [entry for entry in content if isinstance(entry, dict) and "box" in entry]


def read_detections(entries: list[dict[str, Any]], file: Path, scan: Scan) -> Marks:
    """A box is its centre and its three sides, in LPS millimetres."""
    by_image = {str(entry.get("image", "")): entry for entry in entries}
    if len(by_image) < len(entries) and len(by_image) == 1:
        raise InputError("has several entries for one image. Keep only this scan's.", file=file)
    entry = by_image[_this_scans(by_image, "image", scan, file)]
    boxes = np.array(entry["box"] or np.empty((0, 6)), float)
    if boxes.shape[1:] != (6,) or not np.isfinite(boxes).all() or (boxes[:, 3:] < 0).any():
        raise ValueError("a box is not a centre and three sides")
    scores = entry.get("label_scores", entry.get("score", [None] * len(boxes)))
    marks = [
        Mark("", box[:3], detector_score=None if score is None else float(score))
        for box, score in zip(boxes, scores, strict=True)
    ]
    return Marks(marks)


def _this_scans(named: Collection[str], field: str, scan: Scan, file: Path) -> str:
    """Which of the names, paths or UIDs in a file's `field` is this scan's."""
    likeness = {name: _likeness(name, scan) for name in named}
    best = [name for name in named if likeness[name] == max(likeness.values())]
    if len(best) > 1:
        raise InputError(
            f"has positions in {len(named):,} scans, by its `{field}`, and it is not clear which "
            "is this one. Keep only this scan's, or give the scan's file the name that it has "
            f"there, such as {_parts(best[0])[0]}.",
            file=file,
        )
    if best[0] and not likeness[best[0]] and scan.source != IN_MEMORY:
        raise InputError(
            f"has positions in another scan, {best[0][-200:]}. If that is this scan under another "
            f"name, remove `{field}` from the file.",
            file=file,
        )
    return best[0]


def _parts(path: str) -> list[str]:
    """A path's parts from the last, without an image's suffix."""
    *folders, name = path.replace("\\", "/").rstrip("/").split("/")
    return [name[: len(name) - len(volume_suffix(Path(name)) or "")], *folders[::-1]]


def _likeness(name: str, scan: Scan) -> float:
    """How many last parts two paths share: files named `ct.nii.gz` differ in their folders."""
    name, number = split_pass(name)
    theirs, own = _parts(name), _parts(str(scan.source.absolute()))
    if scan.series and scan.series.uid in theirs:
        # Rows that name no pass serve for the one that the user has chosen.
        return np.inf if number == scan.series.pass_number else float(number == 1)
    if _UID.fullmatch(own[0]) and own[0] in theirs:
        return np.inf
    pairs = enumerate(zip(theirs, own, strict=False))
    shared = next((n for n, (one, other) in pairs if one != other), min(len(theirs), len(own)))
    if shared == 1 < len(theirs) and not re.search(r"\d", own[0]) and re.search(r"\d", theirs[1]):
        return 0  # such as 0002/ct.nii.gz for 0001/ct.nii.gz
    return shared or 0.5 * (theirs[0] in own[1:])  # a folder may have the patient's name
