"""All that is known of one nodule of a scan, as plain data. Every output is written from these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from xcaps_keras.core.schema import MALIGNANCY
from xcaps_keras.ct.body import Body
from xcaps_keras.ct.measures import UNMEASURED, Measured

CENTRE_COLUMNS = ["centreX", "centreY", "centreZ"]
NoduleType = Literal["solid", "part-solid", "non-solid"]
ReaderVerdict = Literal["kept", "rejected"]


class Category(NamedTuple):
    """A nodule's Lung-RADS category."""

    name: str  # 1, 2, 3, 4A or 4B
    rule: str  # the one that applied, as in "solid, 9.1 mm: 4A"
    cautions: tuple[str, ...] = ()  # what could change it


@dataclass(frozen=True, eq=False)
class Nodule:
    label: int  # its value in the mask
    name: str
    point: np.ndarray  # as it was marked, in LPS mm
    centre: np.ndarray  # where the model read it

    body: Body | None = None
    is_own_outline: bool = False
    measured: Measured = UNMEASURED
    nodule_type: NoduleType | None = None
    solid_diameter_mm: float | None = None
    side: Literal["left", "right"] | None = None
    category: Category | None = None

    p_nodule: float = 1.0
    detector_score: float | None = None
    doubt: str | None = None  # why it is not counted as a nodule
    reader_verdict: ReaderVerdict | None = None
    notes: tuple[str, ...] = ()  # the other warnings, about it and about its scan
    also_marked_as: tuple[str, ...] = ()

    # The ratings and their reasons, with the reader's corrections, by their names in the JSON.
    scores: dict[str, Any] = field(default_factory=dict)
    sentence: str = ""
    # What the model was shown (an axial patch and its spacing), and what it gave, uncorrected.
    shown: tuple[np.ndarray, tuple[float, float]] | None = None
    beside: Sequence[np.ndarray] = ()  # further slices that it was shown
    outputs: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def title(self) -> str:
        number = f"Nodule {self.label}"
        return number if self.name in (str(self.label), number) else f"{number} ({self.name})"

    @property
    def is_doubtful(self) -> bool:
        return self.doubt is not None

    @property
    def warnings(self) -> list[str]:
        return [*([self.doubt] if self.doubt else []), *self.notes]

    @property
    def malignancy(self) -> float:
        return self.scores[MALIGNANCY]

    @property
    def p_outcome(self) -> float | None:
        return self.scores.get("p_outcome")

    @property
    def concepts(self) -> dict[str, float]:
        return self.scores.get("attributes", {})

    @property
    def diameter_mm(self) -> float | None:
        return self.measured.diameter_mm

    @property
    def mean_diameter_mm(self) -> float | None:
        """As Lung-RADS has it: the axes are rounded to one decimal, and then their mean is."""
        axes = [self.measured.values[name] for name in ("long_axis_mm", "short_axis_mm")]
        return None if axes[0] is None or axes[1] is None else mean_diameter(axes[0], axes[1])

    @property
    def description(self) -> dict[str, Any]:
        """What is measured or follows from a rule, by the names that every output uses."""
        return {
            **self.measured.values,
            "mean_diameter_mm": self.mean_diameter_mm,
            "solid_diameter_mm": self.solid_diameter_mm,
            "nodule_type": self.nodule_type,
            "side": self.side,
            "lung_rads": self.category and self.category.name,
        }


def mean_diameter(long_axis_mm: float, short_axis_mm: float) -> float:
    """In whole tenths, so that a mean that ends in 5 always rounds up."""
    tenths = sum(round(10 * round(axis, 1)) for axis in (long_axis_mm, short_axis_mm))
    return (tenths + 1) // 2 / 10
