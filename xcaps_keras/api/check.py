"""`xcaps check`."""

from xcaps_keras.api.in_memory import expanded
from xcaps_keras.core.check_report import CheckReport
from xcaps_keras.core.files import PathLike
from xcaps_keras.ct.volume_header import StatedSpacing
from xcaps_keras.recognition import recognise
from xcaps_keras.registry import NODULES, TASKS
from xcaps_keras.sources import lidc_scans_among


def check(
    path: PathLike, *, scans: PathLike | None = None, spacing: StatedSpacing = None
) -> CheckReport:
    """Read every row and file under `path`, and write nothing.

    The data can be used if the report's `errors` is empty. Only a path that is not recognised
    raises an `InputError`. `spacing` is the voxel size, in mm, of CT whose header gives none.
    `scans` is the folder of a candidates table's scans, if they are not beside it.
    """
    source = recognise(path)
    report = CheckReport(str(path), source.kind.value)
    task = TASKS[source.kind.task]
    options = {"spacing": spacing, "scans": expanded(scans)} if task is NODULES else {}
    task.check(source, report, task.open_table, **options)
    if report.series:
        report.counts["LIDC-IDRI scans"] = lidc_scans_among(report.series)
    return report
