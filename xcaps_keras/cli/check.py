from argparse import ArgumentParser
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options
from xcaps_keras.core.errors import InputError

SUMMARY = "say what a path holds, with counts, label balance and every problem"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="anything that another command reads")
    options.add_scans(parser)
    options.add_spacing(parser)


def run(path: str, **given: Any) -> None:
    report = xcaps_keras.check(path, **given)
    print(report, flush=True)
    if report.errors:
        raise InputError(f"{path} can't be used as it is. Mend the errors listed above.")
