"""Predictions for a table of positions in many scans."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from xcaps_keras.core.cores import usable_cores
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.tables import column_key
from xcaps_keras.ct.candidates import COORDINATES, ScanFolder, read_candidates
from xcaps_keras.ct.formats.marks import Mark
from xcaps_keras.ct.formats.table import row_of, score_columns
from xcaps_keras.ct.measures import MEASUREMENTS
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import Scan
from xcaps_keras.finder.finder import Finder
from xcaps_keras.review.reading import Reader

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel

logger = logging.getLogger(__name__)

_MOST_THREADS = 4  # half of the work is Python, which only one thread runs at a time
_OF_EXPLAIN_ALONE = ("label", "detector_score", "reader_verdict", "corrected", "also_marked_as")
_AT_ONCE = 128  # candidates whose outlines and images are in memory


def predict_candidates(
    model: "NoduleModel", csv: PathLike, scans_folder: PathLike | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """A row per candidate, in the table's order, and the causes of those that have none.

    Scans are looked for under `scans_folder`, or else beside the table.
    """
    if model.needs_outline:
        raise InputError(
            f"{csv} gives only points, and this run is defined by a nodule's outline. Give a "
            "nodule table with masks, or use a `tuned` run that was trained on CT."
        )
    candidates = read_candidates(csv)
    folder = ScanFolder(Path(csv).parent if scans_folder is None else scans_folder)
    failures: list[str] = []
    located = read_in_scans(model, candidates, folder, csv, failures)
    rows = {line: _row(nodule) for line, nodule in located}
    if not rows:
        return pd.DataFrame({"nodule": []}), failures
    frame = pd.DataFrame.from_dict(rows, orient="index").sort_index()
    frame = frame.astype(dict.fromkeys([*MEASUREMENTS, "p_nodule"], float))
    if doubted := int((~frame["nodule_found"]).sum()):
        logger.warning("%d of the candidates look like no nodule: see column `warning`.", doubted)
    own = candidates.drop(columns="nodule").apply(_typed)
    return frame.join(_beside(own, frame)).reset_index(drop=True), failures


def read_in_scans(
    model: "NoduleModel",
    candidates: pd.DataFrame,
    folder: ScanFolder,
    csv: PathLike,
    failures: list[str],
) -> Iterator[tuple[Any, Nodule]]:
    """Each candidate's line and nodule, reading each scan once. Causes are added to `failures`.

    The next scan is read while one is worked on, and several of its candidates run at once.
    """
    reader = Reader(model, Finder.load())
    groups = list(candidates.groupby("seriesuid", sort=False))
    with (
        tqdm(desc="Predicting", total=len(candidates), leave=False, disable=None) as progress,
        ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as pool,
    ):
        reads = (pool.submit(folder.read, str(seriesuid)) for seriesuid, _ in groups)
        coming = next(reads, None)
        for _, group in groups:
            assert coming is not None
            try:
                scan = coming.result()
            except InputError as error:
                failures.append(f"{csv}, line {group.index[0]} ({len(group)} rows): {error}")
                progress.update(len(group))
                continue
            finally:
                coming = next(reads, None)
            for note in scan.notes:
                logger.warning("%s: %s", scan.source, note)
            causes = {}
            for line, found in _in_scan(reader, scan, group, pool):
                if isinstance(found, str):
                    causes[line] = found
                else:
                    yield line, found
                progress.update()
            failures += [f"{csv}, line {line}: {causes[line]}" for line in sorted(causes)]


def _in_scan(
    reader: Reader, scan: Scan, rows: pd.DataFrame, pool: ThreadPoolExecutor
) -> Iterator[tuple[Any, Nodule | str]]:
    """From the lowest point up, so that a slice is decoded once. A string is why a point failed."""

    def attempt(name: str, point: np.ndarray) -> Nodule | str:
        try:
            return reader.read(scan, [Mark(name, point)])[0]
        except InputError as error:
            return str(error)

    rows = rows.iloc[np.argsort(rows[COORDINATES].to_numpy() @ scan.normal, kind="stable")]
    for start in range(0, len(rows), _AT_ONCE):
        part = rows.iloc[start : start + _AT_ONCE]
        found = pool.map(attempt, part["nodule"], part[COORDINATES].to_numpy())
        yield from zip(part.index, found, strict=True)


def _row(nodule: Nodule) -> dict[str, Any]:
    row = {"nodule": nodule.name, **score_columns(nodule), **row_of(nodule)}
    return {name: value for name, value in row.items() if name not in _OF_EXPLAIN_ALONE}


def _typed(column: pd.Series) -> pd.Series:
    """Numbers, where that changes no cell's spelling: `007` stays text."""
    if column.name == "seriesuid":
        return column
    values = pd.to_numeric(column, errors="coerce")
    return values if (values.astype(str) == column).all() else column


def _beside(own: pd.DataFrame, predicted: pd.DataFrame) -> pd.DataFrame:
    """A user's column that has the name of a predicted one is renamed, so that both survive."""
    predicted_keys = set(map(column_key, predicted))
    taken = predicted_keys | set(map(column_key, own))
    renamed = {}
    for name in (name for name in own if column_key(name) in predicted_keys):
        renamed[name] = f"input_{name}"
        while column_key(renamed[name]) in taken:
            renamed[name] = f"input_{renamed[name]}"
    return own.rename(columns=renamed)
