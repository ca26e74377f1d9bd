"""The pictures of where the model looked, for `explanation_view.html` to draw."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image

from xcaps_keras.core.report.images import image_uri, windowed
from xcaps_keras.ct.nodule import Nodule
from xcaps_keras.ct.scans import Scan, Voxel
from xcaps_keras.review.planes import Plane, densities, inside, resampled, three_planes

if TYPE_CHECKING:
    from xcaps_keras.ct.patches import Patch

WINDOWS_HU = {"lung": (-1350, 150), "soft tissue": (-160, 240)}
_LUNG_ONLY = {"lung": WINDOWS_HU["lung"]}
_PIXELS = 224
_SLICE_PIXELS = 400
_THUMBNAIL_PIXELS = 112
_NARROWEST_MM = 40.0
_SURROUNDINGS_MM = 8.0
_BARS_MM = (1, 2, 5, 10, 20, 50, 100)
_OBLIQUE_FROM = np.sin(np.radians(15))


@dataclass(frozen=True)
class View:
    """A square picture. Positions are in its pixels, from the top left corner."""

    title: str
    images: dict[str, str]  # a window's name -> `<img src>`
    pixels: int
    width_mm: float
    letters: dict[str, str] = field(default_factory=dict)  # a side -> where it points to
    outline: str = ""  # an SVG path
    axes: dict[str, list[list[float]]] = field(default_factory=dict)  # "long", "short" -> ends
    ring: tuple[float, float, float] | None = None  # x, y and radius
    is_partial: bool = False  # some of it was not scanned

    @property
    def bar_mm(self) -> int:
        return max((mm for mm in _BARS_MM if mm <= 0.3 * self.width_mm), default=_BARS_MM[0])


def nodule_views(scan: Scan, nodule: Nodule) -> list[View]:
    """The whole slice that was scored, and three planes through the centre of the nodule.

    An axis is drawn only on the slice where it was measured, which may need a view of its own.
    """
    width_mm = _width_mm(scan, nodule)
    axial, coronal, sagittal = three_planes(scan, nodule.centre, width_mm, _PIXELS)
    views = [_whole_slice(scan, nodule), _close_up("Axial", scan, nodule, axial)]
    if nodule.measured.long_axis is not None:
        ends = {"long": nodule.measured.long_axis, "short": nodule.measured.short_axis}
        rise = (np.mean(nodule.measured.long_axis, axis=0) - axial.centre) @ scan.normal
        measured = replace(axial, centre=axial.centre + rise * scan.normal)
        if (
            np.abs(scan.heights - measured.centre @ scan.normal).argmin()
            != scan.voxel_at(nodule.centre).slice
        ):
            title = f"Axial, {abs(rise):.1f} mm {'higher' if rise > 0 else 'lower'}"
            views.append(_close_up(title, scan, nodule, measured))
        axes = {
            name: measured.place(np.asarray(points)).round(1).tolist()
            for name, points in ends.items()
            if points is not None
        }
        views[-1] = replace(views[-1], axes=axes)
    if len(scan.origins) > 1:
        views.append(_close_up("Coronal", scan, nodule, coronal))
        views.append(_close_up("Sagittal", scan, nodule, sagittal))
    return views


def thumbnail(scan: Scan, nodule: Nodule) -> View:
    """The axial close-up alone, small and in the lung window, for a table of nodules."""
    axial = three_planes(scan, nodule.centre, _width_mm(scan, nodule), _THUMBNAIL_PIXELS)[0]
    return _close_up("Axial", scan, nodule, axial, _LUNG_ONLY, "jpeg")


def thumbnail_image(scan: Scan, nodule: Nodule) -> Image.Image:
    """The same with no outline, for a list of scans."""
    axial = three_planes(scan, nodule.centre, _width_mm(scan, nodule), _PIXELS)[0]
    return windowed(densities(scan, axial), WINDOWS_HU["lung"])


def patch_view(title: str, patch: "Patch", width_mm: float) -> View:
    """The middle of a training nodule's patch, in the lung window."""
    image = patch.image[patch.middle]
    steps = np.diag(width_mm / _PIXELS / np.array(patch.spacing[::-1]))
    cut = resampled(image, (np.array(image.shape[::-1]) - 1) / 2, steps, (_PIXELS, _PIXELS))
    return View(title, _images(cut, _LUNG_ONLY), _PIXELS, width_mm)


