from argparse import ArgumentParser
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options

SUMMARY = "fit a radiograph run's probabilities and calls to your own films"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a radiograph run, or `shipped-decaps`")
    parser.add_argument("--data", required=True, metavar="PATH", help="about 100 labelled films")
    parser.add_argument("--out", required=True, metavar="NEW_RUN", help="for the calibrated run")
    parser.add_argument(
        "--normal-call-share",
        type=float,
        metavar="P",
        help="the most normal films that may get a call (default: the run's share)",
    )
    options.add_overwrite(parser)


def run(**given: Any) -> None:
    figures = xcaps_keras.calibrate(**given)
    print("Each film is scored by a fit that left its patient out.")
    figures.columns = figures.columns.str.replace("_", " ")
    print(figures.to_string(index=False, float_format="{:.2f}".format))
    print(given["out"])
