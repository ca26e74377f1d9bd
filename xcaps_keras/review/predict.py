"""`xcaps predict` for nodule tables, patches and candidates."""

from collections.abc import Callable
from pathlib import Path

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.kinds import Kind, Source
from xcaps_keras.core.predictions import Predictions
from xcaps_keras.core.runs import Run
from xcaps_keras.ct.table import NoduleTable
from xcaps_keras.finder.finder import Finder
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.review.candidates import predict_candidates
from xcaps_keras.review.patches import predict_patches


def predict_nodules(
    run: Run,
    source: Source,
    open_table: Callable[..., NoduleTable],
    *,
    scans: PathLike | None = None,
) -> Predictions:
    if source.kind is Kind.CANDIDATES:
        folder = None if scans is None else Path(scans)
        return Predictions(*predict_candidates(NoduleModel.load(run), source.table, folder))
    if scans is not None:
        raise InputError(
            f"--scans is for a candidates CSV, and {source.path} is none. Leave it out."
        )
    table = open_table(source.path, labelled=False)
    return predict_patches(NoduleModel.load(run), table, Finder.load())
