from argparse import ArgumentParser

import xcaps_keras

SUMMARY = "turn LIDC-IDRI's DICOM files into a nodule table"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("collection", choices=("lidc",), help="the collection to prepare")
    parser.add_argument("root", metavar="DICOM_ROOT", help="a folder with all or some of its scans")
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="for the table; the same command resumes"
    )


def run(collection: str, root: str, out: str) -> None:
    print(xcaps_keras.prepare_lidc(root, out))
