from argparse import ArgumentParser
from typing import Any

import xcaps_keras
from xcaps_keras.cli import options
from xcaps_keras.core.schema import OUTLINES
from xcaps_keras.registry import MODELS

SUMMARY = "train a model, and write a run folder"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        required=True,
        choices=MODELS,
        help="xcaps learns nodules and decaps radiographs; capsnet and cnn are baselines for both",
    )
    parser.add_argument(
        "--data",
        metavar="PATH",
        help="a nodule table, an LIDC DICOM tree, CheXpert, RSNA, or a CSV of images and findings "
        f"(default for nodules: {OUTLINES}, which has outlines and scores but no CT pixels)",
    )
    options.add_scans(parser)
    parser.add_argument("--out", metavar="RUN", help="the run folder (default: under runs/)")
    options.add_training(parser)
    parser.add_argument("--seed", type=int, metavar="N", help="seeds weights and augmentation")
    parser.add_argument("--config", metavar="FILE", help="a YAML file of settings")
    parser.add_argument("--resume", action="store_true", help="continue an interrupted run")


def run(settings: list[tuple[str, str]], **given: Any) -> None:
    print(xcaps_keras.train(settings=dict(settings), **given))
