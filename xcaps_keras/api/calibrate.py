"""`xcaps calibrate`."""

from pathlib import Path

import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.runs import Run
from xcaps_keras.radiographs.calibrate import calibrate_run
from xcaps_keras.registry import RADIOGRAPHS


def calibrate(
    run: PathLike,
    *,
    data: PathLike,
    out: PathLike,
    normal_call_share: float | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Write a copy of a radiograph run whose probabilities, thresholds and warnings fit `data`.

    Nothing is trained, and a finding that `data` doesn't label keeps its old fit. Of the normal
    images, at most `normal_call_share` get a call of a labelled finding; by default it is the
    run's share. Returns each finding's figures before and after, on images that the fit left out.
    """
    opened = Run.open(run)
    if opened.task is not RADIOGRAPHS:
        raise InputError(
            f"{opened.name} is a run on {opened.config.task}. Give a radiograph run, such as "
            f"{RADIOGRAPHS.shipped}."
        )
    if normal_call_share is not None and not 0 < normal_call_share < 1:
        raise InputError(f"--normal-call-share is {normal_call_share}. Give a share such as 0.15.")
    data, out = (Path(path).expanduser() for path in (data, out))
    return calibrate_run(opened, data, out, RADIOGRAPHS.open_table, normal_call_share, overwrite)
