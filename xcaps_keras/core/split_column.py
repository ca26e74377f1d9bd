"""A table's `split` column, which takes the place of the folds."""

import pandas as pd

from xcaps_keras.core.columns import patient_column
from xcaps_keras.core.row_faults import refuse_rows
from xcaps_keras.core.schema import SPLIT, SPLIT_PARTS
from xcaps_keras.core.tables import BLANKS

TRAIN, VALIDATION, TEST = SPLIT_PARTS
_PARTS = {
    **dict.fromkeys(("train", "training", *BLANKS), TRAIN),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


def read_split(rows: pd.DataFrame, samples: pd.Series) -> tuple[pd.Series | None, list[str]]:
    """Each row's part, or `None` without such a column; and notes for the user.

    `samples` is the nodule or image of each row of `read_table`.
    """
    if SPLIT not in rows:
        return None, []
    words, file = rows[SPLIT].str.casefold(), rows.attrs.get("file", "The table")
    if (blanks := int(words.isin(BLANKS).sum())) == len(rows):
        return None, []
    parts = words.map(_PARTS)
    refuse_rows(
        file,
        parts.isna(),
        lambda line: (
            f"{SPLIT} is {rows.at[line, SPLIT]!r}. Write {TRAIN}, {VALIDATION} or {TEST}, or "
            "rename the column to get five folds by patient."
        ),
    )

    def check_one_part(what: str, owners: pd.Series) -> None:
        known = parts.dropna()
        firsts = known.index.to_series().groupby(owners).transform("first")
        refuse_rows(
            file,
            known != firsts.map(known),
            lambda line: (
                f"{what} {owners[line]!r} is in `{known[line]}` here and in "
                f"`{known[firsts[line]]}` on line {firsts[line]}, so the figures would be too "
                f"good. Give all of its rows one {SPLIT}, or remove the column to get five folds."
            ),
        )

    check_one_part("case", samples)
    if patient := patient_column(rows):
        check_one_part("patient", rows[patient])
    note = f"{SPLIT} is blank in {blanks:,} rows, which count as {TRAIN}."
    return parts.fillna(TRAIN), [note] if blanks else []
