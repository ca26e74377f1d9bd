"""`lidc-outlines`: every nodule's real outlines and scores, with no CT pixels."""

import numpy as np
import pandas as pd

from data_prep.lidc.database import SCORES, annotated_scans
from data_prep.lidc.nodules import nodules_of
from xcaps_keras.core.schema import AIR_HU, ATTRIBUTES, OUTLINES
from xcaps_keras.ct.patches import Patch
from xcaps_keras.ct.table import NoduleTable


def outlines_table() -> NoduleTable:
    nodules = {nodule.id: nodule for scan in annotated_scans() for nodule in nodules_of(scan)}

    def draw(name: str) -> Patch:
        masks, _ = nodules[name].draw()
        pixel_mm = nodules[name].scan.pixel_mm
        return Patch(np.full(masks.shape[1:], AIR_HU, np.float32), masks, (pixel_mm, pixel_mm))

    readings = pd.DataFrame([row for nodule in nodules.values() for row in nodule.rows()])
    readings = readings.astype(dict.fromkeys(SCORES, float)).assign(image="", mask="", scanner="")
    return NoduleTable(OUTLINES, readings, ATTRIBUTES, draw)


def cohort_series() -> list[str]:
    """The series UIDs of the scans that hold a nodule of the cohort, in their patients' order."""
    cohort = set(outlines_table().nodules.query("cohort").index.str.split("-").str[1].astype(int))
    return [scan.series_uid for scan in annotated_scans() if scan.id in cohort]
