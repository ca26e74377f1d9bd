from argparse import ArgumentParser
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options

SUMMARY = "write a run as a SavedModel for TensorFlow Serving, or for LiteRT"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run", metavar="RUN", help="a run folder, `shipped` or `shipped-decaps`; folds are averaged"
    )
    parser.add_argument(
        "--out",
        required=True,
        metavar="DIR",
        help="the model goes to DIR/1/, or to the next free number",
    )
    parser.add_argument(
        "--format",
        choices=("saved_model", "litert"),
        default="saved_model",
        help="litert goes to DIR/litert/; with the run as DIR, the run answers without TensorFlow",
    )
    options.add_overwrite(parser)


def run(**given: Any) -> None:
    print(xcaps_keras.export(**given))
