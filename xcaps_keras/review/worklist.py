"""`xcaps explain` for a folder of scans: each scan's own files, and the list that ranks them."""

import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from xcaps_keras import __version__
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import write_json
from xcaps_keras.core.litert import fingerprint
from xcaps_keras.core.outputs import replacing
from xcaps_keras.core.report.pages import render_page
from xcaps_keras.core.tables import read_table, write_table
from xcaps_keras.ct.checks import LabelImageError
from xcaps_keras.ct.formats.table import row_of, usual_columns
from xcaps_keras.ct.scans import Scan
from xcaps_keras.review import lung_rads, wording
from xcaps_keras.review.batch import in_parallel, models_digest
from xcaps_keras.review.explanation import disclaimer_of
from xcaps_keras.review.files import REPORT
from xcaps_keras.review.job import Job
from xcaps_keras.review.overview import front_view
from xcaps_keras.review.scan_list import MASKS, NAME, SCANS_FOLDER, ListedScan, ScanList, stamps
from xcaps_keras.review.survey import Survey
from xcaps_keras.review.views import thumbnail_image

logger = logging.getLogger(__name__)

INDEX, _SCANS, _NODULES = "index.html", "scans.csv", "nodules.csv"
_THUMBNAIL, _STATE = "thumbnail.jpg", ".worklist.json"
_SERIES = "seriesuid"
_UNMARKED = "scans that the table of nodules does not name"
_NO_DICOM = "The scan is not DICOM, so no DICOM objects are written for it."
_SEE_TABLE = f"It could not be explained. {_SCANS} gives the cause."

Summary = dict[str, Any]  # what the worklist needs of a scan; see `_summary`


def explain_folder(
    job: Job, listed: ScanList, out: Path | None, part: str | None, workers: int | None
) -> dict[str, Any]:
    """With `part`, only that share of the scans is explained, and no list is written."""
    if out is None:
        raise InputError("holds several scans. Give a folder for them as `out`.", file=listed.root)
    if job.mask or job.assume:
        raise InputError("--mask and --assume are for one scan, and this is a folder of several.")
    out, passed_over = out.absolute(), listed.passed_over.copy()
    listed = _with_earlier_names(listed, out / _SCANS)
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
    task = _Task(job, out, models_digest(job.run.path, job.finder), marks)
    names = [INDEX, _SCANS, _NODULES]
    writing = replacing("explain", out, names, overwrite=job.overwrite)
    with nullcontext() if part else writing as stage:
        results: dict[str, Summary | InputError | None] = {
            scan.name: task.finished(scan) for scan in scans
        }
        waiting = [scan for scan in scans if results[scan.name] is None]
        if kept := len(scans) - len(waiting):
            logger.info("%d of the %d scans are done already.", kept, len(scans))
        results |= {scan.name: result for scan, result in in_parallel(task, waiting, workers)}
        entries = [_entry(scan, results[scan.name]) for scan in scans]
        passed_over[MASKS] += entries.count(None)
        ranked = sorted([*filter(None, entries), *lost], key=_rank)
        if stage is not None:
            write_table(
                pd.DataFrame(map(_row, ranked)).astype({"nodules": "Int64"}), stage / _SCANS
            )
            write_table(_nodules(ranked, job), stage / _NODULES)
            render_page(
                "review/templates/worklist.html",
                stage / INDEX,
                entries=ranked,
                sentence=_sentence(ranked),
                passed_over=+passed_over,
                searched=reader if job.searches else None,
                has_outcome=reader.model.outcome_curves is not None,
                categories=lung_rads.ORDER,
                wording=wording,
                disclaimer=disclaimer_of(reader.model),
            )
    for kind, count in (+passed_over).items():
        logger.info("Passed over, %s: %d", kind, count)
    rows = list(map(_row, ranked))
    failures = [{_SERIES: row[_SERIES], "cause": row["error"]} for row in rows if row["error"]]
    for failure in failures:
        logger.warning("%s: %s", *failure.values())
    return {
        "sentence": _sentence(ranked),
        "scans": rows,
        "failures": failures,
        "passed_over": dict(+passed_over),
        "disclaimer": disclaimer_of(reader.model),
    }


@dataclass(frozen=True)
class _Task:
    """Explains one scan into its own folder, in whichever process it is sent to."""

    job: Job
    out: Path
    models: str
    marks: dict[str, str]  # a digest of each scan's rows in the table of nodules

    def __call__(self, listed: ListedScan) -> Summary | None:
        """`None` for a mask."""
        job, key = self._job(listed), self._key(listed)
        try:
            scan = listed.read()
        except LabelImageError:
            return None
        if job.dicom and scan.series is None:  # no reason to leave it off the list
            job, scan = replace(job, dicom=False), replace(scan, notes=(*scan.notes, _NO_DICOM))
        with job.replacing(self._folder(listed), wait=True) as stage:
            found, _ = job.explain(scan, listed.name, stage, f"../../{INDEX}")
            summary = _summary(found, _write_thumbnail(stage / _THUMBNAIL, found, scan))
            written = (path for path in sorted(stage.rglob("*")) if path.is_file())
            files = [path.relative_to(stage).as_posix() for path in written]
            write_json(stage / _STATE, {"key": key, "files": files, "summary": summary})
        return summary

    def finished(self, listed: ListedScan) -> Summary | None:
        """The summary of an earlier attempt that ended, on the same scan with the same options."""
        folder = self._folder(listed)
        try:
            state = json.loads((folder / _STATE).read_bytes())
            is_whole = all((folder / name).is_file() for name in state["files"])
            is_same = state["key"] == self._key(listed)
        except (OSError, ValueError, KeyError, TypeError):
            return None
        was_killed = any(folder.glob(".partial-*"))
        return state["summary"] if is_whole and is_same and not was_killed else None

    def _folder(self, listed: ListedScan) -> Path:
        return self.out / SCANS_FOLDER / listed.name

    def _job(self, listed: ListedScan) -> Job:
        own = [each for each in self.job.corrections if each.scan == listed.name]
        return replace(self.job, corrections=own)

    def _key(self, listed: ListedScan) -> str:
        job = self.job
        saved = [each.model_dump() for each in job.corrections if each.scan == listed.name]
        options = (job.min_score, job.keep_slice, job.dicom, str(listed.spacing), saved)
        inputs = (stamps(listed.files), self.marks.get(listed.name))
        return fingerprint([], __version__, self.models, options, inputs)


