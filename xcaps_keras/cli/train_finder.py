from argparse import ArgumentParser
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options

SUMMARY = "train the networks that find and outline nodules, from a nodule table and whole scans"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", required=True, help="a nodule table with 3D images and masks")
    parser.add_argument(
        "--scans", required=True, nargs="+", metavar="DIR", help="whole scans, or folders of them"
    )
    parser.add_argument(
        "--validate-on",
        nargs="+",
        default=[],
        metavar="DIR",
        help="whole scans to validate on, besides those of the validation patients",
    )
    parser.add_argument(
        "--thresholds-on",
        nargs="+",
        default=[],
        metavar="DIR",
        help="further whole scans that help to set the thresholds",
    )
    parser.add_argument(
        "--truth", required=True, metavar="DIR", help="LUNA16's reference for those scans"
    )
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="the finder; repeat the command to resume it"
    )
    options.add_settings(parser, "change a setting, such as nodules_epochs=80")


def run(settings: list[tuple[str, str]], **given: Any) -> None:
    print(xcaps_keras.train_finder(settings=dict(settings), **given))
