from argparse import ArgumentParser

import xcaps_keras
from xcaps_keras.cli import options

SUMMARY = "fetch LIDC-IDRI's scans from the Imaging Data Commons"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("collection", choices=("lidc",), help="the collection to fetch")
    parser.add_argument("--out", required=True, metavar="DIR", help="for the DICOM files")
    parser.add_argument("--first", type=options.positive, metavar="N", help="only N scans")
    parser.add_argument(
        "--yes", action="store_true", help="start the download (default: only give its size)"
    )


def run(collection: str, out: str, first: int | None, yes: bool) -> None:
    xcaps_keras.download_lidc(out, first=first, confirm=yes)
