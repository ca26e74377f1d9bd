"""How fast X-Caps answers on a real scan, and trains, here and in a checkout of the release."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import isolated, print_header, print_row

ROOT = Path(__file__).parent.parent
CANDIDATES, PATCHES = 300, 1000
LARGE_SHAPE = 700, 1024  # slices, and pixels a side
_MIB = 2**20 if sys.platform == "darwin" else 2**10

Cost = dict[str, float]  # `wall` and `cpu` seconds, and for a whole command `peak_mib`


@dataclass(frozen=True)
class Case:
    scan: Path  # a DICOM folder
    at: str  # a nodule in it
    scratch: Path

    def inputs(self, count: int) -> tuple[Path, Path]:
        """A table of that many candidates, and their patches."""
        return self.scratch / f"{count}.csv", self.scratch / f"{count}.npz"

    def prepare(self, *counts: int) -> None:
        isolated("scan_inputs", "write_inputs", self.scan, {n: self.inputs(n) for n in counts})


def compare(case: Case, release: Path) -> None:
    case.prepare(CANDIDATES, PATCHES)
    before, now = _costs(case, release, "release"), _costs(case, ROOT, "now")
    now["search"], before["search"] = _explain(case.scan, case.scratch / "search"), before["click"]
    print_header("", "Release, s", "Now, s", "Now ÷ release", "CPU, now ÷ release", "Peak now, MiB")
    titles = {
        "click": "`xcaps explain` at one point, from a cold start",
        "search": "`xcaps explain` with no position, against the release's one point",
        "second": "A second `explain` in one process",
        "candidates": f"{CANDIDATES} candidates in one scan",
        "patches": f"`model.predict` on {PATCHES:,} patches",
    }
    for name, title in titles.items():
        old, new = before[name], now[name]
        ratios = (f"{new[key] / old[key]:.2f}" for key in ("wall", "cpu"))
        peak = _figure(new["peak_mib"]) if "peak_mib" in new else ""
        print_row(title, _figure(old["wall"]), _figure(new["wall"]), *ratios, peak)


def training_steps(release: Path, scratch: Path, seconds: float) -> None:
    """`tuned` X-Caps with its augmentation, by each checkout's own benchmark, twice in turns."""
    data, file = isolated("synthetic", "write_nodules", scratch / "steps", 128), scratch / "rate"
    script = (
        "import sys; from pathlib import Path; from benchmarks.models import measure_model; "
        f"row = measure_model('xcaps', 'tuned', Path(sys.argv[1]), {{}}, {seconds}); "
        "Path(sys.argv[2]).write_text(str(row['training']))"
    )
    rates = {release: 0.0, ROOT: 0.0}
    for checkout in [*rates] * 2:
        run_in(checkout, "-c", script, data, file)
        rates[checkout] += float(file.read_text()) / 2
    print_header("Training, samples/s", "Release", "Now", "Now ÷ release")
    print_row("xcaps tuned", *map(_figure, rates.values()), f"{rates[ROOT] / rates[release]:.2f}")


def large_scan(case: Case) -> None:
    folder = case.scratch / "large"
    isolated("scan_inputs", "write_large_series", case.scan, folder, *LARGE_SHAPE)
    print_header(
        "{} slices of {} x {}".format(*LARGE_SHAPE, LARGE_SHAPE[1]), "Seconds", "Peak, MiB"
    )
    for title, flags in (("One point", [f"--at={case.at}"]), ("A search", [])):
        cost = _explain(folder, case.scratch / title, *flags, runs=1)
        print_row(title, _figure(cost["wall"]), _figure(cost["peak_mib"]))


def growth(case: Case) -> None:
    counts = (CANDIDATES, 10 * CANDIDATES)
    case.prepare(*counts)
    print_header("`xcaps predict`, candidates", "Seconds", "CPU seconds", "Peak, MiB")
    for count in counts:
        table, out = case.inputs(count)[0], case.scratch / f"predicted-{count}.csv"
        cost = run_in(
            ROOT, "-m", "xcaps_keras", "predict", table, "--scans", case.scan, "--out", out
        )
        print_row(f"{count:,}", *(_figure(cost[key]) for key in ("wall", "cpu", "peak_mib")))


def _costs(case: Case, checkout: Path, name: str) -> dict[str, Cost]:
    folder, script = case.scratch / name, Path(__file__).with_name("workloads.py")
    # This goes first, so that both checkouts start cold with their bytecode and files cached.
    inputs = case.inputs(PATCHES)[1], case.inputs(CANDIDATES)[0]
    run_in(checkout, script, folder, case.scan, case.at, *inputs)
    click = _explain(case.scan, folder / "cold", f"--at={case.at}", checkout=checkout)
    return json.loads((folder / "timings.json").read_text()) | {"click": click}


def _explain(scan: Path, out: Path, *flags: str, checkout: Path = ROOT, runs: int = 3) -> Cost:
    """The run of the median time."""
    command = ("-m", "xcaps_keras", "explain", scan, *flags, "--out", out)
    costs = [run_in(checkout, *command) for _ in range(runs)]
    return sorted(costs, key=lambda cost: cost["wall"])[runs // 2]


def run_in(checkout: Path, *arguments: object) -> Cost:
    # Each checkout is to run as its users run it, with TensorFlow's own choice of kernels.
    environment = {key: value for key, value in os.environ.items() if "ONEDNN" not in key}
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=checkout,
        env=environment | {"PYTHONPATH": str(checkout)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        messages = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"The benchmark failed in {checkout}:\n{messages}")
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return {"wall": wall, "cpu": cpu, "peak_mib": usage.ru_maxrss / _MIB}


def against(before: float, now: float) -> list[str]:
    return [_figure(before), _figure(now), f"{before / now:.1f}"]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
