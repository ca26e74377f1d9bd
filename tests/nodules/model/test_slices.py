"""The shipped model's mean over a nodule's larger slices."""

import numpy as np
import pytest

import xcaps_keras
from tests.ct_files import NODULES
from xcaps_keras import InputError
from xcaps_keras.ct.formats.marks import Mark
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.finder.finder import Finder
from xcaps_keras.review.reading import Reader

SIZE = 6


@pytest.fixture(scope="module")
def model():
    return xcaps_keras.load_model()


@pytest.fixture(scope="module")
def table(real_data):
    return read_nodule_table(real_data / "lidc-volumes")


def test_scores_are_the_mean_over_slices_of_a_like_size_and_the_rating_follows(model, table):
    patch = table.patch("0003-14-3")
    main, others = patch.image[patch.middle], np.delete(patch.image, patch.middle, 0)
    alone = model.predict([main, *others], patch.spacing)["concepts"]
    counted = [each for each in alone if 0.7 <= each[SIZE] / alone[0, SIZE] <= 1.5]
    assert 1 < len(counted) < len(alone)
    expected = np.mean(counted, axis=0)
    expected[SIZE] = alone[0, SIZE]

    both = model.predict([main, main], patch.spacing, beside=[others, []])
    np.testing.assert_allclose(both["concepts"], [expected, alone[0]], atol=1e-3)
    rebuilt = model.predict(
        [main], patch.spacing, assume=dict(zip(model.concepts, expected, strict=True))
    )
    assert both["malignancy"][0] == pytest.approx(rebuilt["malignancy"][0], abs=1e-3)
    corrected = model.predict([main], patch.spacing, assume={"margin": 2}, beside=[others])
    assert corrected["concepts"][0, 2] == pytest.approx(2, abs=1e-3)
    with pytest.raises(InputError, match="for each nodule"):
        model.predict([main, main], patch.spacing, beside=[others])


def test_a_nodule_in_a_scan_is_read_on_its_larger_slices_unless_one_is_asked_for(model, real_data):
    scan = read_scan(real_data / "lidc-dicom")
    marks = [Mark("a", np.array(NODULES["0003-14-1"]))]
    [nodule], [kept] = (
        Reader(model, Finder.load(), keep).read(scan, marks) for keep in (False, True)
    )
    assert (len(nodule.beside), len(kept.beside)) == (4, 0)
    image, spacing = nodule.shown
    several, one = (model.predict([image], spacing, beside=[each]) for each in (nodule.beside, []))
    assert nodule.malignancy == pytest.approx(several["malignancy"][0], abs=1e-3)
    assert np.abs(several["concepts"] - one["concepts"]).max() > 0.02
