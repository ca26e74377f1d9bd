from argparse import ArgumentParser, Namespace

import xcaps_keras
from xcaps_keras.cli import explain, options

SUMMARY = "write a TensorFlow Serving request for positions in a CT scan, or for a radiograph"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "input", metavar="INPUT", help="a DICOM folder, NIfTI, NRRD or MHD file, or a radiograph"
    )
    options.add_run(parser)
    position = parser.add_mutually_exclusive_group()
    for flag, (metavar, meaning) in explain._POSITIONS.items():
        position.add_argument(
            flag,
            type=explain._point,
            action="append",
            metavar=metavar,
            help=f"{meaning}; repeatable",
        )
    parser.add_argument("--out", required=True, metavar="FILE.json", help="the request's body")
    parser.add_argument("--series", metavar="UID", help="which series, if the folder has several")
    parser.add_argument(
        "--spacing", metavar="MM", help="the voxel size of a file whose header gives none"
    )
    options.add_overwrite(parser)


def run(arguments: Namespace) -> None:
    names = ("at", "ras", "voxel", "run", "out", "series", "spacing", "overwrite")
    xcaps_keras.request(arguments.input, **{name: getattr(arguments, name) for name in names})
    print(arguments.out)
