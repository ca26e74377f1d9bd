import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options
from xcaps_keras.core.errors import InputError

SUMMARY = "find and explain the nodules of a CT scan or a folder of scans, or read a radiograph"
_NAMED_FAILURES = 20
_POSITIONS = {
    "--at": ("X,Y,Z", "a nodule's position in LPS millimetres, as in DICOM, ITK and LUNA16"),
    "--ras": ("X,Y,Z", "the position in RAS millimetres, as in 3D Slicer and NIfTI"),
    "--voxel": ("I,J,K", "the position as column, row and slice, from 0"),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "scan",
        metavar="SCAN",
        help="a DICOM folder, a NIfTI, NRRD or MHD file, a folder of such scans, or a radiograph. "
        "With no position, a CT scan is searched",
    )
    options.add_run(parser)
    position = parser.add_mutually_exclusive_group()
    for flag, (metavar, meaning) in _POSITIONS.items():
        position.add_argument(
            flag, type=_point, action="append", metavar=metavar, help=f"{meaning}; repeatable"
        )
    position.add_argument(
        "--nodules",
        metavar="FILE",
        help="all the nodules: 3D Slicer markups, a CSV of positions, MONAI's detections, a label "
        "image, or a DICOM SEG or a folder of them",
    )
    position.add_argument(
        "--min-score",
        type=_number,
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


def run(arguments: Namespace) -> None:
    explanation = xcaps_keras.explain(
        arguments.scan,
        at=_one_or_all(arguments.at),
        ras=_one_or_all(arguments.ras),
        voxel=_one_or_all(arguments.voxel),
        nodules=arguments.nodules,
        run=arguments.run,
        out=arguments.out,
        assume=dict(arguments.assume) or None,
        mask=arguments.mask,
        corrections=arguments.corrections,
        finder=arguments.finder,
        min_score=arguments.min_score,
        spacing=arguments.spacing,
        part=arguments.part,
        workers=arguments.workers,
        series=arguments.series,
        keep_slice=arguments.keep_slice,
        dicom=arguments.dicom,
        overwrite=arguments.overwrite,
    )
    for nodule in explanation.get("nodules", ()):
        print(f"{nodule['nodule']}: {nodule['sentence']}")
    if "sentence" in explanation:
        print(*filter(None, [explanation.get("scan"), explanation["sentence"]]), sep=": ")
    print(arguments.out)
    if failures := explanation.get("failures"):
        names = ", ".join(f.get("seriesuid") or f["nodule"] for f in failures[:_NAMED_FAILURES])
        names += " and others" * (len(failures) > _NAMED_FAILURES)
        raise InputError(
            f"Not explained, for the causes above: {names}. The others are in {arguments.out}."
        )


def _one_or_all(points: list[Any] | None) -> Any:
    return points[0] if points and len(points) == 1 else points


def attach_positions(words: Sequence[str]) -> list[str]:
    """Turn `--at -1,2,3` into `--at=-1,2,3`, which argparse doesn't take for another flag."""
    attached: list[str] = []
    for word in words:
        if attached and attached[-1] in _POSITIONS and not word.startswith("--"):
            attached[-1] += f"={word}"
        else:
            attached.append(word)
    return attached


def _point(text: str) -> tuple[float, float, float]:
    parts = text.strip("()[] ").split(",")
    if len(parts) != 3:
        raise ArgumentTypeError(f"expected three numbers, as in -23.5,40,-170, got {text!r}")
    x, y, z = map(_number, parts)
    return x, y, z


def _assumption(text: str) -> tuple[str, float]:
    name, value = options.assignment(text)
    return name, _number(value)


def _number(text: str) -> float:
    try:
        value = float(text.replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ArgumentTypeError(f"{text!r} is not a number")
    return value
