"""What a DICOM file's header says against its picture."""

from pathlib import Path
from typing import Any

from xcaps_keras.core.dicom_files import is_dicom, read_dataset, text_in
from xcaps_keras.core.dicom_pixels import decoding, display_notes
from xcaps_keras.core.files import PathLike
from xcaps_keras.radiographs.data.table import LATERAL, view_of


def is_lateral(path: PathLike) -> bool:
    return (
        view_of(text_in(_header(path), "ViewPosition")) == LATERAL
        if is_dicom(Path(path))
        else False
    )


def unapplied_tags(path: PathLike) -> list[str]:
    """A sentence for each tag that changes how a viewer shows the film, and is not applied."""
    return display_notes(_header(path)) if is_dicom(Path(path)) else []


def _header(path: PathLike) -> Any:
    with decoding(Path(path)):
        return read_dataset(Path(path), stop_before_pixels=True)
