"""The mask and the DICOM objects, read by programs that we didn't write, and fed back in."""

import json
import shutil
import subprocess
from dataclasses import replace

import highdicom as hd
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk

from tests import ct_files
from tests.ct_files import phantom, save
from tests.nodule_marks import label_image
from xcaps_keras import InputError
from xcaps_keras.core.schema import ATTRIBUTE_SCALES
from xcaps_keras.ct.formats.dicom_report import Rater, write_dicom
from xcaps_keras.ct.formats.dicom_seg import segmentation
from xcaps_keras.ct.formats.dicom_source import new_series, read_source
from xcaps_keras.ct.formats.lidc_codes import coded_ratings
from xcaps_keras.ct.formats.markups import write_markups
from xcaps_keras.ct.formats.mask import stored_labels, write_mask
from xcaps_keras.ct.formats.placing import voxels_of
from xcaps_keras.ct.formats.reading import read_marks
from xcaps_keras.ct.formats.table import write_nodule_table
from xcaps_keras.ct.measures import measure
from xcaps_keras.ct.nodule import Category, Nodule
from xcaps_keras.ct.scans import read_scan

SPACING = (1.9, 1.5, 2.5)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # about the odd headers
BALLS = [((8, -12, 5), 9, 2), ((-16, 12, -20), 6, 5)]
SCALES = ATTRIBUTE_SCALES | {"calcification": (0, 1)}
RATER = Rater("shipped", SCALES, "For research.")
NAME = "Ödem \\ 結節 " + "x" * 80


def nodules_in(scan, tmp_path):
    """A nodule, a doubtful one, and a doubtful one with no outline."""
    first, second = read_marks(save(label_image(BALLS, SPACING), tmp_path / "in.nrrd"), scan).marks
    scores = {
        "malignancy": 4.46,
        "distribution": [0, 0, 0.1, 0.34, 0.56],
        "prediction_set": [4, 5],
        "attributes": dict.fromkeys(ATTRIBUTE_SCALES, 2.9) | {"calcification": 0.9, "size": 9.0},
    }
    sizes = {"long_axis_mm": 18.0, "short_axis_mm": 17.0, "volume_mm3": 3050.0, "mean_hu": -20.0}
    measured = replace(measure(first.body, scan), values=sizes)
    nodule = Nodule(2, NAME, first.point, first.point, first.body, measured=measured)
    nodule = replace(nodule, p_nodule=0.9, scores=scores, sentence="Malignancy 4.5.")
    category = Category("4A", "part-solid, with a solid part of 7.0 mm: 4A")
    nodule = replace(nodule, nodule_type="part-solid", solid_diameter_mm=7.0, category=category)
    nodule = replace(nodule, side="left")
    doubtful = replace(nodule, is_own_outline=True, doubt="It is a vessel.")
    return [
        nodule,
        replace(doubtful, label=300, name="b", body=second.body),
        replace(doubtful, label=301, name="c", body=None),
    ]


def dicom_scan(folder, orientation, change):
    files = ct_files.write_dicom(sitk.DICOMOrient(phantom([], SPACING), orientation), folder)
    for file in files:
        anonymised = {"PatientSex": "UNKNOWN", "StudyDate": "00000000"}
        ct_files.edit_dicom(
            file, StudyInstanceUID="1.2.3", FrameOfReferenceUID="1.2.4", **anonymised
        )
    change(files)
    return read_scan(folder)


def lose_slices(files):
    for index in (3, 4, 12):
        files[index].unlink()


def join_as_frames(files):
    def group(**values):
        dataset = pydicom.Dataset()
        dataset.update(values)
        return [dataset]

    slices = [pydicom.dcmread(file) for file in files[::-1]]
    first = slices[0]
    first.PerFrameFunctionalGroupsSequence = [
        group(PlanePositionSequence=group(ImagePositionPatient=one.ImagePositionPatient))[0]
        for one in slices
    ]
    first.SharedFunctionalGroupsSequence = group(
        PlaneOrientationSequence=group(ImageOrientationPatient=first.ImageOrientationPatient),
        PixelMeasuresSequence=group(PixelSpacing=first.PixelSpacing, SliceThickness=SPACING[2]),
        PixelValueTransformationSequence=group(RescaleSlope=1, RescaleIntercept=-1024),
    )
    del first.ImagePositionPatient, first.ImageOrientationPatient, first.PixelSpacing
    first.SOPClassUID = pydicom.uid.EnhancedCTImageStorage
    first.set_pixel_data(np.stack([one.pixel_array for one in slices]), "MONOCHROME2", 16)
    for file in files:
        file.unlink()
    first.save_as(files[0], enforce_file_format=True)


def assert_same_bodies(marks, nodules):
    assert len(marks) == 2
    for mark, nodule in zip(marks, nodules, strict=False):
        np.testing.assert_array_equal(voxels_of(mark.body), voxels_of(nodule.body))


def tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"no {name} on the PATH: install dicom3tools and dcmtk")
    done = subprocess.run([name, *arguments], capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("orientation", ["LPS", "RAI", "PIR", "SLA"])
def test_the_mask_is_on_the_files_own_grid(tmp_path, orientation):
    file = save(phantom([], SPACING), tmp_path / "ct.nrrd", orientation)
    scan = read_scan(file)
    nodules = nodules_in(scan, tmp_path)
    write_mask(tmp_path / "mask.nii.gz", stored_labels(nodules, scan), scan)
    mask, ct = sitk.ReadImage(tmp_path / "mask.nii.gz"), sitk.ReadImage(file)
    assert mask.IsSameImageGeometryAs(ct, 1e-4, 1e-4)
    assert [mask[mask.TransformPhysicalPointToIndex(ball[0])] for ball in BALLS] == [2, 300]
    assert_same_bodies(read_marks(tmp_path / "mask.nii.gz", scan).marks, nodules)


@pytest.mark.parametrize(
    "orientation, change", [("RPI", lose_slices), ("LPS", join_as_frames), ("PIR", list)]
)
def test_the_objects_are_valid_and_give_the_same_outlines_back(tmp_path, orientation, change):
    scan = dicom_scan(tmp_path / "ct", orientation, change)
    nodules = nodules_in(scan, tmp_path)
    labels = stored_labels(nodules, scan)
    write_mask(tmp_path / "mask.nii.gz", labels, scan)
    write_dicom(
        tmp_path / "seg.dcm", tmp_path / "sr.dcm", nodules, labels, scan, read_source(scan), RATER
    )
    for name in ("mask.nii.gz", "seg.dcm"):
        assert_same_bodies(read_marks(tmp_path / name, scan).marks, nodules)
    assert read_marks(tmp_path / "seg.dcm", scan).marks[0].name == NAME

    seg, report = hd.seg.segread(tmp_path / "seg.dcm"), hd.sr.srread(tmp_path / "sr.dcm")
    for each in (seg, report):
        assert (each.StudyInstanceUID, each.PatientName) == ("1.2.3", "Secret^Name")
        assert each.ContentQualification == "RESEARCH"
    slices = {pydicom.dcmread(file).SOPInstanceUID for file in (tmp_path / "ct").iterdir()}
    assert {uid for *_, uid in seg.get_source_image_uids()} <= slices
    assert seg.SegmentSequence[1].SegmentLabel.startswith("Doubtful")
    nodule, doubtful = report.content.get_volumetric_roi_measurement_groups()
    assert nodule.tracking_uid == seg.SegmentSequence[0].TrackingUID
    assert [m.value for m in nodule.get_measurements()] == [18, 17, 17.5, 7, 3050, -20, 0.9, 4.46]
    ratings = {each.name.meaning: each.value.value for each in nodule.get_qualitative_evaluations()}
    assert (ratings["Malignancy"], ratings["Texture"]) == ("905", "RID50152")
    assert ratings["Nodule type"] == "RID50152" and "LUNG-RADS-4A" in ratings.values()
    assert nodule.finding_sites[0].laterality.meaning == "Left"
    assert doubtful.get_qualitative_evaluations() == []

    for name in ("seg.dcm", "sr.dcm"):
        _, text = tool("dciodvfy", tmp_path / name)
        assert "Error" not in text and ("Segmentation" in text or "ComprehensiveSR" in text)
    code, text = tool("dsrdump", "+U8", tmp_path / "sr.dcm")
    assert code == 0 and text.count("It is a vessel.") == 2 and "\nE: " not in f"\n{text}"


@pytest.mark.parametrize(
    "orientation, change", [("LPS", list), ("ARI", lose_slices), ("LPS", join_as_frames)]
)
def test_the_axes_are_lines_on_their_slice(tmp_path, orientation, change):
    scan = dicom_scan(tmp_path / "ct", orientation, change)
    [nodule] = nodules = nodules_in(scan, tmp_path)[:1]
    seg, sr = tmp_path / "seg.dcm", tmp_path / "sr.dcm"
    write_dicom(seg, sr, nodules, stored_labels(nodules, scan), scan, read_source(scan), RATER)
    images = {one.SOPInstanceUID: one for one in map(pydicom.dcmread, (tmp_path / "ct").iterdir())}
    [group] = hd.sr.srread(sr).content.get_image_measurement_groups()
    assert group.tracking_uid == pydicom.dcmread(seg).SegmentSequence[0].TrackingUID
    axes = (nodule.measured.long_axis, nodule.measured.short_axis)
    for measurement, ends in zip(group.get_measurements(), axes, strict=True):
        [line] = measurement[0].ContentSequence
        [image] = line.ContentSequence[0].ReferencedSOPSequence
        place = hd.spatial.ImageToReferenceTransformer.for_image(
            images[image.ReferencedSOPInstanceUID], image.get("ReferencedFrameNumber")
        )
        assert line.GraphicType == "POLYLINE"
        np.testing.assert_allclose(place(np.reshape(line.GraphicData, (2, 2))), ends, atol=1e-3)


def test_an_anonymised_sop_class_is_named(tmp_path):
    def anonymise(files):
        for file in files:
            ct_files.edit_dicom(file, SOPClassUID="2.25.123")

    with pytest.raises(InputError, match=r"SOPClassUID 2\.25\.123"):
        read_source(dicom_scan(tmp_path, "LPS", anonymise))


@pytest.mark.parametrize("change", [list, join_as_frames])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_every_writer_takes_none_one_and_several(tmp_path, count, change):
    scan = dicom_scan(tmp_path / "ct", "LPS", change)
    nodules = nodules_in(scan, tmp_path)[:count]
    labels = stored_labels(nodules, scan)
    write_mask(tmp_path / "mask.nii.gz", labels, scan)
    write_nodule_table(tmp_path / "nodules.csv", nodules, SCALES)
    write_markups(tmp_path / "points.json", nodules)
    seg, sr = tmp_path / "seg.dcm", tmp_path / "sr.dcm"
    write_dicom(seg, sr, nodules, labels, scan, read_source(scan), RATER)

    table, outlined = pd.read_csv(tmp_path / "nodules.csv"), min(count, 2)
    assert len(table) == count and {"nodule", "malignancy", "texture", "warning"} <= set(table)
    [markup] = json.loads((tmp_path / "points.json").read_text("utf-8"))["markups"]
    assert len(markup["controlPoints"]) == count
    mask = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "mask.nii.gz"))
    assert len(np.unique(mask)) == 1 + outlined
    assert (len(read_marks(seg, scan).marks) if seg.exists() else 0) == outlined
    groups = hd.sr.srread(sr).content.get_volumetric_roi_measurement_groups()
    assert [each.referenced_segment.referenced_segment_numbers for each in groups] == [
        [number + 1] for number in range(outlined)
    ]
    assert (b"does not mean that the scan is normal" in sr.read_bytes()) == (count == 0)
    for file in tmp_path.glob("*.dcm"):
        assert "Error" not in tool("dciodvfy", file)[1]


