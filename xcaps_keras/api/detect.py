"""`xcaps detect`: the finder's candidates in many scans, and their score against a reference."""

import glob
import logging
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike, write_json
from xcaps_keras.core.outputs import replacing
from xcaps_keras.core.tables import write_table
from xcaps_keras.ct.candidates import COORDINATES
from xcaps_keras.ct.checks import LabelImageError
from xcaps_keras.ct.volume_header import StatedSpacing
from xcaps_keras.finder import froc
from xcaps_keras.finder.finder import Finder
from xcaps_keras.review.batch import Progress, models_digest, resumably
from xcaps_keras.review.scan_list import ListedScan, list_scans

logger = logging.getLogger(__name__)

COLUMNS = ["seriesuid", *COORDINATES, "probability"]
_NAMED_FAILURES = 20


def detect(
    scans: PathLike,
    out: PathLike | None = None,
    *,
    truth: PathLike | None = None,
    finder: PathLike | None = None,
    spacing: StatedSpacing = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Search every CT under `scans`, and return the candidates in LUNA16's submission columns.

    With `truth`, a folder of LUNA16's reference, the figures are in the table's `attrs["froc"]`
    and beside `out`. If a scan fails, the others are written, and an `InputError` then names it.
    """
    root, file = Path(scans).expanduser(), None if out is None else Path(out).expanduser()
    folder = Finder.load(finder).folder
    references = None if truth is None else froc.read_references(Path(truth).expanduser())
    listed = list_scans(root, spacing).scans
    if not listed:
        raise InputError("holds no CT scan. Give DICOM, NIfTI, NRRD or MHD files.", file=root)
    if references is not None and references.keys().isdisjoint(e.seriesuid for e in listed):
        raise InputError(
            f"names none of these scans, such as {listed[0].seriesuid}. Its `seriesuid` must be "
            "a series' UID, or a file's name without its suffix.",
            file=Path(str(truth)),
        )
    kept = Progress(file, models_digest(None, folder))
    with (
        _writing(file, overwrite) as stage,
        resumably(partial(_search, folder), listed, kept, workers) as results,
    ):
        done = {
            scan.seriesuid: result
            for scan, result in zip(listed, results, strict=True)
            if isinstance(result, dict) and result
        }
        failures = [str(result) for result in results if isinstance(result, InputError)]
        rows = [[name, *row] for name, result in done.items() for row in result["candidates"]]
        table = pd.DataFrame(rows, columns=COLUMNS)
        if partly := [name for name, result in done.items() if result["lungs"] == "part"]:
            logger.warning("%d scans hold only part of the lungs: %s.", len(partly), partly[:5])
        if references is not None and done and not failures:
            table.attrs["froc"] = _scored(done, references)
        # A failed repeat must not cost the rows of an earlier, complete table.
        if stage and file and done and not (failures and file.exists()):
            _write(table, stage / file.name)
    if failures or not done:
        raise InputError(_failure_message(failures, len(done), root))
    return table


def _search(finder: Path, listed: ListedScan) -> dict[str, Any]:
    try:
        scan = listed.read()
    except LabelImageError:  # such as LUNA16's lung masks, which lie among its scans
        return {}
    search = Finder.load(finder).search(scan)
    if search.lungs == "none":
        raise InputError("shows no lungs, so it was not searched.", file=listed.path)
    candidates = [[*each.point.round(2).tolist(), each.score] for each in search.candidates]
    return {"lungs": search.lungs, "candidates": candidates}


def _writing(file: Path | None, overwrite: bool) -> Any:
    if file is None:
        return nullcontext()
    beside = [glob.escape(each.name) for each in _beside(file)]
    return replacing("detect", file.parent, [file.name], overwrite=overwrite, leftovers=beside)


def _beside(file: Path) -> tuple[Path, Path]:
    return file.with_suffix(".froc.json"), file.with_suffix(".froc.svg")


def _scored(done: dict[str, Any], references: dict[str, froc.Reference]) -> dict[str, Any]:
    matched = {
        name: froc.match(
            np.reshape(result["candidates"], (-1, 4)), references.get(name, froc.NO_REFERENCE)
        )
        for name, result in done.items()
    }
    return froc.summarise(matched, Finder.threshold) | {
        "scans_not_in_reference": len(done.keys() - references.keys())
    }


def _write(table: pd.DataFrame, file: Path) -> None:
    write_table(table, file)
    if figures := table.attrs.get("froc"):
        from xcaps_keras.finder.froc_chart import draw_froc  # slow to import

        figures_file, chart_file = _beside(file)
        write_json(figures_file, figures)
        if figures["nodules"]:
            draw_froc(figures, chart_file)


def _failure_message(failures: list[str], done: int, root: Path) -> str:
    if not failures:
        return f"{root} holds only masks. Give CT scans."
    lines = "".join(f"\n  {each}" for each in failures[:_NAMED_FAILURES])
    return (
        f"{len(failures)} of {len(failures) + done} scans could not be searched. The others' "
        "candidates are written, unless that would replace an earlier table, and no figure is "
        f"given. Mend or move these, and repeat the command:{lines}"
    )
