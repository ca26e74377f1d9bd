"""Signs that readers often call present although their mean score is middling."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xcaps_keras.core.schema import ATTRIBUTE_SCALES, CALCIFICATION, NO_CALCIFICATION, Scale


@dataclass(frozen=True)
class Sign:
    concept: str
    words: str
    called: tuple[float, float]  # the scores by which one reader calls it present
    often: tuple[float, float]  # the predicted scores at which a third or more of the readers do

    def is_often_called(self, score: Any) -> Any:
        return (score >= self.often[0]) & (score <= self.often[1])


# The first two limits were fitted on the shipped folds' validation patients. Calcification's score
# is itself the share of readers. `xcaps evaluate` checks all three.
SIGNS = (
    Sign("spiculation", "spiculated", (3, 5), (2.0, math.inf)),
    Sign("texture", "part-solid or ground glass", (1, 3), (-math.inf, 4.3)),
    Sign(CALCIFICATION, "calcified", (1, NO_CALCIFICATION - 1), (1 / 3, math.inf)),
)


def signs_of(concepts: Mapping[str, Scale]) -> list[Sign]:
    """Those whose concept a model has, on LIDC-IDRI's scale."""
    usual = ATTRIBUTE_SCALES | {CALCIFICATION: (0, 1)}
    return [sign for sign in SIGNS if tuple(concepts.get(sign.concept, ())) == usual[sign.concept]]
