"""Which scan each candidate is looked for in, and what becomes of those that fail."""

import pandas as pd
import pytest

from tests import ct_files
from tests.ct_files import phantom, save
from tests.review.stand_in import StandIn
from xcaps_keras import InputError, predict
from xcaps_keras.ct import candidates
from xcaps_keras.ct.candidates import ScanFolder, read_candidates
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.review import candidates as predicting

SCAN = phantom([((0, 0, 0), 9, 30)], (2, 2, 4))


def test_each_scan_is_read_once_and_failures_name_their_lines(tmp_path, monkeypatch):
    save(SCAN, tmp_path / "scans/subset0/1.2.3.mhd")
    ct_files.write_dicom(SCAN, tmp_path / "scans/any name", "1.2.444444")
    (csv := tmp_path / "candidates.csv").write_text(
        "seriesuid,coordX,coordY,coordZ\n"
        "1.2.3,0,0,0\n1.2.444444,0,0,4\n1.2.3,0,0,500\n../../lost,0,0,0\n1.2.3,0,0,8\n"
    )
    reads, failures, rows = [], [], read_candidates(csv)
    monkeypatch.setattr(
        candidates, "read_scan", lambda path, **_: reads.append(path) or read_scan(path)
    )
    monkeypatch.setattr(
        predicting.Reader, "read", lambda _, scan, marks: [scan.voxel_at(marks[0].point).slice]
    )
    located = predicting.read_in_scans(None, rows, ScanFolder(tmp_path), csv, failures)

    assert dict(located) == {2: 10, 3: 11, 6: 12} and len(reads) == 1
    assert rows["nodule"][[2, 3, 6]].tolist() == ["1.2.3-1", "1.2.444444-1", "1.2.3-3"]
    assert "line 4" in failures[0] and "outside" in failures[0]
    assert "line 5" in failures[1] and "no NIfTI" in failures[1]


def test_a_stopped_prediction_goes_on_and_repeats_only_what_changed(tmp_path, monkeypatch):
    StandIn().use(monkeypatch)
    for name in "abcd":
        save(SCAN, tmp_path / f"{name}.nii")
    (csv := tmp_path / "c.csv").write_text(
        "seriesuid,coordX,coordY,coordZ\n" + "".join(f"{name},0,0,0\n" for name in "abcda")
    )
    read, stop_at, reading = [], ["c"], predicting.Reader.read

    def counted(reader, scan, marks):
        if scan.source.stem in stop_at:
            raise KeyboardInterrupt
        read.append(scan.source.stem)
        return reading(reader, scan, marks)

    monkeypatch.setattr(predicting.Reader, "read", counted)
    with pytest.raises(KeyboardInterrupt):
        predict(csv, out=tmp_path / "out/p.csv")
    read.clear(), stop_at.clear()
    save(phantom([((0, 0, 0), 5, 30)], (2, 2, 4)), tmp_path / "b.nii")
    resumed = predict(csv, out=tmp_path / "out/p.csv")
    assert read == ["b", "c", "d"] and not list(tmp_path.glob("out/.p.csv*"))
    pd.testing.assert_frame_equal(resumed, predict(csv))
    assert resumed["warning"].str.contains("slices are 4 mm apart").all()


def test_a_lung_mask_of_the_scans_name_is_passed_over_but_a_second_ct_is_not(tmp_path):
    save(SCAN > 0, tmp_path / "seg-lungs-LUNA16/a.mhd")
    ct = save(SCAN, tmp_path / "subset0/a.mhd")
    assert ScanFolder(tmp_path).read("a").source == ct
    save(SCAN, tmp_path / "subset0/a.nii")
    with pytest.raises(InputError, match=r"Both .* are named after scan a"):
        ScanFolder(tmp_path).read("a")


def test_every_bad_candidate_is_named_by_its_line(tmp_path):
    (csv := tmp_path / "c.csv").write_text(
        "seriesuid,coordX,coordY,coordZ\na,1,2,3\na,1,,3\n,1,2,3\na,1,x,3\n"
    )
    causes = "(?s)line 3: coordY is blank.*line 4: seriesuid is blank.*line 5.*not a number"
    with pytest.raises(InputError, match=causes):
        read_candidates(csv)
