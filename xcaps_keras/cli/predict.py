from argparse import ArgumentParser
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options

SUMMARY = "write one row of predictions per nodule or image"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="INPUT",
        help="a table, a data set's folder, a folder of images, one image, or a candidates CSV "
        "with seriesuid and a position, such as coordX, coordY, coordZ",
    )
    options.add_run(parser)
    parser.add_argument(
        "--out",
        required=True,
        metavar="FILE.csv",
        help="the predictions; a radiograph run also writes FILE.boxes.csv",
    )
    options.add_scans(parser)
    parser.add_argument(
        "--calls",
        action="store_true",
        help="for radiographs, add each finding's threshold and call",
    )
    options.add_spacing(parser)
    options.add_finder(parser)
    options.add_overwrite(parser)


def run(**given: Any) -> None:
    xcaps_keras.predict(**given)
    print(given["out"])
