"""Positions from tables and detectors, which may cover many scans."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from xcaps_keras.core.columns import check_filled
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.row_faults import refusing_together
from xcaps_keras.core.tables import has_columns, numbers, read_table
from xcaps_keras.ct.formats.marks import Mark, Marks, check_count
from xcaps_keras.ct.nodule import CENTRE_COLUMNS
from xcaps_keras.ct.scans import RAS_TO_LPS, Scan
from xcaps_keras.ct.volumes import volume_suffix

_RAS_COLUMNS = ["r", "a", "s"]
# LUNA16's, plain ones, our own, and those of a table that 3D Slicer exports.
_POSITION_COLUMNS = [
    ["coordX", "coordY", "coordZ"],
    ["x", "y", "z"],
    CENTRE_COLUMNS,
    ["l", "p", "s"],
    _RAS_COLUMNS,
]
_NAME_COLUMNS = ["nodule", "name", "id", "label"]
_SCORE_COLUMNS = ["probability", "detector_score"]
_SERIES = "seriesuid"
_UID = re.compile(r"\d+(\.\d+){4,}")


@refusing_together
def read_position_table(file: Path, scan: Scan) -> Marks:
    columns = next((each for each in _POSITION_COLUMNS if has_columns(file, each)), None)
    if columns is None:
        raise InputError(
            f"{file} holds no nodules in a form that can be read. Give 3D Slicer markups, a label "
            "image, a DICOM SEG, MONAI's detections, or a UTF-8 CSV with the columns x, y, z or "
            "coordX, coordY, coordZ, in LPS millimetres."
        )
    rows = read_table(file, columns, [_SERIES, *_NAME_COLUMNS, *_SCORE_COLUMNS])
    notes: list[str] = []
    if _SERIES in rows and (rows[_SERIES] != "").any():
        check_filled(rows[_SERIES], file)
        chosen, notes = _this_scans(rows[_SERIES].unique().tolist(), scan, file)
        rows = rows[rows[_SERIES] == chosen]
    check_count(len(rows), file)
    coordinates = [numbers(rows, column, file) for column in columns]
    for coordinate in coordinates:
        check_filled(coordinate, file)
    points = np.column_stack(coordinates) * (RAS_TO_LPS if columns is _RAS_COLUMNS else 1)
    names = next((rows[name].tolist() for name in _NAME_COLUMNS if name in rows), [""] * len(rows))
    scores = next(
        (numbers(rows, n, file) for n in _SCORE_COLUMNS if n in rows), [np.nan] * len(rows)
    )
    marks = [
        Mark(name, point, detector_score=None if np.isnan(score) else float(score))
        for name, point, score in zip(names, points, scores, strict=True)
    ]
    return Marks(marks, notes)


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
        raise InputError(f"{file} has several entries for one image. Keep only this scan's.")
    chosen, notes = _this_scans(by_image, scan, file)
    entry = by_image[chosen]
    boxes = np.array(entry["box"] or np.empty((0, 6)), float)
    if boxes.shape[1:] != (6,) or not np.isfinite(boxes).all() or (boxes[:, 3:] < 0).any():
        raise ValueError("a box is not a centre and three sides")
    scores = entry.get("label_scores", entry.get("score", [None] * len(boxes)))
    marks = [
        Mark("", box[:3], detector_score=None if score is None else float(score))
        for box, score in zip(boxes, scores, strict=True)
    ]
    return Marks(marks, notes)


def _this_scans(named: Collection[str], scan: Scan, file: Path) -> tuple[str, list[str]]:
    """Which of a file's scan names or paths is this scan's, with a note if that is in doubt."""
    own = _parts(str(scan.source.absolute()))
    uid = scan.series.uid if scan.series else own[0]
    likeness = {name: _likeness(_parts(name), own, uid) for name in named}
    best = [name for name in named if likeness[name] == max(likeness.values())]
    if len(best) > 1:
        raise InputError(
            f"{file} has positions in {len(named):,} scans, and it is not clear which is "
            f"{scan.source}. Keep only this scan's, or give the scan's file the name that it has "
            f"there, such as {_parts(best[0])[0]}."
        )
    [chosen] = best
    is_another = not likeness[chosen] and _UID.fullmatch(uid) and _UID.fullmatch(_parts(chosen)[0])
    note = "The positions were made for a series with another UID: check that they are this scan's."
    return chosen, [note] if is_another else []


def _parts(path: str) -> list[str]:
    """A path's parts from the last, without an image's suffix."""
    *folders, name = path.replace("\\", "/").rstrip("/").split("/")
    return [name[: len(name) - len(volume_suffix(Path(name)) or "")], *folders[::-1]]


def _likeness(theirs: list[str], own: list[str], uid: str) -> float:
    """How many last parts two paths share: files named `ct.nii.gz` differ in their folders."""
    if _UID.fullmatch(uid) and uid in theirs:
        return np.inf
    pairs = enumerate(zip(theirs, own, strict=False))
    return next((n for n, (one, other) in pairs if one != other), min(len(theirs), len(own)))
