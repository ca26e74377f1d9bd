"""The flags that give a nodule's position."""

import math
from argparse import ArgumentParser, ArgumentTypeError, _MutuallyExclusiveGroup
from collections.abc import Sequence

FLAGS = {
    "--at": ("X,Y,Z", "a nodule's position in LPS millimetres, as in DICOM, ITK and LUNA16"),
    "--ras": ("X,Y,Z", "the position in RAS millimetres, as in 3D Slicer and NIfTI"),
    "--voxel": ("I,J,K", "the position as column, row and slice, from 0"),
}


def add_positions(parser: ArgumentParser) -> _MutuallyExclusiveGroup:
    group = parser.add_mutually_exclusive_group()
    for flag, (metavar, meaning) in FLAGS.items():
        group.add_argument(
            flag, type=_point, action="append", metavar=metavar, help=f"{meaning}; repeatable"
        )
    return group


def attach_positions(words: Sequence[str]) -> list[str]:
    """Turn `--at -1,2,3` into `--at=-1,2,3`, which argparse doesn't take for another flag."""
    attached: list[str] = []
    for word in words:
        if attached and attached[-1] in FLAGS and not word.startswith("--"):
            attached[-1] += f"={word}"
        else:
            attached.append(word)
    return attached


def _point(text: str) -> tuple[float, float, float]:
    parts = text.strip("()[] ").split(",")
    if len(parts) != 3:
        raise ArgumentTypeError(f"expected three numbers, as in -23.5,40,-170, got {text!r}")
    x, y, z = map(number, parts)
    return x, y, z


def number(text: str) -> float:
    try:
        value = float(text.replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ArgumentTypeError(f"{text!r} is not a number")
    return value
