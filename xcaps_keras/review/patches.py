"""`xcaps predict` for patches: each is scored as it is given, and asked if it holds a nodule."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from xcaps_keras.core.cores import usable_cores
from xcaps_keras.core.predictions import Predictions
from xcaps_keras.ct.patches import Patch, equal_area_diameter
from xcaps_keras.ct.scans import Scan
from xcaps_keras.ct.table import NoduleTable
from xcaps_keras.finder.finder import Finder
from xcaps_keras.nodules.model.predictor import NoduleModel

_CENTRED_WITHIN_MM = 4.0  # training moves the point about this far
_COLUMNS = ["nodule_found", "warning"]


def predict_patches(model: NoduleModel, table: NoduleTable, finder: Finder) -> Predictions:
    """A nodule that can't be scored keeps its row, with its cause in `warning`."""
    scored = model.predict_table(table, keep=())
    frame = scored.frame.set_index("nodule")

    def verdict(nodule: str) -> tuple[bool, str]:
        patch = table.patch(nodule)
        if model.needs_outline:  # the user's own outline says where the nodule is
            return True, " ".join(patch.notes)
        found, doubt = _examined(patch, finder)
        return found, " ".join([*filter(None, [doubt]), *patch.notes])

    with ThreadPoolExecutor(usable_cores()) as pool:
        verdicts = pd.DataFrame(pool.map(verdict, frame.index), frame.index, _COLUMNS)
    frame = frame.join(verdicts).reindex(table.nodules.index)
    frame["warning"] = frame["warning"].fillna(pd.Series(scored.causes, dtype=str))
    return Predictions(frame.reset_index(names="nodule"), scored.failures)


def _examined(patch: Patch, finder: Finder) -> tuple[bool, str | None]:
    scan = _middle_slice(patch)
    middle = (np.array(scan.shape) - 1) / 2
    verdict = finder.examine(scan, scan.axes @ [*middle[::-1], 0])
    if verdict.doubt or verdict.body is None:
        return False, f"{verdict.doubt} If the patch holds one, cut it again around the nodule."
    section = verdict.body.sections[0]
    away_mm = float(np.linalg.norm((section.mean(axis=0) - middle) * patch.spacing))
    radius_mm = equal_area_diameter(np.ones(len(section)), patch.spacing) / 2
    if away_mm <= max(_CENTRED_WITHIN_MM, radius_mm / 2):
        return True, None
    return True, (
        f"The nodule's centre is {away_mm:.0f} mm from the patch's, so these scores are "
        "unreliable. Cut the patch again around the nodule."
    )


def _middle_slice(patch: Patch) -> Scan:
    image, origins = patch.image[patch.middle], np.zeros((1, 3))
    axes, size = np.diag([*patch.spacing[::-1], 1.0]), (*image.shape[::-1], 1)
    return Scan(Path("patch"), lambda _: image, image.shape, axes, origins, axes, origins, size)
