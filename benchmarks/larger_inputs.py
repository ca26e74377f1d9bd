"""The time and memory of commands at ten times the input.

    python -m benchmarks.larger_inputs DATA

DATA holds lidc-nodules, nih-256 and lidc-dicom.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.answers import ROOT, run_in
from benchmarks.large_table import write_table
from benchmarks.timing import print_header, print_row


def first_nodules(sample: Path, folder: Path, count: int) -> Path:
    rows = pd.read_csv(sample / "readings.csv", dtype=str)
    rows = rows[rows["nodule"].isin(rows["nodule"].unique()[:count])]
    folder.mkdir()
    files = {column: f"{sample}/" + rows[column] for column in ("image", "mask")}
    rows.assign(**files).to_csv(folder / "readings.csv", index=False)
    return folder


def main(data: Path, scratch: Path) -> None:
    def measure(title: str, size: str, *arguments: object) -> None:
        cost = run_in(ROOT, "-m", "xcaps_keras", *arguments)
        print_row(f"`xcaps {title}`", size, f"{cost['cpu']:.1f}", f"{cost['peak_mib']:,.0f}")

    print_header("Command", "Input", "CPU seconds", "Peak, MiB")
    for count in (100, 1000):
        table = first_nodules(data / "lidc-nodules", scratch / f"nodules-{count}", count)
        measure("check", f"{count:,} nodules", "check", table)
        measure("predict", f"{count:,} nodules", "predict", table, "--out", table / "scores.csv")
    for count in (3600, 36_000):
        table = write_table(data / "nih-256", scratch / f"films-{count}", count)
        measure("check", f"{count:,} radiographs", "check", table)
    measure(
        "prepare lidc", "1 scan", "prepare", "lidc", data / "lidc-dicom", "--out", scratch / "a"
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder))
