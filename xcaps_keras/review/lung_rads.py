"""The categories of Lung-RADS 2022 for a first scan: a rule on size and type, with no model."""

from bisect import bisect_right
from collections.abc import Iterable

from xcaps_keras.ct.nodule import Category, Nodule, NoduleType
from xcaps_keras.review.composition import Composition
from xcaps_keras.review.wording import MASS_ABOVE_MM

INCOMPLETE = "0"
ORDER = (INCOMPLETE, "1", "2", "3", "4A", "4B")
THICKEST_SLICES_MM = 2.5
_NEAR_MM = 1.0
_BENIGN_ON_THE_PLEURA_BELOW_MM = 10.0


def category_name(nodule_type: NoduleType, diameter_mm: float, solid_mm: float) -> str:
    if nodule_type == "solid":
        return ("2", "3", "4A", "4B")[bisect_right((6, 8, 15), diameter_mm)]
    if nodule_type == "non-solid":
        return "2" if diameter_mm < 30 else "3"
    return "2" if diameter_mm < 6 else ("3", "4A", "4B")[bisect_right((6, 8), solid_mm)]


def category_of(made_of: Composition, diameter_mm: float) -> Category:
    kind, solid_mm = made_of.nodule_type, made_of.solid_diameter_mm
    name = category_name(kind, diameter_mm, solid_mm)
    if made_of.calcium == "throughout":
        caution = f"If it is not calcified throughout, its size makes it {name}."
        return Category("1", "calcified throughout: 1", (caution,))
    size = f"{diameter_mm:.1f} mm"
    if kind == "part-solid":
        size += f" with a solid part of {solid_mm:.1f} mm"
    return Category(name, f"{kind}, {size}: {name}", tuple(_cautions(name, made_of, diameter_mm)))


def scan_category(nodules: Iterable[Nodule], is_complete: bool) -> str | None:
    """A scan in which nothing was found has none: a search can miss a nodule."""
    names = [each.category.name for each in nodules if each.category]
    return max(names, key=ORDER.index, default=None) if is_complete else INCOMPLETE


def _cautions(name: str, made_of: Composition, diameter_mm: float) -> Iterable[str]:
    kind, solid_mm = made_of.nodule_type, made_of.solid_diameter_mm
    near = {
        category_name(kind, round(diameter_mm + step, 1), round(solid_mm + step, 1))
        for step in (-_NEAR_MM, _NEAR_MM)
    }
    if others := sorted(near - {name}):
        yield f"It is within a millimetre of category {' and '.join(others)}."
    if (as_solid := category_name("solid", diameter_mm, diameter_mm)) != name:
        yield f"If you read it as solid, it is {as_solid}."
    if made_of.calcium == "some" and diameter_mm <= MASS_ABOVE_MM:
        yield "It holds calcium. A central, popcorn or ring pattern would make it 1."
    if kind == "solid" and name != "2" and diameter_mm < _BENIGN_ON_THE_PLEURA_BELOW_MM:
        yield (
            "If it lies on the pleura or a fissure, and is smooth and oval, lentiform or "
            "triangular, it is 2."
        )
    if name != "2":
        yield "Further signs of cancer, such as spiculation, would make it 4X."
