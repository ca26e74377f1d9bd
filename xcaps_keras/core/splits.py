"""Five stratified folds, with each patient in one part of each."""

import logging
import warnings
from collections.abc import Callable
from itertools import cycle

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.leaks import joined_by_copies, refuse_leaked_column
from xcaps_keras.core.runs import Split
from xcaps_keras.core.schema import FOLDS, SPLIT_PARTS
from xcaps_keras.core.settings import TrainingSettings

logger = logging.getLogger(__name__)

_FEWEST_PATIENTS = 2 * FOLDS
_MOST_BALANCED = 6_000  # patients; balancing more takes minutes, and dealing does as well


def make_splits(
    patients: pd.Series,
    strata: pd.Series,
    settings: TrainingSettings,
    fixed_test: pd.Series | None = None,
    given: pd.Series | None = None,
    keys: pd.Series | None = None,
) -> dict[int, Split]:
    """Split the ids that index `patients` and `strata`. Their order makes no difference.

    Where a data set has its own test part, `fixed_test` marks it, and every fold shares it. The
    folds then differ in their validation parts, and no tested patient is trained on. A user's
    `split` column, as `given`, takes the place of both. Patients who share one of the `keys`, from
    `pixel_key`, stay together.
    """
    joined = patients if keys is None else joined_by_copies(patients, keys)
    samples = pd.DataFrame({"patient": joined, "stratum": strata.astype(int)}).sort_index()
    if given is not None and given.isin(SPLIT_PARTS[1:]).any():
        refuse_leaked_column(given, patients, keys)
        return _as_given(samples, given[samples.index], settings)
    tests = []
    if fixed_test is not None and fixed_test.any():
        tests = [samples.index[fixed_test[samples.index]]] * FOLDS
        samples = samples[~samples["patient"].isin(joined[fixed_test])]
    if (count := samples["patient"].nunique()) < _FEWEST_PATIENTS:
        copies = "" if joined.equals(patients) else " Those who share an image count as one."
        raise InputError(
            f"The data has {count} patient{'s' * (count != 1)} to train on, and folds split by "
            f"patient need at least {_FEWEST_PATIENTS}.{copies} Give more patients."
        )
    pieces = round(1 / settings.validation_share)
    partition = _partition_for(samples)
    splits: dict[int, Split] = {}
    for fold, test in enumerate(tests or partition(samples, FOLDS, settings.split_seed)):
        rest = samples.drop(test, errors="ignore")
        if not (tests and fold):  # folds that share their test part share the rest too
            candidates = partition(rest, pieces, settings.split_seed)
        validation = candidates[fold % len(candidates)]
        splits[fold] = Split(
            train=rest.index.drop(validation).tolist(),
            validation=validation.tolist(),
            test=test.tolist(),
        )
    return splits


def _as_given(
    samples: pd.DataFrame, given: pd.Series, settings: TrainingSettings
) -> dict[int, Split]:
    """Every fold is the user's split. Where that has two parts, the second is held out for the
    test, and each fold validates on other patients of the first."""
    train, validation, test = (samples.index[given == part] for part in SPLIT_PARTS)
    is_whole = len(validation) > 0 and len(test) > 0
    if samples.loc[train, "patient"].nunique() < (1 if is_whole else 2):
        raise InputError(
            "The `split` column leaves too few patients to train on. Mark more rows `train`, or "
            "remove the column to split into folds."
        )
    validations = [validation]
    if not is_whole:
        logger.info(
            "The `split` column has two parts: `%s` is held out for the test, and some of the "
            "`train` patients are validated on.",
            "test" if len(test) else "validation",
        )
        test = test.union(validation)
        pieces = round(1 / settings.validation_share)
        validations = _partition_for(samples)(samples.loc[train], pieces, settings.split_seed)
    return {
        fold: Split(train=list(train.difference(part)), validation=list(part), test=list(test))
        for fold, part in zip(range(FOLDS), cycle(validations))
    }


def _partition_for(samples: pd.DataFrame) -> Callable[[pd.DataFrame, int, int], list[pd.Index]]:
    return _dealt if samples["patient"].nunique() > _MOST_BALANCED else _balanced


def _balanced(samples: pd.DataFrame, pieces: int, seed: int) -> list[pd.Index]:
    pieces = min(pieces, samples["patient"].nunique())
    # A handful of samples can't be stratified, but can still be split by patient.
    strata = samples["stratum"] * (samples["stratum"].value_counts().max() >= pieces)
    splitter = StratifiedGroupKFold(pieces, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        parts = [part for _, part in splitter.split(samples, strata, samples["patient"])]
    return [samples.index[part] for part in parts if len(part)]


def _dealt(samples: pd.DataFrame, pieces: int, seed: int) -> list[pd.Index]:
    """Deal the patients out like cards, in order of their rarest stratum and of their size."""
    commonness = samples["stratum"].map(samples["stratum"].value_counts())
    patients = commonness.groupby(samples["patient"]).agg(["min", "size"])
    order = patients.sample(frac=1, random_state=seed).sort_values(["min", "size"]).index
    piece = samples["patient"].map(pd.Series(np.arange(len(order)) % pieces, order))
    return [samples.index[piece == each] for each in range(min(pieces, len(order)))]
