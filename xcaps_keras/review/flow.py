"""`xcaps explain` for a CT scan: one position, or all of its marked nodules."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from xcaps_keras.core.config import settings_of
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.outputs import guarded
from xcaps_keras.core.runs import Run
from xcaps_keras.ct.formats.marks import Mark, Marks, numbered
from xcaps_keras.ct.formats.scan_masks import body_near
from xcaps_keras.ct.scans import Scan, read_scan
from xcaps_keras.finder.finder import Finder
from xcaps_keras.nodules.model.inputs import assumed_scores
from xcaps_keras.nodules.settings import NoduleSettings
from xcaps_keras.review import files
from xcaps_keras.review.explanation import content_of, disclaimer_of
from xcaps_keras.review.reading import Reader
from xcaps_keras.review.scan_page import summary
from xcaps_keras.review.survey import Survey, survey
from xcaps_keras.review.typed_positions import typed_positions

if TYPE_CHECKING:
    import SimpleITK as sitk

    from xcaps_keras.nodules.model.predictor import NoduleModel

logger = logging.getLogger(__name__)

# Causes go into the report, and a path may hold a patient's name.
_UNNAMED = Path("the scan")
_NAMED_FAILURES = 20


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
    series: str | None = None,
    keep_slice: bool = False,
    dicom: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """All that can be refused is refused before the model is loaded."""
    typed = typed_positions({"at": at, "ras": ras, "voxel": voxel}, nodules is not None)
    is_one = typed is not None and typed.is_one
    if dicom and out is None:
        raise InputError("`dicom` writes files. Give a folder for them as `out`.")
    inputs = [path for path in (nodules, mask) if path is not None]
    with ExitStack() as guards:

        def guard(names: list[str], **options: Any) -> None:
            if out is not None:
                guards.enter_context(guarded("explain", out, names, overwrite=overwrite, **options))

        guard(files.names(is_one, dicom), leftovers=files.ANY_OUTPUT, inputs=inputs)
        scan = read_scan(image, series)
        source = files.dicom_source(scan) if dicom else None
        shown = scan if is_one else replace(scan, source=_UNNAMED)
        marks = typed.marks(shown) if typed else _read(nodules, scan)
        assumed = _check_options(run, marks, assume, mask)
        placed = [_placed(replace(m, assumed=assumed), shown, mask) for m in numbered(marks.marks)]
        marks = replace(marks, marks=placed)
        _refuse_if_all_fail(marks.marks, is_one)
        guard([] if is_one else [files.explanation_of(mark.label) for mark in marks.marks])

        model = run.task.load(run)
        found = survey(Reader(model, Finder.load(), keep_slice), shown, marks)
        if not found.nodules:
            _refuse_if_all_fail(found.failures, is_one)
        _log_warnings(found, scan, is_one)
        if out is not None:
            files.write(out, found, shown, model, source, is_one)
    return content_of(found.nodules[0], model) if is_one else _content(found, model)


def _read(nodules: Path | None, scan: Scan) -> Marks:
    from xcaps_keras.ct.formats.reading import read_marks  # slow to import

    assert nodules is not None
    return read_marks(nodules, scan)


def _check_options(
    run: Run, marks: Marks, assume: Mapping[str, float] | None, mask: Path | None
) -> dict[str, float]:
    """Returns the assumptions, under the concepts' own names."""
    has_outlines = any(mark.body is not None for mark in marks.marks)
    if has_outlines and mask is not None:
        raise InputError("The file given as --nodules holds the outlines. Leave out --mask.")
    settings = settings_of(run)
    assert isinstance(settings, NoduleSettings)
    if run.config.model != "xcaps":
        raise InputError(
            f"{run.path} is a {run.config.model} run, which has no concepts to explain by. Give an "
            "xcaps run, or score the point with `xcaps predict` and a candidates table."
        )
    if settings.needs_outline and not (has_outlines or mask):
        raise InputError(
            f"{run.path} is defined by a nodule's outline. Give one with --mask, or use a `tuned` "
            "run that was trained on CT."
        )
    [scores] = assumed_scores(assume or {}, settings.concepts, 1)
    if assume and len(marks.marks) > 1:
        raise InputError(
            "--assume corrects one nodule, and there are several. Give that nodule's position "
            "alone, or move its sliders in the report."
        )
    named = zip(settings.concepts, scores, strict=True)
    return {name: float(score) for name, score in named if np.isfinite(score)}


def _placed(mark: Mark, scan: Scan, mask: Path | None) -> Mark:
    """With its outline from the mask, or with the reason why it has no place in the scan."""
    if mark.fault:
        return mark
    try:
        scan.voxel_at(mark.point)
        return mark if mask is None else replace(mark, body=body_near(mask, scan, mark.point))
    except InputError as error:
        hides_paths = mask is not None and scan.source == _UNNAMED
        cause = str(error).replace(str(mask), "The mask", 1) if hides_paths else str(error)
        return replace(mark, fault=cause)


def _refuse_if_all_fail(marks: list[Mark], is_one: bool) -> None:
    if all(mark.fault for mark in marks):
        lines = "".join(f"\n  {mark.name}: {mark.fault}" for mark in marks[:_NAMED_FAILURES])
        raise InputError(str(marks[0].fault) if is_one else f"No nodule can be explained:{lines}")


def _log_warnings(found: Survey, scan: Scan, is_one: bool) -> None:
    for note in found.notes:
        logger.warning("%s", note)
    for nodule in found.nodules:
        for warning in nodule.warnings:
            if warning not in scan.notes:
                logger.warning("%s%s", "" if is_one else f"{nodule.title}: ", warning)
    for mark in found.failures:
        logger.warning("%s is not explained. %s", mark.name, mark.fault)


def _content(found: Survey, model: "NoduleModel") -> dict[str, Any]:
    return {
        "sentence": summary(found),
        "nodules": [content_of(nodule, model) for nodule in found.nodules],
        "failures": [
            {"nodule": m.name, "label": m.label, "cause": m.fault} for m in found.failures
        ],
        "warnings": found.notes,
        "disclaimer": disclaimer_of(model),
    }
