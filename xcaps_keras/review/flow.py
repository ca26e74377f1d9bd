"""`xcaps explain` for CT: one position, one scan's nodules, or a folder of scans."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.runs import Run
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.ct.volume_header import StatedSpacing
from xcaps_keras.review.corrections import digest_of, read_corrections
from xcaps_keras.review.explanation import content_of, disclaimer_of
from xcaps_keras.review.job import Job
from xcaps_keras.review.reading import Reader
from xcaps_keras.review.scan_list import list_scans
from xcaps_keras.review.scan_page import summary
from xcaps_keras.review.survey import Survey
from xcaps_keras.review.typed_positions import typed_positions

if TYPE_CHECKING:
    import SimpleITK as sitk

logger = logging.getLogger(__name__)


def explain_scan(
    run: Run,
    image: "Path | sitk.Image",
    out: Path | None,
    *,
    at: ArrayLike | None = None,
    ras: ArrayLike | None = None,
    voxel: ArrayLike | None = None,
    nodules: Path | None = None,
    assume: Mapping[str, float] | None = None,
    mask: Path | None = None,
    corrections: Path | None = None,
    finder: Path | None = None,
    min_score: float | None = None,
    series: str | None = None,
    spacing: StatedSpacing = None,
    keep_slice: bool = False,
    dicom: bool = False,
    part: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """All that can be refused is refused before the model is loaded."""
    typed = typed_positions({"at": at, "ras": ras, "voxel": voxel}, nodules is not None)
    if dicom and out is None:
        raise InputError("`dicom` writes files. Give a folder for them as `out`.")
    saved = read_corrections(corrections)
    job = Job(
        *(run, typed, nodules, mask, assume or {}, saved, finder, min_score),
        *(keep_slice, dicom, overwrite),
    )
    read = partial(read_scan, image, series, spacing)
    may_be_several = series is None and (job.searches or (nodules and _names_scans(nodules)))
    if isinstance(image, Path) and image.is_dir() and may_be_several:
        listed = list_scans(image, spacing, without=out)
        first_two = listed.first_two()
        if len(first_two) > 1 or (part and first_two):
            from xcaps_keras.review.worklist import explain_folder  # slow to import

            return explain_folder(job, listed, out, part, workers)
        read = partial(first_two[0].read) if first_two else read
    elif part:
        raise InputError("--part is for a folder of scans, and this is one scan. Leave it out.")

    with nullcontext() if out is None else job.replacing(out) as stage:
        scan = read()
        name = f"scan-{digest_of(scan)}"
        found, reader = job.explain(scan, name, stage)
    _log_warnings(found, job.is_one)
    if job.is_one:
        return content_of(found.nodules[0], reader.model)
    return {"scan": name, **_content(found, reader)}


def _names_scans(nodules: Path) -> bool:
    """Any other file of marks is one scan's."""
    from xcaps_keras.core.table_files import table_suffix  # slow to import
    from xcaps_keras.core.tables import has_columns

    is_table = nodules.is_file() and table_suffix(nodules.name) is not None
    return is_table and has_columns(nodules, ["seriesuid"])


def _log_warnings(found: Survey, is_one: bool) -> None:
    for note in found.notes:
        logger.warning("%s", note)
    for nodule in found.nodules:
        for warning in nodule.warnings:
            if warning not in found.notes:
                logger.warning("%s%s", "" if is_one else f"{nodule.title}: ", warning)
    for mark in found.failures:
        logger.warning("%s is not explained. %s", mark.name, mark.fault)


def _content(found: Survey, reader: Reader) -> dict[str, Any]:
    return {
        "sentence": summary(found),
        "lung_rads": found.lung_rads,
        "nodules": [content_of(nodule, reader.model) for nodule in found.nodules],
        "weak_candidates": [content_of(nodule, reader.model) for nodule in found.weak],
        "failures": [
            {"nodule": mark.name, "label": mark.label, "cause": mark.fault}
            for mark in found.failures
        ],
        "warnings": found.notes,
        "disclaimer": disclaimer_of(reader.model),
    }
