"""Are the concept scores that a model shows the reason for its answer?

Every check assumes scores and reads the answer, as a user would. None looks inside the model, so
one whose answer depends on more than the scores fails them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xcaps_keras.core.schema import SIZE
from xcaps_keras.nodules.model.curves import directions_of
from xcaps_keras.nodules.model.slices import Slice, predict_slices

if TYPE_CHECKING:
    from xcaps_keras.nodules.model.predictor import NoduleModel

LIMITS = {"fixed_range": 0.01, "rebuilt_error": 0.02, "wrong_way": 0.001}
_SIZE_DOSES_MM = (3.0, 5.0, 10.0, 25.0, 40.0)
_SMALL_MM, _LARGE_MM = 5.0, 25.0
_PROBED = 32
# A dosed nodule is predicted 40 times, so one in 40 costs as much as scoring them all.
_DOSED_ONE_IN = 40
_FEWEST_DOSED, _MOST_DOSED = 2, 8


@dataclass(frozen=True)
class Probes:
    """One model's answers under assumed scores."""

    fixed: np.ndarray  # with the same scores assumed for every nodule
    rebuilt_errors: np.ndarray  # with a nodule's scores assumed on another image, less its own
    responses: dict[str, pd.DataFrame]  # by concept: a row per nodule, a column per assumed score


def probe(
    model: "NoduleModel", slices: Sequence[Slice], shown: pd.DataFrame, answer: str
) -> list[Probes]:
    """`shown` has the model's predictions for `slices`, and `answer` names the output to check.

    The list is empty where there is nothing to check.
    """
    if not model.concepts or len(slices) < 2:
        return []
    concepts, answers = shown[list(model.concepts)], shown[answer].to_numpy()

    def ask(rows: np.ndarray, scores: pd.DataFrame) -> np.ndarray:
        assume = {name: scores[name].to_numpy() for name in model.concepts}
        return predict_slices(model, [slices[row] for row in rows], assume)[answer]

    rows = _across(answers, _PROBED)
    fixed = ask(rows, concepts.median().to_frame().T)
    rebuilt = ask(np.roll(rows, len(rows) // 2), concepts.iloc[rows])

    dosed = _across(answers, int(np.clip(len(slices) // _DOSED_ONE_IN, _FEWEST_DOSED, _MOST_DOSED)))
    responses = {}
    for name, scale in model.concepts.items():
        doses = _SIZE_DOSES_MM if name == SIZE else np.linspace(*scale, len(_SIZE_DOSES_MM))
        scores = pd.DataFrame({name: np.tile(doses, len(dosed))}).reindex(columns=concepts.columns)
        found = ask(np.repeat(dosed, len(doses)), scores)  # a blank keeps the model's own score
        responses[name] = pd.DataFrame(found.reshape(len(dosed), -1), columns=list(doses))
    return [Probes(fixed, rebuilt - answers[rows], responses)]


def _across(answers: np.ndarray, count: int) -> np.ndarray:
    """The positions of `count` nodules, spread evenly from low answers to high ones."""
    groups = np.array_split(np.argsort(answers, kind="stable"), min(count, len(answers)))
    return np.array([group[len(group) // 2] for group in groups])


def faithfulness_metrics(probes: Sequence[Probes], answer: str) -> dict[str, Any]:
    """The worst that any fold's model did, and the mean response to each concept."""
    if not probes:
        return {}
    responses = {
        name: pd.concat(each.responses[name] for each in probes).astype(float)
        for name in probes[0].responses
    }
    backwards = [
        (-direction * np.diff(response)).max()
        for response, direction in zip(responses.values(), directions_of(responses), strict=True)
        if direction
    ]
    checks = {
        "fixed_range": max(float(np.ptp(each.fixed)) for each in probes),
        "rebuilt_error": max(float(np.abs(each.rebuilt_errors).max()) for each in probes),
    }
    if backwards:
        checks["wrong_way"] = max(0.0, float(max(backwards)))
    failed = [name for name, value in checks.items() if value > LIMITS[name]]
    if SIZE in responses:
        checks["size_effect"] = float(
            (responses[SIZE][_LARGE_MM] - responses[SIZE][_SMALL_MM]).mean()
        )
    return {
        "faithfulness": {
            "answer": answer,
            "probed": sum(len(each.fixed) for each in probes),
            "dosed": len(next(iter(responses.values()))),
            **checks,
            "limits": LIMITS,
            "failed": failed,
        },
        "dose_response": {
            name: {f"{dose:g}": {"mean": float(mean)} for dose, mean in response.mean().items()}
            for name, response in responses.items()
        },
    }
