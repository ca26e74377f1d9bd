"""Predictions for a table of positions in many scans."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xcaps_keras.core.cores import usable_cores
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.progress import progress
from xcaps_keras.core.tables import column_key
from xcaps_keras.ct.candidates import COLUMNS, COORDINATES, ScanFolder, read_candidates
from xcaps_keras.ct.formats.marks import Mark
from xcaps_keras.ct.formats.table import row_of, score_columns
from xcaps_keras.ct.measures import MEASUREMENTS
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import Scan
from xcaps_keras.finder.finder import Finder
from xcaps_keras.review.batch import Progress
from xcaps_keras.review.reading import Reader, scan_notes
from xcaps_keras.review.scan_list import files_of_volume, stamps

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel

logger = logging.getLogger(__name__)

_MOST_THREADS = 4  # half of the work is Python, which only one thread runs at a time
_OF_EXPLAIN_ALONE = ("label", "detector_score", "reader_verdict", "corrected", "also_marked_as")
_FURTHER_NUMBERS = ("p_nodule", "mean_diameter_mm", "solid_diameter_mm")
_AT_ONCE = 128  # candidates whose outlines and images are in memory


def predict_candidates(
    reader: Reader, csv: PathLike, folder: ScanFolder, kept: Progress
) -> tuple[pd.DataFrame, list[str]]:
    """A row per candidate, in the table's order, and the causes of those that have none."""
    if reader.model.needs_outline:
        raise InputError(
            "gives only points, and this run is defined by a nodule's outline. Give a nodule table "
            "with masks, or use a `tuned` run that was trained on CT.",
            file=Path(csv),
        )
    candidates = read_candidates(csv)
    rows: dict[Any, dict[str, Any]] = {}
    keys = {}  # of the scans that are still to do
    for uid, group in candidates.groupby("seriesuid", sort=False):
        files = [each for file in folder.files_of(str(uid)) for each in files_of_volume(file)]
        key = (stamps(files), group[["nodule", *COLUMNS]].to_csv())
        if done := kept.get(*key):
            rows |= dict(done)
        else:
            keys[uid] = key
    failures: list[str] = []
    waiting = candidates[candidates["seriesuid"].isin(keys)]
    left, own_rows = Counter(waiting["seriesuid"]), defaultdict(list)
    for line, nodule in _read(reader, waiting, folder, csv, failures):
        uid, rows[line] = waiting.at[line, "seriesuid"], _row(nodule)
        own_rows[uid].append((int(line), rows[line]))
        if len(own_rows[uid]) == left[uid]:
            kept.put(own_rows.pop(uid), *keys[uid])
    kept.clear()
    if not rows:
        return pd.DataFrame({"nodule": []}), failures
    frame = pd.DataFrame.from_dict(rows, orient="index").sort_index()
    frame = frame.astype(dict.fromkeys([*MEASUREMENTS, *_FURTHER_NUMBERS], float))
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
    """Each candidate's line and nodule, for a study of outcomes. Causes are added to `failures`."""
    return _read(Reader(model, Finder.load()), candidates, folder, csv, failures)


def _read(
    reader: Reader, candidates: pd.DataFrame, folder: ScanFolder, csv: PathLike, failures: list[str]
) -> Iterator[tuple[Any, Nodule]]:
    """The next scan is read while one is worked on, and several of its candidates run at once."""
    groups = list(candidates.groupby("seriesuid", sort=False))
    with (
        progress(None, "Predicting", total=len(candidates), unit="candidate") as bar,
        ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as pool,
    ):
        reads = (pool.submit(folder.read, str(seriesuid)) for seriesuid, _ in groups)
        coming = next(reads, None)
        for seriesuid, group in groups:
            assert coming is not None
            try:
                scan = coming.result()
            except InputError as error:
                failures.append(f"{csv}, line {group.index[0]} ({len(group)} rows): {error}")
                bar.update(len(group))
                continue
            finally:
                coming = next(reads, None)
            for note in scan_notes(scan):
                logger.warning("%s: %s", seriesuid, note)
            causes = {}
            for line, found in _in_scan(reader, scan, group, pool):
                if isinstance(found, str):
                    causes[line] = found
                else:
                    yield line, found
                bar.update()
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
