"""Tables of candidate positions, such as LUNA16's, and the scans that they name."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

import pandas as pd

from xcaps_keras.core.columns import check_filled
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.folders import files_under
from xcaps_keras.core.row_faults import refusing_together, sound_rows
from xcaps_keras.core.tables import read_table
from xcaps_keras.ct.coordinates import lps_points, position_columns, system_columns
from xcaps_keras.ct.dicom import Series, index_folder
from xcaps_keras.ct.passes import split_pass
from xcaps_keras.ct.scans import Scan, is_ct_file, read_scan, scan_of_series
from xcaps_keras.ct.volume_header import StatedSpacing
from xcaps_keras.ct.volumes import volume_suffix

COORDINATES = ["coordX", "coordY", "coordZ"]
COLUMNS = ["seriesuid", *COORDINATES]


@refusing_together
def read_candidates(csv: PathLike) -> pd.DataFrame:
    """`nodule`, `seriesuid` and the LPS position in mm, then the other columns as text, by line.

    Where the table gives no `nodule`, candidates are numbered from 1 within their series.
    """
    position = position_columns(Path(csv)) or COORDINATES
    rows = read_table(csv, ["seriesuid", *position], ["nodule", *COORDINATES])
    candidates = rows[["seriesuid"]]
    check_filled(rows["seriesuid"], csv)
    candidates[COORDINATES] = lps_points(rows, position, Path(csv))
    ids = rows["seriesuid"] + "-" + (rows.groupby("seriesuid").cumcount() + 1).astype(str)
    if "nodule" in rows:
        ids = rows["nodule"].where(rows["nodule"] != "", ids)
    used = ["nodule", *COLUMNS, *position, *system_columns(rows)]
    others = rows.drop(columns=used, errors="ignore")
    return candidates.assign(nodule=ids)[["nodule", *COLUMNS]].join(others).pipe(sound_rows, csv)


class ScanFolder:
    """The scans under a folder: volume files by name or path, and DICOM series by their UID."""

    def __init__(self, root: PathLike, spacing: StatedSpacing = None) -> None:
        self._root, self._spacing = Path(root), spacing
        if not self._root.is_dir():
            raise InputError("is not a folder. Give the folder of the scans as --scans.", file=root)
        self._volumes = defaultdict(list)
        for file in files_under(self._root):
            if suffix := volume_suffix(file):
                # `detect` and the worklist name scans by their paths where file names repeat.
                path = file.relative_to(self._root).as_posix()
                for name in {file.name[: -len(suffix)], path[: -len(suffix)], path}:
                    self._volumes[name].append(file)

    def files_of(self, seriesuid: str) -> list[Path]:
        """Empty, if there is no such scan."""
        if seriesuid in self._volumes:
            return self._volumes[seriesuid]
        series = self._series.get(split_pass(seriesuid)[0])
        return list(dict.fromkeys(one.file for one in series.every_slice)) if series else []

    def read(self, seriesuid: str) -> Scan:
        files = self._volumes.get(seriesuid, [])
        if len(files) > 1:  # LUNA16's lung masks have their scans' names
            files = [file for file in files if is_ct_file(file, self._spacing)] or files[:1]
        if len(files) > 1:
            raise InputError(
                f"Both {files[0]} and {files[1]} are named after scan {seriesuid}. Move one, or "
                "name the scan by its path within the folder of the scans."
            )
        if files:
            return read_scan(files[0], spacing=self._spacing)
        uid, number = split_pass(seriesuid)
        if series := self._series.get(uid):
            return scan_of_series(series, series.slices[0].file.parent, number)
        raise InputError(
            f"has no NIfTI, NRRD or MHD file named {seriesuid}, and no DICOM series "
            "with that UID. Give the folder of the scans as --scans.",
            file=self._root,
        )

    @cached_property
    def _series(self) -> dict[str, Series]:
        return {series.uid: series for series in index_folder(self._root).series}
