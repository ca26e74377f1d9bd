import numpy as np
import pytest

from xcaps_keras.ct.scans import read_scan
from xcaps_keras.finder.froc import read_references
from xcaps_keras.finder.train.chests import Chest
from xcaps_keras.finder.train.hosts import Host


@pytest.fixture(scope="module")
def host(real_data):
    scan = read_scan(real_data / "lidc-dicom")
    return Host.of(scan, read_references(real_data / "luna-reference")[scan.series.uid])


@pytest.mark.parametrize("change", [{"swelling": 0.5}, {"rise_mm": 50}])
def test_organs_take_the_place_of_lung_and_the_ribs_stay(host, change):
    heart = Chest.drawn(host, np.random.default_rng(0)).heart
    still, moved = Chest(host, heart), Chest(host, heart, **change)
    before, after = (np.mean(each.at(host.in_lungs)[0] > -200) for each in (still, moved))
    assert after > before + 0.1
    bones = host.coarse.places(np.argwhere(host.coarse.values > 300))
    ribs = bones[host.beyond_cavity.at(bones) > 5]
    assert len(ribs) > 1000
    np.testing.assert_allclose(moved.at(ribs)[0], still.at(ribs)[0], atol=0.01)


def test_a_moved_place_shows_what_it_showed(host):
    random = np.random.default_rng(0)
    for _ in range(20):
        chest, place = Chest.drawn(host, random), random.choice(host.on_vessels)
        [moved] = chest.moved(place[None])
        if host.beyond_cavity.at(moved[None]) == 0:  # else it has slid out of sight
            assert np.linalg.norm(chest.at(moved[None])[1] - place) < 3
