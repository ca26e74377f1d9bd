"""`predict` on patches says which hold no nodule, are off centre, or can't be scored."""

import pandas as pd
import pytest
import SimpleITK as sitk

from xcaps_keras import InputError, predict
from xcaps_keras.ct.patches import read_patch


def test_each_patch_keeps_its_row_and_says_what_is_wrong(real_data, tmp_path):
    solid = read_patch(real_data / "lidc-nodules/images/0003-14-3.nii.gz")
    image = solid.image[0]
    patches = {
        "sound": image,
        "windowed": image.clip(-160, 240),
        "far off centre": image[:-30, :-30],
        "off centre": image[:, 12:],
        "mean subtracted": image - image.mean(),
    }
    (tmp_path / "patches").mkdir()
    for name, pixels in patches.items():
        patch = sitk.GetImageFromArray(pixels)
        patch.SetSpacing(solid.spacing)
        sitk.WriteImage(patch, tmp_path / "patches" / f"{name}.nrrd")
    sitk.WriteImage(sitk.GetImageFromArray(image), tmp_path / "patches" / "blank header.nrrd")
    with pytest.raises(InputError, match="3 of the"):
        predict(tmp_path / "patches", out=tmp_path / "out.csv")
    rows = pd.read_csv(tmp_path / "out.csv", index_col="nodule").fillna({"warning": ""})
    unscored = {"windowed", "mean subtracted", "blank header"}
    assert set(rows.index[rows["malignancy"].isna()]) == unscored
    assert rows.loc["sound", ["nodule_found", "warning"]].tolist() == [True, ""]
    assert not rows.at["far off centre", "nodule_found"]
    assert "mm from the patch's" in rows.at["off centre", "warning"]
    assert "window" in rows.at["windowed", "warning"]
    assert "--spacing" in rows.at["blank header", "warning"]

    with pytest.raises(InputError, match="Hounsfield"):
        predict(tmp_path / "patches" / "windowed.nrrd", out=tmp_path / "none.csv")
    assert list(pd.read_csv(tmp_path / "none.csv", index_col="nodule")) == list(rows)
