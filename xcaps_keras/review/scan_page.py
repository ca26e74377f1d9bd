"""The page of a whole scan: where its nodules are, their table, and each one's own page."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from xcaps_keras.core.report.pages import render_page
from xcaps_keras.ct.formats.placing import nearest_voxels
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import Scan
from xcaps_keras.review import wording
from xcaps_keras.review.explanation import disclaimer_of, facts_of
from xcaps_keras.review.overview import projections
from xcaps_keras.review.page import nodule_section
from xcaps_keras.review.survey import Survey
from xcaps_keras.review.views import thumbnail

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel


def write_scan_page(file: Path, survey: Survey, scan: Scan, model: "NoduleModel") -> None:
    found, doubtful = (
        [_row(each, scan, model) for each in part] for part in (survey.found, survey.doubtful)
    )
    render_page(
        "review/templates/scan.html",
        file,
        summary=summary(survey),
        found=found,
        doubtful=doubtful,
        failures=survey.failures,
        notes=survey.notes,
        projections=projections(scan, [row["centre_lps"] for row in found + doubtful]),
        about_scan=scan.describe(),
        slice_word="Image" if scan.series else "Slice",
        wording=wording,
        disclaimer=disclaimer_of(model),
    )


def summary(survey: Survey) -> str:
    found, doubtful = survey.found, len(survey.doubtful)
    parts = ["None of the marks looks like a nodule."]
    if found:
        top = found[0]
        score, width = top.malignancy, top.measured.values["long_axis_mm"]
        verdict = f"malignancy {score:.1f} of 5, {wording.malignancy_words(score)}"
        if (share := top.p_outcome) is not None:
            verdict = f"probability of a malignant outcome {wording.percent_text(share)}"
        size = "" if width is None else f"long axis {wording.length_text(width)}, "
        count = (
            "The one nodule is"
            if len(found) == 1
            else f"{len(found)} nodules. The most suspicious is"
        )
        parts = [f"{count} {top.title}: {size}{verdict}."]
        if doubtful:
            parts.append(f"{_marks(doubtful)} like no nodule.")
    if survey.failures:
        parts.append(f"{len(survey.failures)} could not be explained.")
    return " ".join(parts)


def _marks(count: int) -> str:
    return "1 further mark looks" if count == 1 else f"{count} further marks look"


def _row(nodule: Nodule, scan: Scan, model: "NoduleModel") -> dict[str, Any]:
    anchor = f"nodule-{nodule.label}"
    stored = nearest_voxels(nodule.centre[None], scan.stored_axes, scan.stored_origins)[0, 0]
    return facts_of(nodule) | {
        "title": nodule.title,
        "label": nodule.label,
        "detector_score": nodule.detector_score,
        "anchor": anchor,
        "doubt": nodule.doubt,
        "cautions": [text for text in nodule.notes if text not in scan.notes],
        "slice": f"{scan.series.slices[stored].instance:g}" if scan.series else stored,
        "thumbnail": thumbnail(scan, nodule),
        "section": nodule_section(nodule, scan, model, anchor=anchor, heading=nodule.title),
    }
