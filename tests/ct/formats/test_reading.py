import json
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from tests import ct_files
from tests.ct_files import NODULES, phantom, save
from tests.nodule_marks import FCSV, RAS, detections, fcsv, label_image, markups, table
from xcaps_keras import InputError
from xcaps_keras.ct.formats.reading import read_marks
from xcaps_keras.ct.formats.scan_masks import body_near
from xcaps_keras.ct.scans import read_scan

A, B = (8.0, -12.0, 5.0), (-16.0, 12.0, -10.0)
POINTS = {"upper, left": A, "é": B}
UID = "1.2.3.4.5"


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return read_scan(save(phantom([]), tmp_path_factory.mktemp("scans") / f"{UID}.nii"))


@pytest.fixture
def read(scan, tmp_path):
    """Under a name that tells nothing."""

    def read(content):
        file = tmp_path / "nodules"
        if isinstance(content, sitk.Image):
            sitk.WriteImage(content, tmp_path / "nodules.nrrd")
            return read_marks(tmp_path / "nodules.nrrd", scan)
        file.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return read_marks(file, scan)

    return read


def volume(mark):
    return mark.body.inside.sum() * 0.8 * 0.8 * 1.5


def ball(radius):
    return pytest.approx(4 / 3 * np.pi * radius**3, rel=0.15)


@pytest.mark.parametrize(
    "text",
    [
        markups(POINTS),
        "\ufeff" + markups(POINTS, "RAS"),
        *(fcsv(POINTS, system) for system in ("LPS", "RAS", "0", "1")),
        fcsv(POINTS).replace("\n", ",,\r\n\r\n"),
        fcsv(POINTS).replace(",", ";").replace("upper;", "upper,").replace(".0", ",0"),
        '# Fiducial List file\n# columns = label,x,y,z,sel,vis\n"upper, left",-8,12,5,1,1\n'
        "é,16,-12,-10,1,1",
        table(POINTS),
        "My nodules\n\n" + table(POINTS, " Name , X , Y , Z"),
        table(POINTS, "label,r,a,s", flip=RAS),
        table(POINTS, "label,l,p,s"),
        table(POINTS, "name,x (mm),y (mm),z (mm)"),
        table(POINTS, "name,Center X [cm],Center Y [cm],Center Z [cm]", flip=0.1),
        table(POINTS, "x_px,y_px,z_px,name,x_mm,y_mm,z_mm", "1,2,3,"),
        table(POINTS, "name,x_ras,y_ras,z_ras", flip=RAS),
        table(POINTS, 'name,"X (RAS, mm)","Y (RAS, mm)","Z (RAS, mm)"', flip=RAS),
        table(POINTS, "name,R (mm),A (mm),S (mm)", flip=RAS),
        table(POINTS, "coordinate_system,name,x,y,z", "RAS,", RAS),
        table(POINTS, "anything,name,x,y,z", "ras,", RAS),
        table(POINTS, "space,name,x,y,z", "LPS,"),
        "# Positions in RAS\n" + table(POINTS, flip=RAS),
        "KRAS contrast study\n" + table(POINTS),
        table(POINTS, "MRN,name,x,y,z", "007,"),
        table(POINTS, "Patient ID,name,x,y,z", f"{UID},") + "other,a,1,2,3\n",
        table(POINTS, "seriesuid,nodule,coordX,coordY,coordZ", f"{UID},") + "9.9,other,1,2,3\n",
    ],
)
def test_each_text_format_gives_the_same_named_points(read, text):
    found = read(text)
    assert {mark.name: tuple(mark.point.round(9)) for mark in found.marks} == POINTS
    assert found.notes == []


def test_detections_are_chosen_by_the_scans_name_or_else_its_folder(read, scan):
    own, other = detections(POINTS, f"/data/{UID}/{UID}.nii.gz"), detections({"": (1, 2, 3)})
    for content in ([other, own], {"validation": [own]}, [detections(POINTS, "")]):
        marks = read(content).marks
        assert [(tuple(m.point), m.detector_score) for m in marks] == [(A, 0.9), (B, 0.9)]


