from argparse import ArgumentParser
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options

SUMMARY = "train and compare the models and ablations of a paper's tables"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paper", choices=("xcaps", "decaps"), help="whose tables to rerun")
    parser.add_argument("--data", required=True, metavar="PATH", help="as for `xcaps train`")
    parser.add_argument("--out", required=True, metavar="DIR", help="for the runs and the report")
    options.add_training(parser)


def run(settings: list[tuple[str, str]], **given: Any) -> None:
    print(xcaps_keras.reproduce(settings=dict(settings), **given))