def _whole_slice(scan: Scan, nodule: Nodule) -> View:
    rows, columns = scan.shape
    first = scan.origins[scan.voxel_at(nodule.centre).slice]
    middle = first + scan.axes[:, :2] @ ((columns - 1) / 2, (rows - 1) / 2)
    width_mm = float(np.multiply(scan.shape, scan.spacing).max())
    plane = three_planes(scan, middle, width_mm, _SLICE_PIXELS)[0]
    x, y = plane.place(nodule.centre).round(1).tolist()
    radius = _reach_mm(scan, nodule, in_slice=True) / plane.pixel_mm + 0.03 * plane.pixels
    images = _images(densities(scan, plane), WINDOWS_HU, "jpeg")
    ring = (x, y, round(radius, 1))
    return View("Whole slice", images, plane.pixels, width_mm, _letters(plane), ring=ring)


def _close_up(
    title: str,
    scan: Scan,
    nodule: Nodule,
    plane: Plane,
    windows: Mapping[str, tuple[int, int]] = WINDOWS_HU,
    file_format: Literal["png", "jpeg"] = "png",
) -> View:
    outline = "" if nodule.body is None else border_path(inside(scan, plane, nodule.body))
    ring = None if outline else (plane.pixels / 2, plane.pixels / 2, plane.pixels / 6)
    cut = densities(scan, plane)
    images = _images(cut, windows, file_format)
    view = View(title, images, plane.pixels, plane.width_mm, _letters(plane))
    return replace(view, outline=outline, ring=ring, is_partial=bool(np.isnan(cut).any()))


def _images(
    cut: np.ndarray,
    windows: Mapping[str, tuple[int, int]],
    file_format: Literal["png", "jpeg"] = "png",
) -> dict[str, str]:
    return {name: image_uri(windowed(cut, window), file_format) for name, window in windows.items()}


def _width_mm(scan: Scan, nodule: Nodule) -> float:
    return max(_NARROWEST_MM, 2 * (_reach_mm(scan, nodule) + _SURROUNDINGS_MM))


def _reach_mm(scan: Scan, nodule: Nodule, in_slice: bool = False) -> float:
    """How far the outline extends from the centre, along any of the pictures' sides."""
    if nodule.body is None:
        return 0.0
    voxels = np.argwhere(nodule.body.inside) + nodule.body.corner
    ends = [scan.point_of(Voxel(*end)) for end in (voxels.min(axis=0), voxels.max(axis=0))]
    offsets = np.abs(np.array(ends) - nodule.centre)
    return float(offsets[:, : 2 if in_slice else 3].max())


def _letters(plane: Plane) -> dict[str, str]:
    sides = {"left": -plane.right, "right": plane.right, "top": -plane.down, "bottom": plane.down}
    return {side: _pointing_to(direction) for side, direction in sides.items()}


def _pointing_to(direction: np.ndarray) -> str:
    """One letter, or for an oblique direction more, the main one first."""
    axes = [axis for axis in np.argsort(-np.abs(direction)) if abs(direction[axis]) > _OBLIQUE_FROM]
    return "".join(("LPS" if direction[axis] > 0 else "RAI")[axis] for axis in axes)


def border_path(region: np.ndarray) -> str:
    """An SVG path along the edges of a region's pixels: unsmoothed, as the volume counts them."""
    strokes: list[str] = []
    for pixels, stroke in ((region, "M{1} {0}h{2}"), (region.T, "M{0} {1}v{2}")):
        padded = np.pad(pixels, 1)
        turns = np.diff((padded[1:] != padded[:-1]).astype(np.int8), axis=1)
        (lines, starts), (_, ends) = np.nonzero(turns == 1), np.nonzero(turns == -1)
        strokes += map(stroke.format, lines.tolist(), starts.tolist(), (ends - starts).tolist())
    return "".join(strokes)
