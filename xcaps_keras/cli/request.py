from argparse import ArgumentParser
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options
from xcaps_keras.cli.positions import add_positions

SUMMARY = "write a TensorFlow Serving request for positions in a CT scan, or for a radiograph"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="INPUT", help="a DICOM folder, NIfTI, NRRD or MHD file, or a radiograph"
    )
    options.add_run(parser)
    add_positions(parser)
    parser.add_argument("--out", required=True, metavar="FILE.json", help="the request's body")
    parser.add_argument("--series", metavar="UID", help="which series, if the folder has several")
    options.add_spacing(parser)
    options.add_overwrite(parser)


def run(**given: Any) -> None:
    xcaps_keras.request(**given)
    print(given["out"])
