"""What `predict` leaves in `out` when some inputs fail."""

import shutil

import pandas as pd
import pytest

import xcaps_keras
from xcaps_keras import InputError


@pytest.fixture
def patches(real_data, tmp_path):
    files = sorted((real_data / "lidc-nodules/images").iterdir())[:3]
    (tmp_path / "patches").mkdir()
    return [tmp_path / shutil.copy(file, tmp_path / "patches") for file in files]


def scored(file):
    return pd.read_csv(file).filter(["malignancy"]).count().sum()


@pytest.mark.parametrize("failing", [1, 3])
def test_a_repeat_that_fails_keeps_the_earlier_result(patches, tmp_path, failing):
    out, partial = tmp_path / "p.csv", tmp_path / "p.partial.csv"
    xcaps_keras.predict(patches[0].parent, out=out)
    complete, whole = out.read_bytes(), [file.read_bytes() for file in patches]
    for file in patches[:failing]:
        file.write_bytes(b"cut")
    with pytest.raises(InputError, match=r"p\.csv is kept as it was"):
        xcaps_keras.predict(patches[0].parent, out=out)
    assert out.read_bytes() == complete
    assert (scored(partial) if partial.exists() else 0) == 3 - failing

    for file, content in zip(patches, whole, strict=True):
        file.write_bytes(content)
    xcaps_keras.predict(patches[0].parent, out=out)
    assert out.read_bytes() == complete and not partial.exists()


def test_a_failing_repeat_is_written_if_it_loses_nothing_or_is_told_to(patches, tmp_path):
    out = tmp_path / "p.csv"
    for failing, overwrite in [(1, False), (1, False), (2, True)]:
        patches[failing - 1].write_bytes(b"cut")
        with pytest.raises(InputError, match=f"are predicted: {3 - failing} in") as failure:
            xcaps_keras.predict(patches[0].parent, out=out, overwrite=overwrite)
        assert scored(out) == 3 - failing and "is kept" not in str(failure.value)
