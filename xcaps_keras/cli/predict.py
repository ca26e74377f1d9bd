from argparse import ArgumentParser, Namespace

import xcaps_keras
from xcaps_keras.cli import options

SUMMARY = "write one row of predictions per nodule or image"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="a table, a data set's folder, a folder of images, one image, or a candidates CSV "
        "with seriesuid, coordX, coordY, coordZ",
    )
    options.add_run(parser)
    parser.add_argument(
        "--out",
        required=True,
        metavar="FILE.csv",
        help="the predictions; a radiograph run also writes FILE.boxes.csv",
    )
    parser.add_argument("--scans", metavar="DIR", help="the folder of a candidates CSV's scans")
    parser.add_argument(
        "--calls",
        action="store_true",
        help="for radiographs, add each finding's threshold and call",
    )
    options.add_spacing(parser)
    options.add_finder(parser)
    options.add_overwrite(parser)


def run(arguments: Namespace) -> None:
    xcaps_keras.predict(
        arguments.input,
        run=arguments.run,
        out=arguments.out,
        scans=arguments.scans,
        calls=arguments.calls,
        overwrite=arguments.overwrite,
        spacing=arguments.spacing,
        finder=arguments.finder,
    )
    print(arguments.out)
