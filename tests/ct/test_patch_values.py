"""Which slices are Hounsfield units with their lung left in."""

import numpy as np
import pytest
import SimpleITK as sitk

from xcaps_keras import InputError, load_model
from xcaps_keras.ct.patch_values import fault_of
from xcaps_keras.ct.patches import read_patch

SPOILED = {
    "stored values": lambda image: image + 1024,
    "intercept twice": lambda image: image - 1024,
    "mean subtracted": lambda image: image - image.mean(),
    "a set's mean subtracted": lambda image: image + 650,
    "z-scores": lambda image: (image - image.mean()) / image.std(),
    "8 bits": lambda image: (image.clip(-1350, 150) + 1350) // 6,
    "soft-tissue window": lambda image: image.clip(-160, 240),
    "NaN": lambda image: np.where(image == image.max(), np.nan, image),
}


@pytest.fixture(scope="module")
def slices(real_data):
    files = sorted((real_data / "lidc-nodules/images").iterdir())[::20]
    return [read_patch(file).image[0] for file in files]


@pytest.mark.parametrize("name", SPOILED)
def test_spoiled_values_are_refused_in_files_and_arrays(slices, name, tmp_path):
    spoiled = [SPOILED[name](image) for image in slices]
    assert np.mean([fault_of(image) is not None for image in spoiled]) >= 0.98
    image = sitk.GetImageFromArray(spoiled[0])
    image.SetSpacing((0.7, 0.7))
    sitk.WriteImage(image, tmp_path / "patch.nrrd")
    with pytest.raises(InputError, match=r"patch\.nrrd .*(Hounsfield|NaN)"):
        read_patch(tmp_path / "patch.nrrd")
    with pytest.raises(InputError, match=r"Slice 1 .*Hounsfield"):
        load_model().predict([slices[0], spoiled[0]], (0.7, 0.7))


def test_a_lung_window_and_a_tight_crop_are_scored(slices):
    for image in slices:
        assert fault_of(image.clip(-1000, 400)) is None
        assert fault_of(image[15:-15, 15:-15]) is None


@pytest.mark.parametrize(("mean", "noise"), [(35, 8), (35, 60), (80, 15), (5, 20)])
def test_a_mass_that_fills_its_patch_is_scored(mean, noise):
    assert fault_of(np.random.default_rng(0).normal(mean, noise, (71, 71)).round()) is None
