import shlex
from argparse import ArgumentParser

import xcaps_keras
from xcaps_keras.cli import options

SUMMARY = "write a synthetic chest CT with four nodules, to try the other commands on"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", required=True, metavar="FILE.nii.gz", help="the positions go to FILE.csv"
    )
    options.add_overwrite(parser)


def run(out: str, overwrite: bool) -> None:
    scan, table = map(str, xcaps_keras.sample(out, overwrite=overwrite))
    print(f"Wrote {scan}, a synthetic chest CT, and its nodules' positions in {table}. Next:")
    print(f"  {shlex.join(['xcaps', 'explain', scan, '--out', 'why'])}")
