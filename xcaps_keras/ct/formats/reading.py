"""Recognise a file of nodules by its content, and read it."""

import csv
import json
from dataclasses import replace
from pathlib import Path

from xcaps_keras.core.dicom_files import is_dicom
from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.formats.dicom_marks import read_dicom_marks
from xcaps_keras.ct.formats.label_images import read_label_image
from xcaps_keras.ct.formats.marks import Marks, check_count
from xcaps_keras.ct.formats.markups import FCSV_HEADER, read_fcsv, read_markups
from xcaps_keras.ct.formats.positions import (
    detections_in,
    read_detections,
    read_position_table,
)
from xcaps_keras.ct.scans import Scan
from xcaps_keras.ct.volumes import volume_format, volume_suffix

_HEAD_CHARACTERS = 4096
_LARGEST_TEXT_BYTES = 64 * 2**20
_LONGEST_NAME = 200


def read_marks(path: Path, scan: Scan) -> Marks:
    """At least one mark, of which some may have a fault."""
    if not (path.is_dir() or path.is_file()):
        raise InputError("does not exist. Correct the path given as --nodules.", file=path)
    found = read_outlines(path, scan) if _has_outlines(path) else _read_points(path, scan)
    if not found.marks:
        causes = "".join(f" {note}" for note in found.notes[:3])
        raise InputError(f"marks no nodule, so there is nothing to explain.{causes}", file=path)
    check_count(len(found.marks), path)
    marks = [replace(mark, name=_one_line(mark.name)[:_LONGEST_NAME]) for mark in found.marks]
    return Marks(marks, list(map(_one_line, found.notes)))


def read_outlines(path: Path, scan: Scan) -> Marks:
    """From a label image, or from DICOM. There may be none."""
    if path.is_dir() or (not volume_format(path) and is_dicom(path)):
        return read_dicom_marks(path, scan)
    return read_label_image(path, scan)


def _has_outlines(path: Path) -> bool:
    return bool(path.is_dir() or is_dicom(path) or volume_suffix(path) or volume_format(path))


def _read_points(file: Path, scan: Scan) -> Marks:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        start = stream.read(_HEAD_CHARACTERS).lstrip()
    is_fcsv = FCSV_HEADER.search(start)
    if not (is_fcsv or start.startswith(("{", "["))):
        return read_position_table(file, scan)
    if file.stat().st_size > _LARGEST_TEXT_BYTES:
        raise InputError(
            f"is larger than the limit of {_LARGEST_TEXT_BYTES // 2**20} MiB. Keep only "
            "this scan's nodules.",
            file=file,
        )
    try:
        text = file.read_text("utf-8-sig")
        return read_fcsv(text, file) if is_fcsv else _read_json(text, file, scan)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError("is not UTF-8 text. Save it as UTF-8.", file=file) from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error) as error:
        cause = f"{error} is not known" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(
            f"can't be read as 3D Slicer markups or MONAI's detections: {cause}. Save it "
            "again from the program that made it.",
            file=file,
        ) from error


def _read_json(text: str, file: Path, scan: Scan) -> Marks:
    content = json.loads(text)
    if isinstance(content, dict) and "markups" in content:
        return read_markups(content, file)
    if entries := detections_in(content):
        return read_detections(entries, file, scan)
    raise ValueError("it has neither `markups` nor `box`")


def _one_line(text: str) -> str:
    """Without control characters, which a terminal would obey, or bytes that are no text."""
    return " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
