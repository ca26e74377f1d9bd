"""A table's `outcome` column: the proven diagnosis."""

import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.row_faults import refuse_rows
from xcaps_keras.core.tables import BLANKS

OUTCOME = "outcome"
_BENIGN = (
    "0",
    "benign",
    "negative",
    "no",
    "n",
    "false",
    "non-malignant",
    "nonmalignant",
    "no cancer",
)
_MALIGNANT = ("1", "malignant", "positive", "yes", "y", "true", "cancer")
_VALUES = dict.fromkeys(_BENIGN, 0.0) | dict.fromkeys(_MALIGNANT, 1.0)


def read_outcomes(rows: pd.DataFrame, file: PathLike, *, needed: bool = True) -> pd.Series:
    """The column of `read_table` as 1 and 0, with NaN for blanks. Other words are refused."""
    words = rows[OUTCOME].str.casefold().str.replace(r"^([01])[.,]0*$", r"\1", regex=True)
    outcomes = words.map(_VALUES).astype(float).rename(OUTCOME)
    unknown = outcomes.isna() & ~words.isin(BLANKS)
    refuse_rows(
        file,
        unknown,
        lambda line: (
            f"{OUTCOME} is {rows.at[line, OUTCOME]!r}. Write benign or 0, malignant or 1, or "
            "leave it blank where it is not known. If the column is no diagnosis, rename it."
        ),
    )
    if needed and words.isin(BLANKS).all():
        raise InputError(f"has no {OUTCOME} in any row. Write benign or malignant.", file=file)
    return outcomes


def blanks_note(outcomes: pd.Series) -> list[str]:
    """Counts the nodules without an outcome, if there are any."""
    blanks = int(outcomes.isna().sum())
    note = f"{blanks:,} of {len(outcomes):,} nodules have a blank {OUTCOME}, and are left out."
    return [note] if blanks else []
