"""Our DICOM objects, stored in a real archive and fetched again."""

import json
import os
import shutil
import subprocess

import pytest

from tests.ct.formats.test_writing import RATER, assert_same_bodies, dicom_scan, nodules_in
from xcaps_keras.ct.formats.dicom_report import write_dicom
from xcaps_keras.ct.formats.dicom_source import read_source
from xcaps_keras.ct.formats.mask import stored_labels
from xcaps_keras.ct.formats.reading import read_marks
from xcaps_keras.ct.scans import read_scan

ORTHANC = shutil.which("Orthanc", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
# Orthanc 1.10 can't be told to listen on 127.0.0.1 alone. So it opens no port at all, and this
# script calls its REST interface from within.
SCRIPT = """
local function save(name, content)
  local file = assert(io.open(name, 'wb'))
  file:write(content)
  file:close()
end

local function round_trip()
  for name in io.lines('files.txt') do
    RestApiPost('/instances', assert(io.open(name, 'rb')):read('*a'))
  end
  for _, id in ipairs(ParseJson(RestApiGet('/instances'))) do
    save('fetched/' .. id, RestApiGet('/instances/' .. id .. '/file'))
  end
  save('studies.json', RestApiGet('/studies?expand'))
  save('series.json', RestApiGet('/series?expand'))
end

function Initialize()
  print(pcall(round_trip))
  RestApiPost('/tools/shutdown', '')
end
"""


@pytest.mark.skipif(not ORTHANC, reason="needs Orthanc")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_objects_join_their_study_in_orthanc_and_come_back_unchanged(tmp_path):
    scan = dicom_scan(tmp_path / "ct", "LPS", list)
    nodules = nodules_in(scan, tmp_path)
    seg, sr = tmp_path / "seg.dcm", tmp_path / "sr.dcm"
    write_dicom(seg, sr, nodules, stored_labels(nodules, scan), scan, read_source(scan), RATER)
    sent = [*(tmp_path / "ct").iterdir(), seg, sr]
    (tmp_path / "files.txt").write_text("".join(f"{file}\n" for file in sent))
    (tmp_path / "script.lua").write_text(SCRIPT)
    (fetched := tmp_path / "fetched").mkdir()
    settings = {"HttpServerEnabled": False, "DicomServerEnabled": False, "SyncStorageArea": False}
    settings |= {
        "StorageDirectory": "store",
        "IndexDirectory": "store",
        "LuaScripts": ["script.lua"],
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    done = subprocess.run([ORTHANC, "orthanc.json"], cwd=tmp_path, capture_output=True, timeout=90)

    assert (tmp_path / "series.json").exists(), done.stderr
    assert len(json.loads((tmp_path / "studies.json").read_bytes())) == 1
    series = json.loads((tmp_path / "series.json").read_bytes())
    assert sorted(one["MainDicomTags"]["Modality"] for one in series) == ["CT", "SEG", "SR"]
    assert {file.read_bytes() for file in fetched.iterdir()} == {file.read_bytes() for file in sent}
    assert_same_bodies(read_marks(fetched, read_scan(fetched)).marks, nodules)
