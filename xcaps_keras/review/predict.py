"""`xcaps predict` for nodule tables, patches and candidates."""

from collections.abc import Callable
from pathlib import Path

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.kinds import Kind, Source
from xcaps_keras.core.predictions import Predictions
from xcaps_keras.core.runs import Run
from xcaps_keras.ct.candidates import ScanFolder
from xcaps_keras.ct.table import NoduleTable
from xcaps_keras.ct.volume_header import StatedSpacing
from xcaps_keras.finder.finder import Finder
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.review.batch import Progress, models_digest
from xcaps_keras.review.candidates import predict_candidates
from xcaps_keras.review.patches import predict_patches
from xcaps_keras.review.reading import Reader


def predict_nodules(
    run: Run,
    source: Source,
    open_table: Callable[..., NoduleTable],
    *,
    scans: PathLike | None = None,
    spacing: StatedSpacing = None,
    finder: Path | None = None,
    progress: Path | None = None,
) -> Predictions:
    """Beside the file `progress`, finished scans are kept for an attempt that follows a kill."""
    if source.kind is Kind.CANDIDATES:
        folder = ScanFolder(source.table.parent if scans is None else scans, spacing)
        kept = Progress(progress, models_digest(run.path, finder), str(spacing))
        reader = Reader(NoduleModel.load(run), Finder.load(finder))
        return Predictions(*predict_candidates(reader, source.table, folder, kept))
    if scans is not None:
        raise InputError(
            f"--scans is for a candidates CSV, and {source.path} is none. Leave it out."
        )
    table = open_table(source.path, labelled=False, spacing=spacing)
    return predict_patches(NoduleModel.load(run), table, Finder.load(finder))
