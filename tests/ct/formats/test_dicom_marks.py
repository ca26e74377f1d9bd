"""Segmentations and structure sets as other programs write them."""

import copy
import os
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.sr.codedict import codes

from tests import ct_files
from tests.nodule_marks import label_image
from xcaps_keras import InputError
from xcaps_keras.ct.formats.dicom_source import new_series, read_source
from xcaps_keras.ct.formats.lesions import meaning_of
from xcaps_keras.ct.formats.placing import points_of, voxels_of
from xcaps_keras.ct.formats.reading import read_marks
from xcaps_keras.ct.formats.scan_masks import body_near
from xcaps_keras.ct.measures import measure
from xcaps_keras.ct.scans import read_scan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SPACING = (1.9, 1.5, 2.5)  # 43 x 54 pixels, so that frames of bits begin within a byte
A, B = (8.0, -12.0, 5.0), (-16.0, 12.0, -20.0)
NODULE = (codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.Nodule)
LUNG = (codes.SCT.AnatomicalStructure, codes.SCT.Lung)


def scan_in(folder, spacing=SPACING):
    for file in ct_files.write_dicom(ct_files.phantom([], spacing), folder):
        ct_files.edit_dicom(file, StudyInstanceUID="1.2.3", FrameOfReferenceUID="1.2.4")
    return read_scan(folder)


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return scan_in(tmp_path_factory.mktemp("ct"))


@pytest.fixture(scope="module")
def other_series(tmp_path_factory):
    return scan_in(tmp_path_factory.mktemp("ct"))


def ball(centre=A, radius=9, spacing=SPACING):
    return sitk.GetArrayFromImage(label_image([(centre, radius, 1)], spacing))


def seg_of(scan, masks, kind="BINARY", types=None):
    described = [
        hd.seg.SegmentDescription(n, name, *(types or {}).get(name, NODULE), "MANUAL")
        for n, name in enumerate(masks, start=1)
    ]
    pixels = np.stack(list(masks.values()), axis=-1)
    return hd.seg.Segmentation(
        read_source(scan).headers, pixels, kind, described, **new_series("", 1)
    )


@pytest.fixture
def read(scan, tmp_path):
    def read(*datasets):
        for number, dataset in enumerate(datasets):
            dataset.save_as(tmp_path / f"{number}.dcm", enforce_file_format=True)
        return read_marks(tmp_path if len(datasets) > 1 else tmp_path / "0.dcm", scan)

    return read


def assert_is(mark, mask):
    np.testing.assert_array_equal(voxels_of(mark.body), np.argwhere(mask))


@pytest.mark.parametrize("slice_mm", [1.0, 1.25, 4.0, 5.0, 7.5])
@pytest.mark.parametrize(
    "lacking", [[], ["SpacingBetweenSlices"], ["SpacingBetweenSlices", "SliceThickness"]]
)
def test_frames_of_any_thickness_give_what_the_same_label_image_does(
    scan, read, tmp_path, slice_mm, lacking
):
    spacing = (*SPACING[:2], slice_mm)
    seg = seg_of(scan_in(tmp_path / "thick", spacing), {"a": ball(spacing=spacing)})
    for keyword in lacking:
        del seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0][keyword]
    labels = ct_files.save(label_image([(A, 9, 1)], spacing), tmp_path / "labels.nii")
    [mark], [expected] = read(seg).marks, read_marks(labels, scan).marks
    np.testing.assert_array_equal(voxels_of(mark.body), voxels_of(expected.body))
    assert measure(mark.body, scan).values["volume_mm3"] == pytest.approx(3054, rel=0.15)


def test_one_frame_of_overlapping_slices_is_one_slice(scan, read):
    seg = seg_of(scan, {"a": (flat := ball(radius=2))})
    measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.SpacingBetweenSlices, measures.SliceThickness = None, 5
    assert_is(read(seg).marks[0], flat)


@pytest.fixture(scope="module")
def kinds(scan):
    masks = {"a": ball(), "b": ball(B, 6)}
    return {kind: seg_of(scan, masks, kind) for kind in ("BINARY", "FRACTIONAL", "LABELMAP")}


