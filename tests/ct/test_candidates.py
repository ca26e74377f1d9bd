"""Tables of positions in many scans."""

import pytest

from tests.ct_files import phantom, save
from xcaps_keras import InputError
from xcaps_keras.ct.candidates import COLUMNS, COORDINATES, ScanFolder, read_candidates
from xcaps_keras.review.scan_list import list_scans

HEADER = ",".join(COLUMNS)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\na,1,2,3\nb,4,5,6\n",
        f"Positions in RAS\n{HEADER}\na,-1,-2,3\nb,-4,-5,6\n",
        f"{HEADER},system\na,-1,-2,3,RAS\nb,4,5,6,LPS\n",
        "seriesuid,x,y,z\na,1,2,3\nb,4,5,6\n",
        "Series UID;X (mm);Y (mm);Z (mm)\na;1;2;3\nb;4,0;5;6\n",
        "seriesuid,x [cm],y [cm],z [cm]\na,0.1,0.2,0.3\nb,0.4,0.5,0.6\n",
        "seriesuid,centre_x_ras,centre_y_ras,centre_z_ras\na,-1,-2,3\nb,-4,-5,6\n",
        "SERIESUID,COORD X,COORD Y,COORD Z\na,1,2,3\nb,4,5,6\n",
    ],
)
def test_positions_become_lps_and_no_column_says_otherwise(tmp_path, text):
    (file := tmp_path / "candidates.csv").write_text(text)
    candidates = read_candidates(file)
    assert candidates[COORDINATES].to_numpy().tolist() == [[1, 2, 3], [4, 5, 6]]
    assert list(candidates) == ["nodule", *COLUMNS]


@pytest.mark.parametrize(
    ("header", "cause"), [("x_px,y_px,z_px", "counts voxels"), ("a,b,c", "no column coordX")]
)
def test_columns_that_are_no_millimetres_are_named(tmp_path, header, cause):
    (file := tmp_path / "candidates.csv").write_text(f"seriesuid,{header}\na,1,2,3\n")
    with pytest.raises(InputError, match=cause):
        read_candidates(file)


def test_every_scan_is_found_by_the_name_that_a_search_of_its_folder_gives_it(tmp_path):
    for name in ("a/ct.nii", "b/ct.nii", "b/ct.nrrd", "c/one.nii.gz", "dicom"):
        save(phantom([], (4, 4, 8)), tmp_path / name)
    listed = list_scans(tmp_path).scans
    assert len(listed) == 5
    for scan in listed:
        assert ScanFolder(tmp_path).read(scan.seriesuid).source == scan.path
