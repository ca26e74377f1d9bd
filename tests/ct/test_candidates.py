"""Tables of positions in many scans."""

import pytest

from xcaps_keras.ct.candidates import COLUMNS, COORDINATES, read_candidates

HEADER = ",".join(COLUMNS)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\na,1,2,3\nb,4,5,6\n",
        f"Positions in RAS\n{HEADER}\na,-1,-2,3\nb,-4,-5,6\n",
        f"{HEADER},system\na,-1,-2,3,RAS\nb,4,5,6,LPS\n",
    ],
)
def test_positions_become_lps_and_no_column_says_otherwise(tmp_path, text):
    (file := tmp_path / "candidates.csv").write_text(text)
    candidates = read_candidates(file)
    assert candidates[COORDINATES].to_numpy().tolist() == [[1, 2, 3], [4, 5, 6]]
    assert list(candidates) == ["nodule", *COLUMNS]
