import logging
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from data_prep.lidc.database import slice_counts
from xcaps_keras import InputError, download_lidc
from xcaps_keras.api import download


@pytest.fixture(scope="module")
def uids():
    return sorted(slice_counts())[:638]


@pytest.fixture
def client(monkeypatch, uids):
    """In place of idc-index's client: it writes `files` files for each of `delivers` scans."""

    def fetch(seriesInstanceUID, downloadDir, dirTemplate, use_s5cmd_sync):
        client.asked = seriesInstanceUID
        for uid in seriesInstanceUID[: client.delivers]:
            folder = Path(downloadDir, dirTemplate.replace("%SeriesInstanceUID", uid))
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(client.files):
                (folder / f"{number}.dcm").write_bytes(b"slice")

    index = pd.DataFrame({"SeriesInstanceUID": [*uids, "other"], "series_size_MB": 100.0})
    index["instanceCount"] = 3
    client = SimpleNamespace(index=index, download_dicom_series=fetch, delivers=None, files=3)
    monkeypatch.setitem(sys.modules, "idc_index", SimpleNamespace(IDCClient=lambda: client))
    monkeypatch.setattr(download, "cohort_series", lambda: uids)
    return client


def test_the_size_comes_first_and_nothing_is_fetched_unasked(client, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "xcaps_keras"):
        assert download_lidc(tmp_path / "lidc") is None
    assert "638 of LIDC-IDRI's scans, 63.8 GB" in caplog.text
    assert not (tmp_path / "lidc").exists()


def test_the_first_scans_are_fetched(client, uids, tmp_path):
    assert download_lidc(tmp_path, first=3, confirm=True) == tmp_path
    assert {file.parent.name for file in tmp_path.rglob("*.dcm")} == set(uids[:3])


def test_a_repeat_asks_only_for_the_scans_that_are_not_whole(client, uids, tmp_path, caplog):
    download_lidc(folder := tmp_path / "my scans", first=3, confirm=True)
    next(folder.glob(f"*/{uids[1]}/*.dcm")).write_bytes(b"")
    with caplog.at_level(logging.INFO, "xcaps_keras"):
        download_lidc(folder, first=4, confirm=True)
    assert client.asked == [uids[1], uids[3]]
    assert "2 of LIDC-IDRI's scans, 0.2 GB" in caplog.text and f"'{folder}'" in caplog.text
    client.asked = None
    assert download_lidc(folder, first=4, confirm=True) == folder and client.asked is None


def test_a_download_that_ends_early_is_an_error(client, tmp_path):
    client.delivers = 1
    with pytest.raises(InputError, match="2 of 3 scans didn't reach"):
        download_lidc(tmp_path, first=3, confirm=True)


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_scan_that_lacks_files_is_an_error(client, uids, tmp_path, is_listed):
    client.files = 2
    if not is_listed:
        del client.index["instanceCount"]
    with pytest.raises(
        InputError, match=f"has 2 of its {3 if is_listed else slice_counts()[uids[0]]} files"
    ):
        download_lidc(tmp_path, first=1, confirm=True)


def test_what_the_client_raises_is_one_message(client, tmp_path):
    def fail(**options):
        raise RuntimeError("Not enough free space on disk.")

    client.download_dicom_series = fail
    with pytest.raises(InputError, match=r"stopped: Not enough free space on disk\. Check"):
        download_lidc(tmp_path, first=1, confirm=True)


def test_without_the_extra_the_message_names_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "idc_index", None)
    with pytest.raises(InputError, match="pip install idc-index"):
        download_lidc(tmp_path)
