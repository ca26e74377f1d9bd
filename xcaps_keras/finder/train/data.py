"""The finder's data, split by the patients of one X-Caps fold."""

from pathlib import Path

import numpy as np
from PIL import Image

from xcaps_keras.core.runs import Split
from xcaps_keras.core.tables import numbers, read_table, resolve_path
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.finder.train.outliner_samples import Volume
from xcaps_keras.finder.views import SCREEN_RANGE_HU

Candidate = tuple[np.ndarray, float, bool]  # Hounsfield units, mm a pixel, and whether a nodule
FOLD = 4  # its test part holds LIDC-IDRI-0003, the whole scan that the outliner is tried on
_CLEAR_SCAN = "LIDC-IDRI-0028"  # the whole scan that the screen is tried on


def parts_by_patient(data: Path, split: Split) -> dict[str, str]:
    """The patients outside the training part."""
    patients = read_nodule_table(data / "lidc-nodules", labelled=False).nodules["patient"]
    parts = {_CLEAR_SCAN: "test"} | dict.fromkeys(patients[split.test], "test")
    return parts | dict.fromkeys(patients[split.validation], "validation")


def read_volumes(data: Path, parts: dict[str, str], part: str) -> dict[str, Volume]:
    readings = read_nodule_table(data / "lidc-volumes", labelled=False).readings
    readings = readings[readings["patient"].map(parts).fillna("train") == part]
    volumes = {str(nodule): Volume.read(rows) for nodule, rows in readings.groupby("nodule")}
    return {nodule: volume for nodule, volume in volumes.items() if volume.consensus.any()}


def read_candidates(data: Path, parts: dict[str, str], part: str) -> list[Candidate]:
    file = data / "luna-candidates" / "candidates.csv"
    rows = read_table(file, ["image", "patient", "pixel_spacing", "is_nodule"])
    rows = rows[rows["patient"].map(parts).fillna("train") == part]
    low, high = SCREEN_RANGE_HU
    greys = (np.asarray(Image.open(resolve_path(file, name)), np.float32) for name in rows["image"])
    images = [low + grey * (high - low) / 255 for grey in greys]
    spacings, truths = numbers(rows, "pixel_spacing", file), numbers(rows, "is_nodule", file) == 1
    return list(zip(images, spacings, truths, strict=True))
