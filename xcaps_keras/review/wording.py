"""Scores in radiologists' words, and the sentence that sums up an explanation.

The page's script, `explanation.js`, words the scores in the same way as the sliders move. The
browser tests hold the two together.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xcaps_keras.core.schema import (
    ATTRIBUTE_SCALES,
    CALCIFICATION,
    MALIGNANCY,
    MALIGNANCY_LEVELS,
    SIZE,
    Scale,
)
from xcaps_keras.nodules.model.curves import Curves, directions_of

MASS_ABOVE_MM = 30.0  # of long axis
REJECTED = "A reader rejected this mark: it is no nodule."
OUTCOME = "p_outcome"
_WEAK = "This is a weaker candidate"
OUTCOME_LEVELS = (0, 1)
# LIDC-IDRI's scales, from 1 to 5.
MALIGNANCY_WORDS = (
    "highly unlikely",
    "moderately unlikely",
    "indeterminate",
    "moderately suspicious",
    "highly suspicious",
)
_ATTRIBUTE_WORDS = {
    "subtlety": (
        "extremely subtle",
        "moderately subtle",
        "fairly subtle",
        "moderately obvious",
        "obvious",
    ),
    "sphericity": ("linear", "linear to ovoid", "ovoid", "ovoid to round", "round"),
    "margin": (
        "poorly defined",
        "rather poorly defined",
        "fairly well defined",
        "nearly sharp",
        "sharp",
    ),
    "lobulation": ("none", "slight", "moderate", "pronounced", "marked"),
    "spiculation": ("none", "slight", "moderate", "pronounced", "marked"),
    "texture": ("ground glass", "mostly ground glass", "part solid", "mostly solid", "solid"),
}
_CALCIFICATION_WORDS = ("absent", "doubtful", "present")
WORTH_MENTIONING = {MALIGNANCY: 0.05, OUTCOME: 0.01}  # of a rating point, and of probability
REASONS = 2
ABSENT_WORDS = ("none", "absent")
# What the keys `bias`, `contributions`, `baseline` and `effects` start with, for each answer.
KEY_PREFIXES = {OUTCOME: "outcome_", MALIGNANCY: ""}

Content = Mapping[str, Any]


def words_for(concept: str, score: float, scale: Scale) -> str:
    """A user's own attribute, or a familiar one on another scale, has no words but its number."""
    if ATTRIBUTE_SCALES.get(concept) == tuple(scale):
        return _ATTRIBUTE_WORDS[concept][_level(score) - 1]
    if concept == CALCIFICATION and tuple(scale) == (0, 1):
        return _CALCIFICATION_WORDS[min(int(score * 3), 2)]
    if concept == SIZE:
        return length_text(score) if round(score, 1) < scale[1] else f"{scale[1]:g} mm or more"
    return f"{score:.1f} of {scale[1]:g}"


def malignancy_words(score: float) -> str:
    return MALIGNANCY_WORDS[_level(score) - 1]


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def length_text(mm: float) -> str:
    return f"{mm:.1f} mm"


def volume_text(mm3: float) -> str:
    return f"{mm3:,.0f} mm³"


def percent_text(share: float) -> str:
    """Never 0% or 100%, which would claim certainty."""
    whole = math.floor(100 * share + 0.5)
    return "under 1%" if whole < 1 else "over 99%" if whole > 99 else f"{whole}%"


def effect_text(answer: str, effect: float) -> str:
    """In rating points, or for an outcome in percentage points."""
    return f"{100 * effect:+z.1f}" if answer == OUTCOME else f"{effect:+z.2f}"


def expected_malignancy(logits: np.ndarray) -> np.ndarray:
    return _softmax(logits) @ MALIGNANCY_LEVELS


def effects(
    bias: np.ndarray, contributions: np.ndarray, levels: Sequence[int] = MALIGNANCY_LEVELS
) -> np.ndarray:
    """Each concept's share of the step from the bias's expected level to the nodule's.

    Contributions are a logit for each level, which nobody can read. These are on the levels' scale.
    The shares are integrated along the straight path (Aumann-Shapley), so they add up to the step.
    """
    nodes, weights = np.polynomial.legendre.leggauss(64)
    shares = _softmax(bias + (nodes[:, None] + 1) / 2 * contributions.sum(axis=0))
    slopes = shares * (levels - (shares @ levels)[:, None])
    return contributions @ (weights / 2 @ slopes)


