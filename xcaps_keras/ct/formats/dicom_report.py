"""The measurements and ratings as a DICOM structured report (TID 1500), beside the outlines."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from xcaps_keras import __version__
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import atomic
from xcaps_keras.core.schema import MALIGNANCY, Scale
from xcaps_keras.ct.formats.dicom_seg import segmentation
from xcaps_keras.ct.formats.dicom_source import PROGRAM, Source, new_series
from xcaps_keras.ct.formats.lidc_codes import NODULE_TYPES, coded_ratings
from xcaps_keras.ct.formats.marks import verdict_text
from xcaps_keras.ct.formats.placing import nearest_voxels
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import Scan

_SERIES_NUMBER = 9002
_DEVICE_UID = "2.25.211740635318394817604271855493320416207"  # this program, as an observer
_OWN_SCHEME = "99XCAPS"
_NOTHING_FOUND = (
    "No nodule was found. The search can miss nodules, so this does not mean that the scan is "
    "normal."
)
_MEASURES = {
    "long_axis_mm": (codes.SCT.LongAxis, codes.UCUM.Millimeter),
    "short_axis_mm": (codes.SCT.ShortAxis, codes.UCUM.Millimeter),
    "mean_diameter_mm": (
        Code("MEAN-DIAMETER", _OWN_SCHEME, "Mean of the long and the short axis"),
        codes.UCUM.Millimeter,
    ),
    "solid_diameter_mm": (
        Code("SOLID-DIAMETER", _OWN_SCHEME, "Mean diameter of the solid part"),
        codes.UCUM.Millimeter,
    ),
    "volume_mm3": (codes.SCT.Volume, codes.UCUM.CubicMillimeter),
    "mean_hu": (codes.DCM.AttenuationCoefficient, codes.UCUM.HounsfieldUnit),
    "p_nodule": (Code("P-NODULE", _OWN_SCHEME, "Probability of a nodule"), codes.UCUM.NoUnits),
    "p_outcome": (Code("P-OUTCOME", _OWN_SCHEME, "Probability of cancer"), codes.UCUM.NoUnits),
    MALIGNANCY: (
        Code("MALIGNANCY", _OWN_SCHEME, "Expected malignancy rating"),
        Code("{1:5}", "UCUM", "range: 1:5"),
    ),
}
_TYPE = Code("NODULE-TYPE", _OWN_SCHEME, "Nodule type")
_CATEGORY = Code("LUNG-RADS", _OWN_SCHEME, "Lung-RADS 2022 category, from size and type")
_SIDES = {"left": codes.SCT.Left, "right": codes.SCT.Right, None: None}
_IN_SLICE_MM = 0.1


@dataclass(frozen=True)
class Rater:
    """The model that gave the ratings."""

    run: str
    scales: Mapping[str, Scale]
    disclaimer: str


def write_dicom(
    seg_file: Path,
    report_file: Path,
    nodules: Sequence[Nodule],
    labels: np.ndarray,
    scan: Scan,
    source: Source,
    rater: Rater,
) -> None:
    """Write the report and, unless nothing is outlined, the segmentation."""
    present = set(np.unique(labels[labels.nonzero()]).tolist())
    outlined = [nodule for nodule in nodules if nodule.label in present]
    numbers = {nodule.label: number for number, nodule in enumerate(outlined, start=1)}
    try:
        with warnings.catch_warnings(action="ignore"):  # about the form of the scan's own values
            seg = segmentation(outlined, labels, source) if outlined else None
            groups = [
                group
                for each in nodules
                for group in _groups(each, scan, source, rater, seg, numbers.get(each.label))
            ] or [_no_nodule(scan, rater)]
            report = _report(groups, [*source.headers, *([seg] if seg else [])])
    except (ValueError, AttributeError, LookupError, TypeError) as error:
        raise InputError(
            f"The DICOM objects could not be made ({type(error).__name__}: {error}). Please report "
            f"this as a fault of {PROGRAM}. Without --dicom, the other files can be written."
        ) from error
    for file, dataset in ((seg_file, seg), (report_file, report)):
        if dataset is not None:
            with atomic(file) as scratch:
                dataset.save_as(scratch)


def _report(groups: list[Any], evidence: list[Any]) -> hd.sr.ComprehensiveSR:
    device = hd.sr.DeviceObserverIdentifyingAttributes(_DEVICE_UID, PROGRAM, model_name="X-Caps")
    observer = hd.sr.ObserverContext(codes.DCM.Device, device)
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=observer),
        codes.LN.CTUnspecifiedBodyRegion,
        groups,
    )
    series = new_series("nodule report", _SERIES_NUMBER)
    return hd.sr.ComprehensiveSR(evidence, content[0], is_complete=True, **series)


def _groups(
    nodule: Nodule,
    scan: Scan,
    source: Source,
    rater: Rater,
    seg: hd.seg.Segmentation | None,
    number: int | None,
) -> list[Any]:
    """A doubtful nodule has no ratings: a PACS would show them without the doubt."""
    scores = {**nodule.concepts, MALIGNANCY: nodule.malignancy}
    ratings = [] if nodule.is_doubtful else [*coded_ratings(scores, rater.scales), *_ruled(nodule)]
    site = hd.sr.FindingSite(codes.SCT.Lung, _SIDES[nodule.side])
    uid = seg.get_segment_description(number).tracking_uid if seg and number else hd.UID()
    shared: dict[str, Any] = {
        "tracking_identifier": hd.sr.TrackingIdentifier(uid, nodule.name),
        "finding_type": None if nodule.is_doubtful else codes.SCT.Nodule,
        "finding_sites": None if nodule.is_doubtful else [site],
        "algorithm_id": hd.sr.AlgorithmIdentification(PROGRAM, __version__, [f"run={rater.run}"]),
        "measurements": _measurements(nodule),
        "qualitative_evaluations": [hd.sr.QualitativeEvaluation(*each) for each in ratings],
    }
    group: Any
    if seg is None or number is None:
        _, header, frames = _image_at(nodule.centre, scan, source)
        images = [hd.sr.SourceImageForMeasurementGroup.from_source_image(header, frames)]
        group = hd.sr.MeasurementsAndQualitativeEvaluations(source_images=images, **shared)
    else:
        group = hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            referenced_segment=_segment(seg, number), **shared
        )
    sentence = [] if nodule.is_doubtful else [nodule.sentence]
    if nodule.category and not nodule.is_doubtful:
        sentence.append(
            " ".join([f"Lung-RADS: {nodule.category.rule}.", *nodule.category.cautions])
        )
    _commented(group, [*sentence, *_readers_part(nodule), *nodule.warnings, rater.disclaimer])
    if nodule.is_doubtful or not (axes := _axes(nodule, scan, source)):
        return [group]
    # A group that refers to a segment may hold no coordinates (TID 1419), so lines get their own.
    shared |= {"measurements": axes, "qualitative_evaluations": None}
    return [group, hd.sr.MeasurementsAndQualitativeEvaluations(**shared)]


def _ruled(nodule: Nodule) -> list[tuple[Code, Code]]:
    found = [(_TYPE, NODULE_TYPES[nodule.nodule_type])] if nodule.nodule_type else []
    if nodule.category:
        name = nodule.category.name
        found.append((_CATEGORY, Code(f"LUNG-RADS-{name}", _OWN_SCHEME, f"Lung-RADS {name}")))
    return found


def _no_nodule(scan: Scan, rater: Rater) -> Any:
    group = hd.sr.MeasurementsAndQualitativeEvaluations(hd.sr.TrackingIdentifier(hd.UID(), "scan"))
    return _commented(group, [_NOTHING_FOUND, *scan.notes, rater.disclaimer])


def _commented(group: Any, texts: list[str]) -> Any:
    for text in texts:
        group[0].ContentSequence.append(hd.sr.TextContentItem(codes.DCM.Comment, text, "CONTAINS"))
    return group


def _readers_part(nodule: Nodule) -> list[str]:
    """A rejection is among the warnings."""
    texts = [verdict_text("kept")] if nodule.reader_verdict == "kept" else []
    assumed = nodule.scores.get("assumed", {})
    return texts + [f"A reader set {name} to {value:g}." for name, value in assumed.items()]


def _segment(seg: hd.seg.Segmentation, number: int) -> hd.sr.ReferencedSegment:
    """highdicom's `from_segmentation` fails on a lone segment, which no frame names."""
    images = {}
    for frame in seg.PerFrameFunctionalGroupsSequence:
        named = frame.get("SegmentIdentificationSequence")
        if named is None or named[0].ReferencedSegmentNumber == number:
            for image in frame.DerivationImageSequence[0].SourceImageSequence:
                images[image.ReferencedSOPInstanceUID] = image.ReferencedSOPClassUID
    sources = [hd.sr.SourceImageForSegmentation(kind, uid) for uid, kind in images.items()]
    return hd.sr.ReferencedSegment(seg.SOPClassUID, seg.SOPInstanceUID, number, None, sources)


