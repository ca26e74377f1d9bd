"""A candidates CSV with an `outcome` column, as a table to train or score on."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from xcaps_keras.core.columns import read_patients
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.report.overlap import KNOWN_AS
from xcaps_keras.core.row_faults import refuse_rows, refusing_together
from xcaps_keras.core.schema import SPLIT
from xcaps_keras.core.split_column import read_split
from xcaps_keras.core.tables import read_table
from xcaps_keras.ct.candidates import COLUMNS, ScanFolder, read_candidates
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.outcome_column import OUTCOME, blanks_note, read_outcomes

# (model, candidates, folder, source, failures) -> each candidate's line and nodule
ReadInScans = Callable[..., Iterator[tuple[Any, Nodule]]]


@dataclass(frozen=True, eq=False)
class CandidateTable:
    source: str
    candidates: pd.DataFrame  # as `read_candidates` gives them
    nodules: pd.DataFrame  # by id: `patient`, `outcome`, `scanner` and any `split`
    scans: Path
    notes: list[str]
    read_in_scans: ReadInScans

    kind = "candidates"
    has_outcomes = True
    has_ratings = False

    @cached_property
    def folder(self) -> ScanFolder:
        return ScanFolder(self.scans)

    def fingerprint(self) -> str:
        """A digest of the ids, positions and outcomes in any row order. Scans are not read."""
        rows = self.candidates[["nodule", *COLUMNS]].join(
            self.nodules[["patient", OUTCOME]], on="nodule"
        )
        lines = sorted(rows.to_csv(index=False).splitlines())
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()


@refusing_together
def read_candidate_table(
    csv: Path,
    scans: PathLike | None,
    public_patients: Mapping[str, str],
    read_in_scans: ReadInScans,
) -> CandidateTable:
    """`public_patients` names the patient of each series in a public collection."""
    rows = read_table(csv, ["seriesuid", OUTCOME], ["patient", "scanner", SPLIT])
    candidates = read_candidates(csv)
    rows = rows.loc[candidates.index]
    ids = candidates["nodule"]
    refuse_rows(
        csv,
        ids.duplicated(),
        lambda line: (
            f"nodule {ids[line]!r} is listed twice. Remove one of the rows, or give "
            "different nodules different ids."
        ),
    )
    series = candidates["seriesuid"]
    patients = read_patients(rows, csv)
    if patients is not None:
        _check_one_patient_a_scan(series, patients, csv)
    nodules = pd.DataFrame(
        {
            "patient": series if patients is None else patients,
            OUTCOME: read_outcomes(rows, csv),
            "scanner": rows.get("scanner", ""),
            KNOWN_AS: series.map(lambda uid: public_patients.get(uid, uid)),
        }
    )
    notes = ["There is no patient column, so each scan is a patient."] if patients is None else []
    parts, split_notes = read_split(rows, candidates["nodule"])
    if parts is not None:
        nodules[SPLIT] = parts
    notes += split_notes + blanks_note(nodules[OUTCOME])
    folder = Path(csv.parent if scans is None else scans).expanduser().absolute()
    return CandidateTable(
        str(csv), candidates, nodules.set_index(candidates["nodule"]), folder, notes, read_in_scans
    )


def _check_one_patient_a_scan(series: pd.Series, patients: pd.Series, csv: Path) -> None:
    """Otherwise one scan could be on both sides of a split."""
    first = patients.groupby(series).transform("first")
    refuse_rows(
        csv,
        patients != first,
        lambda line: (
            f"scan {series[line]} has patient {patients[line]!r} here and "
            f"{first[line]!r} above. A scan has one patient: correct the row."
        ),
    )
