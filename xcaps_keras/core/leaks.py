"""Cases that a model would be scored on after it has seen their patient or their very image."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.runs import Split
from xcaps_keras.core.schema import SPLIT_PARTS

_SIDE = 256  # every so many pixels of a larger image tell it from any other
_NAMED = 5


def pixel_key(pixels: np.ndarray) -> str:
    """The same for a 2D image in any file, number type or rising grey scale; "" for a blank one.

    A copy that was resized, or saved again with loss, gets another key.
    """
    step = -(-max(pixels.shape) // _SIDE)
    greys, ranks = np.unique(pixels[::step, ::step], return_inverse=True)
    content = repr(pixels.shape).encode() + ranks.astype("<u2").tobytes()
    return hashlib.sha256(content).hexdigest()[:16] if len(greys) > 1 else ""


def joined_by_copies(patients: pd.Series, keys: pd.Series) -> pd.Series:
    """`patients`, with those who share an image under one name."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    codes, names = pd.factorize(patients, sort=True)
    numbers = pd.Series(codes, patients.index)
    firsts = numbers.groupby(keys[keys != ""]).transform("first").fillna(numbers)
    links = coo_array((np.ones(len(codes)), (codes, firsts.astype(int))), (len(names),) * 2)
    groups = connected_components(links, directed=False)[1][codes]
    return pd.Series(names[numbers.groupby(groups).transform("min")], patients.index)


def refuse_leaks(
    splits: Iterable[Split], patients: pd.Series, keys: pd.Series | None, fix: str
) -> None:
    """Refuse a patient or an image in two parts of any split. Both series are indexed by case."""
    for split in splits:
        parts = pd.concat(pd.Series(part, ids, str) for part, ids in split)
        _refuse_shared(parts, patients, "belong to the patient", fix)
        if keys is not None:
            _refuse_shared(parts, keys[keys != ""], "have the very pixels", fix)


def refuse_leaked_column(given: pd.Series, patients: pd.Series, keys: pd.Series | None) -> None:
    """The same for the parts that a table's `split` column gives."""
    fix = (
        "Give all rows of one patient, and all copies of one image, the same `split`, or remove "
        "that column to get five folds by patient."
    )
    split = Split(**{part: given.index[given == part].tolist() for part in SPLIT_PARTS})
    refuse_leaks([split], patients, keys, fix)


def _refuse_shared(parts: pd.Series, owners: pd.Series, sharing: str, fix: str) -> None:
    cases = pd.DataFrame({"part": parts, "case": parts.index, "owner": owners.reindex(parts.index)})
    cases = cases.dropna()
    firsts = cases.groupby("owner").transform("first")
    leaked = cases.index[cases["part"] != firsts["part"]]
    if len(leaked):
        pairs = [
            f"\n  {case} ({parts[case]}) and {firsts.at[case, 'case']} ({firsts.at[case, 'part']})"
            for case in leaked[:_NAMED]
        ]
        raise InputError(
            f"{len(leaked):,} of the held-out cases {sharing} of a case in another part, so the "
            f"figures would be too good. For example:{''.join(pairs)}\n{fix}"
        )
