"""One scan of a worklist: its files, and a summary that is kept for a later attempt."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xcaps_keras import __version__
from xcaps_keras.core.files import write_json
from xcaps_keras.core.litert import fingerprint
from xcaps_keras.ct.checks import LabelImageError
from xcaps_keras.ct.formats.table import row_of
from xcaps_keras.ct.scans import Scan
from xcaps_keras.review import lung_rads
from xcaps_keras.review.job import Job
from xcaps_keras.review.overview import front_view
from xcaps_keras.review.scan_list import SCANS_FOLDER, ListedScan, stamps
from xcaps_keras.review.survey import Survey
from xcaps_keras.review.views import thumbnail_image

INDEX, THUMBNAIL = "index.html", "thumbnail.jpg"
_STATE = ".worklist.json"
_NO_DICOM = "The scan is not DICOM, so no DICOM objects are written for it."

Summary = dict[str, Any]  # what the worklist needs of a scan; see `_summary`


@dataclass(frozen=True)
class ScanTask:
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
            summary = _summary(found, _write_thumbnail(stage / THUMBNAIL, found, scan))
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
