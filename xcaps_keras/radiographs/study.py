"""A table of radiographs and settings, made ready for training."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import keras
import pandas as pd

from xcaps_keras.core.config import resolve_settings
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.runs import Split
from xcaps_keras.core.schema import SPLIT
from xcaps_keras.core.splits import make_splits
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.model.familiarity import Familiarity
from xcaps_keras.radiographs.model.predictor import RadiographModel
from xcaps_keras.radiographs.settings import RadiographSettings
from xcaps_keras.radiographs.train.task import RadiographTask


class RadiographStudy:
    def __init__(
        self,
        model: str,
        preset: str,
        data: PathLike,
        asked: Mapping[str, Any],
        open_table: Callable[..., RadiographTable],
    ) -> None:
        if model != "decaps" and "brightness" in asked and "position_prior" not in asked:
            # A baseline may go without brightness, and then has no prior to learn from it.
            unaided = resolve_settings("radiographs", model, preset, {**asked, "position_prior": 0})
            asked = (
                asked
                if cast(RadiographSettings, unaided).brightness
                else {**asked, "position_prior": 0}
            )
        settings = resolve_settings("radiographs", model, preset, asked)
        assert isinstance(settings, RadiographSettings)
        self.table = open_table(data, laterals=settings.laterals)
        findings = tuple(map(self.table.column, settings.findings or self.table.default_findings))
        settings = resolve_settings("radiographs", model, preset, asked, len(findings) > 1)
        assert isinstance(settings, RadiographSettings)
        self.settings = settings.model_copy(update={"findings": findings})
        self._model = model

    def splits(self) -> dict[int, Split]:
        images = self.table.images
        targets = self.table.targets(self.settings.findings, self.settings.uncertain)
        strata = finding_strata(pd.DataFrame(targets, images.index))
        fixed_test = images["part"] == "test"
        keys = self.table.pixel_keys if self.table.kind == "image-table" else None
        return make_splits(
            images["patient"], strata, self.settings, fixed_test, images.get(SPLIT), keys=keys
        )

    def task(self, split: Split) -> RadiographTask:
        return RadiographTask(self._model, self.settings, self.table, split)

    def export(self, network: keras.Model, calibration: dict[str, Any], folder: Path) -> None:
        familiarity = Familiarity.load(folder.parents[1]) if calibration["familiarity"] else None
        model = RadiographModel(self._model, self.settings, [network], [calibration], familiarity)
        model.export(folder)


def finding_strata(targets: pd.DataFrame) -> pd.Series:
    """Each image's rarest finding, or 0 where it has none."""
    present = targets == 1
    rarity = present.sum().rank(ascending=False, method="first")
    return (present * rarity).max(axis="columns")
