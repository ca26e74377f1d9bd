"""`xcaps explain` for a folder of scans: each scan's own files, and the list that ranks them."""

import logging
import re
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.litert import fingerprint
from xcaps_keras.core.outputs import replacing
from xcaps_keras.core.report.pages import render_page
from xcaps_keras.core.tables import read_table, write_table
from xcaps_keras.review import lung_rads, wording
from xcaps_keras.review.batch import in_parallel, models_digest
from xcaps_keras.review.explanation import disclaimer_of
from xcaps_keras.review.job import Job
from xcaps_keras.review.scan_list import MASKS, NAME, ScanList
from xcaps_keras.review.worklist_rows import (
    SCANS_FILE,
    SERIES,
    entry_of,
    nodule_rows,
    rank,
    scan_row,
    sentence_of,
)
from xcaps_keras.review.worklist_scan import INDEX, ScanTask, Summary

logger = logging.getLogger(__name__)

_NODULES = "nodules.csv"
_UNMARKED = "scans that the table of nodules does not name"


def explain_folder(
    job: Job, listed: ScanList, out: Path | None, part: str | None, workers: int | None
) -> dict[str, Any]:
    """With `part`, only that share of the scans is explained, and no list is written."""
    if out is None:
        raise InputError("holds several scans. Give a folder for them as `out`.", file=listed.root)
    if job.mask or job.assume:
        raise InputError("--mask and --assume are for one scan, and this is a folder of several.")
    out, passed_over = out.absolute(), listed.passed_over.copy()
    listed = _with_earlier_names(listed, out / SCANS_FILE)
    marks, lost = _marks_by_scan(job.nodules, listed)
    scans = [scan for scan in listed.scans if job.searches or scan.name in marks]
    passed_over[_UNMARKED] += len(listed.scans) - len(scans)
    if part:
        scans, lost = scans[_share(part)], []
    if unknown := {each.scan for each in job.corrections} - {each.name for each in listed.scans}:
        logger.warning("Corrections for %s are not used: no scan has that name.", sorted(unknown))
    reader = job.reader()  # a bad run or finder is refused here, and not once for each scan
    # A worker may have started in another working folder.
    nodules, finder = (path and path.absolute() for path in (job.nodules, job.finder))
    run = replace(job.run, path=job.run.path.absolute())
    job = replace(job, run=run, nodules=nodules, finder=finder)
    task = ScanTask(job, out, models_digest(job.run.path, job.finder), marks)
    names = [INDEX, SCANS_FILE, _NODULES]
    writing = replacing("explain", out, names, overwrite=job.overwrite)
    with nullcontext() if part else writing as stage:
        results: dict[str, Summary | InputError | None] = {
            scan.name: task.finished(scan) for scan in scans
        }
        waiting = [scan for scan in scans if results[scan.name] is None]
        if kept := len(scans) - len(waiting):
            logger.info("%d of the %d scans are done already.", kept, len(scans))
        results |= {scan.name: result for scan, result in in_parallel(task, waiting, workers)}
        entries = [entry_of(scan, results[scan.name]) for scan in scans]
        passed_over[MASKS] += entries.count(None)
        ranked = sorted([*filter(None, entries), *lost], key=rank)
        if stage is not None:
            write_table(
                pd.DataFrame(map(scan_row, ranked)).astype({"nodules": "Int64"}), stage / SCANS_FILE
            )
            write_table(nodule_rows(ranked, job), stage / _NODULES)
            render_page(
                "review/templates/worklist.html",
                stage / INDEX,
                entries=ranked,
                sentence=sentence_of(ranked),
                passed_over=+passed_over,
                searched=reader if job.searches else None,
                has_outcome=reader.model.outcome_curves is not None,
                categories=lung_rads.ORDER,
                wording=wording,
                disclaimer=disclaimer_of(reader.model),
            )
    for kind, count in (+passed_over).items():
        logger.info("Passed over, %s: %d", kind, count)
    rows = list(map(scan_row, ranked))
    failures = [{SERIES: row[SERIES], "cause": row["error"]} for row in rows if row["error"]]
    for failure in failures:
        logger.warning("%s: %s", *failure.values())
    return {
        "sentence": sentence_of(ranked),
        "scans": rows,
        "failures": failures,
        "passed_over": dict(+passed_over),
        "disclaimer": disclaimer_of(reader.model),
    }


def _with_earlier_names(listed: ScanList, table: Path) -> ScanList:
    """A scan that has changed keeps its name, so that its new files replace the old."""
    names = {}
    with suppress(InputError):  # there is no earlier list, or the user has edited it
        rows = read_table(table, [SERIES, "source", "name"]).drop_duplicates("name", keep=False)
        rows = rows[rows["name"].str.fullmatch(NAME)]
        names = rows.set_index([SERIES, "source"])["name"].to_dict()
    scans = [
        replace(each, name=names.get((each.seriesuid, str(each.path)), each.name))
        for each in listed.scans
    ]
    return replace(listed, scans=scans)


def _share(part: str) -> slice:
    numbers = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", str(part))
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise InputError(f"--part is {part!r:.40}. Give one such as 2/8: the second of 8 parts.")
    return slice(int(numbers[1]) - 1, None, int(numbers[2]))


def _marks_by_scan(table: Path | None, listed: ScanList) -> tuple[dict[str, str], list[Summary]]:
    """A digest of each scan's rows, by its name, and an entry for each scan that is not there."""
    if table is None:
        return {}, []
    names = {
        key: scan.name
        for scan in listed.scans
        for key in (scan.path.relative_to(listed.root).as_posix(), scan.seriesuid)
    }
    marks, lost = {}, []
    for uid, rows in read_table(table, [SERIES]).groupby(SERIES, sort=False):
        if uid in names:
            marks[names[str(uid)]] = fingerprint([], rows.to_csv(index=False))
        else:
            cause = f"The table of nodules names a scan that is not there, on line {rows.index[0]}."
            lost.append({SERIES: uid, "name": "", "source": "", "error": cause, "cause": cause})
    return marks, lost
