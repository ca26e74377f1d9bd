"""The measurements that Lung-RADS and the Fleischner guidelines ask for, from an outline."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from xcaps_keras.ct.body import Body, positions_of
from xcaps_keras.ct.scans import Scan
from xcaps_keras.ct.volumes import clip_hounsfield

MEASUREMENTS = ("long_axis_mm", "short_axis_mm", "volume_mm3", "mean_hu")
Spacing = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Measured:
    values: dict[str, float | None]
    long_axis: np.ndarray | None = None  # its two ends, in LPS mm
    short_axis: np.ndarray | None = None
    diameter_mm: float | None = None  # of the circle with the largest section's area


UNMEASURED = Measured(dict.fromkeys(MEASUREMENTS))


def measure(body: Body, scan: Scan) -> Measured:
    """A single slice has no known thickness, and so no volume."""
    sections, spacing = body.sections, scan.spacing
    widest = max(
        sections, key=lambda at: (round(width_mm(sections[at], spacing), 3), len(sections[at]))
    )
    long_ends = long_axis(sections[widest], spacing)
    short_ends = short_axis(sections[widest], spacing, long_ends)
    densities = [scan.read_slice(at)[tuple(pixels.T)] for at, pixels in sections.items()]
    volume = None
    if len(scan.origins) > 1:
        thickness = np.gradient(scan.heights)
        volume = sum(area * thickness[at] for at, area in body.areas.items()) * np.prod(spacing)
    lengths = [np.linalg.norm(ends[1] - ends[0]) for ends in (long_ends, short_ends)]
    values = [*lengths, volume, clip_hounsfield(np.concatenate(densities)).mean()]
    long_points, short_points = (
        positions_of(scan, widest, ends / spacing) for ends in (long_ends, short_ends)
    )
    return Measured(
        {
            name: None if value is None else round(float(value), 2)
            for name, value in zip(MEASUREMENTS, values, strict=True)
        },
        long_points,
        short_points,
        diameter_on(body, scan, body.largest_slice),
    )


def diameter_on(body: Body, scan: Scan, index: int) -> float:
    """Of the circle with the area of the outline's section on that slice."""
    return float(2 * np.sqrt(body.areas[index] * np.prod(scan.spacing) / np.pi))


def width_mm(pixels: np.ndarray, spacing: Spacing) -> float:
    first, last = long_axis(pixels, spacing)
    return float(np.linalg.norm(last - first))


def long_axis(pixels: np.ndarray, spacing: Spacing) -> np.ndarray:
    """The ends [2, 2], in mm, of the greatest width of pixels [n, 2] that are sorted by row."""
    # Only the first and last pixel of a row can be an end.
    is_end = np.ones(len(pixels), bool)
    is_end[1:-1] = pixels[:-2, 0] != pixels[2:, 0]
    rim = pixels[is_end] * spacing
    distances = cdist(rim, rim)
    first, last = np.unravel_index(distances.round(6).argmax(), distances.shape)
    direction = (rim[last] - rim[first]) / distances.max() if first != last else np.eye(2)[0]
    return _to_the_edges(rim[first], rim[last], direction, spacing)


def short_axis(pixels: np.ndarray, spacing: Spacing, long_ends: np.ndarray) -> np.ndarray:
    """The ends of the greatest width at right angles to the long axis."""
    along = (long_ends[1] - long_ends[0]) / np.linalg.norm(long_ends[1] - long_ends[0])
    across = np.array([-along[1], along[0]])
    stations, offsets = (pixels * spacing) @ along, (pixels * spacing) @ across
    # Pixels within one pixel's width of a line across the nodule lie on that line.
    lines = np.floor((stations - stations.min()) / np.abs(along * spacing).sum() + 1e-6)
    on_line = max((lines == line for line in np.unique(lines)), key=lambda on: np.ptp(offsets[on]))
    foot = stations[on_line].mean() * along
    first, last = (foot + end * across for end in (offsets[on_line].min(), offsets[on_line].max()))
    return _to_the_edges(first, last, across, spacing)


def _to_the_edges(
    first: np.ndarray, last: np.ndarray, direction: np.ndarray, spacing: Spacing
) -> np.ndarray:
    """A width runs between pixels' outer edges, half a pixel beyond their centres."""
    half = direction * np.linalg.norm(direction * spacing) / 2
    return np.array([first - half, last + half])
