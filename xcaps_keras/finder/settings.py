"""What `xcaps train-finder --set` can change. The defaults are those of the shipped finder."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.schema import FOLDS
from xcaps_keras.core.settings import TrainingSettings

_LEARNING_RATES = {"nodules": 0.002, "masses": 0.0015, "outliner": 0.003}


class FinderSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    nodules_epochs: int = Field(48, ge=1)
    masses_epochs: int = Field(18, ge=1)
    outliner_epochs: int = Field(22, ge=1)
    samples: int = Field(10_000, ge=1)  # in an epoch
    batch_size: int = Field(16, ge=1, le=4096)
    trials: int = Field(300, ge=1)  # nodules that are pasted to set the levels
    fold: int = Field(4, ge=0, lt=FOLDS)  # whose test patients are left out, as X-Caps splits them
    seed: int = Field(0, ge=0, lt=2**31)

    @classmethod
    def of(cls, asked: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(asked)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"Bad setting {problem['loc'][0]}={problem['input']}: {problem['msg']}. The "
                f"finder's settings are {', '.join(cls.model_fields)}."
            ) from error

    def for_loop(self, network: str, share: float = 1.0) -> TrainingSettings:
        """For that `share` of a network's epochs."""
        epochs = max(round(share * getattr(self, f"{network}_epochs")), 1)
        return TrainingSettings(
            epochs=epochs,
            patience=epochs,
            batch_size=self.batch_size,
            learning_rate=_LEARNING_RATES[network],
            weight_decay=0.02,
            schedule="cosine",
            weight_averaging=0.99,
            seed=self.seed,
        )
