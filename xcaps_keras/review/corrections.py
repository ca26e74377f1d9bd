"""What a reader decided on a page, and saved: a verdict on each nodule, and concepts' values."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.schema import Scale
from xcaps_keras.ct.formats.marks import Mark
from xcaps_keras.ct.nodule import ReaderVerdict
from xcaps_keras.ct.scans import Scan, format_point
from xcaps_keras.nodules.model.inputs import assumed_scores

_SAME_MARK_MM = 0.1
_LARGEST_BYTES = 2**20


class Decision(BaseModel):
    point_lps: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    verdict: ReaderVerdict | None = None
    assume: dict[str, FiniteFloat] = {}


class Corrections(BaseModel):
    """The file that `explanation.js` saves."""

    xcaps_corrections: Literal[1]
    scan: str  # its name on the page
    pixels: str  # its `digest_of`
    nodules: list[Decision]


def digest_of(scan: Scan) -> str:
    """Tells one scan from another, and says nothing of the patient."""
    middle = scan.read_slice(len(scan.origins) // 2)
    return hashlib.sha256(middle.astype(np.float32).tobytes()).hexdigest()[:8]


def read_corrections(path: Path | None) -> list[Corrections]:
    """A file, or a folder of them. The newest comes last, and has the last word."""
    if path is None:
        return []
    files = sorted(path.glob("corrections*.json")) if path.is_dir() else [path]
    if not (files and files[0].is_file()):
        raise InputError(
            "is no file of corrections, nor a folder with some. Save one from report.html.",
            file=path,
        )
    return [_read(file) for file in sorted(files, key=lambda file: file.stat().st_mtime_ns)]


def corrected(
    marks: list[Mark], saved: Sequence[Corrections], scan: Scan, concepts: Mapping[str, Scale]
) -> list[Mark]:
    marks = list(marks)
    for corrections in saved:
        if corrections.pixels != digest_of(scan):
            raise InputError(
                "is not the scan on whose page the corrections were saved. Give "
                f"{corrections.scan!r:.40}, or this scan's own corrections.",
                file=scan.source,
            )
        for decision in corrections.nodules:
            away = [np.linalg.norm(mark.point - decision.point_lps) for mark in marks]
            same = np.flatnonzero(np.less(away, _SAME_MARK_MM))
            if not len(same) and (decision.verdict or decision.assume):
                raise InputError(
                    f"has no mark at {format_point(np.array(decision.point_lps))}, which the "
                    "corrections name. Repeat the command that made the page, with --corrections.",
                    file=scan.source,
                )
            assumed = by_concept(decision.assume, concepts)
            for at in same:
                marks[at] = replace(marks[at], assumed=assumed, verdict=decision.verdict)
    return marks


def by_concept(assume: Mapping[str, float], concepts: Mapping[str, Scale]) -> dict[str, float]:
    """Checked, and under the concepts' own spellings."""
    [scores] = assumed_scores(assume, concepts, 1)
    return {name: float(at) for name, at in zip(concepts, scores, strict=True) if np.isfinite(at)}


def _read(file: Path) -> Corrections:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        text = stream.read(_LARGEST_BYTES)
    try:
        return Corrections.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its text"
        raise InputError(
            f"is no file of corrections ({where}: {first['msg']}). Save it again from report.html.",
            file=file,
        ) from error
