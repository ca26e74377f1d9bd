"""Flags and value types that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from typing import Literal

from xcaps_keras.core.schema import FOLDS
from xcaps_keras.registry import DEFAULT_PRESET, preset_names


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--run",
        help="a run folder, `shipped` or `shipped-decaps` (default: the one that suits the input)",
    )


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace files at --out that this command did not write",
    )


def add_spacing(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--spacing",
        metavar="MM",
        help="the voxel size of files whose header gives none, such as 0.7,0.7,2.5",
    )


def add_scans(parser: ArgumentParser) -> None:
    parser.add_argument("--scans", metavar="DIR", help="the folder of a candidates CSV's scans")


def add_finder(parser: ArgumentParser) -> None:
    parser.add_argument("--finder", metavar="RUN", help="a finder run, in place of the shipped one")


def add_settings(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--set",
        dest="settings",
        type=assignment,
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help=purpose,
    )


def add_workers(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--workers", type=positive, metavar="N", help="scans at a time (default: one a core)"
    )


def add_training(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--preset",
        choices=preset_names(),
        default=DEFAULT_PRESET,
        help="`tuned` is our best settings (default), and `paper` the published ones",
    )
    parser.add_argument(
        "--fold",
        type=fold,
        default=0,
        metavar=f"{{0..{FOLDS - 1},all}}",
        help="the fold whose patients are held out (default: 0)",
    )
    parser.add_argument("--epochs", type=positive, metavar="N", help="most passes over the data")
    add_settings(parser, "change settings of the preset; repeatable")


def fold(text: str) -> int | Literal["all"]:
    if text == "all":
        return "all"
    if text not in map(str, range(FOLDS)):
        raise ArgumentTypeError(f"there is no fold {text}: give 0 to {FOLDS - 1}, or all")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise ArgumentTypeError(f"expected NAME=VALUE with no spaces around '=', got {text!r}")
    return name.strip(), value.strip()