def outcome_content(
    curves: Curves, attributes: Mapping[str, float], own_scores: np.ndarray
) -> dict[str, Any]:
    """The keys that explain an outcome, from the shown scores and the model's own [concept]."""
    scores = np.array([attributes[name] for name in curves.scales])
    [contributions] = curves.contributions(scores[None])
    shown, own = _softmax(curves.logits(np.stack([scores, own_scores])))[:, 1].tolist()
    by_effect = effects(curves.bias, contributions, OUTCOME_LEVELS)
    return {
        OUTCOME: shown,
        "outcome_bias": curves.bias.tolist(),
        "outcome_contributions": dict(zip(curves.scales, contributions.tolist(), strict=True)),
        "outcome_baseline": float(_softmax(curves.bias)[1]),
        "outcome_effects": dict(zip(curves.scales, by_effect.tolist(), strict=True)),
        f"{OUTCOME}_without_assumptions": own,
    }


def answers_in(content: Content) -> list[str]:
    """What was predicted: an outcome first, where the run has one, and then the rating."""
    return [answer for answer in KEY_PREFIXES if content.get(answer) is not None]


def sentence(content: Content) -> str:
    """What `explanation.json` holds, in words. A doubt that this is a nodule comes first."""
    parts = [measured(content), verdict(content)]
    if not content["nodule_found"]:
        parts = [doubt(content), "If it is a nodule after all:", *parts]
    return " ".join(filter(None, parts))


def doubt(content: Content) -> str:
    """A reader's verdict, and a search's own mark, need no advice about the position."""
    is_users = not content.get("reader_verdict") and not content["warnings"][0].startswith(_WEAK)
    return content["warnings"][0] + (" Check the position." if is_users else "")


def weak_text(score: float, threshold: float) -> str:
    return f"{_WEAK}: the search gave it {score:.2f}, and lists nodules from {threshold:.2f}."


def measured(content: Content) -> str:
    long_axis, volume = content["long_axis_mm"], content["volume_mm3"]
    if long_axis is None:
        return ""
    text = f"Long axis {length_text(long_axis)}"
    if volume is not None:
        text += f", volume {volume_text(volume)}"
    return f"{text}: a mass, so the rating is less sure." if is_mass(long_axis) else f"{text}."


def is_mass(long_axis_mm: float | None) -> bool:
    return long_axis_mm is not None and long_axis_mm > MASS_ABOVE_MM


def verdict(content: Content) -> str:
    """The part of the sentence that changes with the concepts' scores."""
    return " ".join(part for answer in answers_in(content) for part in _verdict_on(content, answer))


def _verdict_on(content: Content, answer: str) -> list[str]:
    value, before = content[answer], content[f"{answer}_without_assumptions"]
    if answer == OUTCOME:
        parts = [f"Probability of a malignant outcome: {percent_text(value)}."]
    else:
        parts = [f"Malignancy {value:.1f} of 5: {malignancy_words(value)}."]
    by_effect = content[f"{KEY_PREFIXES[answer]}effects"]
    strongest = sorted(by_effect, key=lambda name: -abs(by_effect[name]))
    for verb, sign in (("Raised", 1), ("Lowered", -1)):
        names = [name for name in strongest if sign * by_effect[name] >= WORTH_MENTIONING[answer]]
        if names:
            reasons = (_reason(content, answer, name, by_effect[name]) for name in names[:REASONS])
            parts.append(f"{verb} most by {' and '.join(reasons)}.")
    if len(parts) == 1:
        parts.append("No concept moves it far from a typical nodule's.")
    if content["assumed"]:
        shown = percent_text(before) if answer == OUTCOME else f"{before:.1f}"
        parts.append(f"Without the assumptions it is {shown}.")
    return parts


def _reason(content: Content, answer: str, name: str, effect: float) -> str:
    assumed = "assumed " if name in content["assumed"] else ""
    words = content["words"][name]
    amount = effect_text(answer, effect) + (" points" if answer == OUTCOME else "")
    if words not in ABSENT_WORDS:
        return f"{assumed}{name} ({qualifier(name)}{words}, {amount})"
    # "Raised by calcification (absent)" would read as its opposite. And a score that rounds to
    # absent can still be above a typical nodule's, so that it acts as the feature does.
    if directions_of([name])[0] * effect > 0:
        return f"a hint of {assumed}{name} (score {content['attributes'][name]:.2f}, {amount})"
    return f"the {assumed}absence of {name} ({amount})"


def qualifier(concept: str) -> str:
    """Goes before a concept's words. A size taken for the long axis would be an under-call."""
    return "equal-area diameter " if concept == SIZE else ""


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - np.max(logits, axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _level(score: float) -> int:
    """Rounded from the one decimal that is shown, so that number and words agree."""
    return min(max(math.floor(round(score, 1) + 0.5), 1), 5)