@pytest.mark.parametrize(
    ("source", "named", "is_its_own"),
    [
        ("0001/ct.nii", "C:\\scans\\0001\\ct.nii.gz", True),
        ("0001/ct.nii", "ct", True),
        ("0001/ct.nii", "0001", True),
        ("here/scan-1.nii", "/cluster/run2/scan-1.mhd", True),
        ("0001/ct.nii", "0002/ct.nii", False),
        ("scan-001.nii", "scan-002", False),
        ("1.2.3.4.5.mhd", "9.8.7.6.5", False),
    ],
)
def test_positions_of_another_scan_are_refused(scan, tmp_path, source, named, is_its_own):
    scan, file = replace(scan, source=Path("/", source)), tmp_path / "points"
    tables = [table(POINTS, f"{key},name,x,y,z", f"{named},") for key in ("seriesuid", "Image")]
    for text in (*tables, json.dumps([detections(POINTS, named)])):
        file.write_text(text, "utf-8")
        if is_its_own:
            assert len(read_marks(file, scan).marks) == 2
        else:
            with pytest.raises(InputError, match=f"another scan, {named}"):
                read_marks(file, scan)


def test_slicers_shapes_give_their_middle_and_unplaced_points_are_named(read):
    ends = [{"label": "L-1", "position": [0, 0, 0]}, {"label": "L-2", "position": [2000, 0, 0]}]
    unplaced = {"label": "later", "position": [0, 0, 0], "positionStatus": "undefined"}
    shapes = [
        {"type": "ROI", "name": "box", "coordinateSystem": "RAS", "center": [1, 2, 3]},
        {"type": "Line", "coordinateUnits": ["um", "UCUM", "micrometer"], "controlPoints": ends},
        {"type": "Angle", "controlPoints": ends},
        {"type": "Fiducial", "controlPoints": [unplaced]},
        {"type": "ROI", "name": "new box", "center": [0, 0, 0], "size": [0, 0, 0]},
    ]
    found = read({"markups": shapes})
    box, line, angle = found.marks
    assert (box.name, *box.point, line.name, *line.point) == ("box", -1, -2, 3, "L", 1, 0, 0)
    assert "Angle" in angle.fault and "later, new box" in found.notes[0]
    exported = read("label,l,p,s,defined\nhere,1,2,3,1\nlater,0,0,0,0\n")
    assert [mark.name for mark in exported.marks] == ["here"] and "later" in exported.notes[0]
    assert len(read(fcsv(POINTS).replace(",2,0\n", ",0,0\n", 1)).marks) == 1


def test_a_name_is_one_line_of_text(read):
    assert read(markups({"a\x1b[2J\n\ud800b": A})).marks[0].name == "a [2J b"


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "no nodules in a form"),
        ("a,b\n1,2\n", "no nodules in a form"),
        ("x,y,z\n1,,3\n", "line 2: y is blank"),
        ("x,y,z\n" + "1,2,3\n" * 501, "more than 500"),
        ("seriesuid,x,y,z\na,1,2,3\nb,1,2,3\n", "positions in 2 scans"),
        ("patient,x,y,z\na,1,2,3\nb,1,2,3\n", "2 scans, by its `patient`"),
        ("Case ID,x,y,z\na,1,2,3\nb,1,2,3\n", "2 scans, by its `case id`"),
        ("x (voxel),y (voxel),z (voxel)\n1,2,3\n", "counts voxels"),
        ("space,x,y,z\nIJK,1,2,3\n", "neither LPS nor RAS"),
        ("space,r,a,s\nLPS,1,2,3\n", "both RAS and LPS"),
        (markups(POINTS)[:-9], "can't be read as"),
        ("[" * 100_000, "can't be read as"),
        (markups(POINTS, "IJK"), "coordinate system IJK"),
        (markups({"a": (1, 2)}), "not three numbers"),
        (markups({}), "marks no nodule"),
        (FCSV.format("LPS") + "1,2,x,4\n", "line 4"),
        (fcsv(POINTS).replace("# CoordinateSystem = LPS\n", ""), "doesn't state"),
        ([detections({}, UID)], "marks no nodule"),
        ([{"box": [[1, 2, 3, 4]]}], "three sides"),
        ({"my": "notes"}, "neither"),
        (phantom([], (4, 4, 4)), "not a label image"),
        (sitk.Image(4, 4, 4, sitk.sitkFloat32) + 1.5, "holds the value 1.5"),
        (sitk.Image(4, 4, 4, sitk.sitkUInt8) + 1, "blank header"),
        (sitk.Image(4, 4, 4, sitk.sitkUInt8), "marks no nodule"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else type(value).__name__,
)
def test_a_bad_file_names_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@given(
    spacing=st.tuples(st.floats(0.9, 1.6), st.floats(0.9, 1.6), st.floats(0.9, 2.0)),
    orientation=st.sampled_from(ct_files.ORIENTATIONS),
    suffix=st.sampled_from([".nii", ".nrrd", ".mha"]),
    values=st.sampled_from([(3, 7), (255, 255)]),
)
def test_labels_on_any_grid_are_placed_by_their_header(
    scan, tmp_path_factory, spacing, orientation, suffix, values
):
    image = label_image([(A, 8, values[0]), (B, 6, values[1])], spacing, origin=-33.3)
    file = save(image, tmp_path_factory.mktemp("labels") / f"m{suffix}", orientation)
    large, small = sorted(read_marks(file, scan).marks, key=volume, reverse=True)
    np.testing.assert_allclose([large.point, small.point], [A, B], atol=2.6)
    assert (volume(large), volume(small)) == (ball(8), ball(6))
    assert {large.label, small.label} == ({3, 7} if values[0] == 3 else {1, 2})


