"""The outlines as a DICOM Segmentation."""

from collections.abc import Sequence

import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes

from xcaps_keras import __version__
from xcaps_keras.ct.formats.dicom_source import PROGRAM, Source, new_series
from xcaps_keras.ct.formats.marks import verdict_text
from xcaps_keras.ct.nodule import Nodule

_SERIES_NUMBER = 9001
_LABEL_BYTES = 64
_COLOURS = {False: (255, 196, 0), True: (160, 160, 160)}  # by whether it is in doubt


def segmentation(
    nodules: Sequence[Nodule], labels: np.ndarray, source: Source
) -> hd.seg.Segmentation:
    """A segment for each nodule, numbered from 1. Each must have voxels in `labels`."""
    number_of = np.zeros(int(labels.max()) + 1, np.min_scalar_type(len(nodules)))
    number_of[[nodule.label for nodule in nodules]] = range(1, len(nodules) + 1)
    outlined = np.flatnonzero(labels.any(axis=(1, 2)))
    if source.frames is None:
        headers, pixels = [source.headers[at] for at in outlined], number_of[labels[outlined]]
    else:
        headers = source.headers
        pixels = np.zeros((int(headers[0].NumberOfFrames), *labels.shape[1:]), number_of.dtype)
        pixels[np.array(source.frames)[outlined]] = number_of[labels[outlined]]
    return hd.seg.Segmentation(
        headers,
        pixels,
        "BINARY",
        [_description(number, nodule) for number, nodule in enumerate(nodules, start=1)],
        content_label="NODULES",
        content_description="Lung nodules, by an algorithm. For research only",
        **new_series("nodule outlines", _SERIES_NUMBER),
    )


def _description(number: int, nodule: Nodule) -> hd.seg.SegmentDescription:
    label = nodule.title
    if nodule.is_doubtful:
        label = f"{'Rejected' if nodule.reader_verdict else 'Doubtful'}: {label}"
    algorithm = hd.AlgorithmIdentificationSequence(
        PROGRAM,
        codes.DCM.ArtificialIntelligence,
        __version__,
        parameters={"outline": "given by the user" if nodule.is_own_outline else "from a point"},
    )
    description = hd.seg.SegmentDescription(
        number,
        label.replace("\\", "/").encode()[:_LABEL_BYTES].decode(errors="ignore").rstrip(),
        codes.SCT.MorphologicallyAbnormalStructure,
        codes.SCT.Nodule,
        "SEMIAUTOMATIC" if nodule.is_own_outline else "AUTOMATIC",
        algorithm,
        tracking_uid=hd.UID(),
        tracking_id=nodule.name,
        anatomic_regions=[codes.SCT.Lung],
        display_color=hd.color.CIELabColor.from_rgb(*_COLOURS[nodule.is_doubtful]),
    )
    if nodule.reader_verdict:
        description.SegmentDescription = verdict_text(nodule.reader_verdict)
    return description
