"""Print this machine's speed and memory figures as Markdown tables."""

import argparse
import os
import platform
import re
import tempfile
from importlib import metadata
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks import answers
from benchmarks.timing import isolated, print_header, print_row

PARTS = ("answers", "large", "candidates", "steps", "nodules", "radiographs", "routing", "growth")
LIBRARIES = ("tensorflow", "keras", "ai-edge-litert")
NODULE_IN_LIDC_0003 = "-47.5,-30.4,-169"
PAPER_XCAPS_GFLOP = 4.6  # a training sample, by direct convolution
PAPER_DECAPS_BATCH = 2  # its batch of 16 is for a GPU
PEEKABOO_PASSES = 3  # the whole, the cropped and the dropped image

Results = dict[tuple[str, ...], dict[str, Any]]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="by default, all that can run")
    parser.add_argument(
        "--presets", nargs="+", choices=("paper", "tuned"), default=("paper", "tuned")
    )
    parser.add_argument("--baselines", action="store_true", help="also time capsnet and cnn")
    parser.add_argument("--seconds", type=float, default=4.0, help="how long to time each figure")
    parser.add_argument(
        "--release", type=Path, help="a checkout of an earlier release, for `answers` and `steps`"
    )
    parser.add_argument("--scan", type=Path, help="a DICOM folder, for the first three parts")
    parser.add_argument("--at", default=NODULE_IN_LIDC_0003, help="a nodule in it, in LPS mm")
    options = parser.parse_args()
    needs = {
        "answers": ["release", "scan"],
        "large": ["scan"],
        "candidates": ["scan"],
        "steps": ["release"],
    }
    for part in options.parts or ():
        if lacking := [name for name in needs.get(part, []) if not getattr(options, name)]:
            parser.error(f"{part} needs --{' and --'.join(lacking)}")
    options.parts = options.parts or [
        part for part in PARTS if all(getattr(options, name) for name in needs.get(part, []))
    ]
    print(describe_processor(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch  # made-up features stay out of the user's cache
        if options.scan:
            case = answers.Case(options.scan.resolve(), options.at, Path(scratch))
            if "answers" in options.parts:
                answers.compare(case, options.release.resolve())
            if "large" in options.parts:
                answers.large_scan(case)
            if "candidates" in options.parts:
                answers.growth(case)
        if "steps" in options.parts:
            answers.training_steps(options.release.resolve(), Path(scratch), options.seconds)
        results: Results = {}
        if {"nodules", "radiographs"} & set(options.parts):
            results = models_part(options, Path(scratch))
        if "routing" in options.parts:
            routing_part(options.seconds, results)
        if "growth" in options.parts:
            growth_part(Path(scratch))


def models_part(options: argparse.Namespace, scratch: Path) -> Results:
    machine = isolated("models", "describe_machine")
    print(describe_limit(machine), flush=True)
    others = ["capsnet", "cnn"] if options.baselines else []
    cases: list[tuple[str, str, str, Path, dict[str, Any]]] = []
    if "nodules" in options.parts:
        data = isolated("synthetic", "write_nodules", scratch / "nodules", 128)
        precisions = dict.fromkeys(["float32", machine["precision"]])
        for model, preset, precision in product(["xcaps", *others], options.presets, precisions):
            cases.append(("nodules", model, preset, data, {"precision": precision}))
    if "radiographs" in options.parts:
        data = isolated("synthetic", "write_radiographs", scratch / "radiographs", 64)
        for model, preset in product(["decaps", *others], options.presets):
            asked = {"batch_size": PAPER_DECAPS_BATCH} if preset == "paper" else {}
            cases.append(("radiographs", model, preset, data, asked))
    if cases:
        print_header(
            *("Model", "Preset", "Precision", "Batch", "Training, samples/s"),
            *("Matrix products, GFLOP/s", "× limit"),
            *("Prediction, samples/s", "Input ÷ training rate", "Peak in training steps, MiB"),
        )
    results: Results = {}
    for task, model, preset, data, asked in cases:
        row = isolated("models", "measure_model", model, preset, data, asked, options.seconds)
        results[model, preset] = row
        limit = row["gflops"] / PAPER_XCAPS_GFLOP
        print_row(
            *(f"{model} ({task})", preset, row["precision"], row["batch_size"]),
            *(f"{row['training']:.1f}", f"{row['gflops']:.0f}"),
            f"{row['training'] / limit:.2f}" if task == "nodules" else "",
            *(f"{row['prediction']:.1f}", f"{row['input'] / row['training']:.1f}", row["peak_mib"]),
        )
    return results


def routing_part(seconds: float, results: Results) -> None:
    timings = isolated("routing", "measure", seconds / 2)
    print_header("Layer, forward and backward", "ms a sample", "Literal form", "Speed-up")
    for layer, (ours, literal) in timings.items():
        print_row(layer, f"{1e3 * ours:.2f}", f"{1e3 * literal:.2f}", f"{literal / ours:.1f}")
    if paper := results.get(("decaps", "paper")):
        share = PEEKABOO_PASSES * timings["HeadCaps"][0] * paper["training"]
        print(f"\nHeadCaps with 14 findings takes {share:.1%} of a `paper` DECAPS step's time.")


def growth_part(scratch: Path) -> None:
    # Only the input is timed, so a small backbone stands in for the paper's.
    images = {"backbone": "resnet18", "stages": [1], "batch_size": 4}
    cases = [
        ("xcaps", "tuned", "write_nodules", 128, {}),
        ("decaps", "paper", "write_radiographs", 32, images),
    ]
    print_header("Input of", "Samples", "Set-up, s", "Loading an epoch, s", "Peak, MiB")
    for model, preset, write, count, asked in cases:
        tables = [
            isolated("synthetic", write, scratch / f"{model}-{size}", size)
            for size in (count, 10 * count)
        ]
        small, large = isolated("models", "measure_growth", model, preset, tables, asked)
        for row in (small, large):
            print_row(
                f"{model} {preset}",
                *(
                    f"{row[key]:.4g}" + (f" (× {row[key] / small[key]:.1f})" * (row is large))
                    for key in ("samples", "reading", "epoch", "peak_mib")
                ),
            )


def describe_processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    versions = (f"{name} {metadata.version(name)}" for name in LIBRARIES)
    processor = names[0] if names else platform.machine()
    return f"{processor}, {os.cpu_count()} logical cores. {', '.join(versions)}."


def describe_limit(machine: dict[str, Any]) -> str:
    return (
        f"\n{'; '.join(machine['gpus']) or 'No GPU'}. Made-up data and random weights.\n"
        "The limit is the rate of float32 matrix products, timed in turns with the training steps, "
        f"over the {PAPER_XCAPS_GFLOP} GFLOP that the paper's X-Caps needs for a sample."
    )


if __name__ == "__main__":
    main()
