from argparse import ArgumentParser
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options
from xcaps_keras.core.schema import FOLDS

SUMMARY = "score runs beside their baselines, and write a report"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="one run or `shipped`, or several to compare"
    )
    parser.add_argument(
        "--data", metavar="PATH", help="score on all of this data (default: each fold's test part)"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="for the report (default: RUN/evaluation, or with --data RUN/evaluation-NAME)",
    )
    parser.add_argument("--fold", type=int, choices=range(FOLDS), help="score this fold alone")
    options.add_scans(parser)
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="P",
        help="against outcomes, call a nodule malignant from this probability (default: the run's)",
    )
    options.add_overwrite(parser)


def run(**given: Any) -> None:
    xcaps_keras.evaluate(**given)
