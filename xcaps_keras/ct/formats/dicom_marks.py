"""Find the DICOM segmentations and RT structure sets that were drawn on a scan, and read them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pydicom import Dataset
from pydicom.filereader import read_partial

from xcaps_keras.core.dicom_files import is_dicom, read_dataset, text_in
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.folders import files_under
from xcaps_keras.ct.formats.dicom_segments import read_segmentation
from xcaps_keras.ct.formats.marks import Marks
from xcaps_keras.ct.formats.rt_structures import read_structures
from xcaps_keras.ct.formats.segments import Segments
from xcaps_keras.ct.scans import Scan

_READERS = {"SEG": read_segmentation, "RTSTRUCT": read_structures}
_KINDS = {"SEG": "a DICOM Segmentation", "RTSTRUCT": "an RT structure set"}
_SPACE, _SPACE_TAG = "FrameOfReferenceUID", 0x00200052
_OTHER_SERIES = (
    "Its outline was drawn on other images of the same examination. If the patient breathed or "
    "moved between the two, the outline and its measures are wrong."
)


@dataclass(frozen=True)
class _Drawing:
    """What a file says of the images that it was drawn on."""

    file: Path
    modality: str
    space: str
    series: frozenset[str]
    images: frozenset[str]


def read_dicom_marks(path: Path, scan: Scan) -> Marks:
    """One file, or all of this scan's under a folder."""
    files = filter(is_dicom, files_under(path) if path.is_dir() else [path])
    drawings = list(filter(None, map(_drawing, files)))
    if not drawings:
        raise InputError(
            "holds no DICOM Segmentation or RT structure set. Give one, or a folder of them, or "
            "one file of markups, positions or labels.",
            file=path,
        )
    chosen, is_own = _drawn_on(scan, drawings, path)
    found = Segments(scan, path)
    for drawing in chosen:
        with _reading(drawing.file, _KINDS[drawing.modality]):
            _READERS[drawing.modality](read_dataset(drawing.file), drawing.file, found)
    if others := len(drawings) - len(chosen):
        found.notes.append(
            f"Segmentations that were drawn on another series are left out: {others}."
        )
    marks, warning = found.marks(), () if is_own else (_OTHER_SERIES,)
    return replace(marks, marks=[replace(m, notes=(*m.notes, *warning)) for m in marks.marks])


def _drawn_on(scan: Scan, drawings: list[_Drawing], path: Path) -> tuple[list[_Drawing], bool]:
    """The scan's own; or else those of one other series that shares its coordinates."""
    if scan.series:
        uid, images = scan.series.uid, {one.uid for one in scan.series.slices}
        space = text_in(_header(scan.series.slices[0].file), _SPACE)

        def is_own(one: _Drawing) -> bool:
            if one.images:  # two passes share their series
                return bool(one.images & images)
            return uid in one.series if one.series else space in ("", one.space) or not one.space

        if own := list(filter(is_own, drawings)):
            return own, True
        drawings = [one for one in drawings if space in ("", one.space) or uid in one.series]
    if not drawings:
        raise InputError(
            "was drawn on another scan: its frame of reference is not this scan's. Give the scan "
            "that it belongs to.",
            file=path,
        )
    if (count := len({(one.space, one.series) for one in drawings})) > 1:
        raise InputError(
            f"holds segmentations of {count} series, and none is known to be this scan's. Give "
            "only this scan's.",
            file=path,
        )
    return drawings, scan.series is None


def _drawing(file: Path) -> _Drawing | None:
    with _reading(file, "a DICOM file"):
        header = _header(file)
        modality, space = text_in(header, "Modality"), text_in(header, _SPACE)
        if modality not in _READERS:
            return None
        series = list(header.get("ReferencedSeriesSequence", ()))
        if modality == "RTSTRUCT":
            spaces = read_dataset(file).get("ReferencedFrameOfReferenceSequence") or [header]
            space = text_in(spaces[0], _SPACE)
            studies = [one for each in spaces for one in each.get("RTReferencedStudySequence", ())]
            series = [one for each in studies for one in each.get("RTReferencedSeriesSequence", ())]
        lists = ("ReferencedInstanceSequence", "ContourImageSequence")
        images = (image for one in series for name in lists for image in one.get(name, ()))
        return _Drawing(
            *(file, modality, space),
            frozenset(text_in(one, "SeriesInstanceUID") for one in series) - {""},
            frozenset(text_in(one, "ReferencedSOPInstanceUID") for one in images) - {""},
        )


def _header(file: Path) -> Dataset:
    with file.open("rb") as stream:  # a report's content is slow even to pass over
        return read_partial(stream, lambda tag, *_: tag > _SPACE_TAG, force=True)


@contextmanager
def _reading(file: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # damage surfaces as any type of error
        cause = f"is {kind} that can't be read: {str(error)[:200]}. Export it again."
        raise InputError(cause, file=file) from error
