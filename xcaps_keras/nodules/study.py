"""A nodule table and settings, made ready for training."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras

from xcaps_keras.core.config import resolve_settings
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.runs import Split
from xcaps_keras.core.schema import CALCIFICATION, OUTLINES_NOTICE, SPLIT
from xcaps_keras.core.splits import make_splits
from xcaps_keras.ct.table import NoduleTable
from xcaps_keras.nodules.data.samples import NoduleSamples
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.nodules.settings import NoduleSettings
from xcaps_keras.nodules.train.task import NoduleTask
from xcaps_keras.nodules.train.teacher import taught

logger = logging.getLogger(__name__)


class NoduleStudy:
    def __init__(
        self,
        model: str,
        preset: str,
        data: PathLike,
        asked: Mapping[str, Any],
        open_table: Callable[..., NoduleTable],
    ) -> None:
        settings = resolve_settings("nodules", model, preset, asked)
        assert isinstance(settings, NoduleSettings)
        self.table = open_table(data, attributes=settings.attributes)
        self.settings = _fitted_to_table(settings, self.table, asked)
        self._model = model
        self._samples: NoduleSamples | None = None
        if not self.table.has_pixels:
            logger.warning(OUTLINES_NOTICE)

    def splits(self) -> dict[int, Split]:
        nodules = self.table.nodules
        return make_splits(
            nodules["patient"],
            self.table.strata,
            self.settings,
            given=nodules.get(SPLIT),
            keys=self.table.pixel_keys,
        )

    def task(self, split: Split) -> NoduleTask:
        self._samples = self._samples or NoduleSamples(self.table, self.settings)
        samples = self._samples
        if self.settings.teacher:
            samples = taught(samples, split.train)
        return NoduleTask(self._model, self.settings, samples, split)

    def export(self, network: keras.Model, calibration: dict[str, Any], folder: Path) -> None:
        NoduleModel(self.settings, [network], [calibration]).export(folder)


def _fitted_to_table(
    settings: NoduleSettings, table: NoduleTable, asked: Mapping[str, Any]
) -> NoduleSettings:
    """Switch off what the preset would learn from columns that the table doesn't have."""
    forced: dict[str, tuple[Any, str]] = {}
    if not table.has_pixels:
        forced["pixels"] = "outline", "CT pixels"
        forced["teacher"] = False, "CT pixels"
    if not table.has_masks:
        if settings.needs_outline:
            raise InputError(
                f"{table.source} has no masks, and these settings crop or draw each nodule by its "
                "outline. Add a `mask` column, or use --preset tuned."
            )
        forced |= dict.fromkeys(("segmentation_weight", "reconstruction_weight"), (0.0, "masks"))
        forced["size_concept"] = False, "masks"
    if CALCIFICATION not in table.nodules:
        forced["calcification_concept"] = False, "calcification column"
    changes = {key: value for key, (value, _) in forced.items() if getattr(settings, key) != value}
    for key, value in changes.items():
        lack = f"{table.source} has no {forced[key][1]}"
        if key in asked:
            raise InputError(f"{lack}, which {key}={asked[key]} needs. Leave that setting out.")
        logger.info("%s, so the training uses %s=%s.", lack, key, value)
    return settings.model_copy(update=changes)
