"""The measurements and ratings as a DICOM structured report (TID 1500), beside the outlines."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from xcaps_keras import __version__
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import atomic
from xcaps_keras.core.schema import MALIGNANCY, Scale
from xcaps_keras.ct.formats.dicom_seg import segmentation
from xcaps_keras.ct.formats.dicom_source import PROGRAM, Source, new_series
from xcaps_keras.ct.formats.finding import Finding
from xcaps_keras.ct.formats.lidc_codes import coded_ratings
from xcaps_keras.ct.formats.placing import nearest_voxels
from xcaps_keras.ct.scans import Scan

_SERIES_NUMBER = 9002
_DEVICE_UID = "2.25.211740635318394817604271855493320416207"  # this program, as an observer
_OWN_SCHEME = "99XCAPS"
_TEXT_VRS = ("SH", "LO", "ST", "LT", "UC", "UT", "PN")
_MEASURES = {
    "long_axis_mm": (codes.SCT.LongAxis, codes.UCUM.Millimeter),
    "short_axis_mm": (codes.SCT.ShortAxis, codes.UCUM.Millimeter),
    "volume_mm3": (codes.SCT.Volume, codes.UCUM.CubicMillimeter),
    "mean_hu": (codes.DCM.AttenuationCoefficient, codes.UCUM.HounsfieldUnit),
    "p_nodule": (Code("P-NODULE", _OWN_SCHEME, "Probability of a nodule"), codes.UCUM.NoUnits),
    "p_outcome": (Code("P-OUTCOME", _OWN_SCHEME, "Probability of cancer"), codes.UCUM.NoUnits),
    MALIGNANCY: (
        Code("MALIGNANCY", _OWN_SCHEME, "Expected malignancy rating"),
        Code("{1:5}", "UCUM", "range: 1:5"),
    ),
}


def write_dicom(
    seg_file: Path,
    report_file: Path,
    findings: Sequence[Finding],
    labels: np.ndarray,
    scan: Scan,
    source: Source,
    scales: Mapping[str, Scale],
) -> None:
    """Write the report and, unless nothing is outlined, the segmentation."""
    present = set(np.unique(labels[labels > 0]).tolist())
    outlined = [finding for finding in findings if finding.label in present]
    numbers = {finding.label: number for number, finding in enumerate(outlined, start=1)}
    try:
        with warnings.catch_warnings(action="ignore"):  # about the form of the scan's own values
            seg = segmentation(outlined, labels, source) if outlined else None
            groups = [
                _group(each, scan, source, scales, seg, numbers.get(each.label))
                for each in findings
            ]
            report = _report(groups, [*source.headers, *([seg] if seg else [])])
    except (ValueError, AttributeError) as error:
        raise InputError(
            f"No DICOM objects can be made from the scan's headers: {error} The other files are "
            "written. Leave out --dicom."
        ) from error
    for file, dataset in ((seg_file, seg), (report_file, report)):
        if dataset is not None:
            dataset.SpecificCharacterSet = _character_set(dataset)
            with atomic(file) as scratch:
                dataset.save_as(scratch)


def _character_set(dataset: pydicom.Dataset) -> str:
    """Latin-1 where it is enough, as older archives read no UTF-8."""
    text = "".join(str(each.value) for each in dataset.iterall() if each.VR in _TEXT_VRS)
    return "ISO_IR 100" if max(text) <= "\xff" else "ISO_IR 192"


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


def _group(
    finding: Finding,
    scan: Scan,
    source: Source,
    scales: Mapping[str, Scale],
    seg: hd.seg.Segmentation | None,
    number: int | None,
) -> Any:
    """A doubtful finding has no ratings: a PACS would show them without the doubt."""
    content = finding.content
    scores = {**content["attributes"], MALIGNANCY: content[MALIGNANCY]}
    ratings = () if finding.is_doubtful else coded_ratings(scores, scales)
    uid = seg.get_segment_description(number).tracking_uid if seg and number else hd.UID()
    shared: dict[str, Any] = {
        "tracking_identifier": hd.sr.TrackingIdentifier(uid, finding.name),
        "finding_type": None if finding.is_doubtful else codes.SCT.Nodule,
        "finding_sites": None if finding.is_doubtful else [hd.sr.FindingSite(codes.SCT.Lung)],
        "algorithm_id": hd.sr.AlgorithmIdentification(
            PROGRAM, __version__, [f"run={content['run']}"]
        ),
        "measurements": _measurements(finding),
        "qualitative_evaluations": [hd.sr.QualitativeEvaluation(*each) for each in ratings],
    }
    group: Any
    if seg is None or number is None:
        images = [_slice_of(finding, scan, source)]
        group = hd.sr.MeasurementsAndQualitativeEvaluations(source_images=images, **shared)
    else:
        segment = hd.sr.ReferencedSegment.from_segmentation(seg, number)
        group = hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            referenced_segment=segment, **shared
        )
    sentence = [] if finding.is_doubtful else [content["sentence"]]
    for text in (*sentence, *content["warnings"], content["disclaimer"]):
        group[0].ContentSequence.append(hd.sr.TextContentItem(codes.DCM.Comment, text, "CONTAINS"))
    return group


def _measurements(finding: Finding) -> list[hd.sr.Measurement]:
    measurements = []
    for key, (name, unit) in _MEASURES.items():
        value = finding.content.get(key)
        if value is not None and not (key in (MALIGNANCY, "p_outcome") and finding.is_doubtful):
            derivation = codes.SCT.Mean if key == "mean_hu" else None
            measurements.append(
                hd.sr.Measurement(name, round(value, 3), unit, derivation=derivation)
            )
    return measurements


def _slice_of(finding: Finding, scan: Scan, source: Source) -> Any:
    centre = np.array([finding.content["centre_lps"]])
    index = int(nearest_voxels(centre, scan.stored_axes, scan.stored_origins)[0, 0])
    frames = None if source.frames is None else [source.frames[index] + 1]
    header = source.headers[0 if frames else index]
    return hd.sr.SourceImageForMeasurementGroup.from_source_image(header, frames)
