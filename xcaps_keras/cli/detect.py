from argparse import ArgumentParser
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options

SUMMARY = "search CT scans for nodules, and write the candidates in LUNA16's format"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scans", metavar="SCANS", help="a CT scan, or a folder of them")
    parser.add_argument("--out", required=True, metavar="FILE.csv", help="the candidates")
    parser.add_argument(
        "--truth",
        metavar="DIR",
        help="score them against annotations.csv and annotations_excluded.csv in this folder",
    )
    options.add_workers(parser)
    options.add_finder(parser)
    options.add_spacing(parser)
    options.add_overwrite(parser)


def run(**given: Any) -> None:
    if figures := xcaps_keras.detect(**given).attrs.get("froc"):
        _print_figures(figures)
    print(given["out"])


def _print_figures(figures: dict[str, Any]) -> None:
    def shown(figure: dict[str, float] | None) -> str:
        return "{value:.3f} ({low:.3f} to {high:.3f})".format(**figure) if figure else "undefined"

    print(f"Scans: {figures['scans']}. Nodules: {figures['nodules']}. Intervals are 95%.")
    if unnamed := figures["scans_not_in_reference"]:
        print(f"The reference doesn't name {unnamed} of the scans. They count as having no nodule.")
    for rate, figure in figures["sensitivity_at"].items():
        print(f"Sensitivity at {float(rate):g} false marks a scan: {shown(figure)}")
    print(f"Mean sensitivity: {shown(figures['mean_sensitivity'])}")
    used = figures["at_threshold"]
    print(
        f"From a score of {used['score']:g}: sensitivity {shown(used['sensitivity'])}, "
        f"false marks a scan {shown(used['false_marks_per_scan'])}"
    )
