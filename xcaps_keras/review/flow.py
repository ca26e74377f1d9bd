"""`xcaps explain` for a CT scan: one position, or all of its marked nodules."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.outputs import guarded
from xcaps_keras.core.runs import Run
from xcaps_keras.ct.formats.marks import Mark, Marks, numbered
from xcaps_keras.ct.formats.scan_masks import body_near
from xcaps_keras.ct.scans import Scan, read_scan
from xcaps_keras.review import files
from xcaps_keras.review.explanation import Explained, check_run, explain_point
from xcaps_keras.review.scan_page import summary
from xcaps_keras.review.survey import Nodule, Survey, survey
from xcaps_keras.review.typed_positions import typed_positions

if TYPE_CHECKING:
    import SimpleITK as sitk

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
        _check_options(run, marks, assume, mask)
        marks = replace(marks, marks=[_placed(mark, shown, mask) for mark in numbered(marks.marks)])
        _refuse_if_all_fail([(mark.name, mark.fault) for mark in marks.marks], is_one)
        guard([] if is_one else [files.explanation_of(mark.label) for mark in marks.marks])

        model = run.task.load(run)

        def explain(mark: Mark) -> Explained:
            if mark.fault:
                raise InputError(mark.fault)
            return explain_point(
                model, shown, mark.point, assume=assume, body=mark.body, keep_slice=keep_slice
            )

        if is_one:
            found = Survey([Nodule(1, "1", explain(marks.marks[0]))])
        else:
            found = survey(marks, explain)
        if not found.nodules:
            _refuse_if_all_fail([(each["nodule"], each["cause"]) for each in found.failures], False)
        _log_warnings(found, scan, is_one)
        if out is not None:
            files.write(out, found, shown, model, source, is_one)
    return found.nodules[0].content if is_one else _content(found, scan)


def _read(nodules: Path | None, scan: Scan) -> Marks:
    from xcaps_keras.ct.formats.reading import read_marks  # slow to import

    assert nodules is not None
    return read_marks(nodules, scan)


def _check_options(
    run: Run, marks: Marks, assume: Mapping[str, float] | None, mask: Path | None
) -> None:
    has_outlines = any(mark.body is not None for mark in marks.marks)
    if has_outlines and mask is not None:
        raise InputError("The file given as --nodules holds the outlines. Leave out --mask.")
    check_run(run, has_outlines or mask is not None, assume)
    if assume and len(marks.marks) > 1:
        raise InputError(
            "--assume corrects one nodule, and there are several. Give that nodule's position "
            "alone, or move its sliders in the report."
        )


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


def _refuse_if_all_fail(causes: list[tuple[str, str | None]], is_one: bool) -> None:
    if all(cause for _, cause in causes):
        lines = [f"\n  {name}: {cause}" for name, cause in causes[:_NAMED_FAILURES]]
        raise InputError(causes[0][1] if is_one else f"No nodule can be explained:{''.join(lines)}")


def _log_warnings(found: Survey, scan: Scan, is_one: bool) -> None:
    for note in (*scan.notes, *found.notes):
        logger.warning("%s", note)
    for nodule in found.nodules:
        for warning in nodule.content["warnings"]:
            if warning not in scan.notes:
                logger.warning("%s%s", "" if is_one else f"{nodule.finding.title}: ", warning)
    for failure in found.failures:
        logger.warning("%s is not explained. %s", failure["nodule"], failure["cause"])


def _content(found: Survey, scan: Scan) -> dict[str, Any]:
    return {
        "sentence": summary(found),
        "nodules": [nodule.content for nodule in found.nodules],
        "failures": found.failures,
        "warnings": [*scan.notes, *found.notes],
        "disclaimer": found.nodules[0].content["disclaimer"],
    }
