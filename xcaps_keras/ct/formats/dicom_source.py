"""The headers of the CT that our DICOM objects belong to."""

import re
from dataclasses import dataclass
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from pydicom.datadict import dictionary_VR

from xcaps_keras import __version__
from xcaps_keras.core.dicom_files import TagError, numbers_in, read_dataset, text_in
from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.scans import Scan

PROGRAM = "xcaps-keras"
_NEEDED = (
    "StudyInstanceUID",
    "FrameOfReferenceUID",
    "SOPInstanceUID",
    "SOPClassUID",
    "SeriesInstanceUID",
)
_DATE = r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
# The standard wants these in this form, or empty. Anonymisers remove them, or fill in anything.
_MAY_BE_EMPTY = {
    "PatientID": ".*",
    "PatientName": ".*",
    "PatientBirthDate": _DATE,
    "PatientSex": "[MFO]",
    "AccessionNumber": ".*",
    "StudyID": ".*",
    "StudyDate": _DATE,
    "StudyTime": r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?",
    "ReferringPhysicianName": ".*",
    "PositionReferenceIndicator": ".*",
}


@dataclass(frozen=True)
class Source:
    """A header for each stored slice, or one for all the frames of a multi-frame file."""

    headers: list[pydicom.Dataset]
    frames: list[int] | None  # of each stored slice, from 0, in a multi-frame file


def read_source(scan: Scan) -> Source:
    if scan.series is None:
        raise InputError(
            "is not DICOM, and --dicom writes objects that refer to the scan's "
            "slices. Give the scan's DICOM folder, or leave out --dicom.",
            file=scan.source,
        )
    slices = scan.series.slices
    files = list(dict.fromkeys(one.file for one in slices))
    if 1 < len(files) < len(slices):
        raise InputError(
            "spreads its series over several multi-frame files, which --dicom "
            "can't refer to. Leave out --dicom.",
            file=scan.source,
        )
    headers = [read_dataset(file, stop_before_pixels=True) for file in files]
    for file, header in zip(files, headers, strict=True):
        if missing := [name for name in _NEEDED if not header.get(name)]:
            raise InputError(
                f"has no {missing[0]}, which --dicom needs to refer to it. Give the scan as "
                "the scanner wrote it, or leave out --dicom.",
                file=file,
            )
        if "Image Storage" not in header.SOPClassUID.name:
            raise InputError(
                f"has the SOPClassUID {header.SOPClassUID}, which is that of no image, so --dicom "
                "can't refer to it. Anonymise the scan without changing that tag, or leave out "
                "--dicom.",
                file=file,
            )
        for name, form in _MAY_BE_EMPTY.items():
            if name not in header or not re.fullmatch(form, text_in(header, name), re.DOTALL):
                header.add_new(name, dictionary_VR(name), None)
    if "PerFrameFunctionalGroupsSequence" in headers[0]:
        return Source(headers, [one.frame or 0 for one in slices])
    # The geometry that the scan was read with: headers may round it, or have decimal commas.
    grid, step = scan.series.grid, float(np.linalg.norm(scan.stored_axes[:, 2]))
    for one, header in zip(slices, headers, strict=True):
        geometry = {
            "ImagePositionPatient": one.origin,
            "ImageOrientationPatient": grid.cosines,
            "PixelSpacing": grid.spacing,
            "SliceThickness": [_thickness(header) or step],
            "SpacingBetweenSlices": [step],
        }
        for name, values in geometry.items():
            header.add_new(name, "DS", [pydicom.valuerep.DS(x, auto_format=True) for x in values])
    return Source(headers, None)


def _thickness(header: pydicom.Dataset) -> float:
    try:
        return numbers_in(header, "SliceThickness", 1)[0]
    except TagError:
        return 0.0


def new_series(description: str, number: int) -> dict[str, Any]:
    """What both objects say of themselves."""
    return {
        "series_instance_uid": hd.UID(),
        "sop_instance_uid": hd.UID(),
        "series_number": number,
        "instance_number": 1,
        "series_description": f"X-Caps {description} (AI, research only)",
        "manufacturer": PROGRAM,
        "manufacturer_model_name": "X-Caps",
        "software_versions": __version__,
        "device_serial_number": "none",
        "content_qualification": "RESEARCH",
        "specific_character_set": "ISO_IR 192",
    }
