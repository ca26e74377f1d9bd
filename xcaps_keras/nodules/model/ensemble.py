"""What a run's folds share, whichever library runs them: views, calibration and files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from xcaps_keras.core.config import settings_of
from xcaps_keras.core.litert import fingerprint
from xcaps_keras.core.runs import MODEL_FILE, Run
from xcaps_keras.nodules.model.curves import Curves
from xcaps_keras.nodules.settings import NoduleSettings

if TYPE_CHECKING:
    import keras

Calibrations = Sequence[dict[str, Any]]
# A further slice counts if the model finds the nodule about as wide there, by these shares.
LIKE_WIDTHS = (0.7, 1.5)


def view_turns(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Angles between the quarter turns, and -1 for each mirrored view. The first view is plain."""
    views = np.arange(count, dtype=np.float32)
    return views // 2 * math.pi / count, 1 - 2 * (views % 2)


def views_by_fold(settings: NoduleSettings, folds: int) -> list[list[int]]:
    """The views that each fold reads.

    With curves, the views are dealt out among the folds: five folds and four views take five
    passes in place of twenty. A lone fold still reads them all.
    """
    views = settings.test_views
    if settings.head != "curves":
        return [list(range(views))] * folds
    return [[at % views for at in range(fold, max(folds, views), folds)] for fold in range(folds)]


def set_threshold_of(calibrations: Calibrations) -> float:
    return float(np.mean([each.get("set_threshold", 0.0) for each in calibrations]))


def outcome_curves_of(calibrations: Calibrations) -> Curves | None:
    fitted = [each["outcome_curves"] for each in calibrations if "outcome_curves" in each]
    return Curves.mean([Curves.from_json(each) for each in fitted]) if fitted else None


@dataclass(frozen=True)
class StoredFolds:
    """Folds on disk. Two are equal while their files and calibrations are."""

    source: Run = field(compare=False)
    folds: Sequence[int] = field(compare=False)
    calibrations: Calibrations = field(compare=False)
    fingerprint: str

    @classmethod
    def of(cls, run: Run, folds: Sequence[int], concept_folds: Sequence[int] = ()) -> Self:
        calibrations = [run.summary(fold)["calibration"] for fold in folds]
        if run.config.adapted:
            outcome = outcome_curves_of(calibrations)
            assert outcome is not None
            run = run.network_run
            folds = concept_folds or run.finished_folds()
            calibrations = [
                run.summary(fold)["calibration"] | {"outcome_curves": outcome.to_json()}
                for fold in folds
            ]
        # A missing file is reported when the networks are loaded.
        files = [file for fold in folds if (file := run.fold_folder(fold) / MODEL_FILE).is_file()]
        facts = 1, run.stored_settings, calibrations  # as the stored LiteRT copies were hashed
        return cls(run, folds, calibrations, fingerprint(files, *facts))

    @cached_property
    def settings(self) -> NoduleSettings:
        settings = settings_of(self.source)
        assert isinstance(settings, NoduleSettings)
        return settings

    def networks(self) -> list["keras.Model"]:
        from xcaps_keras.core.networks import load_networks

        return load_networks(self.source, self.folds)
