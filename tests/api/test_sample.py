import nibabel
import numpy as np
import pandas as pd
import pytest

from xcaps_keras import InputError, sample
from xcaps_keras.api import sample as module
from xcaps_keras.cli import main
from xcaps_keras.ct.phantom import NODULES
from xcaps_keras.ct.scans import read_scan


def test_each_listed_position_is_a_nodule_of_its_kind_in_lung(tmp_path):
    assert main(["sample", "--out", str(tmp_path / "phantom.nii.gz")]) == 0
    scan = read_scan(tmp_path / "phantom.nii.gz")
    assert scan.notes == ("This scan is synthetic: it shows no patient.",)
    assert b"Synthetic" in nibabel.load(tmp_path / "phantom.nii.gz").header["descrip"].item()
    positions = pd.read_csv(tmp_path / "phantom.csv", index_col="nodule")
    assert list(positions) == ["x", "y", "z"] and len(positions) == 4
    for nodule in NODULES:
        centre = scan.voxel_at(positions.loc[nodule.name])
        assert scan.patch(centre, 0.5).mean() == pytest.approx(nodule.density, abs=60)
        assert np.median(scan.patch(centre, 25)) == pytest.approx(-860, abs=40)


def test_only_its_own_files_are_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "make_phantom", lambda: (np.zeros((2, 2, 2), np.int16), np.eye(4)))
    scan, table = sample(tmp_path / "try.NII")
    assert sample(scan) == (scan, tmp_path / "try.csv")
    table.write_text("my own")
    with pytest.raises(InputError, match=r"try\.csv.*--overwrite"):
        sample(scan)
    assert table.read_text() == "my own"
    assert sample(scan, overwrite=True)[1].read_text().startswith("nodule,x,y,z")
    with pytest.raises(InputError, match="no NIfTI file's name"):
        sample(tmp_path / "phantom")
