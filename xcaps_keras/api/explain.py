"""`xcaps explain`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xcaps_keras.api.in_memory import as_file, checked_image, expanded, is_path, task_of_image
from xcaps_keras.api.options import given, refuse_unknown
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.runs import Run
from xcaps_keras.registry import NODULES, TASKS, Lazy

if TYPE_CHECKING:
    import pandas as pd
    import SimpleITK as sitk
    from numpy.typing import ArrayLike

holds_ct = Lazy("review.scan_list:holds_ct")


def explain(
    scan: "PathLike | sitk.Image",
    *,
    at: "ArrayLike | None" = None,
    ras: "ArrayLike | None" = None,
    voxel: "ArrayLike | None" = None,
    nodules: "PathLike | pd.DataFrame | sitk.Image | None" = None,
    run: PathLike | None = None,
    out: PathLike | None = None,
    assume: Mapping[str, float] | None = None,
    mask: "PathLike | sitk.Image | None" = None,
    corrections: PathLike | None = None,
    finder: PathLike | None = None,
    min_score: float | None = None,
    series: str | None = None,
    spacing: float | Sequence[float] | str | None = None,
    keep_slice: bool = False,
    dicom: bool = False,
    part: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Explain a CT scan, a folder of them or one radiograph, and write the files to `out` if given.

    A position is `at` (LPS mm), `ras` (RAS mm) or `voxel` (column, row and slice, from 0). For one
    position, or a radiograph, the content of `explanation.json` is returned.

    With no position, the scan is searched, and candidates from `min_score` are nodules. A search, a
    list of positions, or `nodules` (markups, a table, detections, labels or a DICOM SEG) returns a
    `sentence`, `warnings`, each nodule's explanation under `nodules`, and under `failures` the
    cause for each mark that has none.

    A folder of several scans gives a worklist, and returns the rows of `scans.csv` under `scans`,
    and `failures`. It uses `workers` processes, and with `part="2/8"` does only that share.

    `assume` sets one nodule's concepts, as in `{"spiculation": 5}`, and `corrections` is the file
    that a page saves. `mask` is your own outline, and `keep_slice` reads a point as given. `series`
    picks one of a DICOM folder's series, and `spacing` is the voxel size of a file whose header
    gives none. `dicom` also writes a SEG and an SR. `overwrite` replaces files that this function
    did not write. Without `run` and `finder`, the shipped models are used.
    """
    image = Path(scan).expanduser() if is_path(scan) else checked_image(scan, "scan")
    with as_file(nodules, "nodules") as marks, as_file(mask, "mask") as outlines:
        options = given(at=at, ras=ras, voxel=voxel, nodules=marks, assume=assume, mask=outlines)
        options |= given(series=series, keep_slice=keep_slice, dicom=dicom)
        options |= given(corrections=expanded(corrections), finder=expanded(finder))
        options |= given(min_score=min_score, spacing=spacing, part=part, workers=workers)
        is_marked = options.keys() & {"at", "ras", "voxel", "nodules"}  # so it is CT
        opened = Run.open(expanded(run) if run is not None or is_marked else _shipped_for(image))
        refuse_unknown(options, opened.task.explain, opened)
        options |= given(overwrite=overwrite)
        if opened.task is NODULES:
            return opened.task.explain(opened, image, expanded(out), **options)
        with as_file(image, "scan", is_radiograph=True) as file:
            return opened.task.explain(opened, file, expanded(out), **options)


def _shipped_for(image: "Path | sitk.Image") -> Path:
    if isinstance(image, Path) and holds_ct(image):
        return NODULES.shipped_folder
    from xcaps_keras.sources import task_of  # slow to import

    return TASKS[task_of(image) if isinstance(image, Path) else task_of_image(image)].shipped_folder
