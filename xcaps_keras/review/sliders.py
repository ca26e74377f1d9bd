"""What the page's script needs to score a nodule again as its reader moves the sliders.

The curves are read here, at every position that a slider can take. The script only adds logits,
so it can't drift from the model, whatever shape the curves have.
"""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xcaps_keras.core.schema import MALIGNANCY, MALIGNANCY_LEVELS, Scale
from xcaps_keras.nodules.model.curves import Curves
from xcaps_keras.review import wording

_FEWEST_STEPS = 40
_LOGIT_DIGITS = 6


@dataclass(frozen=True)
class Slider:
    """It moves in steps of a power of ten, so that its value can be typed after `--assume`."""

    low: float
    high: float
    digits: int

    @classmethod
    def on(cls, scale: Scale) -> Self:
        low, high = scale
        return cls(low, high, math.ceil(math.log10(_FEWEST_STEPS / (high - low))))

    @property
    def step(self) -> float:
        return 10.0**-self.digits

    @property
    def positions(self) -> np.ndarray:
        count = math.floor((self.high - self.low) / self.step + 1e-6) + 1
        return (self.low + self.step * np.arange(count)).round(10)

    def text(self, score: float) -> str:
        return f"{score:.{max(self.digits, 0)}f}"


def script_data(
    content: wording.Content,
    own_scores: np.ndarray,
    curves: Mapping[str, Curves],
    set_threshold: float,
) -> dict[str, Any]:
    """`curves` are by answer. `own_scores` [concept] are the model's, without assumptions."""
    scales = curves[MALIGNANCY].scales
    answers = [
        {
            "name": answer,
            "levels": MALIGNANCY_LEVELS if answer == MALIGNANCY else wording.OUTCOME_LEVELS,
            "bias": each.bias.tolist(),
            "worthMentioning": wording.WORTH_MENTIONING[answer],
        }
        for answer, each in curves.items()
    ]
    concepts = []
    for at, (name, scale) in enumerate(scales.items()):
        scores = [float(own_scores[at]), content["attributes"][name], *Slider.on(scale).positions]
        own, shown, *steps = _readings(name, at, np.array(scores), own_scores, curves)
        concepts.append(
            {
                "name": name,
                "qualifier": wording.qualifier(name),
                "direction": curves[MALIGNANCY].directions[at],
                "argument": shlex.quote(name),
                "own": own,
                "assumed": shown if name in content["assumed"] else None,
                "steps": steps,
            }
        )
    return {
        "answers": answers,
        "concepts": concepts,
        "ratingWords": wording.MALIGNANCY_WORDS,
        "absentWords": wording.ABSENT_WORDS,
        "reasons": wording.REASONS,
        "setThreshold": float(set_threshold),
    }


def _readings(
    name: str, at: int, scores: np.ndarray, others: np.ndarray, curves: Mapping[str, Curves]
) -> list[list[Any]]:
    """For each of one concept's scores: the score, its text, its words, and logits by answer."""
    scale = curves[MALIGNANCY].scales[name]
    slider = Slider.on(scale)
    rows = np.where(np.arange(len(others)) == at, scores[:, None], others)
    logits = [
        each.contributions(rows)[:, at].round(_LOGIT_DIGITS).tolist() for each in curves.values()
    ]
    return [
        [score, slider.text(score), wording.words_for(name, score, scale), by_answer]
        for score, *by_answer in zip(scores.tolist(), *logits, strict=True)
    ]
