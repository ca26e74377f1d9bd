"""Checks of one column of a table, which refuse each line at fault."""

from collections.abc import Iterable

import pandas as pd

from xcaps_keras.core.files import PathLike
from xcaps_keras.core.row_faults import refuse_rows
from xcaps_keras.core.tables import column_key

# What any table may call its patients, in any letter case. Of several, the first here counts.
PATIENT_COLUMNS = (
    "patient",
    "patient id",
    "subject",
    "subject id",
    "MRN",
    "patient MRN",
    "medical record number",
    *(f"{who} {number}" for who in ("patient", "subject") for number in ("number", "no", "#")),
    "participant",
    "participant id",
    "person id",
    "PID",
    "pat id",
    "patient name",
)
NO_PATIENTS = "There is no patient column, so each image counts as another patient."


def patient_column(names: Iterable[str]) -> str | None:
    """Which of a table's columns names the patient."""
    spelled = {column_key(name): name for name in names}
    return next((spelled[key] for key in map(column_key, PATIENT_COLUMNS) if key in spelled), None)


def read_patients(rows: pd.DataFrame, file: PathLike) -> pd.Series | None:
    """The patient of each row of `read_table`, checked; `None` if no column names them."""
    if (column := patient_column(rows)) is None:
        return None
    check_filled(rows[column], file)
    check_patient_spellings(rows[column], file)
    return rows[column]


def check_filled(column: pd.Series, file: PathLike) -> None:
    problem = f"{column.name} is blank. Fill it in, or remove the row."
    refuse_rows(file, column.isna() | (column == ""), lambda _: problem)


def check_patient_spellings(patients: pd.Series, file: PathLike) -> None:
    """One patient under two spellings could be in both the training and the test part."""
    plain = patients.str.normalize("NFKC").str.casefold()
    plain = plain.str.replace(r"^0*(\d+)(\.0+)?$", r"\1", regex=True)  # spreadsheets make 7 of 007
    first = patients.groupby(plain).transform("first")
    refuse_rows(
        file,
        patients != first,
        lambda line: (
            f"patient {patients[line]!a} is spelled {first[line]!a} above. Use one spelling for "
            "one patient, and clearly different ids for two."
        ),
    )