def test_an_oblique_mask_is_placed_by_its_header(read):
    image = label_image([((0, 0, 0), 8, 1)], (1, 1, 1))
    turn = sitk.Euler3DTransform((0, 0, 0), 0.4, -0.3, 0.7, A)
    image.SetDirection(turn.GetMatrix())
    image.SetOrigin(turn.TransformPoint(image.GetOrigin()))
    [mark] = read(image).marks
    np.testing.assert_allclose(mark.point, A, atol=1.6)
    assert volume(mark) == ball(8)


def test_a_mask_between_two_slices_is_kept(read):
    image = sitk.Image(5, 5, 1, sitk.sitkUInt8) + 1
    image.SetOrigin((0, 0, 5.6))
    image.SetSpacing((0.8, 0.8, 0.3))
    [mark] = read(image).marks
    assert mark.body.inside.shape == (1, 5, 5) and mark.point[2] == 5


def test_far_parts_are_nodules_and_organs_and_labels_outside_the_scan_are_named(read):
    image = label_image([(A, 8, 1), (B, 3, 1), ((55, 55, 55), 4, 2)], origin=-20)
    nodule, far, outside = read(image).marks
    assert (volume(nodule), volume(far)) == (ball(8), ball(3))
    assert [mark.label for mark in (nodule, far, outside)] == [1, 3, 2]
    assert "outside the scan" in outside.fault
    image.SetSpacing((12, 12, 12))
    image[0, 0, 0] = 3
    assert "left out: label 1." in read(image).notes[0]


@pytest.mark.parametrize("stored", [np.int16, np.uint8])
@pytest.mark.parametrize("values", [(1, 2), (0.9, 0.6)], ids=["labels", "probabilities"])
def test_labels_that_a_header_scales_serve_both_flags(scan, tmp_path, stored, values):
    file = save(label_image([(A, 8, 1), (B, 6, 2), ((0, 0, 0), 3, 3)]), tmp_path / "mask.nii")
    plain = nibabel.load(file)
    voxels = np.array([0, *values, 0.3 * (values[1] < 1)])[np.asarray(plain.dataobj)]
    nibabel.save(
        nibabel.Nifti1Image(voxels, plain.affine, dtype=stored), file := tmp_path / "b.nii"
    )
    large, small = sorted(read_marks(file, scan).marks, key=volume, reverse=True)
    assert (volume(large), volume(small)) == (ball(8), ball(6))
    np.testing.assert_array_equal(body_near(file, scan, np.array(A)).inside, large.body.inside)


