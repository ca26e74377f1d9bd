"""A user's `split` column, in place of the folds."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from tests.core.training.tiny_models import SETTINGS, write_data
from tests.studies import open_study
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import write_json
from xcaps_keras.core.leaks import pixel_key, refuse_leaks
from xcaps_keras.core.runs import SUMMARY_FILE, DataRecord, RunConfig
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.splits import make_splits
from xcaps_keras.core.training.run_setup import set_up_run
from xcaps_keras.nodules.settings import NoduleSettings

IDS = [f"{number:02}" for number in range(40)]
PATIENTS = pd.Series([f"P{number // 2}" for number in range(40)], IDS)


def splits(**counts):
    given = pd.Series([part for part, count in counts.items() for _ in range(count)], IDS)
    return make_splits(PATIENTS, pd.Series(0, IDS), TrainingSettings(), given=given)


def test_three_parts_are_taken_as_they_are_in_every_fold(caplog):
    expected = {"train": IDS[10:], "validation": IDS[6:10], "test": IDS[:6]}
    assert [dict(each) for each in splits(test=6, validation=4, train=30).values()] == [
        expected
    ] * 5
    assert not caplog.text


@pytest.mark.parametrize("second", ["test", "validation"])
def test_of_two_parts_one_is_held_out_and_the_other_gives_whole_patients_to_validation(second):
    folds = splits(train=30, **{second: 10}).values()
    for split in folds:
        assert (sorted(split.train + split.validation), split.test) == (IDS[:30], IDS[30:])
        assert not set(PATIENTS[split.train]) & set(PATIENTS[split.validation])
    assert len({tuple(split.validation) for split in folds}) == 5


def test_a_column_that_holds_nothing_out_leaves_the_folds():
    assert sorted(case for split in splits(train=40).values() for case in split.test) == IDS


def test_a_patient_on_two_sides_is_refused_by_case():
    with pytest.raises(InputError, match=r"(?s)1 of the held.*31 \(validation\) and 30 \(train"):
        splits(train=31, validation=5, test=4)


def test_a_copy_of_a_training_image_in_the_test_part_is_refused():
    keys = pd.Series([*IDS[:37], "", "", IDS[3]], IDS)
    given = pd.Series(["train"] * 30 + ["test"] * 10, IDS)
    with pytest.raises(InputError, match=r"(?s)1 of .*very pixels.*39 \(test\) and 03 \(train\)"):
        make_splits(PATIENTS, pd.Series(0, IDS), TrainingSettings(), given=given, keys=keys)


def test_folds_keep_together_the_patients_who_share_an_image():
    def folds(keys):
        return make_splits(PATIENTS, pd.Series(0, IDS), TrainingSettings(), keys=keys)

    assert folds(pd.Series(IDS, IDS)) == folds(pd.Series("", IDS)) == folds(None)
    keys = pd.Series(IDS, IDS).replace({"10": "00", "20": "11", "39": "38"})
    for split in folds(keys).values():
        assert any({"00", "01", "10", "11", "20", "21"} <= set(ids) for _, ids in split)
    with pytest.raises(InputError, match="very pixels"):
        refuse_leaks(folds(None).values(), PATIENTS, keys, "")


def test_an_image_is_known_by_its_pixels_in_any_type_and_scale():
    image = np.random.default_rng(0).integers(0, 256, (600, 500), np.uint8)
    assert pixel_key(image) == pixel_key(image / 255) == pixel_key(image.astype("i2") * 4 - 1000)
    assert pixel_key(image) != pixel_key(image[::-1])
    assert pixel_key(image * 0) == ""


def test_very_many_patients_are_dealt_into_even_and_stratified_folds():
    random = np.random.default_rng(0)
    ids = pd.Index(np.arange(20_000).astype(str))
    patients = pd.Series(random.integers(0, 8_000, len(ids)).astype(str), ids)
    strata = pd.Series(random.choice(3, len(ids), p=[0.89, 0.1, 0.01]), ids)
    folds = make_splits(patients, strata, TrainingSettings())
    assert folds == make_splits(patients[::-1], strata[::-1], TrainingSettings())
    refuse_leaks(folds.values(), patients, None, "")
    assert sorted(case for split in folds.values() for case in split.test) == sorted(ids)
    for split in folds.values():
        assert len(split.validation) == pytest.approx(1600, rel=0.03)
        counts = strata[split.test].value_counts()
        np.testing.assert_allclose(counts, strata.value_counts() / 5, rtol=0.1)


def test_a_begun_run_is_not_resumed_under_another_split_column(tmp_path):
    data = DataRecord(source="table", kind="nodule-table", fingerprint="")
    settings = NoduleSettings().model_dump(mode="json")
    config = RunConfig(
        task="nodules", model="xcaps", preset="tuned", settings=settings, data=data, versions={}
    )
    run = set_up_run(tmp_path, config, lambda: splits(train=30, test=10))
    write_json(run.fold_folder(0) / SUMMARY_FILE, {})
    assert set_up_run(tmp_path, config, lambda: splits(train=30, test=10)).splits == run.splits
    for counts in (
        {"train": 28, "test": 12},
        {"train": 26, "validation": 4, "test": 10},
        {"train": 40},
    ):
        with pytest.raises(InputError, match="another `split` column"):
            set_up_run(tmp_path, config, partial(splits, **counts))


def test_nothing_to_train_on_is_refused():
    with pytest.raises(InputError, match="Mark more rows `train`"):
        splits(validation=20, test=20)


@pytest.mark.parametrize(("model", "key"), [("xcaps", "nodule"), ("decaps", "image")])
def test_the_column_of_either_table_reaches_the_split(model, key, tmp_path):
    table = write_data(tmp_path)[model]
    rows = pd.read_csv(table, dtype=str)
    order = pd.factorize(rows[key])[0]
    rows["Split"] = pd.cut(order, [-1, 4, 7, 99], labels=["Test", "validation", "train"])
    rows.to_csv(table, index=False)
    study = open_study(model, "tuned", table, SETTINGS[model])
    split = study.splits()[3]
    assert [len(cases) for _, cases in split] == [order.max() + 1 - 8, 3, 5]
    assert split.test == sorted(name.removesuffix(".png") for name in rows[key].unique()[:5])
