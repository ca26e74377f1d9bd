"""Scans' summaries as the worklist's entries, their order, and the rows of its tables."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.formats.table import usual_columns
from xcaps_keras.review import wording
from xcaps_keras.review.files import REPORT
from xcaps_keras.review.job import Job
from xcaps_keras.review.scan_list import SCANS_FOLDER, ListedScan
from xcaps_keras.review.worklist_scan import THUMBNAIL, Summary

SCANS_FILE, SERIES = "scans.csv", "seriesuid"
_SEE_TABLE = f"It could not be explained. {SCANS_FILE} gives the cause."


def entry_of(scan: ListedScan, result: Summary | InputError | None) -> Summary | None:
    """`error` is for the table, and `cause` for the page, which must hold no path."""
    about = {SERIES: text_of(scan.seriesuid), "name": scan.name, "source": text_of(scan.path)}
    if isinstance(result, InputError):
        return about | {"error": text_of(result), "cause": _without_path(result, scan)}
    if result is None:
        return None
    cause = " ".join(result["failures"])
    folder = f"{SCANS_FOLDER}/{scan.name}"
    links = {"report": f"{folder}/{REPORT}", "thumbnail": f"{folder}/{THUMBNAIL}"}
    return about | result | links | {"error": cause, "cause": cause}


def text_of(value: object) -> str:
    """An old archive may leave a file name that is no UTF-8."""
    return str(value).encode(errors="backslashreplace").decode()


def _without_path(error: InputError, scan: ListedScan) -> str:
    if error.file is None:
        return _SEE_TABLE
    is_its_own = Path(error.file) == scan.path
    cause = error.about("The scan" if is_its_own else "A file")
    private = (scan.seriesuid, *(Path(file).name for file in scan.files), str(scan.path.parent))
    is_named = any(len(word) > 3 and word in cause for word in private)
    return _SEE_TABLE if is_named else cause


def rank(entry: Summary) -> tuple[bool, float, str]:
    top = entry.get("top") or {}
    return "report" not in entry, -top.get("p_outcome", top.get("malignancy", 0)), entry[SERIES]


def scan_row(entry: Summary) -> dict[str, Any]:
    top = entry.get("top") or {}
    return {
        **{key: entry.get(key) for key in (SERIES, "nodules", "malignancy", "lung_rads")},
        **({"p_outcome": top["p_outcome"]} if "p_outcome" in top else {}),
        "report": entry.get("report"),
        "warning": " ".join(entry.get("warnings", ())),
        **{key: entry[key] for key in ("error", "name", "source")},
    }


def nodule_rows(entries: Sequence[Summary], job: Job) -> pd.DataFrame:
    rows = [{SERIES: each[SERIES], **row} for each in entries for row in each.get("rows", ())]
    return pd.DataFrame(
        rows, columns=None if rows else [SERIES, *usual_columns(job.settings.concepts)]
    )


def sentence_of(entries: Sequence[Summary]) -> str:
    states = Counter("failed" if "report" not in e else bool(e["nodules"]) for e in entries)
    text = f"Nodules are listed in {states[True]} of {wording.counted(len(entries), 'scan')}."
    return f"{text} {states['failed']} could not be explained." if states["failed"] else text
