"""Whether an outline is of a lesion or of something else, by its name and its file's codes.

Names come before codes: planning systems give tumours the type ORGAN too.
"""

import re
from typing import Literal

Meaning = Literal["lesion", "other"] | None

_LESION_CODES = ("49755003", "M-01000", "GTV")
# The other categories of DICOM's CID 7150 but "tissue", which is 3D Slicer's default, in SNOMED's
# new and old spelling. Then the types of a structure in radiotherapy (PS3.3, C.8.8.8).
_OTHER_CODES = re.compile(
    "123037004|91723000|260787004|91720002|309825002|246464006"
    "|T-D000A|T-D0005|A-00004|T-D0080|R-42018|R-42019"
    "|ORGAN|OAR|EXTERNAL|PTV|CTV|TREATED_VOLUME|IRRAD_VOLUME|BOLUS|AVOIDANCE|MARKER|REGISTRATION"
    "|ISOCENTER|CONTRAST_AGENT|CAVITY|BRACHY.*|SUPPORT|FIXATION|DOSE_.*|CONTROL|DEVICE"
)
# The first of these that matches a word of the name decides.
_BY_WORD: list[tuple[Meaning, str]] = [
    ("other", "ptv.?|ctv.?|itv.?|prv|isodose"),  # a lesion with a margin around it
    ("lesion", "nodul.*"),
    ("other", "ln|lymph.*|gtvn|nodal|effusion|pneumothorax|emphysema|atelectasis"),
    (
        "lesion",
        "tumou?r.*|lesion.*|mass|i?gtv.?|cancer|.*carcinoma|neoplasm|metasta.*|mets?|nsclc|gg[on]",
    ),
]
_ORGAN_WORDS = (
    "carina|trachea|airways?|bronch(us|i)|o?esophagus|heart|aorta|arter(y|ies)|veins?|vessels?"
    "|vertebra.*|spine|spinal.*|cord|ribs?|sternum|scapula|clavic.*|humerus|bones?|muscles?"
    "|liver|spleen|kidneys?|stomach|thyroid|skin|body|external|couch|iso|isocent.*|background"
)
_PLACE_WORDS = "lungs?|lobes?|[rl][uml]l"  # a nodule may be named after where it lies
_SMALLEST_LOBE_MM = 50.0


def meaning_of(name: str, code: str = "") -> Meaning:
    """`None` where neither tells."""
    for meaning, pattern in _BY_WORD:
        if _says(name, pattern):
            return meaning
    if code in _LESION_CODES:
        return "lesion"
    return "other" if _OTHER_CODES.fullmatch(code) or _says(name, _ORGAN_WORDS) else None


def is_lobe(name: str, width_mm: float) -> bool:
    return width_mm > _SMALLEST_LOBE_MM and _says(name, _PLACE_WORDS)


def _says(name: str, pattern: str) -> bool:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name))
    return any(re.fullmatch(pattern, word, re.IGNORECASE) for word in words)
