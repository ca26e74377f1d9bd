"""A nodule's pixels and its readers' masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.checks import check_spacing
from xcaps_keras.ct.patch_values import fault_of
from xcaps_keras.ct.volume_header import StatedSpacing, VolumeHeader
from xcaps_keras.ct.volumes import (
    clip_hounsfield,
    open_volume,
    to_lps,
    volume_format,
    volume_suffix,
)

LARGER_SLICE_AREA = 0.5  # of the largest; a smaller section shows too little of the nodule
_SMALLEST_SIDE = 3
_NEARLY_AS_LARGE = 0.9
_NARROWEST_CHEST_MM = 200
_WIDEST_MM = 256  # a generous crop: 256 pixels of 1 mm


@dataclass(frozen=True)
class Patch:
    """Axial slices with the nodule at the centre of the middle one, which is what models see."""

    image: np.ndarray  # float32 [slices, rows, columns], Hounsfield units
    masks: np.ndarray | None  # bool [readers, slices, rows, columns]
    spacing: tuple[float, float]  # mm between rows, and between columns
    notes: tuple[str, ...] = ()  # doubts about the image's header
    slice_mm: float = 1.0  # between its slices

    @property
    def middle(self) -> int:
        return len(self.image) // 2

    def at_largest(self) -> "Patch":
        """The slices around the largest outline that a reader drew, which becomes the middle one.

        This is for training: the outlines choose the slice, and no prediction may rest on them.
        """
        if self.masks is None:
            return self
        areas = self.masks.sum(axis=(2, 3)).max(axis=0)
        if areas[self.middle] >= _NEARLY_AS_LARGE * areas.max():
            return self
        largest = int(areas.argmax())
        reach = min(largest, len(areas) - 1 - largest)
        kept = slice(largest - reach, largest + reach + 1)
        return replace(self, image=self.image[kept], masks=self.masks[:, kept])

    def outline(self) -> np.ndarray:
        """The middle slice's pixels that at least half the readers outlined, or else any did."""
        if self.masks is None:
            return np.zeros(self.image.shape[1:], bool)
        votes = self.masks[:, self.middle].mean(axis=0)
        return votes >= 0.5 if votes.max() >= 0.5 else votes > 0

    def diameter_mm(self) -> float:
        """The mean over the readers who drew on the middle slice; NaN if none did."""
        if self.masks is None:
            return float("nan")
        drawn = [mask for mask in self.masks[:, self.middle] if mask.any()]
        diameters = [equal_area_diameter(mask, self.spacing) for mask in drawn]
        return float(np.mean(diameters)) if drawn else float("nan")


def equal_area_diameter(mask: np.ndarray, spacing: tuple[float, float]) -> float:
    return float(2 * np.sqrt(mask.sum() * spacing[0] * spacing[1] / np.pi))


def is_whole_scan(file: Path) -> bool:
    """For a volume that no table names as a patch."""
    try:
        header = open_volume(file)
        check_spacing(header.affine, header.size, file)
    except InputError:
        return False  # whoever reads the voxels reports it
    sides = np.linalg.norm(header.affine[:3, :3], axis=0) * header.size
    return bool(sides.max() > _NARROWEST_CHEST_MM)


