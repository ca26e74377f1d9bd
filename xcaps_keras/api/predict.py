"""`xcaps predict`."""

import glob
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from xcaps_keras.api.in_memory import as_file, checked_image, expanded, is_path, task_of_image
from xcaps_keras.api.options import given, refuse_unknown
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.kinds import Kind
from xcaps_keras.core.outputs import replacing
from xcaps_keras.core.predictions import Predictions
from xcaps_keras.core.runs import Run
from xcaps_keras.core.tables import read_table, write_table
from xcaps_keras.ct.volume_header import StatedSpacing
from xcaps_keras.recognition import recognise
from xcaps_keras.registry import RADIOGRAPHS, TASKS

if TYPE_CHECKING:
    import SimpleITK as sitk

_NAMED_FAILURES = 20
_OUT_SUFFIXES = (".csv", ".tsv", ".txt")


def predict(
    source: "PathLike | pd.DataFrame | sitk.Image",
    *,
    run: PathLike | None = None,
    out: PathLike | None = None,
    scans: PathLike | None = None,
    calls: bool = False,
    overwrite: bool = False,
    spacing: StatedSpacing = None,
    finder: PathLike | None = None,
) -> pd.DataFrame:
    """A row per nodule or image, averaged over the run's folds.

    A DataFrame is read as its CSV would be, with paths relative to the working folder. A SimpleITK
    image is one nodule's patch, or one radiograph. Without `run`, the shipped model for that kind
    of input predicts. `calls` adds each radiograph finding's threshold and call. `overwrite`
    replaces a file that this function did not write. `spacing` is the voxel size, in mm, of CT
    whose header gives none. `finder` is a finder run, in place of the shipped one.

    Inputs that can't be scored raise an `InputError` at the end, once the others are written to
    `out`. If that would lose scores that `out` holds, they go to `NAME.partial.csv` beside it.
    """
    file, opened = expanded(out), None if run is None else Run.open(expanded(run))
    is_radiograph = False
    if not (is_path(source) or isinstance(source, pd.DataFrame)):
        image = checked_image(source, "source")
        is_radiograph = (opened.task if opened else TASKS[task_of_image(image)]) is RADIOGRAPHS
    with as_file(source, "source", is_radiograph=is_radiograph) as path:
        assert path is not None
        found = recognise(path, labelled=False)
        opened = opened or Run.open(TASKS[found.kind.task].shipped_folder)
        if scans is None and found.kind is Kind.CANDIDATES and not is_path(source):
            scans = Path.cwd()
        task = opened.task
        options = given(
            scans=expanded(scans), calls=calls, spacing=spacing, finder=expanded(finder)
        )
        refuse_unknown(options, task.predict, opened)
        if not task.predict.unknown(["progress"]):
            options["progress"] = file
        has_boxes, target = task is RADIOGRAPHS, file
        with _replacing(file, has_boxes, overwrite) as stage:
            predicted = task.predict(opened, found, task.open_table, **options)
            if file and predicted.failures and not overwrite and _scores_more(file, predicted):
                target = _partial_file(file)
                with _replacing(target, has_boxes, overwrite) as beside:
                    _write(predicted, beside / target.name)
            elif file:
                _write(predicted, stage / file.name)
        if predicted.failures:
            raise InputError(_failure_report(predicted, file, target))
    return predicted.frame


def _boxes_file(out: Path) -> Path:
    return out.with_suffix(".boxes.csv")


def _partial_file(out: Path) -> Path:
    return out.with_suffix(f".partial{out.suffix}")


def _replacing(out: Path | None, has_boxes: bool, overwrite: bool) -> AbstractContextManager[Path]:
    if out is None:
        return nullcontext(Path())
    if out.is_dir() or out.suffix.lower() not in _OUT_SUFFIXES:
        raise InputError(f"--out {out} is no CSV file's name. Give one, such as predictions.csv.")
    names = [out.name, _boxes_file(out).name] if has_boxes else [out.name]
    others = (_boxes_file(out), _partial_file(out), _boxes_file(_partial_file(out)))
    leftovers = [glob.escape(file.name) for file in others]
    return replacing("predict", out.parent, names, overwrite=overwrite, leftovers=leftovers)


def _write(predicted: Predictions, file: Path) -> None:
    if not predicted.frame.empty:
        write_table(predicted.frame, file)
        if predicted.boxes is not None:
            write_table(predicted.boxes, _boxes_file(file))


def _scored(frame: pd.DataFrame) -> pd.Series:
    """The ids of the rows that have a score."""
    if frame.empty:
        return pd.Series([], dtype=str)
    scores = pd.to_numeric(frame.iloc[:, 1].astype(str), errors="coerce")
    return frame.iloc[:, 0][scores.notna()].astype(str)


def _scores_more(earlier: Path, predicted: Predictions) -> bool:
    if not (earlier.is_file() and earlier.stat().st_size):
        return False
    return not _scored(read_table(earlier, [])).isin(_scored(predicted.frame)).all()


def _failure_report(predicted: Predictions, out: Path | None, written: Path | None) -> str:
    failures = predicted.failures
    lines = [f"{len(failures)} of the inputs could not be read:", *failures[:_NAMED_FAILURES]]
    if len(failures) > _NAMED_FAILURES:
        lines.append("`xcaps check` lists them all, if it is given the same input and --scans.")
    report = ["\n  ".join(lines)]
    if written and (count := len(_scored(predicted.frame))):
        report.append(f"The others are predicted: {count} in {written}.")
    if written != out:
        report.append(
            f"{out} is kept as it was, since it has scores that this attempt lacks. Mend the "
            "inputs and repeat the command, or add --overwrite."
        )
    return "\n".join(report)