@pytest.mark.parametrize(
    ("kind", "tags", "cause"),
    [
        ("BINARY", {"Rows": 50}, "PixelData has"),
        ("BINARY", {"Columns": 44}, "PixelData has"),
        ("BINARY", {"NumberOfFrames": 3}, "NumberOfFrames"),
        ("BINARY", {"SegmentationType": "FRACTIONAL"}, "SegmentationType"),
        ("BINARY", {"SegmentationType": "HEIGHTMAP"}, "SegmentationType"),
        ("FRACTIONAL", {"BitsAllocated": 1, "SegmentationType": "BINARY"}, "PixelData has"),
        ("FRACTIONAL", {"MaximumFractionalValue": None}, "MaximumFractionalValue"),
        ("FRACTIONAL", {"MaximumFractionalValue": 1}, "MaximumFractionalValue is 1"),
        ("FRACTIONAL", {"MaximumFractionalValue": 1000}, "MaximumFractionalValue is 1000"),
        ("FRACTIONAL", {"SegmentationType": "LABELMAP"}, "SegmentSequence"),
        ("LABELMAP", {"SegmentationType": "BINARY"}, "ReferencedSegmentNumber"),
    ],
)
def test_tags_that_contradict_the_pixels_are_named(read, kinds, kind, tags, cause):
    seg = copy.deepcopy(kinds[kind])
    seg.update(tags)
    with pytest.raises(InputError, match=cause):
        read(seg)


@pytest.mark.parametrize(
    ("kind", "tags"),
    [("BINARY", {"MaximumFractionalValue": 255}), ("FRACTIONAL", {"SegmentationType": "BINARY"})],
)
def test_a_harmless_tag_changes_nothing(read, kinds, kind, tags):
    seg = copy.deepcopy(kinds[kind])
    seg.update(tags)
    first, second = read(seg).marks
    assert_is(first, ball())
    assert_is(second, ball(B, 6))


def test_only_the_scans_own_series_counts_and_another_alone_is_warned_of(scan, other_series, read):
    other = seg_of(other_series, {"a": (moved := ball(np.add(A, 4)))})
    [mark] = read(other).marks
    assert_is(mark, moved)
    assert "other images of the same examination" in mark.notes[0]
    found = read(other, seg_of(scan, {"a": ball()}))
    assert_is(found.marks[0], ball())
    assert found.marks[0].notes == () and "another series" in found.notes[0]
    third = copy.deepcopy(other)
    third.ReferencedSeriesSequence[0].SeriesInstanceUID = "1.2.5"
    with pytest.raises(InputError, match="2 series"):
        read(other, third)


def test_organs_and_empty_segments_are_named_and_joined_to_nothing(scan, read, tmp_path):
    specks = np.zeros_like(ball())
    specks[::2, ::2, ::2] = 1  # more parts than there may be nodules
    masks = {"a": ball(), "b": ball(radius=20), "c": specks, "d": 0 * specks}
    found = read(seg_of(scan, masks, types={"b": LUNG, "c": LUNG}))
    [mark] = found.marks
    assert_is(mark, ball())
    assert "left out: b, c." in found.notes[0] and "empty are left out: d" in found.notes[1]
    assert body_near(tmp_path / "0.dcm", scan, np.array(A)).inside.sum() == ball().sum()


@pytest.mark.parametrize(
    ("name", "code", "meaning"),
    [
        *((name, "ORGAN", "lesion") for name in ("Tumor_c40", "GTV-1", "GTVp", "LungNodule2")),
        *((name, "GTV", "other") for name in ("PTV_tumour", "GTV_LN", "GTVn", "ITV")),
        *((name, "", "other") for name in ("Carina_c40", "SpinalCord", "rib_left_4")),
        ("ROI 7", "ORGAN", "other"),
        ("near the aorta", "GTV", "lesion"),
        *((name, "", None) for name in ("ROI 7", "RUL", "Segment_1", "")),
    ],
)
def test_names_and_codes_tell_lesions_from_the_rest(name, code, meaning):
    assert meaning_of(name, code) == meaning


def item(**values):
    dataset = pydicom.Dataset()
    dataset.update(values)
    return dataset


def square(half, z, centre=A):
    corners = [(-half, -half), (half, -half), (half, half), (-half, half)]
    return np.array([(centre[0] + x, centre[1] + y, z) for x, y in corners])


