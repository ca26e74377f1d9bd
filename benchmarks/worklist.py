"""A worklist's speed on one core and on two, and its time and memory at ten times the scans.

The folder holds links to one scan, saved as NIfTI. It needs Linux, and an idle machine.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.timing import isolated, print_header, print_row

_GROWTH = 10


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.worklist", description=__doc__)
    parser.add_argument("scan", type=Path, help="a whole chest CT")
    parser.add_argument("--scans", type=int, default=4, help="in the smaller folder")
    options = parser.parse_args()
    cores, count = sorted(os.sched_getaffinity(0))[:2], options.scans
    print_header("Scans", "Cores", "Seconds", "Scans an hour", "× the first row", "Peak, MiB")
    with tempfile.TemporaryDirectory() as scratch:
        scan, rates = Path(scratch, "scan.nii.gz"), []
        isolated("worklist", "save_as_nifti", options.scan, scan)
        for scans, used in ((count, cores[:1]), (count, cores), (_GROWTH * count, cores)):
            seconds, peak_mib = _explain(scan, scans, used)
            rates.append(3600 * scans / seconds)
            speeds = (f"{seconds:.0f}", f"{rates[-1]:.0f}", f"{rates[-1] / rates[0]:.2f}")
            print_row(scans, len(used), *speeds, peak_mib)
    print("\nThe peak is that of the largest process. There is one for each core.")


def save_as_nifti(source: Path, file: Path) -> None:
    from xcaps_keras.ct.nifti import write_nifti
    from xcaps_keras.ct.scans import read_scan

    scan = read_scan(source)
    voxels = np.stack([scan.read_slice(at) for at in range(len(scan.origins))])
    write_nifti(file, np.ascontiguousarray(scan.to_stored(voxels)), scan.stored_affine)


def _explain(scan: Path, count: int, cores: list[int]) -> tuple[float, int]:
    folder = Path(tempfile.mkdtemp(dir=scan.parent))
    for number in range(count):
        (folder / f"{number}.nii.gz").symlink_to(scan)
    command = [sys.executable, "-m", "xcaps_keras", "explain", str(folder), f"--out={folder}-out"]
    started, peak_kib = time.perf_counter(), 0
    with subprocess.Popen(
        ["taskset", "-c", ",".join(map(str, cores)), *command], stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            peak_kib = max(peak_kib, _peak_kib(process.pid))
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"xcaps explain ended with code {process.returncode}.")
    return time.perf_counter() - started, peak_kib // 1024


def _peak_kib(pid: int) -> int:
    """Of this process or any of its workers."""
    peaks = [0]
    for file in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError, KeyError):  # it has ended
            status = dict(re.findall(r"^(\w+):\s+(\d+)", file.read_text(), re.MULTILINE))
            if str(pid) in (status["Pid"], status["PPid"]):
                peaks.append(int(status.get("VmHWM") or status["VmRSS"]))
    return max(peaks)


if __name__ == "__main__":
    main()
