"""The codes under which LIDC-IDRI's public DICOM reports hold the readers' ratings."""

import math
from collections.abc import Iterator, Mapping

from pydicom.sr.coding import Code

from xcaps_keras.core.schema import ATTRIBUTE_SCALES, CALCIFICATION, MALIGNANCY, Scale

LIDC_SCHEME = "99LIDCQIICR"


def _own(first: int, words: Mapping[int, str]) -> dict[int, Code]:
    return {
        level: Code(str(first + level), LIDC_SCHEME, f"{level} out of 5 ({word})")
        for level, word in words.items()
    }


def _radlex(terms: Mapping[int, tuple[int, str]]) -> dict[int, Code]:
    return {level: Code(f"RID{n}", "RadLex", meaning) for level, (n, meaning) in terms.items()}


# Each rating's name, and those of its levels that have a code of their own.
_RATINGS = {
    "subtlety": (
        Code("C45992", "NCIt", "Subtlety score"),
        _own(
            100,
            {
                1: "Extremely subtle",
                2: "Moderately subtle",
                3: "Fairly subtle",
                4: "Moderately obvious",
                5: "Obvious",
            },
        ),
    ),
    "sphericity": (
        Code("400", LIDC_SCHEME, "Sphericity"),
        _radlex({1: (5811, "linear"), 3: (5800, "ovoid"), 5: (5799, "round")}),
    ),
    "margin": (
        Code("C25563", "NCIt", "Margin"),
        _radlex({1: (5709, "Indistinct margin"), 5: (5707, "Circumscribed margin")}),
    ),
    "lobulation": (
        Code("C62175", "NCIt", "Lobular Pattern"),
        _own(600, {1: "No lobulation", 5: "Marked lobulation"}),
    ),
    "spiculation": (
        Code("C28749", "NCIt", "Spiculation"),
        _own(700, {1: "No spiculation", 5: "Marked spiculation"}),
    ),
    "texture": (
        Code("C41144", "NCIt", "Texture"),
        _radlex(
            {
                1: (50153, "non-solid pulmonary nodule"),
                3: (50152, "part-solid pulmonary nodule"),
                5: (50151, "solid pulmonary nodule"),
            }
        ),
    ),
    MALIGNANCY: (
        Code("RID36042", "RadLex", "Malignancy"),
        _own(
            900,
            {
                1: "Highly Unlikely for Cancer",
                2: "Moderately Unlikely for Cancer",
                3: "Indeterminate Likelihood",
                4: "Moderately Suspicious for Cancer",
                5: "Highly Suspicious for Cancer",
            },
        ),
    ),
}
NODULE_TYPES = dict(
    zip(("non-solid", "part-solid", "solid"), _RATINGS["texture"][1].values(), strict=True)
)
_CALCIFICATION = Code("C3672", "NCIt", "Calcification")
# LIDC codes the pattern of a calcification, which the model doesn't tell.
_ABSENT_DOUBTFUL_PRESENT = (
    Code("RID28473", "RadLex", "Absent"),
    Code("82334004", "SCT", "Indeterminate"),
    Code("52101004", "SCT", "Present"),
)


def coded_ratings(
    scores: Mapping[str, float], scales: Mapping[str, Scale]
) -> Iterator[tuple[Code, Code]]:
    """Names and values, rounded as the page words them. Other scales than LIDC's have no codes."""
    for name, score in scores.items():
        scale = tuple(scales.get(name, ()))
        if name == MALIGNANCY or scale == ATTRIBUTE_SCALES.get(name):
            concept, levels = _RATINGS[name]
            level = min(max(math.floor(round(score, 1) + 0.5), 1), 5)
            yield concept, levels.get(level, Code(f"00{level}", LIDC_SCHEME, f"{level} out of 5"))
        elif name == CALCIFICATION and scale == (0, 1):
            yield _CALCIFICATION, _ABSENT_DOUBTFUL_PRESENT[min(int(score * 3), 2)]