def test_a_blank_mask_fits_a_blank_scan_of_its_size(tmp_path):
    def bare(image, name):
        return save(sitk.GetImageFromArray(sitk.GetArrayFromImage(image)), tmp_path / name)

    scan = read_scan(bare(phantom([]), "ct.nii"), spacing=(0.8, 0.8, 1.5))
    [mark] = read_marks(bare(label_image([(A, 8, 1)]), "mask.nrrd"), scan).marks
    assert volume(mark) == ball(8)
    np.testing.assert_allclose(mark.point, np.add(A, 40), atol=1.6)


@pytest.mark.parametrize(
    ("name", "category", "is_kept"),
    [
        ("Segment_2", "123037004", False),
        ("upper_lobe_left", "85756007", False),
        ("pulmonaryArtery", "85756007", False),
        ("Segment_2", "85756007", True),
        ("upper lobe mass", "123037004", True),
    ],
)
def test_an_organs_layer_is_not_joined_to_the_nodule_in_it(scan, tmp_path, name, category, is_kept):
    image = sitk.Compose(label_image([(A, 8, 1)]), label_image([(A, 27, 1)]))
    for index, (called, code) in enumerate([("RUL", "85756007"), (name, category)]):
        tags = f"TerminologyEntry:List~SCT^{code}^Any~SCT^85756007^Tissue~^^~Anatomy~^^~^^|"
        for key, value in {"Name": called, "Layer": index, "LabelValue": 1, "Tags": tags}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(image, file := tmp_path / "both.seg.nrrd", useCompression=True)
    found = read_marks(file, scan)
    assert list(map(volume, found.marks)) == [ball(27 if is_kept else 8)]
    assert is_kept or name in found.notes[0]
    assert body_near(file, scan, np.array(A)).inside.sum() == found.marks[0].body.inside.sum()


def test_a_layered_segmentation_keeps_its_names_and_merges_what_overlaps(read):
    layers = [label_image([(A, 8, 1), (B, 6, 2)]), label_image([(A, 4, 1)])]
    header = (
        "NRRD0004\ntype: unsigned char\ndimension: 4\nspace: right-anterior-superior\n"
        "sizes: 2 100 100 54\nspace directions: none (-0.8,0,0) (0,-0.8,0) (0,0,1.5)\n"
        "kinds: list domain domain domain\nencoding: raw\nspace origin: (40,40,-40)\n"
    )
    for index, fields in enumerate([("halo", 0, 1), ("other", 0, 2), ("core", 1, 1)]):
        for key, value in zip(("Name", "Layer", "LabelValue"), fields, strict=True):
            header += f"Segment{index}_{key}:={value}\n"
    voxels = np.stack(list(map(sitk.GetArrayFromImage, layers)), axis=-1)
    found = read(f"{header}\n{voxels.tobytes().decode()}").marks
    np.testing.assert_allclose([mark.point for mark in found], [A, B], atol=1.6)
    marks = {mark.name: volume(mark) for mark in found}
    assert marks == {"halo + core": ball(8), "other": ball(6)}


def test_lidcs_13_segmentations_are_its_four_nodules(real_data, tmp_path):
    marks = read_marks(real_data / "lidc-dicom", read_scan(ct_files.series_folder(real_data))).marks
    assert [mark.name for mark in marks] == [f"Nodule {number}" for number in (1, 2, 3, 4)]
    apart = np.array([mark.point for mark in marks]) - list(NODULES.values())
    assert np.linalg.norm(apart, axis=1).max() < 5

    [file, *_] = (real_data / "lidc-dicom").glob("*/*/*/*Segmentation*/*.dcm")
    for one in ct_files.write_dicom(phantom([], (4, 4, 20)), tmp_path / "ct"):
        ct_files.edit_dicom(one, FrameOfReferenceUID="1.2.3")
    with pytest.raises(InputError, match="another scan"):
        read_marks(file, read_scan(tmp_path / "ct"))
    (tmp_path / "cut.dcm").write_bytes(file.read_bytes()[:-5000])
    with pytest.raises(InputError, match="can't be read: its PixelData has"):
        read_marks(tmp_path / "cut.dcm", read_scan(phantom([], (4, 4, 4))))
