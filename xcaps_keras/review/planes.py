"""Square cuts through a scan and its outline, true to scale however the slices are spaced."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from xcaps_keras.ct.body import Body
from xcaps_keras.ct.scans import Scan

_MOST_SLICES = 48  # read for one upright plane; more would not show at its size
_REACH = 0.75  # of a slice's thickness: further from every slice, nothing was scanned
_CUBIC_MARGIN = 2  # pixels


@dataclass(frozen=True)
class Plane:
    """`right` lies in the slices. `down` lies in them too, or points along their normal."""

    centre: np.ndarray  # LPS mm
    right: np.ndarray  # unit vectors
    down: np.ndarray
    width_mm: float
    pixels: int

    @property
    def pixel_mm(self) -> float:
        return self.width_mm / self.pixels

    @property
    def offsets_mm(self) -> np.ndarray:
        """From the centre to each row's or column's middle."""
        return (np.arange(self.pixels) - (self.pixels - 1) / 2) * self.pixel_mm

    def place(self, points: np.ndarray) -> np.ndarray:
        """LPS points [..., 3] as (x, y) in pixels from the picture's top left corner."""
        axes = np.column_stack([self.right, self.down])
        return (points - self.centre) @ axes / self.pixel_mm + self.pixels / 2


def three_planes(scan: Scan, centre: np.ndarray, width_mm: float, pixels: int) -> list[Plane]:
    """Axial, coronal and sagittal, turned as radiologists see them."""
    left = scan.axes[:, 0] / np.linalg.norm(scan.axes[:, 0])
    back, feet = np.cross(scan.normal, left), -scan.normal
    sides = ((left, back), (left, feet), (back, feet))
    return [Plane(centre, right, down, width_mm, pixels) for right, down in sides]


def densities(scan: Scan, plane: Plane) -> np.ndarray:
    """Hounsfield units [row, column], and NaN beyond the scan and where slices are missing."""
    heights = _row_heights(scan, plane)
    nearest = _nearest_slices(scan, heights)
    if abs(plane.down @ scan.normal) < 0.5:
        return _on_slice(scan, nearest[0], plane, plane.pixels)

    used = np.arange(max(nearest.min() - 1, 0), min(nearest.max() + 2, len(scan.origins)))
    if len(used) > _MOST_SLICES:
        used = used[np.linspace(0, len(used) - 1, _MOST_SLICES).round().astype(int)]
    lines = np.concatenate([_on_slice(scan, index, plane, 1) for index in used])
    between = np.interp(heights, scan.heights[used], np.arange(len(used)))
    below, above = np.floor(between).astype(int), np.ceil(between).astype(int)
    cut = lines[below] + (between - below)[:, None] * (lines[above] - lines[below])
    return np.where(_is_scanned(scan, heights, nearest)[:, None], cut, np.nan)


def inside(scan: Scan, plane: Plane, body: Body) -> np.ndarray:
    """Which pixels [row, column] lie in one of the outline's voxels."""
    heights = _row_heights(scan, plane)
    slices = _nearest_slices(scan, heights)
    to_pixels = np.linalg.pinv(scan.axes[:, :2]).T
    middles = plane.centre + np.outer(plane.offsets_mm, plane.down) - scan.origins[slices]
    along = np.outer(plane.offsets_mm, plane.right @ to_pixels)
    columns, rows = np.rint((middles @ to_pixels).T[..., None] + along.T[:, None]).astype(int)
    # A rim of False stands for everything outside the outline's box.
    padded = np.pad(body.inside, 1)
    indices = zip((slices[:, None], rows, columns), body.corner, padded.shape, strict=True)
    found = padded[tuple(np.clip(index - first + 1, 0, side - 1) for index, first, side in indices)]
    return found & _is_scanned(scan, heights, slices)[:, None]


def resampled(
    image: np.ndarray, middle: np.ndarray, steps: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """A grid of `shape` around the image's (column, row) `middle`, with NaN beyond the image.

    The columns of `steps` are the image's (column, row) step to the grid's next column and row.
    """
    size = np.array(shape[::-1])
    reach = np.abs(steps) @ size / 2 + _CUBIC_MARGIN
    first = np.clip(np.floor(middle - reach), 0, None).astype(int)
    end = np.clip(np.ceil(middle + reach) + 1, 0, None).astype(int)
    part = np.ascontiguousarray(image[first[1] : end[1], first[0] : end[0]], np.float32)
    if not part.size:
        return np.full(shape, np.nan, np.float32)
    # Pillow counts from a pixel's corner, not from its middle.
    affine = np.column_stack([steps, middle - first + 0.5 - steps @ size / 2]).ravel().tolist()
    grid = Image.fromarray(part).transform(
        (shape[1], shape[0]), Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC,
        fillcolor=np.nan,
    )  # fmt: skip
    return np.asarray(grid)


def _on_slice(scan: Scan, index: int, plane: Plane, rows: int) -> np.ndarray:
    """Each slice has its own origin, which undoes a gantry's tilt."""
    to_pixels = np.linalg.pinv(scan.axes[:, :2])
    steps = to_pixels @ np.column_stack([plane.right, plane.down]) * plane.pixel_mm
    middle = to_pixels @ (plane.centre - scan.origins[index])
    return resampled(scan.read_slice(int(index)), middle, steps, (rows, plane.pixels))


def _row_heights(scan: Scan, plane: Plane) -> np.ndarray:
    return plane.centre @ scan.normal + plane.offsets_mm * (plane.down @ scan.normal)


def _nearest_slices(scan: Scan, heights: np.ndarray) -> np.ndarray:
    return np.searchsorted((scan.heights[1:] + scan.heights[:-1]) / 2, heights)


def _is_scanned(scan: Scan, heights: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    usual = scan.axes[:, 2] @ scan.normal
    gaps = np.pad(np.diff(scan.heights), 2)
    # A thicker part of the scan misses nothing: there, the gap beside this one is as wide.
    above = np.searchsorted(scan.heights, heights) + 1
    thickness = np.maximum(np.maximum(gaps[above - 1], gaps[above + 1]), usual)
    reach = np.where(gaps[above] > 0, _REACH, 0.5) * thickness
    return np.abs(heights - scan.heights[nearest]) <= reach
