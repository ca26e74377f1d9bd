import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.nodule_data import small_table
from xcaps_keras.core.config import resolve_settings
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.splits import make_splits
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.nodules.data.pipeline import cut_patches, load_samples
from xcaps_keras.nodules.data.samples import NoduleSamples, stack_slices
from xcaps_keras.nodules.data.scanners import as_any_scanner, as_other_scanner

TUNED = resolve_settings("nodules", "xcaps", "tuned", {})
PAPER = resolve_settings("nodules", "xcaps", "paper", {})


def cut(image, mask, spacing, settings):
    images, centres = stack_slices([image], -1024)
    patches, masks = cut_patches(
        images, np.float32([mask]), centres, np.float32([spacing]), settings
    )
    return patches.numpy()[0, ..., 0], masks.numpy()[0, ..., 0]


@given(st.tuples(*[st.floats(0.5, 1.2)] * 2), st.tuples(*[st.integers(90, 100)] * 2))
def test_a_field_is_the_same_millimetres_at_any_spacing(spacing, shape):
    rows, columns = (
        (np.arange(size) - (size - 1) / 2) * mm for size, mm in zip(shape, spacing, strict=True)
    )
    patch, _ = cut(10 * rows[:, None] + columns, np.zeros(shape), spacing, TUNED)
    size = TUNED.patch_size
    mm = (np.arange(size) - (size - 1) / 2) * TUNED.field_mm / size
    np.testing.assert_allclose(patch, 10 * mm[:, None] + mm, atol=0.01)


def test_padding_and_the_outside_are_air():
    patch, _ = cut(np.full((9, 9), -3000.0), np.zeros((9, 9)), (1, 1), TUNED)
    assert (patch == -1024).all()


def test_the_paper_stretches_the_outlines_grown_box():
    mask = np.zeros((71, 71))
    mask[10:30, 20:60] = 1
    _, stretched = cut(np.zeros((71, 71)), mask, (0.7, 0.7), PAPER)
    assert (stretched[16].sum(), stretched[:, 16].sum()) == pytest.approx([32 / 1.414] * 2, abs=0.7)
    np.testing.assert_allclose(stretched, stretched[::-1, ::-1], atol=1e-4)


@pytest.mark.parametrize("settings", [TUNED, PAPER], ids=["tuned", "paper"])
def test_image_and_mask_move_together_by_each_samples_own_seed(real_data, tmp_path, settings):
    settings = settings.model_copy(update={"pixels": "outline", "noise_hu": 0, "sharpening": 0})
    samples = NoduleSamples(read_nodule_table(small_table(real_data, tmp_path, 3)), settings)
    seeds = tf.constant([[0, 1], [0, 2], [0, 1]])
    batch = load_samples(samples, tf.constant([2, 2, 2]), seeds, settings, augment=True)
    np.testing.assert_allclose(batch["patch"] / 1024 + 1, batch["mask"], atol=1e-5)
    np.testing.assert_array_equal(batch["mask"][0], batch["mask"][2])
    assert np.abs(batch["mask"][0] - batch["mask"][1]).max() > 0.5


def test_another_scanner_adds_detail_and_noise_and_training_draws_both_by_the_seed():
    random, image = np.random.default_rng(0), np.pad(np.float32([[1000]]), 20)
    taps = np.exp(-(np.arange(-20, 21) ** 2) / 2)
    blurred = 1000 * np.outer(taps, taps) / taps.sum() ** 2
    sharp = as_other_scanner(image, 1.5, 0, random)
    np.testing.assert_allclose(sharp, image + 1.5 * (image - blurred), atol=0.05)
    assert (as_other_scanner(image, 0, 100, random) - image).std() == pytest.approx(100, rel=0.05)

    drawn = np.array([as_any_scanner(image, TUNED, np.array([0, at])) for at in [0, *range(200)]])
    np.testing.assert_array_equal(drawn[0], drawn[1])
    peaks, noises = drawn[:, 20, 20], drawn[:, :10].std(axis=(1, 2))
    assert peaks.min() < 600 and peaks.max() > sharp.max() and noises.max() > 100
    assert 0.25 < (drawn == image).all(axis=(1, 2)).mean() < 0.55


def test_more_slices_adds_two_of_the_larger_ones_and_a_thick_one(real_data, tmp_path):
    table = small_table(real_data, tmp_path, 720, lambda rows: rows[rows["nodule"] == "0350-352-0"])
    volumes = real_data / "lidc-volumes"
    settings = TUNED.model_copy(update={"more_slices": str(volumes)})
    samples = NoduleSamples(read_nodule_table(table), settings)
    found = [image for image, _ in samples.read(samples.next_slices(["0350-352-0"]))]
    # They are 1.25 mm apart, and the second is the largest.
    slices = read_nodule_table(volumes).patch("0350-352-0").image
    np.testing.assert_allclose(found, [slices[0], slices[2], slices[:3].mean(axis=0)], atol=0.5)


def test_the_shared_folds_are_stratified_and_share_no_patient(real_data):
    table = read_nodule_table(real_data / "lidc-nodules")
    nodules = table.nodules
    splits = make_splits(nodules["patient"], table.strata, TUNED)
    assert sorted(i for split in splits.values() for i in split.test) == sorted(nodules.index)
    for split in splits.values():
        patients = [set(nodules.loc[ids, "patient"]) for ids in split.model_dump().values()]
        assert sum(map(len, patients)) == nodules["patient"].nunique() == 720
        cohort = nodules.loc[split.test].query("cohort")
        assert (cohort["malignancy"] > 3).mean() == pytest.approx(437 / 980, abs=0.03)


@given(st.lists(st.integers(1, 4), min_size=10, max_size=25), st.randoms(), st.booleans())
def test_any_study_is_split_by_patient_in_any_row_order(counts, random, has_fixed_test):
    names = [f"p{at}" for at, count in enumerate([*counts, 2]) for _ in range(count)]
    patients = pd.Series(names, [f"n{at}" for at in range(len(names))])
    strata = patients.map(lambda _: random.randrange(3))
    fixed = pd.Series(patients.index == patients.index[-1], patients.index) & has_fixed_test
    splits = make_splits(patients, strata, TrainingSettings(), fixed)
    assert splits == make_splits(patients[::-1], strata[::-1], TrainingSettings(), fixed[::-1])
    assert len(splits) == 5
    for split in splits.values():
        parts = [set(patients[ids]) for ids in split.model_dump().values()]
        assert all(parts)
        assert sum(map(len, parts)) == len(set(names))


def test_too_few_patients_are_refused():
    patients = pd.Series(["a", "a", "b"])
    with pytest.raises(InputError, match="2 patients"):
        make_splits(patients, pd.Series([0, 1, 0]), TrainingSettings())