def _with_earlier_names(listed: ScanList, table: Path) -> ScanList:
    """A scan that has changed keeps its name, so that its new files replace the old."""
    names = {}
    with suppress(InputError):  # there is no earlier list, or the user has edited it
        rows = read_table(table, [_SERIES, "name"]).drop_duplicates("name", keep=False)
        names = rows[rows["name"].str.fullmatch(NAME)].set_index(_SERIES)["name"].to_dict()
    scans = [replace(each, name=names.get(each.seriesuid, each.name)) for each in listed.scans]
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
    for uid, rows in read_table(table, [_SERIES]).groupby(_SERIES, sort=False):
        if uid in names:
            marks[names[str(uid)]] = fingerprint([], rows.to_csv(index=False))
        else:
            cause = f"The table of nodules names a scan that is not there, on line {rows.index[0]}."
            lost.append({_SERIES: uid, "name": "", "source": "", "error": cause, "cause": cause})
    return marks, lost


def _write_thumbnail(file: Path, found: Survey, scan: Scan) -> str:
    """Returns what it shows."""
    shown = next(iter(found.found), None)
    image = thumbnail_image(scan, shown) if shown else front_view(scan)
    image.save(file, quality=85)
    return "The most suspicious nodule" if shown else "The scan from the front"


def _summary(found: Survey, picture: str) -> Summary:
    top = next(iter(found.found), None)
    categories = [each.category for each in found.found if each.category]
    highest = max(categories, key=lambda each: lung_rads.ORDER.index(each.name), default=None)
    unmeasured = len(found.found) - len(categories)
    notes = [f"Nodules that could not be measured: {unmeasured}."] if unmeasured else []
    return {
        "nodules": len(found.found),
        "others": len(found.doubtful) + len(found.weak),
        "malignancy": max((each.malignancy for each in found.found), default=None),
        "lung_rads": found.lung_rads,
        "highest": highest and highest.name,
        "rule": highest and highest.rule,
        "top": top and row_of(top),
        "picture": picture,
        "warnings": [*found.notes, *notes],
        "failures": [f"{mark.name} is not explained. {mark.fault}" for mark in found.failures],
        "rows": list(map(row_of, found.nodules)),
    }


def _entry(scan: ListedScan, result: Summary | InputError | None) -> Summary | None:
    """`error` is for the table, and `cause` for the page, which must hold no path."""
    about = {_SERIES: _text(scan.seriesuid), "name": scan.name, "source": _text(scan.path)}
    if isinstance(result, InputError):
        return about | {"error": _text(result), "cause": _without_path(result, scan)}
    if result is None:
        return None
    cause = " ".join(result["failures"])
    folder = f"{SCANS_FOLDER}/{scan.name}"
    links = {"report": f"{folder}/{REPORT}", "thumbnail": f"{folder}/{_THUMBNAIL}"}
    return about | result | links | {"error": cause, "cause": cause}


def _text(value: object) -> str:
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


def _rank(entry: Summary) -> tuple[bool, float, str]:
    top = entry.get("top") or {}
    return "report" not in entry, -top.get("p_outcome", top.get("malignancy", 0)), entry[_SERIES]


def _row(entry: Summary) -> dict[str, Any]:
    top = entry.get("top") or {}
    return {
        **{key: entry.get(key) for key in (_SERIES, "nodules", "malignancy", "lung_rads")},
        **({"p_outcome": top["p_outcome"]} if "p_outcome" in top else {}),
        "report": entry.get("report"),
        "warning": " ".join(entry.get("warnings", ())),
        **{key: entry[key] for key in ("error", "name", "source")},
    }


def _nodules(entries: Sequence[Summary], job: Job) -> pd.DataFrame:
    rows = [{_SERIES: each[_SERIES], **row} for each in entries for row in each.get("rows", ())]
    return pd.DataFrame(
        rows, columns=None if rows else [_SERIES, *usual_columns(job.settings.concepts)]
    )


def _sentence(entries: Sequence[Summary]) -> str:
    states = Counter("failed" if "report" not in e else bool(e["nodules"]) for e in entries)
    text = f"Nodules are listed in {states[True]} of {wording.counted(len(entries), 'scan')}."
    return f"{text} {states['failed']} could not be explained." if states["failed"] else text
