"""DICOM headers as old and careless systems write them: no preamble, and decimal commas."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    from pydicom import Dataset

_PREAMBLE_BYTES = 128
# Without a preamble, a file begins with an element of group 2 or 8 whose number is low.
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")


class TagError(ValueError):
    """An element that can't be used. The message continues "The file can't be used, as ..."."""


def is_dicom(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_PREAMBLE_BYTES + 4)
    if len(start) < _PREAMBLE_BYTES + 4:
        return False
    return start.endswith(b"DICM") or (start[:2] in _FIRST_GROUPS and start[3] == 0)


def read_dataset(file: Path | BinaryIO, **options: Any) -> "Dataset":
    """`pydicom.dcmread`, for files without a preamble or a transfer syntax too."""
    import pydicom  # slow to import, and other formats need none of it

    dataset = pydicom.dcmread(file, force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit = dataset.original_encoding[0]
        # pydicom finds out while it reads, and records that only with each element.
        for element in dataset.elements():
            is_implicit = getattr(element, "is_implicit_VR", is_implicit)
            break
        dataset.file_meta.TransferSyntaxUID = (
            pydicom.uid.ImplicitVRLittleEndian
            if is_implicit
            else pydicom.uid.ExplicitVRLittleEndian
        )
    return dataset


def frame_holder(dataset: "Dataset", frame: int | None, group: str) -> "Dataset":
    """Where a frame's values are: in its own group, the shared one, or the data set itself."""
    if frame is None:
        return dataset
    shared = dataset.get("SharedFunctionalGroupsSequence") or ()
    groups = [dataset.PerFrameFunctionalGroupsSequence[frame], *shared]
    return next((one.get(group)[0] for one in groups if one.get(group)), dataset)


def text_in(dataset: "Dataset", keyword: str) -> str:
    """A text element as it is written, with backslashes between its values; "" if it is absent."""
    element = dataset.get_item(keyword)
    value = None if element is None else element.value
    if isinstance(value, bytes):  # not parsed yet, and parsing is slow
        value = value.decode("latin-1")
    elif element is not None:
        value = dataset[keyword].value
        if dataset[keyword].VM > 1:
            value = "\\".join(map(str, value))
    return "" if value is None else str(value).strip(" \0")


def numbers_in(
    dataset: "Dataset", keyword: str, count: int | None = None, default: float | None = None
) -> tuple[float, ...]:
    """The values of an element that holds numbers as text."""
    text = text_in(dataset, keyword)
    if not text:
        if default is None:
            raise TagError(f"it has no {keyword}")
        return (default,)
    try:
        values = tuple(float(part.replace(",", ".")) for part in text.split("\\"))
    except ValueError:
        values = (math.nan,)
    if count not in (None, len(values)) or not all(map(math.isfinite, values)):
        expected = f"{count} numbers" if count and count > 1 else "a number"
        raise TagError(f"its {keyword} is {text[:80]!r}, which is not {expected}")
    return values
