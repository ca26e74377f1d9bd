"""3D Slicer's markups: `.mrk.json` in and out, and `.fcsv` in."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import write_json
from xcaps_keras.ct.formats.marks import (
    Mark,
    Marks,
    faulty,
    unplaced_note,
    verdict_in,
    verdict_text,
)
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import RAS_TO_LPS

# Slicer reads the format's version from this name, and fetches nothing.
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)
_TO_LPS = {"LPS": np.ones(3), "RAS": RAS_TO_LPS}
_SYSTEM_OF_CODE = {"0": "RAS", "1": "LPS"}  # in .fcsv files before Slicer 4.11
_MILLIMETRES = {"mm": 1.0, "um": 1e-3}
_AROUND_A_NODULE = ("roi", "line", "closedcurve")
_FCSV_LABEL, _FCSV_DESCRIPTION, _FCSV_STATUS, _FCSV_PLACED = 11, 12, 14, "2"
FCSV_HEADER = re.compile(
    r'^"?#\s*(Markups fiducial file|Fiducial List file|CoordinateSystem\s*=)', re.I | re.M
)


def read_markups(content: dict[str, Any], file: Path) -> Marks:
    """Each point of a point list; the middle of a box, a line or a closed curve."""
    marks, unplaced = [], []
    for markup in content["markups"]:
        stated, points = markup.get("type", "Fiducial"), markup.get("controlPoints", [])
        kind = stated.strip().lower()
        units = markup.get("coordinateUnits", "mm")
        scale = _to_lps(markup.get("coordinateSystem", "LPS"), file)
        scale = scale * _MILLIMETRES[units if isinstance(units, str) else units[0]]
        placed = list(filter(_is_placed, points))
        name = markup.get("name") or _shared_name(points)
        if kind == "fiducial":
            marks += [_point(each, scale) for each in placed]
            unplaced += [_label(p) for p in points if not _is_placed(p)]
        elif kind not in _AROUND_A_NODULE:
            marks.append(faulty(name, f"Its type is {stated!r:.40}. Use a point, box or line."))
        elif kind == "roi" and not any(markup.get("size", [1])):  # as Slicer creates it
            unplaced.append(name)
        elif kind == "roi" and "center" in markup:
            marks.append(Mark(name, scale * _xyz(markup["center"])))
        elif len(placed) >= (1 if kind == "roi" else 2):
            marks.append(Mark(name, scale * np.mean([_xyz(p["position"]) for p in placed], axis=0)))
        else:
            unplaced.append(name)
    return Marks(marks, unplaced_note(unplaced))


def read_fcsv(text: str, file: Path) -> Marks:
    is_slicer_3 = bool(re.search(r"#\s*columns\s*=\s*label", text, re.I))
    stated = re.search(r"#\s*CoordinateSystem\s*=\s*(\w+)", text, re.I)
    if not (stated or is_slicer_3):
        raise InputError(
            "doesn't state its coordinate system. Add the line `# CoordinateSystem = LPS`, "
            "or RAS, at its top.",
            file=file,
        )
    scale = _to_lps(_SYSTEM_OF_CODE.get(stated[1], stated[1]) if stated else "RAS", file)
    after_first_column = re.search(r"#\s*columns\s*=\s*\w+\"?([,;\t])", text, re.I)
    separator = after_first_column[1] if after_first_column else ","
    marks, unplaced = [], []
    rows = csv.reader(text.splitlines(), delimiter=separator, skipinitialspace=True)
    for row in rows:
        if not "".join(row).strip() or row[0].startswith("#"):
            continue
        cells = dict(enumerate(cell.strip() for cell in row))
        name = cells.get(0 if is_slicer_3 else _FCSV_LABEL, "")
        if (cells.get(_FCSV_STATUS) or _FCSV_PLACED) != _FCSV_PLACED:
            unplaced.append(name)
            continue
        try:
            point = scale * _xyz([cell.replace(",", ".") for cell in row[1:4]])
            marks.append(Mark(name, point, verdict=verdict_in(cells.get(_FCSV_DESCRIPTION, ""))))
        except ValueError as error:
            raise InputError(
                f"{file}, line {rows.line_num}: x, y and z are not three numbers. Save the points "
                "again from 3D Slicer."
            ) from error
    return Marks(marks, unplaced_note(unplaced))


def write_markups(file: Path, nodules: Sequence[Nodule]) -> None:
    """Slicer colours the doubtful points differently, as they are not `selected`."""
    points = [
        {
            "id": str(nodule.label),
            "label": nodule.name,
            "description": f"{verdict_text(nodule.reader_verdict)} {nodule.sentence}".strip(),
            "position": nodule.centre.round(2).tolist(),
            "selected": not nodule.is_doubtful,
            "positionStatus": "defined",
        }
        for nodule in nodules
    ]
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": "mm"}
    write_json(file, {"@schema": _SCHEMA, "markups": [markup | {"controlPoints": points}]})


def _to_lps(system: str, file: Path) -> np.ndarray:
    if system.upper() not in _TO_LPS:
        raise InputError(f"has the coordinate system {system}. Save it in LPS or RAS.", file=file)
    return _TO_LPS[system.upper()]


def _is_placed(point: dict[str, Any]) -> bool:
    return point.get("positionStatus", "defined") == "defined" and bool(point.get("position"))


def _point(point: dict[str, Any], scale: np.ndarray) -> Mark:
    verdict = verdict_in(str(point.get("description")))
    return Mark(_label(point), scale * _xyz(point["position"]), verdict=verdict)


def _label(point: dict[str, Any]) -> str:
    return str(point.get("label") or "")


def _shared_name(points: list[dict[str, Any]]) -> str:
    """Slicer labels a shape's points with the shape's name and a count."""
    return re.sub(r"-\d+$", "", _label(points[0])) if points else ""


def _xyz(values: list[Any]) -> np.ndarray:
    point = np.array(values, float)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise ValueError(f"the position {str(values)[:60]} is not three numbers")
    return point
