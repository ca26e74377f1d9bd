"""Label images as input: NIfTI, NRRD, MHD and 3D Slicer's `.seg.nrrd`, placed by their headers."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.folders import check_name
from xcaps_keras.ct.checksums import check_packed_voxels
from xcaps_keras.ct.formats.lesions import Meaning, meaning_of
from xcaps_keras.ct.formats.marks import Marks, check_count
from xcaps_keras.ct.formats.placing import affine_of_box, body_on
from xcaps_keras.ct.formats.segments import TOUCHING, WIDEST_MM, Segments, widest_part_mm
from xcaps_keras.ct.scans import Scan
from xcaps_keras.ct.volume_header import VolumeHeader, check_size, damaged
from xcaps_keras.ct.volumes import itk_affine, open_volume, volume_format

_LARGEST_LABEL = 2**16 - 1
_ROUNDING = 0.05  # a header's scale stores the label 1 as 1.00002
# In a segment's tags: the code of its category, and the meaning of its type.
_TERMINOLOGY = re.compile(r"TerminologyEntry:[^~]*~[^^]*\^([^^]*)\^[^~]*~[^^]*\^[^^]*\^([^~]*)")


class _Described(NamedTuple):
    name: str = ""
    meaning: Meaning = None


Descriptions = dict[tuple[int, int], _Described]  # by layer and value


def read_label_image(file: Path, scan: Scan) -> Marks:
    """A nodule for each label or, if there is only one label, for each of its connected parts."""
    header, described = _open(file)
    layers = header.read().reshape(*header.size[::-1], -1)
    found = Segments(scan, file)
    regions = {
        (index, value): mask
        for index in range(layers.shape[-1])
        for value, *mask in _labelled(_as_labels(layers[..., index], file), np.eye(4))
    }
    found.empty += [one.name for key, one in described.items() if key not in regions]
    affine = _affine(header, scan) if regions else header.affine
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    for (index, value), (inside, box) in regions.items():
        name, meaning = described.get((index, value), _Described())
        parts: Sequence[tuple[int | None, np.ndarray, np.ndarray]] = []
        if meaning == "other" or (len(regions) > 1 and widest_part_mm(inside, steps) > WIDEST_MM):
            found.others.append(name or f"label {value}")
        elif len(regions) > 1:
            parts = [(value if layers.shape[-1] == 1 else None, inside, affine @ box)]
        else:
            connected, count = ndimage.label(inside, TOUCHING)
            check_count(count, file, "separate parts")
            parts = _labelled(connected, affine @ box)
        for label, part, placed in parts:
            called = f"{name} part {label}" if name and len(parts) > 1 else name
            if widest_part_mm(part, steps) > WIDEST_MM:  # too slow to place
                found.others.append(called or f"label {value}")
            else:
                found.add(called, body_on(scan, [(part, placed)]), meaning, label=label)
    return found.marks()


def _affine(header: VolumeHeader, scan: Scan) -> np.ndarray:
    """A mask with no position of its own can only belong to a scan that has none."""
    if header.has_directions and not header.is_blank:
        return header.affine
    if not scan.is_oriented and header.size == scan.stored_size:
        return scan.stored_affine
    raise InputError(
        "has a blank header, so its place in the scan is not known. Save it with the scan's "
        "header.",
        file=header.path,
    )


def _open(file: Path) -> tuple[VolumeHeader, Descriptions]:
    """Slicer stores segments that overlap in layers, which become the voxels' last axis."""
    if volume_format(file) != "nrrd":
        return open_volume(file), {}
    import SimpleITK as sitk  # slow to import

    check_name(file)
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(file))
    reader.SetImageIO("NrrdImageIO")
    try:
        reader.ReadImageInformation()
        depth, size = reader.GetNumberOfComponents(), reader.GetSize()
        fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        described = dict(_descriptions(fields, depth))
        if depth == 1 or not described or len(size) != 3:
            return open_volume(file), described
        check_size(file, (*size, depth))
        check_packed_voxels(file, math.prod(size) * depth)
        layers = sitk.GetArrayFromImage(reader.Execute())
    except (RuntimeError, ValueError) as error:
        raise damaged(file, error) from error
    return VolumeHeader(file, size, itk_affine(reader), lambda: layers), described


def _descriptions(
    fields: dict[str, str], depth: int
) -> Iterator[tuple[tuple[int, int], _Described]]:
    for index in itertools.takewhile(lambda n: f"Segment{n}_Name" in fields, itertools.count()):
        # Before Slicer 4.11, each segment had a layer to itself, and neither field.
        layer = int(fields.get(f"Segment{index}_Layer", index if depth > 1 else 0))
        value = int(fields.get(f"Segment{index}_LabelValue", 1))
        name = fields[f"Segment{index}_Name"]
        coded = _TERMINOLOGY.search(fields.get(f"Segment{index}_Tags", ""))
        code, kind = coded.groups() if coded else ("", "")
        yield (layer, value), _Described(name, meaning_of(f"{name} {kind}", code))


def _as_labels(voxels: np.ndarray, file: Path) -> np.ndarray:
    """Values from 0 to 1 are a probability, or a mask that was interpolated: half counts."""
    low, high = voxels.min(), voxels.max()
    if low > -_ROUNDING and high < 1 + _ROUNDING:
        return (voxels >= 0.5).view(np.uint8)
    values: set[float] = set()
    for plane in voxels:
        new = np.unique(plane[plane != 0]).astype(float)
        whole = np.rint(new)
        is_label = (whole >= 0) & (whole <= _LARGEST_LABEL) & (np.abs(new - whole) < _ROUNDING)
        if not is_label.all():
            raise InputError(
                f"is not a label image: it holds the value {new[~is_label][0]:.4g}. Give 0 for the "
                "background, and whole numbers from 1 for nodules.",
                file=file,
            )
        values.update(whole[whole > 0].tolist())
        check_count(len(values), file, "labels")
    return voxels if voxels.dtype.kind in "iu" else np.rint(voxels).astype(np.uint16)


def _labelled(labels: np.ndarray, affine: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Each value, its voxels within their bounding box, and the box's affine."""
    boxes = enumerate(ndimage.find_objects(labels), start=1)
    return [
        (value, labels[box] == value, affine_of_box(affine, box)) for value, box in boxes if box
    ]
