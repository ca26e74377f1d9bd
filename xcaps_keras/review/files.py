"""The files that `xcaps explain` writes for a CT scan."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from xcaps_keras.core.files import write_json
from xcaps_keras.ct.formats.markups import write_markups
from xcaps_keras.ct.formats.mask import stored_labels, write_mask
from xcaps_keras.ct.formats.table import write_nodule_table
from xcaps_keras.ct.scans import Scan
from xcaps_keras.review.explanation import content_of, disclaimer_of
from xcaps_keras.review.page import Pages
from xcaps_keras.review.scan_page import write_scan_page
from xcaps_keras.review.survey import Survey

if TYPE_CHECKING:
    from xcaps_keras.ct.formats.dicom_source import Source

logger = logging.getLogger(__name__)

REPORT, _MASK, _EXPLANATION = "report.html", "mask.nii.gz", "explanation.json"
_TABLE, _MARKUPS = "nodules.csv", "nodules.mrk.json"
_SEG, _SR = "seg.dcm", "sr.dcm"


def explanation_of(label: object) -> str:
    return f"nodules/{label}/{_EXPLANATION}"


def page_of(label: object) -> str:
    return f"nodules/{label}/{REPORT}"


ANY_OUTPUT = (_EXPLANATION, _TABLE, _MARKUPS, _SEG, _SR, explanation_of("*"), page_of("*"))


def names(is_one: bool) -> list[str]:
    return [REPORT, *([_EXPLANATION] if is_one else [_TABLE, _MARKUPS]), _MASK]


def dicom_source(scan: Scan) -> "Source":
    from xcaps_keras.ct.formats.dicom_source import read_source  # slow to import

    return read_source(scan)


def write(out: Path, found: Survey, pages: Pages, source: "Source | None", is_one: bool) -> None:
    scan, model = pages.scan, pages.reader.model
    nodules = found.nodules
    labels = stored_labels(nodules, scan)
    with ThreadPoolExecutor(1) as pool:  # packing the mask takes as long as drawing the page
        mask = pool.submit(write_mask, out / _MASK, labels, scan)
        if is_one:
            pages.write_nodule(out / REPORT, nodules[0])
            write_json(out / _EXPLANATION, content_of(nodules[0], model))
        else:
            write_scan_page(out / REPORT, found, pages, page_of)
            for nodule in nodules:
                write_json(out / explanation_of(nodule.label), content_of(nodule, model))
            write_nodule_table(out / _TABLE, nodules, model.concepts)
            write_markups(out / _MARKUPS, nodules)
        mask.result()
    if source is not None:
        from xcaps_keras.ct.formats.dicom_report import Rater, write_dicom  # slow to import

        assert model.run is not None
        rater = Rater(model.run.name, model.concepts, disclaimer_of(model))
        write_dicom(out / _SEG, out / _SR, nodules, labels, scan, source, rater)
        if not labels.any():
            logger.warning("Nothing is outlined, so there is no %s.", _SEG)
