"""The page of a whole scan: where its nodules are, their table, and each one's own part."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from xcaps_keras.ct.formats.placing import nearest_voxels
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import Scan
from xcaps_keras.review import lung_rads, wording
from xcaps_keras.review.explanation import facts_of
from xcaps_keras.review.overview import projections
from xcaps_keras.review.page import Pages
from xcaps_keras.review.survey import Survey
from xcaps_keras.review.views import thumbnail

# With the table's 500 rows at most, a page then stays under 15 MB.
_SECTIONS_BYTES = 7_000_000


def write_scan_page(
    file: Path, survey: Survey, pages: Pages, page_of: Callable[[int], str]
) -> None:
    """Nodules for which there is no room get pages of their own, at `page_of` their label."""
    scan, parts = pages.scan, (survey.found, survey.doubtful, survey.weak)
    sections, links, room = [], {}, _SECTIONS_BYTES
    for nodule in (each for part in parts for each in part):
        if room > 0:
            links[nodule] = f"#nodule-{nodule.label}"
            sections.append(pages.section(nodule, links[nodule][1:], nodule.title))
            room -= len(sections[-1])
        else:
            links[nodule] = page_of(nodule.label)
            pages.write_nodule(file.parent / links[nodule], nodule, f"../../{file.name}")
    found, doubtful, weak = (
        [_row(each, links[each], scan, survey.notes) for each in part] for part in parts
    )
    for at, row in enumerate(found + doubtful + weak):
        row["at"] = at
    pages.write(
        "scan.html",
        file,
        summary=summary(survey),
        survey=survey,
        found=found,
        doubtful=doubtful,
        weak=weak,
        sections=sections,
        searched=survey.lungs and pages.reader,
        back=pages.worklist,
        projections=projections(scan, [row["centre_lps"] for row in found + doubtful + weak]),
        about_scan=scan.describe(),
        slice_word="Image" if scan.series else "Slice",
    )


def summary(survey: Survey) -> str:
    found, parts = survey.found, []
    if found:
        top = found[0]
        verdict = (
            f"malignancy {top.malignancy:.1f} of 5, {wording.malignancy_words(top.malignancy)}"
        )
        if top.p_outcome is not None:
            verdict = f"probability of a malignant outcome {wording.percent_text(top.p_outcome)}"
        width = top.measured.values["long_axis_mm"]
        size = "" if width is None else f"long axis {wording.length_text(width)}, "
        size = f"a mass, {size}" if wording.is_mass(width) else size
        count = f"{len(found)} nodules. The most suspicious is"
        parts.append(f"{count if found[1:] else 'The one nodule is'} {top.title}: {size}{verdict}.")
    elif survey.lungs == "none":
        parts.append("No lungs were found in this scan, so there was nothing to search.")
    elif survey.lungs:
        parts.append(f"The search {'left' if survey.nodules else 'found'} no nodule.")
        parts.append("It can miss nodules, so the scan still needs to be read.")
    else:
        parts.append("None of the marks looks like a nodule.")
    rejected = sum(each.reader_verdict == "rejected" for each in survey.doubtful)
    if rejected:
        parts.append(f"A reader rejected {wording.counted(rejected, 'mark')}.")
    if found and (doubtful := len(survey.doubtful) - rejected):
        verb = "looks" if doubtful == 1 else "look"
        parts.append(f"{wording.counted(doubtful, 'further mark')} {verb} like no nodule.")
    if survey.failures:
        parts.append(f"{len(survey.failures)} could not be explained.")
    if survey.lung_rads == lung_rads.INCOMPLETE:
        parts.append("Lung-RADS 0: the scan is incomplete.")
    elif survey.lung_rads:
        parts.append(f"The highest Lung-RADS category, by size and type, is {survey.lung_rads}.")
    return " ".join(parts)


def _row(nodule: Nodule, link: str, scan: Scan, shared: list[str]) -> dict[str, Any]:
    stored = nearest_voxels(nodule.centre[None], scan.stored_axes, scan.stored_origins)[0, 0]
    return facts_of(nodule) | {
        "title": nodule.title,
        "label": nodule.label,
        "link": link,
        "ring_mm": (nodule.measured.values["long_axis_mm"] or 0) / 2 + 2,
        "detector_score": nodule.detector_score,
        "category": nodule.category,
        "doubt": nodule.doubt,
        "cautions": [text for text in nodule.notes if text not in shared],
        "slice": f"{scan.series.slices[stored].instance:g}" if scan.series else stored,
        "thumbnail": thumbnail(scan, nodule),
    }
