from argparse import ArgumentParser, Namespace

import xcaps_keras
from xcaps_keras.cli import options
from xcaps_keras.core.errors import InputError

SUMMARY = "say what a path holds, with counts, label balance and every problem"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="anything that another command reads")
    parser.add_argument("--scans", metavar="DIR", help="the folder of a candidates CSV's scans")
    options.add_spacing(parser)


def run(arguments: Namespace) -> None:
    report = xcaps_keras.check(arguments.path, scans=arguments.scans, spacing=arguments.spacing)
    print(report, flush=True)
    if report.errors:
        raise InputError(f"{arguments.path} can't be used as it is. Mend the errors listed above.")
