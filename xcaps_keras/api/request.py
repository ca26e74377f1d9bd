"""`xcaps request`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xcaps_keras.api.options import given
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike, write_text
from xcaps_keras.core.outputs import replacing
from xcaps_keras.core.runs import Run
from xcaps_keras.core.schema import AIR_HU, SIZE
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.finder.finder import Finder
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.registry import NODULES, TASKS
from xcaps_keras.review.reading import Reader
from xcaps_keras.review.typed_positions import TypedPositions
from xcaps_keras.sources import task_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

logger = logging.getLogger(__name__)


def request(
    source: PathLike,
    *,
    at: "ArrayLike | None" = None,
    ras: "ArrayLike | None" = None,
    voxel: "ArrayLike | None" = None,
    run: PathLike | None = None,
    out: PathLike | None = None,
    series: str | None = None,
    spacing: Any = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """The body of a REST request to the exported `run`, which is written to `out` if given.

    For a CT scan, it has an instance for each position: the slices that `explain` would score.
    The positions, `series` and `spacing` are those of `explain`. A radiograph takes none of them.
    """
    path, positions = Path(source).expanduser(), given(at=at, ras=ras, voxel=voxel)
    if run is None:
        run = (NODULES if positions else TASKS[task_of(path)]).shipped_folder
    opened = Run.open(run)
    if opened.task is NODULES:
        body = _of_scan(opened, path, positions, series, spacing)
    elif positions or series or spacing:
        raise InputError(
            f"{opened.name} is a run on radiographs, which takes no position, --series or "
            "--spacing. Leave that out, or give another --run."
        )
    else:
        pixels = _listed(read_radiograph(path))
        body = {"signature_name": "serving_default", "instances": [{"pixels": pixels}]}
    if out is not None:
        file = Path(out).expanduser()
        with replacing("request", file.parent, [file.name], overwrite=overwrite) as stage:
            write_text(stage / file.name, json.dumps(body, separators=(",", ":")) + "\n")
    return body


def _of_scan(
    run: Run, path: Path, positions: dict[str, Any], series: str | None, spacing: Any
) -> dict[str, Any]:
    if len(positions) != 1:
        raise InputError(
            "Give one position, or several of one kind: --at=X,Y,Z in LPS millimetres, --ras or "
            "--voxel. `xcaps explain SCAN` finds a scan's nodules."
        )
    typed, model = TypedPositions.checked(*positions.popitem()), run.task.load(run)
    if model.needs_outline:
        raise InputError(
            f"{run.name} is defined by a nodule's outline, which a position doesn't give. Send "
            "your own `image`, `spacing` and `mask`, or use a `tuned` run that was trained on CT."
        )
    scan = read_scan(path, series, spacing)
    nodules = Reader(model, Finder.load()).read(scan, typed.marks(scan).marks)
    shown = [nodule.shown for nodule in nodules if nodule.shown]
    # The images of a request share one size, and what lies beyond a patch counts as air.
    largest = np.max([image.shape for image, _ in shown], axis=0)

    def padded(image: np.ndarray) -> list[list[float]]:
        margins = [(each, each) for each in (largest - image.shape) // 2]
        return _listed(np.pad(image, margins, constant_values=AIR_HU))

    depth = max(len(nodule.beside) for nodule in nodules)
    # A mass is shown smaller than it is, so the model is told its size.
    tells_size = SIZE in model.concepts and (depth or any(mm != scan.spacing for _, mm in shown))
    instances: list[dict[str, Any]] = []
    for place, (nodule, (image, mm)) in enumerate(zip(nodules, shown, strict=True), 1):
        for warning in nodule.warnings:
            logger.warning("Position %d: %s", place, warning)
        instances.append({"image": padded(image), "spacing": list(map(float, mm))})
        if tells_size:
            instances[-1]["measured_mm"] = nodule.diameter_mm if mm != scan.spacing else 0.0
        if depth:
            blanks = [np.full_like(image, AIR_HU)] * (depth - len(nodule.beside))
            instances[-1]["beside"] = list(map(padded, [*nodule.beside, *blanks]))
    signature = "slices" if depth else "measured" if tells_size else "serving_default"
    return {"signature_name": signature, "instances": instances}


def _listed(pixels: np.ndarray) -> list[list[float]]:
    """In few digits, since JSON spends a byte on each."""
    is_whole = np.array_equal(pixels, np.rint(pixels))
    return (pixels.astype(int) if is_whole else pixels.astype(float).round(3)).tolist()