def _measurements(nodule: Nodule) -> list[hd.sr.Measurement]:
    values = nodule.description | {"p_nodule": nodule.p_nodule}
    if not nodule.is_doubtful:
        values |= {MALIGNANCY: nodule.malignancy, "p_outcome": nodule.p_outcome}
    measurements = []
    for key, (name, unit) in _MEASURES.items():
        if (value := values.get(key)) is not None:
            derivation = codes.SCT.Mean if key == "mean_hu" else None
            measurements.append(
                hd.sr.Measurement(name, round(value, 3), unit, derivation=derivation)
            )
    return measurements


def _axes(nodule: Nodule, scan: Scan, source: Source) -> list[hd.sr.Measurement]:
    measured, measurements = nodule.measured, []
    for key, ends in (("long_axis_mm", measured.long_axis), ("short_axis_mm", measured.short_axis)):
        (name, unit), mm = _MEASURES[key], measured.values[key]
        if ends is None or mm is None or not (line := _line(ends, scan, source)):
            return []
        measurements.append(hd.sr.Measurement(name, mm, unit, referenced_coordinates=[line]))
    return measurements


def _line(ends: np.ndarray, scan: Scan, source: Source) -> Any:
    """An axis on the image in which it lies. Coronal and sagittal images hold no axial line."""
    index, header, frames = _image_at(ends[0], scan, source)
    axes, offsets = scan.stored_axes[:, :2], ends - scan.stored_origins[index]
    pixels = offsets @ np.linalg.pinv(axes).T
    if np.abs(pixels @ axes.T - offsets).max() > _IN_SLICE_MM:
        return None
    image = hd.sr.SourceImageForRegion.from_source_image(header, frames)
    # DICOM counts from the first pixel's corner, and not from its centre.
    corners = np.clip(pixels + 0.5, 0, scan.stored_size[:2])
    return hd.sr.CoordinatesForMeasurement("POLYLINE", corners, image)


def _image_at(point: np.ndarray, scan: Scan, source: Source) -> tuple[int, Any, list[int] | None]:
    """The nearest stored slice: its index, its header, and its frame's number if it is one."""
    index = int(nearest_voxels(point[None], scan.stored_axes, scan.stored_origins)[0, 0])
    frames = None if source.frames is None else [source.frames[index] + 1]
    return index, source.headers[0 if frames else index], frames
