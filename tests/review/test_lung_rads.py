"""The category's table at each of its edges, and the type of drawn and of real nodules."""

from dataclasses import replace

import numpy as np
import pytest

from tests.ct_files import NODULES, phantom
from xcaps_keras.ct.formats.placing import body_of
from xcaps_keras.ct.nodule import mean_diameter
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.review.composition import Composition, composition_of, side_of
from xcaps_keras.review.lung_rads import category_of

MIDDLE = (0, 0, 0)


@pytest.mark.parametrize(
    "kind, sizes, expected",
    [
        ("solid", [(mm, mm) for mm in (5.9, 6, 7.9, 8, 14.9, 15)], "2 3 3 4A 4A 4B"),
        ("part-solid", [(5.9, 5), (6, 2), (20, 5.9), (20, 6), (9, 7.9), (9, 8)], "2 3 3 4A 4A 4B"),
        ("non-solid", [(5, 0), (29.9, 0), (30, 0)], "2 2 3"),
    ],
)
def test_the_table_at_its_edges(kind, sizes, expected):
    names = [category_of(Composition(kind, solid, "none"), whole).name for whole, solid in sizes]
    assert names == expected.split()


def test_the_axes_are_rounded_before_their_mean_is():
    assert [mean_diameter(*axes) for axes in [(6, 5.9), (6.04, 5.86), (6.04, 5.84)]] == [6, 6, 5.9]


def test_a_category_gives_its_rule_and_what_could_change_it():
    def cautions(kind, whole, solid, calcium="none"):
        return " ".join(category_of(Composition(kind, solid, calcium), whole).cautions)

    assert category_of(Composition("solid", 9.1, "none"), 9.1).rule == "solid, 9.1 mm: 4A"
    assert "millimetre" not in cautions("solid", 9.1, 9.1) and "pleura" in cautions("solid", 9, 9)
    assert "millimetre of category 3." in cautions("solid", 8.9, 8.9)
    assert "millimetre of category 4A." in cautions("part-solid", 12, 5.2)
    assert cautions("solid", 4, 4) == "" and "4X" in cautions("solid", 20, 20)
    assert cautions("non-solid", 16, 0) == "If you read it as solid, it is 4B."
    assert "popcorn" in cautions("solid", 12, 12, "some")
    assert "popcorn" not in cautions("solid", 59, 59, "some")
    names = [category_of(Composition("solid", 12, c), 12).name for c in ("some", "throughout")]
    assert names == ["4A", "1"]


@pytest.mark.parametrize(
    "balls, kind, solid_mm, calcium",
    [
        ([(8, 30)], "solid", 16, "none"),
        ([(8, -600)], "non-solid", 0, "none"),
        ([(8, -600), (0.5, 30)], "non-solid", 0, "none"),  # a vessel crosses it
        ([(8, -600), (3.5, 0)], "part-solid", 7, "none"),
        ([(8, 30), (5, -1000)], "solid", 16, "none"),  # a cavity is no ground glass
        ([(8, 30), (3, 900)], "solid", 16, "some"),
        ([(8, 30), (1, 900)], "solid", 16, "none"),  # a speck
        ([(8, 900)], "solid", 16, "throughout"),
    ],
)
def test_drawn_nodules_get_their_type(balls, kind, solid_mm, calcium):
    spacing = (0.8, 0.8, 2)
    scan = read_scan(phantom([(MIDDLE, *ball) for ball in balls], spacing))
    outline = read_scan(phantom([(MIDDLE, 8, 0)], spacing))
    body = body_of(np.argwhere([outline.read_slice(at) == 0 for at in range(40)]))
    found = composition_of(body, scan, 16)
    assert (found.nodule_type, found.calcium) == (kind, calcium)
    assert found.solid_diameter_mm == pytest.approx(solid_mm, abs=0.8)


def test_the_side_is_the_patients_wherever_the_origin_lies(real_data):
    scan = read_scan(real_data / "lidc-dicom")
    voxels = [scan.voxel_at(point) for point in NODULES.values()]
    for each in (scan, replace(scan, origins=scan.origins + np.array([300, 0, 0]))):
        assert [side_of(voxel, each) for voxel in voxels] == ["left", "left", "left", "right"]
    assert side_of(voxels[0], replace(scan, is_oriented=False)) is None
    crop = read_scan(phantom([(MIDDLE, 8, 0)]))
    assert side_of(crop.voxel_at(MIDDLE), crop) is None
