"""`xcaps train-finder`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from xcaps_keras.core.files import PathLike
from xcaps_keras.ct.scans import Scan
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.finder.froc import read_references
from xcaps_keras.finder.settings import FinderSettings
from xcaps_keras.review.scan_list import list_scans


def train_finder(
    data: PathLike,
    scans: PathLike | Sequence[PathLike],
    truth: PathLike,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    validate_on: PathLike | Sequence[PathLike] = (),
    thresholds_on: PathLike | Sequence[PathLike] = (),
) -> Path:
    """Train a finder into `out`, which `explain`, `predict` and `detect` then take as `finder`.

    `data` is a nodule table in 3D, `scans` holds whole scans, and `truth` is LUNA16's reference
    for them. The scans of validation patients, and those of `validate_on`, choose the best epochs
    and, with those of `thresholds_on`, set the thresholds. The same call goes on with a training
    that was stopped, or sets a finished finder's thresholds anew.
    """
    chosen, folder = FinderSettings.of(settings or {}), Path(out).expanduser()
    references = read_references(Path(truth).expanduser())
    table = read_nodule_table(Path(data).expanduser())
    readers = _readers(scans), _readers(validate_on), _readers(thresholds_on)

    from xcaps_keras.finder.train.run import train  # imports TensorFlow

    train(table, *readers, references, folder, chosen)
    return folder


def _readers(paths: PathLike | Sequence[PathLike]) -> dict[str, Callable[[], Scan]]:
    roots = [paths] if isinstance(paths, str | os.PathLike) else paths
    listed = [scan for root in roots for scan in list_scans(Path(root).expanduser()).scans]
    return {scan.seriesuid: scan.read for scan in listed}