def read_patch(
    image_file: Path, mask_files: Sequence[Path | None] | None = None, spacing: StatedSpacing = None
) -> Patch:
    """`mask_files` has an entry per reader: `None` where that reader drew nothing."""
    if not (volume_suffix(image_file) or volume_format(image_file)):  # pictures have no mm
        raise InputError(f"{image_file} is not a NIfTI, NRRD or MHD file. Save the patch as one.")
    image = open_volume(image_file).with_spacing(spacing)
    check_spacing(image.affine, image.size, image_file)
    shape, affine = _upright(image)
    if min(shape[1:]) < _SMALLEST_SIDE:
        raise InputError(
            f"{image_file} holds no axial slice: seen from below, it is {shape[2]} x {shape[1]} "
            "pixels. Give an axial patch or a 3D one."
        )
    column_mm, row_mm = _pixel_mm(affine)
    if min(shape[1] * row_mm, shape[2] * column_mm) > _WIDEST_MM:
        raise InputError(
            f"{image_file} is {_grid(image)}: a whole scan or slice, not a nodule's patch. Cut "
            "about 55 mm around the nodule, or give its position in a candidates CSV."
        )
    voxels, _ = to_lps(image.read(), image.affine)
    judged = voxels[len(voxels) // 2] if np.isfinite(voxels).all() else np.concatenate(voxels)
    if fault := fault_of(judged.astype(np.float32)):
        raise InputError(fault, file=image_file)
    masks = None
    if mask_files is not None:
        masks = np.zeros((len(mask_files), *shape), bool)
        for reader, mask_file in enumerate(mask_files):
            if mask_file is not None:
                masks[reader] = _read_mask(open_volume(mask_file), image)
    pixel_mm, slice_mm = (float(row_mm), float(column_mm)), float(np.linalg.norm(affine[:3, 2]))
    return Patch(clip_hounsfield(voxels), masks, pixel_mm, image.notes, slice_mm)


def _read_mask(mask: VolumeHeader, image: VolumeHeader) -> np.ndarray:
    """The mask's voxels above 0, on the image's grid. Its header places it, if it has one."""
    if image.stated:
        mask = mask.with_spacing(image.stated)
    (shape, affine), (mask_shape, mask_affine) = _upright(image), _upright(mask)
    is_alike = mask_shape == shape and np.allclose(_pixel_mm(mask_affine), _pixel_mm(affine), 1e-3)
    if mask.is_blank and not image.is_blank and not is_alike:
        raise InputError(
            f"{mask.path} is {_grid(mask)} with a blank header, and its image {image.path} is "
            f"{_grid(image)}. Save the mask with the image's header."
        )
    inside = to_lps(mask.read(), mask.affine)[0] > 0
    if shape[0] == mask_shape[0] == 1:  # a 2D file may not say at what height it lies
        mask_affine[2, 3] = affine[2, 3]
    is_placed = np.allclose(mask_affine[:3, 3], affine[:3, 3], atol=_pixel_mm(affine).min() / 2)
    if is_alike and is_placed:
        return inside

    placed = _resampled(inside, np.linalg.solve(mask_affine, affine), shape)
    if is_alike and not (mask.has_origin and image.has_origin):
        # One of the two may be a bare array, which matches the other voxel for voxel.
        if _off_centre(placed) < _off_centre(inside):
            return placed
        if not np.array_equal(_order(mask.affine), _order(image.affine)):
            raise InputError(
                f"{mask.path} has another origin and orientation than its image {image.path}, so "
                "it may be mirrored. Save the mask with the image's header."
            )
        return inside
    if inside.any() and not placed.any():
        origins = [", ".join(f"{mm:.1f}" for mm in one[:3, 3]) for one in (mask_affine, affine)]
        raise InputError(
            f"{mask.path} marks nothing within its image {image.path}: their origins are "
            f"({origins[0]}) and ({origins[1]}) mm. Save the mask with the image's header."
        )
    return placed


def _resampled(inside: np.ndarray, to_mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each of the image's voxels takes the value of the mask's nearest one."""
    placed = np.zeros(shape, bool)
    rows, columns = np.indices(shape[1:])
    for index, plane in enumerate(placed):
        points = np.stack([columns, rows, np.full_like(rows, index), np.ones_like(rows)], axis=-1)
        nearest = np.floor((points @ to_mask[2::-1].T).round(3) + 0.5)
        within = ((nearest >= 0) & (nearest < inside.shape)).all(axis=-1)
        plane[within] = inside[tuple(nearest[within].astype(int).T)]
    return placed


def _off_centre(mask: np.ndarray) -> float:
    """How many voxels lie between a patch's centre, where the nodule is, and the mask's."""
    if not mask.any():
        return np.inf
    return float(np.linalg.norm(np.argwhere(mask).mean(axis=0) - np.subtract(mask.shape, 1) / 2))


def _upright(header: VolumeHeader) -> tuple[tuple[int, ...], np.ndarray]:
    """The shape and the affine that the voxels will have in LPS order."""
    voxels, affine = to_lps(np.broadcast_to(0, header.size[::-1]), header.affine)
    return voxels.shape, affine


def _order(affine: np.ndarray) -> np.ndarray:
    """Tells apart the 48 ways in which axes may be swapped and flipped."""
    return to_lps(np.arange(8).reshape(2, 2, 2), affine)[0]


def _pixel_mm(affine: np.ndarray) -> np.ndarray:
    return np.linalg.norm(affine[:3, :2], axis=0)


def _grid(header: VolumeHeader) -> str:
    shape, affine = _upright(header)
    column_mm, row_mm = _pixel_mm(affine)
    return f"{' x '.join(map(str, shape[::-1]))} voxels of {column_mm:.3g} x {row_mm:.3g} mm"
