from argparse import ArgumentParser
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options
from xcaps_keras.cli.positions import add_positions, number
from xcaps_keras.core.errors import InputError

SUMMARY = "find and explain the nodules of a CT scan or a folder of scans, or read a radiograph"
_NAMED_FAILURES = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "scan",
        metavar="SCAN",
        help="a DICOM folder, a NIfTI, NRRD or MHD file, a folder of such scans, or a radiograph. "
        "With no position, a CT scan is searched",
    )
    options.add_run(parser)
    position = add_positions(parser)
    position.add_argument(
        "--nodules",
        metavar="FILE",
        help="all the nodules: 3D Slicer markups, a CSV of positions, MONAI's detections, a label "
        "image, a DICOM SEG or RTSTRUCT, or a folder of those two",
    )
    position.add_argument(
        "--min-score",
        type=number,
        metavar="P",
        help="list a search's candidates from this score, 0 to 1",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="for report.html and its data")
    parser.add_argument(
        "--assume",
        type=_assumption,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="correct a concept, as in spiculation=5; repeatable",
    )
    parser.add_argument(
        "--corrections",
        metavar="FILE",
        help="what a reader saved from a page, or a folder of such files",
    )
    parser.add_argument("--mask", metavar="FILE", help="your own outline, in place of the model's")
    parser.add_argument(
        "--keep-slice", action="store_true", help="read the point as given, without centring it"
    )
    parser.add_argument("--series", metavar="UID", help="which series, if the folder has several")
    parser.add_argument(
        "--dicom", action="store_true", help="also write a DICOM Segmentation and a report (SR)"
    )
    parser.add_argument(
        "--part", metavar="I/N", help="do only this share of a folder's scans, as one job of N"
    )
    options.add_workers(parser)
    options.add_spacing(parser)
    options.add_finder(parser)
    options.add_overwrite(parser)


def run(out: str, assume: list[tuple[str, float]], **given: Any) -> None:
    # One position gives one nodule's files, and a list of them gives a scan's.
    given |= {key: given[key][0] for key in ("at", "ras", "voxel") if len(given[key] or ()) == 1}
    explanation = xcaps_keras.explain(out=out, assume=dict(assume) or None, **given)
    for nodule in explanation.get("nodules", ()):
        print(f"{nodule['nodule']}: {nodule['sentence']}")
    if "sentence" in explanation:
        print(*filter(None, [explanation.get("scan"), explanation["sentence"]]), sep=": ")
    print(out)
    if failures := explanation.get("failures"):
        names = ", ".join(f.get("seriesuid") or f["nodule"] for f in failures[:_NAMED_FAILURES])
        names += " and others" * (len(failures) > _NAMED_FAILURES)
        raise InputError(f"Not explained, for the causes above: {names}. The others are in {out}.")


def _assumption(text: str) -> tuple[str, float]:
    name, value = options.assignment(text)
    return name, number(value)
