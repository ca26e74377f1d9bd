"""The films of two hospitals that the shipped DECAPS is checked on, and never trained on."""

import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from data_prep.joined_chests import RSNA_FINDING
from data_prep.nih import FINDINGS
from xcaps_keras.core.schema import SPLIT
from xcaps_keras.radiographs.data.table import UNKNOWN, RadiographTable, image_frame


def other_hospitals(data: Path) -> RadiographTable:
    """Half of the patients are for validation, and half for the test.

    A normal film has no finding, and a child's pneumonia is an opacity. All else is unknown.
    """
    folder = data / "other-hospitals"
    films = pd.read_csv(folder / "films.csv", dtype=str)
    paths = [str(folder / name) for name in films["image"]]
    images = image_frame(films["image"].tolist(), paths, films["patient"].tolist())
    images["hospital"] = films["hospital"].tolist()
    images[SPLIT] = [("validation", "test")[zlib.crc32(x.encode()) % 2] for x in films["patient"]]
    labels = pd.DataFrame(UNKNOWN, images.index, [*FINDINGS, RSNA_FINDING])
    labels.loc[np.array(films["kind"] == "normal")] = 0.0
    labels.loc[np.array(films["kind"] == "pneumonia"), RSNA_FINDING] = 1.0
    return RadiographTable(str(folder), "image-table", images, labels)
