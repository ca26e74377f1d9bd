"""`xcaps download`."""

import logging
from collections import Counter
from pathlib import Path

import pandas as pd

from data_prep.lidc import cohort_series
from data_prep.lidc.database import slice_counts
from xcaps_keras.core.commands import command_line
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike

logger = logging.getLogger(__name__)


def download_lidc(out: PathLike, *, first: int | None = None, confirm: bool = False) -> Path | None:
    """Fetch the LIDC-IDRI scans that hold the cohort's nodules, or the `first` of them.

    The size is always given first. Without `confirm` nothing more happens, and `None` is returned.
    """
    folder = Path(out).expanduser()
    if first is not None and first < 1:
        raise InputError(f"--first is {first}. Ask for one scan or more.")
    if folder.is_file():
        raise InputError("is a file. Give a folder as --out.", file=folder)
    try:
        from idc_index import IDCClient
    except ImportError as error:
        raise InputError("Downloading needs idc-index. Run `pip install idc-index`.") from error

    uids = cohort_series()[:first]
    client = IDCClient()
    index = client.index[client.index["SeriesInstanceUID"].isin(uids)]
    expected, arrived = _slice_counts(index), _arrived(folder)
    # idc-index wants free space for all that it is asked for, even for what is already there.
    wanted = [uid for uid in uids if arrived[uid] < expected[uid]]
    if not wanted:
        logger.info("All %d scans are in %s. %s", len(uids), folder, _next_step(folder))
        return folder if confirm else None
    sizes = index.loc[index["SeriesInstanceUID"].isin(wanted), "series_size_MB"]
    size = f"{len(sizes)} of LIDC-IDRI's scans, {sizes.sum() / 1000:.1f} GB"
    if not confirm:
        logger.info("This would fetch %s, into %s. Add --yes to start.", size, folder)
        return None

    logger.info("Fetching %s, into %s.", size, folder)
    folder.mkdir(parents=True, exist_ok=True)
    retry = "Check the connection and the free space, and repeat the command."
    try:
        client.download_dicom_series(
            seriesInstanceUID=wanted,
            downloadDir=str(folder),
            dirTemplate="%PatientID/%SeriesInstanceUID",
            use_s5cmd_sync=True,  # keeps the files of an interrupted download
        )
    except Exception as error:  # its own type for a full disk, and those of what it calls
        cause = str(error).rstrip(".") or type(error).__name__
        raise InputError(f"The download into {folder} stopped: {cause}. {retry}") from error
    # After a lost connection idc-index may only log it, and return as usual.
    arrived = _arrived(folder)
    if cut := [uid for uid in uids if arrived[uid] < expected[uid]]:
        raise InputError(
            f"{len(cut)} of {len(uids)} scans didn't reach {folder} whole: {cut[0]} has "
            f"{arrived[cut[0]]} of its {expected[cut[0]]} files. {retry}"
        )
    logger.info("%s", _next_step(folder))
    return folder


def _next_step(folder: Path) -> str:
    return f"Next: {command_line('prepare', 'lidc', folder, '--out', 'DIR')}"


def _arrived(folder: Path) -> Counter[str]:
    return Counter(file.parent.name for file in folder.glob("*/*/*.dcm") if file.stat().st_size)


def _slice_counts(index: pd.DataFrame) -> dict[str, int]:
    """As the archive's index gives them; else as many as the annotations know of."""
    listed = index.set_index("SeriesInstanceUID").get("instanceCount", pd.Series())
    return slice_counts() | listed.dropna().astype(int).to_dict()