def test_what_a_reader_decided_is_written_and_read_back(tmp_path):
    scan = dicom_scan(tmp_path / "ct", "LPS", list)
    kept, rejected, _ = nodules_in(scan, tmp_path)
    nodules = [
        replace(kept, reader_verdict="kept", scores=kept.scores | {"assumed": {"margin": 2.0}}),
        replace(rejected, reader_verdict="rejected"),
    ]
    seg, sr = tmp_path / "seg.dcm", tmp_path / "sr.dcm"
    write_dicom(seg, sr, nodules, stored_labels(nodules, scan), scan, read_source(scan), RATER)
    first, second = pydicom.dcmread(seg).SegmentSequence
    assert "reader kept" in first.SegmentDescription and second.SegmentLabel.startswith("Rejected")
    assert b"A reader kept" in sr.read_bytes() and b"A reader set margin to 2." in sr.read_bytes()
    write_nodule_table(table := tmp_path / "nodules.csv", nodules, SCALES)
    write_markups(points := tmp_path / "points.json", nodules)
    for file in (seg, table, points):
        assert [mark.verdict for mark in read_marks(file, scan).marks] == ["kept", "rejected"]
    table.write_text(table.read_text("utf-8").replace(",kept,", ",maybe,"), "utf-8")
    with pytest.raises(InputError, match="line 2: reader_verdict is 'maybe'"):
        read_marks(table, scan)


@pytest.mark.parametrize("kind, scale", [("FRACTIONAL", 0.6), ("LABELMAP", 1)])
def test_other_kinds_of_segmentation_are_read(tmp_path, kind, scale):
    scan = dicom_scan(tmp_path / "ct", "LPS", list)
    nodules = nodules_in(scan, tmp_path)
    labels = stored_labels(nodules, scan)
    pixels = np.stack([labels == 2, labels == 300], axis=-1).astype(np.uint8) * scale
    described = segmentation(nodules[:2], labels, read_source(scan)).SegmentSequence
    headers = read_source(scan).headers
    seg = hd.seg.Segmentation(headers, pixels, kind, described, **new_series("", 1))
    seg.save_as(tmp_path / "other.dcm")
    assert_same_bodies(read_marks(tmp_path / "other.dcm", scan).marks, nodules)


@pytest.mark.parametrize("name, message", [("ct.nii", "is not DICOM"), ("ct", "StudyInstanceUID")])
def test_a_scan_that_cant_be_referred_to_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read_source(read_scan(save(phantom([], (4, 4, 4)), tmp_path / name)))


def test_ratings_have_the_codes_of_lidcs_own_reports(real_data):
    def key(code):
        return code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning

    ours = {
        (name[:3], value[:3])
        for level in range(1, 6)
        for scores in [dict.fromkeys([*ATTRIBUTE_SCALES, "malignancy"], level)]
        for name, value in coded_ratings(scores | {"calcification": 0}, SCALES)
    }
    theirs = {
        (key(item.ConceptNameCodeSequence[0]), key(item.ConceptCodeSequence[0]))
        for file in (real_data / "lidc-dicom").glob("*/*/*/300061*evaluations*/*.dcm")
        for item in pydicom.dcmread(file)
        .ContentSequence[-1]
        .ContentSequence[0]
        .ContentSequence[-9:]
    }
    assert len(theirs) > 15
    assert {name[2] for name, _ in theirs - ours} == {"Internal structure"}
