"""Label images as input: NIfTI, NRRD, MHD and 3D Slicer's `.seg.nrrd`, placed by their headers."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.folders import check_name
from xcaps_keras.ct.formats import segments
from xcaps_keras.ct.formats.marks import Marks, check_count
from xcaps_keras.ct.formats.placing import affine_of_box, body_on
from xcaps_keras.ct.formats.segments import Segment
from xcaps_keras.ct.scans import Scan
from xcaps_keras.ct.volumes import check_size, read_stored, volume_format

_LARGEST_LABEL = 2**16 - 1
_STRAY_PARTS = (
    "Its label also marks {} far from it, which the outline leaves out. Give each nodule its "
    "own label."
)

Names = dict[tuple[int, int], str]  # by layer and value


@dataclass(frozen=True)
class _Region:
    name: str
    label: int | None
    inside: np.ndarray
    affine: np.ndarray


def read_label_image(file: Path, scan: Scan) -> Marks:
    """A nodule for each label or, if there is only one label, for each of its connected parts."""
    layers, affine, names = _read_layers(file)
    regions = [
        _Region(names.get((index, value), ""), value if len(layers) == 1 else None, *placed)
        for index, layer in enumerate(layers)
        for value, *placed in _labelled(_as_labels(layer, file), affine)
    ]
    if len(regions) == 1:
        regions = _connected_parts(regions[0], file)
    check_count(len(regions), file, "labels")

    found, faults, notes = [], [], []
    for region in regions:
        called = f"Segment {region.name}" if region.name else f"Label {region.label or 1}"
        if (width := _width_mm(region)) > segments.WIDEST_MM:
            notes.append(segments.too_wide(called, width))
        elif body := body_on(scan, region.inside, region.affine):
            main, *strays = segments.far_parts(body, scan, file)
            count = "a part" if len(strays) == 1 else f"{len(strays)} parts"
            stray_note = (_STRAY_PARTS.format(count),) if strays else ()
            found.append(Segment(region.name, main, label=region.label, notes=stray_note))
        else:
            faults.append(segments.outside(region.name, region.label))
    return Marks(segments.marks_of(found, scan) + faults, notes)


def _read_layers(file: Path) -> tuple[np.ndarray, np.ndarray, Names]:
    """[layer, slice, row, column]. Slicer stores segments that overlap in several layers."""
    if volume_format(file) != "nrrd":
        voxels, affine = read_stored(file)
        return voxels[None], affine, {}
    check_name(file)
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(file))
    reader.SetImageIO("NrrdImageIO")
    try:
        reader.ReadImageInformation()
        depth = reader.GetNumberOfComponents()
        names = dict(_segment_names(reader, depth))
        if depth == 1 or not names or reader.GetDimension() != 3:
            voxels, affine = read_stored(file)
            return voxels[None], affine, names
        check_size(file, (*reader.GetSize(), depth))
        image = reader.Execute()
    except InputError:
        raise
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"{file} is a damaged NRRD file, or is cut short. Save it again."
        ) from error
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3, 3] = image.GetOrigin()
    return np.moveaxis(sitk.GetArrayFromImage(image), -1, 0), affine, names


def _segment_names(
    reader: sitk.ImageFileReader, depth: int
) -> Iterator[tuple[tuple[int, int], str]]:
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    for index in itertools.takewhile(lambda n: f"Segment{n}_Name" in fields, itertools.count()):
        # Before Slicer 4.11, each segment had a layer to itself, and neither field.
        layer = int(fields.get(f"Segment{index}_Layer", index if depth > 1 else 0))
        value = int(fields.get(f"Segment{index}_LabelValue", 1))
        yield (layer, value), fields[f"Segment{index}_Name"]


def _as_labels(voxels: np.ndarray, file: Path) -> np.ndarray:
    values: set[float] = set()
    for plane in voxels:
        new = np.unique(plane[plane != 0])
        if (odd := ~((new > 0) & (new <= _LARGEST_LABEL) & (new == np.rint(new)))).any():
            raise InputError(
                f"{file} is not a label image: it holds the value {new[odd][0]:.4g}. Give 0 for "
                "the background and whole numbers from 1 for nodules; threshold a probability map."
            )
        values.update(new.tolist())
        check_count(len(values), file, "labels")
    return voxels if voxels.dtype.kind in "iu" else voxels.astype(np.uint16)


def _labelled(labels: np.ndarray, affine: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Each value, its voxels within their bounding box, and the box's affine."""
    boxes = enumerate(ndimage.find_objects(labels), start=1)
    return [
        (value, labels[box] == value, affine_of_box(affine, box)) for value, box in boxes if box
    ]


def _connected_parts(region: _Region, file: Path) -> list[_Region]:
    parts, count = ndimage.label(region.inside, segments.TOUCHING)
    check_count(count, file, "separate parts")
    if count == 1:
        return [_Region(region.name, None, region.inside, region.affine)]
    return [
        _Region(region.name and f"{region.name} part {number}", number, inside, affine)
        for number, inside, affine in _labelled(parts, region.affine)
    ]


def _width_mm(region: _Region) -> float:
    """The width of its widest connected part: a stray speck far away makes no organ of it."""
    steps = np.linalg.norm(region.affine[:3, :3], axis=0)[::-1]
    boxes = ndimage.find_objects(ndimage.label(region.inside, segments.TOUCHING)[0])
    return float((np.array([[s.stop - s.start for s in box] for box in boxes]) * steps).max())
