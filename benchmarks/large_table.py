"""How soon a training on a table of CheXpert's size begins, and what an epoch of it would take.

    python -m benchmarks.large_table DATA [ROWS ...]

The table repeats the images of DATA/nih-256, and each training is ended after its first steps.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.timing import print_header, print_row

CHEXPERT_ROWS = 223_414
_IMAGES_A_PATIENT = 3
_MIB = 2**20 if sys.platform == "darwin" else 2**10


def write_table(sample: Path, folder: Path, rows: int) -> Path:
    """Every row has a file of its own in CheXpert's layout, which is a link to a real one."""
    table = pd.read_csv(sample / "train.csv").sample(rows, replace=True, random_state=0)
    paths = []
    for row, text in enumerate(table["Path"]):
        patient, view = divmod(row, _IMAGES_A_PATIENT)
        paths.append(f"train/patient{patient:05}/study1/view{view + 1}_frontal.jpg")
        (folder / paths[-1]).parent.mkdir(parents=True, exist_ok=True)
        (folder / paths[-1]).symlink_to(sample / text[text.index("train/") :])
    table.assign(Path=paths).to_csv(folder / "train.csv", index=False)
    return folder


def start_training(data: Path, scratch: Path) -> list[str]:
    """The seconds to the first line and to the first steps, with what the log then says."""
    command = ["-m", "xcaps_keras", "train", "--model", "decaps", "--data", data]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    environment = {"HF_HOME": str(cache / "huggingface"), **os.environ}
    started, first_line, log = time.perf_counter(), 0.0, ""
    with subprocess.Popen(
        [sys.executable, *map(str, command), "--out", str(scratch / "run")],
        env=environment | {"XDG_CACHE_HOME": str(scratch / "cache")},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        for line in process.stderr or ():
            log += line
            first_line = first_line or time.perf_counter() - started
            if pace := re.search(r"an epoch takes (\S+),", line):
                break
        else:
            raise SystemExit(log)
        first_steps = time.perf_counter() - started
        process.send_signal(signal.SIGKILL)
        usage = os.wait4(process.pid, 0)[2]
    disk = re.findall(r"features take (\S+) GiB", log)[0]
    bits = [*re.findall(r"rounded to (\d+) bits", log), "16"][0]
    figures = first_line, first_steps, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / _MIB
    return [*(f"{figure:,.0f}" for figure in figures), pace[1], disk, bits]


def main(data: Path, counts: list[int]) -> None:
    print_header(
        *("Rows", "First line, s", "First steps, s", "CPU, s", "Peak, MiB"),
        *("First epoch, extrapolated", "Features, GiB", "Bits"),
    )
    for rows in counts:
        with tempfile.TemporaryDirectory() as scratch:
            table = write_table(data / "nih-256", Path(scratch, "data"), rows)
            print_row(f"{rows:,}", *start_training(table, Path(scratch)))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(
        Path(sys.argv[1]).resolve(),
        [*map(int, sys.argv[2:])] or [CHEXPERT_ROWS // 10, CHEXPERT_ROWS],
    )
