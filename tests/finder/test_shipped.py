"""The shipped finder on real scans."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from benchmarks import finder_outlines, finder_search
from tests.ct_files import NODULES, phantom
from xcaps_keras.ct.measures import measure
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.finder import blocks, froc, networks
from xcaps_keras.finder.finder import Finder
from xcaps_keras.finder.lungs import find_lungs
from xcaps_keras.finder.train import trials
from xcaps_keras.finder.train.hosts import Host
from xcaps_keras.finder.train.lesions import Lesion
from xcaps_keras.finder.train.samples import Material
from xcaps_keras.finder.views import MASSES


def in_memory(path):
    scan = read_scan(path)
    return replace(scan, read_slice=cache(scan.read_slice))


@pytest.fixture(scope="module")
def finder():
    return Finder.load()


@pytest.fixture(scope="module")
def scan(real_data):
    """The shipped finder has not trained on it, though it helped to set the thresholds."""
    return in_memory(real_data / "lidc-dicom")


@pytest.fixture(scope="module")
def reference(real_data, scan):
    return froc.read_references(real_data / "luna-reference")[scan.series.uid]


@pytest.fixture(scope="module")
def material(real_data, scan, reference):
    readings = read_nodule_table(real_data / "lidc-volumes").readings
    own = readings[readings["patient"] == "LIDC-IDRI-0003"].groupby("nodule")
    return Material([Lesion.read(rows) for _, rows in own], [Host.of(scan, reference)])


def part_of(scan, slices):
    kept = range(len(scan.origins))[slices]
    return replace(
        scan, read_slice=lambda at: scan.read_slice(kept[at]), origins=scan.origins[slices]
    )


def coverage_of(scan):
    low, high = blocks.bounds_of(scan)
    return find_lungs(blocks.resample(scan, low, high, 3.0), (low[0], high[0])).coverage


def test_a_search_finds_every_nodule_with_few_false_marks(finder, scan, reference):
    figures = finder_search.real_marks(finder, scan, reference)
    assert [score > 0.9 for score in figures["scores of the nodules"]] == [True] * 3
    # The threshold allows 1.5 a scan over this and a clean scan, which has none.
    assert figures["false marks"] <= 3


@pytest.mark.parametrize("nodule", NODULES)  # the first is faint ground glass
def test_any_click_on_a_nodule_is_accepted_and_outlines_that_nodule(finder, scan, nodule):
    shifts = [(0, 0, 0), (3, 0, 0), (0, -3, 0), (0, 2, 2.5), (-2, 0, -2.5)]
    verdicts = [finder.examine(scan, np.add(NODULES[nodule], at)) for at in shifts]
    assert [each.doubt for each in verdicts] == [None] * len(shifts)
    assert all(each.body.distance_to(np.array(NODULES[nodule]), scan) < 2 for each in verdicts)


@pytest.mark.parametrize("organ", finder_search.ORGANS)
def test_a_click_on_an_organ_is_warned_of_and_outlines_no_organ(finder, scan, organ):
    verdict = finder.examine(scan, np.array(finder_search.ORGANS[organ], float))
    assert verdict.doubt and verdict.p_nodule < 0.5
    assert verdict.body is None or measure(verdict.body, scan).values["long_axis_mm"] < 30


def test_round_vessels_are_warned_of(finder, scan, reference):
    marks = [*reference.nodules, *reference.excluded]
    assert finder_search.vessels_warned(finder, scan, marks) >= 0.85


def test_round_vessels_in_a_scan_without_nodules_are_warned_of(finder, real_data):
    clear = read_scan(real_data / "lidc-clear/LIDC-IDRI-0028.nii.gz")
    assert finder_search.vessels_warned(finder, clear) >= 0.85


@pytest.mark.parametrize("medial", [False, True], ids=["chest wall", "mediastinum"])
def test_pasted_masses_are_accepted(finder, scan, material, medial):
    [host], random = material.hosts, np.random.default_rng(0)
    places = finder_search.by_walls(host, medial)
    groups = list(trials.scattered(trials.masses(material, 2, random), host, random, places))
    assert sum(map(len, groups)) == 2
    for group in groups:
        pasted = trials.with_pastes(scan, host, group)
        for paste in group:
            verdict = finder.examine(pasted, blocks.point_at(paste.centre, scan))
            assert verdict.doubt is None
            true = finder_search.body_of(paste, scan, host)  # less what lies in the wall
            widths = [measure(each, scan).values["long_axis_mm"] for each in (verdict.body, true)]
            assert widths[0] > 0.6 * widths[1]


def test_a_pasted_nodule_is_as_dense_as_it_was_on_each_slice(scan, material):
    [host], random = material.hosts, np.random.default_rng(0)
    lesion = min(material.lesions, key=lambda each: each.width_mm)
    [[paste]] = trials.scattered(trials.real_nodules([lesion]), host, random)
    pasted = trials.with_pastes(scan, host, [paste])
    at, row, column = pasted.voxel_at(blocks.point_at(paste.centre, scan))
    own, *pixel = lesion.middle.round().astype(int)
    for step in (-1, 0, 1):
        original = lesion.image[own + step][tuple(pixel)]
        assert pasted.read_slice(at + step)[row, column] == pytest.approx(original, abs=150)


def test_a_paste_goes_to_the_scan_with_the_likest_slices_and_equal_scans_share(material):
    [host] = material.hosts
    thin = replace(host, heights=host.heights / 2)
    hands = trials.dealt_out(trials.real_nodules(material.lesions * 2), [thin, host, host])
    assert list(map(len, hands)) == [0, len(material.lesions), len(material.lesions)]


def test_pasted_faint_ground_glass_is_accepted(finder, scan, material):
    [host], random = material.hosts, np.random.default_rng(0)
    [group] = trials.scattered(trials.faint_patches(material, 4, random), host, random)
    pasted = trials.with_pastes(scan, host, group)
    points = [blocks.point_at(paste.centre, scan) for paste in group]
    assert [finder.examine(pasted, point).doubt for point in points] == [None] * 4
    assert all(finder.examine(scan, point).doubt for point in points)


def test_volumes_repeat_when_the_patient_moves_a_little(finder, scan, reference):
    random = np.random.default_rng(0)
    changes = [
        change
        for mark in reference.nodules
        for change in finder_outlines.volume_changes(finder, scan, mark[:3], 12, random)
    ]
    assert len(changes) == 36 and np.median(changes) <= 0.05 and max(changes) < 0.25


def test_a_scan_with_part_of_the_lungs_or_none_is_known(finder, scan):
    assert coverage_of(scan) == "whole"
    assert (
        coverage_of(part_of(scan, np.s_[60:])) == coverage_of(part_of(scan, np.s_[:90])) == "part"
    )
    right_half = replace(scan, read_slice=lambda at: scan.read_slice(at)[:, :330], shape=(512, 330))
    assert coverage_of(right_half) == "part"
    for without in (part_of(scan, np.s_[:8]), read_scan(phantom([((0, 0, 0), 38, 40)]))):
        search = finder.search(without)
        assert (search.lungs, search.candidates) == ("none", [])


@pytest.mark.parametrize(
    "name, point, long_axis_mm",
    [("R01-001", (-96, -144, -65), 14), ("4D-Lung-113", (60, 142, -945), 83)],
)
def test_a_proven_cancer_is_found_and_accepted(finder, name, point, long_axis_mm):
    folder = Path(os.environ.get("XCAPS_MORE_DATA", "none"), "cancer-scans", name)
    if not folder.is_dir():
        pytest.skip("no scans of proven cancers: set XCAPS_MORE_DATA")
    scan = in_memory(folder)
    verdict = finder.examine(scan, np.array(point, float))
    assert verdict.doubt is None
    measured = measure(verdict.body, scan).values["long_axis_mm"]
    assert measured == pytest.approx(long_axis_mm, rel=0.2)
    found = [each for each in finder.search(scan).candidates if each.score >= finder.threshold]
    assert any(verdict.body.distance_to(each.point, scan) < 3 for each in found)
    masses = [each for each in found if each.sighting.scale is MASSES]  # the liver is none
    assert all(verdict.body.distance_to(each.point, scan) < 3 for each in masses)


@pytest.mark.parametrize("name", networks.SHAPES)
def test_each_fast_copy_answers_as_its_keras_file_does(name, caplog):
    shape = [side or 40 for side in networks.SHAPES[name]]
    batch = np.random.default_rng(0).random((2, *shape), np.float32)
    lite = networks.load_network(networks.SHIPPED_FINDER, name)
    assert not caplog.records  # a copy that is out of date is passed over with a warning
    keras = networks.load_network(networks.SHIPPED_FINDER, name, lite=False)
    np.testing.assert_allclose(lite(batch), keras(batch), 1e-3, 1e-3)