def structures(rois, space="1.2.4"):
    """`rois` maps names to contours. One point alone is a POINT."""

    def contour(points):
        kind = "POINT" if len(points) == 1 else "CLOSED_PLANAR"
        data = np.round(points, 3).ravel().tolist()
        return item(ContourGeometricType=kind, NumberOfContourPoints=len(points), ContourData=data)

    dataset = item(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        SOPInstanceUID="1.2.9",
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=space)],
        StructureSetROISequence=[item(ROINumber=n, ROIName=name) for n, name in enumerate(rois)],
        ROIContourSequence=[
            item(ReferencedROINumber=n, ContourSequence=list(map(contour, contours)))
            for n, contours in enumerate(rois.values())
        ][::-1],
    )
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return dataset


def in_box(scan, half, low, high):
    shape = (len(scan.origins), *scan.shape)
    x, y, z = points_of(np.argwhere(np.ones(shape)), scan).T
    is_within = (abs(x - A[0]) < half) & (abs(y - A[1]) < half) & (z >= low) & (z <= high)
    return is_within.reshape(shape)


@pytest.mark.parametrize(("heights", "low"), [((0, 2.5, 5, 7.5), 0), ((7.5, 2.5), 0), ((7.5,), 7)])
def test_contours_are_filled_and_an_inner_one_cuts_a_hole(scan, read, heights, low):
    rings = [square(half, z) for z in heights for half in (9.1, 3.1)]
    [mark] = read(structures({"GTV": rings})).marks
    assert_is(mark, in_box(scan, 9.1, low, 7.5) & ~in_box(scan, 3.1, low, 7.5))


def test_contours_on_coronal_planes(scan, read):
    rows = [y for y in np.arange(-40, 40, SPACING[1]) if abs(y - A[1]) < 6.1]
    rings = [square(6.1, y, (A[0], 0))[:, [0, 2, 1]] for y in rows]
    assert_is(read(structures({"GTV": rings})).marks[0], in_box(scan, 6.1, -6.1, 6.1))


def test_a_plans_other_structures_are_left_out(scan, read):
    def box(half, centre=A):
        return [square(half, z, centre) for z in (0, 2.5)]

    tilted = square(5, 0, B) + np.outer([0, 0, 3, 3], [0, 0, 1])
    rois = {"GTV-1": box(5.1), "PTV": box(9), "opt": box(12), "ROI 4": box(4, B), "GTV-2": []}
    rois |= {"spot": [[B]], "iso": [[A]], "outline": box(90), "tilted": [tilted]}
    found = read(structures(rois))
    assert [mark.name for mark in found.marks] == ["GTV-1", "ROI 4", "spot", "tilted"]
    assert_is(found.marks[0], in_box(scan, 5.1, 0, 2.5))
    assert tuple(found.marks[2].point) == B and "slices" in found.marks[3].fault
    assert "PTV, iso, outline, opt." in found.notes[0] and "GTV-2" in found.notes[1]


def test_readers_of_one_lesion_vote(scan, read):
    rois = {f"GTV-{n}": [square(half, 0)] for n, half in enumerate((3.1, 6.1, 9.1))}
    [mark] = read(structures(rois)).marks
    assert_is(mark, in_box(scan, 6.1, 0, 0))


def test_a_structure_set_of_another_scan_or_with_lost_points_is_refused(read):
    with pytest.raises(InputError, match="another scan"):
        read(structures({"GTV": [square(5, 0)]}, space="9.9"))
    damaged = structures({"GTV": [square(5, 0)]})
    damaged.ROIContourSequence[0].ContourSequence[0].NumberOfContourPoints = 5
    with pytest.raises(InputError, match=r"RT structure set.*NumberOfContourPoints"):
        read(damaged)


def test_a_real_structure_set_gives_its_tumour_alone():
    folder = Path(os.environ.get("XCAPS_MORE_DATA", "none"), "cancer-scans", "4D-Lung-113")
    if not folder.is_dir():
        pytest.skip("no whole scans: set XCAPS_MORE_DATA")
    found = read_marks(folder, scan := read_scan(folder))
    [tumour] = found.marks
    assert tumour.name == "Tumor_c40" and tumour.notes == ()
    assert "Carina_c40, Vertebra_c40" in found.notes[0]
    [file] = folder.glob("RTSTRUCT*")
    area = 0
    for contour in pydicom.dcmread(file).ROIContourSequence[0].ContourSequence:
        x, y, _ = np.reshape(np.array(contour.ContourData, float), (-1, 3)).T
        area += abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    assert measure(tumour.body, scan).values["volume_mm3"] == pytest.approx(3 * area, rel=0.01)
