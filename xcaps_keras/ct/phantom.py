"""A synthetic chest CT with four different nodules, made from formulas and seeded noise.

Positions are LPS millimetres from the middle of the chest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

SPACING = np.array([0.8, 0.8, 2.5])
_SIZE = np.array([432, 320, 88])  # columns, rows, slices
_ORIGIN = -SPACING * (_SIZE // 2)
_AIR, _LUNG, _FAT, _MUSCLE, _BLOOD, _MARROW, _BONE = -1000, -860, -100, 45, 40, 220, 750
_NOISE_HU = 20
_MOTTLE_HU = 20
_BLUR_PIXELS = 0.7
_LETTERING_HU = 300
_APEX_MM = 105

Vector = tuple[float, float, float]
# Millimetres outside a shape, negative inside it, at x, y and z.
Distance = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Nodule:
    name: str
    centre: Vector
    radius: float
    density: float
    edge_mm: float = 0.8
    lobes: int = 0
    spikes: int = 0


NODULES = (
    Nodule("spiculated", (-76.0, 8.0, 40.0), 9.5, 30, edge_mm=2.2, lobes=7, spikes=36),
    Nodule("smooth", (96.0, 24.0, 15.0), 2.8, 60),
    Nodule("calcified", (-88.0, 36.0, -20.0), 4.0, 1100),
    Nodule("ground-glass", (72.0, 48.0, -35.0), 6.5, -600, edge_mm=4.0, lobes=3),
)


def make_phantom() -> tuple[np.ndarray, np.ndarray]:
    """Hounsfield units as int16 [slice, row, column], and their affine to LPS."""
    random = np.random.default_rng(0)
    x, y, heights = (_ORIGIN[n] + SPACING[n] * np.arange(_SIZE[n]) for n in range(3))
    x, y = x.astype(np.float32), y.astype(np.float32)[:, None]
    # Vessels too fine to resolve mottle a lung.
    mottle = random.standard_exponential(_SIZE[::-1] // (1, 2, 2), np.float32) - 1
    in_lungs = (_LUNG + _MOTTLE_HU * mottle).repeat(2, axis=1).repeat(2, axis=2)
    for side in (-1, 1):
        _grow_vessels(in_lungs, side, random)
    for nodule in NODULES:
        _add_nodule(in_lungs, nodule, random)

    voxels = np.empty(_SIZE[::-1], np.int16)
    lettering = _lettering()
    for index, z in enumerate(heights.tolist()):
        plane = np.where(lettering, _LETTERING_HU, _chest(x, y, z, in_lungs[index]))
        # A reconstruction blurs the noise with the image, which takes about 0.4 of it.
        plane += random.standard_normal(plane.shape, np.float32) * (_NOISE_HU / 0.4)
        voxels[index] = np.maximum(ndimage.gaussian_filter(plane, _BLUR_PIXELS, truncate=3), -1024)
    affine = np.diag([*SPACING, 1])
    affine[:3, 3] = _ORIGIN
    return voxels, affine


def _chest(x: np.ndarray, y: np.ndarray, z: float, in_lungs: np.ndarray) -> np.ndarray:
    """One slice of the wall, the mediastinum and the diaphragm, around the lungs' contents."""

    def oval(x0: float, y0: float, width: float, depth: float) -> np.ndarray:
        return ((x - x0) / width) ** 2 + ((y - y0) / depth) ** 2 < 1

    skin = np.abs(x / 165) ** 2.6 + np.abs((y - 8) / 108) ** 2.6
    cage = _cage(x, y, z)
    plane = np.full(skin.shape, _AIR, np.float32)
    plane[skin < 1] = _MUSCLE
    plane[(skin < 0.96) & (skin > 0.78)] = _FAT
    rib = np.abs((z - 0.4 * y) % 26 - 13) / 6  # ribs slope down towards the front
    across = (rib**2 + ((cage - 1.19) / 0.12) ** 2) * (1 + 9 * (y < -62))
    plane[across < 1] = _BONE
    plane[across < 0.4] = _MARROW

    bulk = float(np.clip((45 - z) / 115, 0.01, 1)) ** 0.7  # of the heart
    heart = oval(16 * bulk, -30, 52 * bulk, 42 * bulk)
    middle = (np.abs(x) < 16 + 12 * np.cos(y / 45) ** 2) | oval(
        16 * bulk, -30, 56 * bulk, 46 * bulk
    )
    middle = middle | oval(22, 36, 14, 14) | oval(0, 60, 21, 22)
    plane[(cage < 1) & middle & (z >= _diaphragm(x, y))] = _FAT
    lungs = (cage < 1) & ~middle & (z >= _diaphragm(x, y)) & (z < _APEX_MM)
    plane[lungs] = in_lungs[lungs]
    plane[(heart & (z >= _diaphragm(x, y))) | (oval(22, 36, 11, 11) & (z < 55))] = _BLOOD
    if z > 15:
        plane[oval(-4, -34, 15, 15)] = _BLOOD
        plane[oval(0, 4, 8, 9)] = _AIR
    is_disc = z % 26 < 5
    plane[oval(0, 56, 18, 16) | oval(0, 80, 13, 12) | oval(0, -82, 15, 5)] = _BONE
    plane[oval(0, 56, 16, 14)] = 2 * _MUSCLE if is_disc else _MARROW
    plane[oval(0, 80, 8, 7)] = _MUSCLE
    return plane


def _cage(x: np.ndarray, y: np.ndarray, z: float) -> np.ndarray:
    """Under 1 inside the chest wall."""
    taper = max(1 - (max(z + 30, 0) / (_APEX_MM + 30)) ** 2, 1e-6) ** 0.3
    return np.abs(x / (30 + 104 * taper)) ** 2.4 + np.abs((y - 8) / (22 + 62 * taper)) ** 2.4


def _diaphragm(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Its height: two domes, and the floor of the recesses around them."""
    right, left = -68 - ((x + 66) ** 2 + y**2) / 130, -78 - ((x - 70) ** 2 + y**2) / 130
    return np.maximum(np.maximum(right, left), -104)


def _grow_vessels(volume: np.ndarray, side: int, random: np.random.Generator) -> None:
    """Trees that fork and thin outward from one hilum, clear of the pleura and the nodules."""
    hilum = np.array([side * 18.0, 8.0, 5.0])
    trunks = [(0.8, 0, 1), (1, -0.6, 0.5), (0.7, 0.8, 0.4), (1, 0, 0), (1, -0.3, -0.3)]
    trunks += [(1, 0.5, -0.5), (1, 0.1, -0.9)]
    twigs = [(hilum, np.multiply(trunk, (side, 1, 1)), 2.6) for trunk in trunks]
    while twigs:
        start, direction, radius = twigs.pop()
        direction = _unit(direction)
        length = (10 + 5 * radius) * random.uniform(0.7, 1.2)
        for nodule in NODULES:  # it swerves, since a vessel that ends bluntly looks like a nodule
            away = start + direction * length - nodule.centre
            if np.linalg.norm(away) < 2 * nodule.radius + 10:
                direction = _unit(direction + 1.2 * _unit(start - nodule.centre))
        end = start + direction * length
        x, y, z = map(np.asarray, end + 8 * direction)
        goes_on = bool(_cage(x, y, float(z)) < 0.9 and _diaphragm(x, y) + 4 < z < _APEX_MM - 12)
        goes_on &= radius > 0.6
        last = end if goes_on else end + direction * length / 2  # a twig fades out slowly
        rod = _rod(start, last, radius, radius * 0.8 * goes_on)
        _paint(volume, rod, [start, last], radius, _BLOOD)
        if goes_on:
            bend = _unit(np.cross(direction, random.normal(size=3)))
            bend *= np.sign(bend[0] * side)  # away from the heart
            twigs.append((end, direction - 0.15 * bend, radius * 0.8))
            twigs.append((end, direction + 0.9 * bend, radius * 0.5))


def _add_nodule(volume: np.ndarray, nodule: Nodule, random: np.random.Generator) -> None:
    centre, radius = np.array(nodule.centre), nodule.radius

    def outward() -> np.ndarray:
        return _unit(random.normal(size=3) * (1, 1, 0.1))  # most then show on the middle slice

    balls = [(centre, radius)]
    balls += [(centre + outward() * radius * 0.65, radius * 0.55) for _ in range(nodule.lobes)]
    parts = [_rod(middle, middle, size, size) for middle, size in balls]
    for turn in range(nodule.spikes):  # in three rings
        angle = 2 * np.pi * (turn + random.uniform(-0.35, 0.35)) / nodule.spikes * 3
        direction = np.array([np.cos(angle), np.sin(angle), 0.35 * (3 * turn // nodule.spikes - 1)])
        tip = centre + direction / np.linalg.norm(direction) * radius * random.uniform(1.6, 2.4)
        parts.append(_rod(centre, tip, random.uniform(2.7, 4.5), 0.3))

    def distance(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        return np.min([part(x, y, z) for part in parts], axis=0)

    _paint(volume, distance, [centre], 2.5 * radius, nodule.density, nodule.edge_mm)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def _rod(start: np.ndarray, end: np.ndarray, first: float, last: float) -> Distance:
    """A rod with round ends, whose radius runs from `first` to `last`. Without length, a ball."""
    axis = end - start

    def distance(*points: np.ndarray) -> np.ndarray:
        offsets = [points[n] - start[n] for n in range(3)]
        along = sum(offsets[n] * axis[n] for n in range(3)) / max(axis @ axis, 1e-9)
        along = np.clip(along, 0, 1)
        squares = sum((offsets[n] - along * axis[n]) ** 2 for n in range(3))
        return np.sqrt(squares) - (first + along * (last - first))

    return distance


def _paint(
    volume: np.ndarray,
    distance: Distance,
    points: list[np.ndarray],
    reach: float,
    density: float,
    edge_mm: float = 0.8,
) -> None:
    """Add a shape that lies within `reach` of `points`, averaged through each slice's thickness."""
    corners = np.array([np.min(points, axis=0) - reach, np.max(points, axis=0) + reach])
    low, high = np.clip((corners - _ORIGIN) / SPACING + [[-1], [3]], 0, _SIZE).astype(int)
    x, y, z = (_ORIGIN[n] + SPACING[n] * np.arange(low[n], high[n]) for n in range(3))
    depths = z[:, None] + SPACING[2] * np.array([-1, 0, 1]) / 3
    outside = distance(x, y[:, None], depths[..., None, None])
    filled = np.clip(0.5 - outside / edge_mm, 0, 1).mean(axis=1)
    box = volume[low[2] : high[2], low[1] : high[1], low[0] : high[0]]
    box += filled * np.maximum(density - box, 0)


def _lettering() -> np.ndarray:
    """A word in the air in front of the chest, so that every slice says what it is."""
    picture = Image.new("1", (int(_SIZE[0]), int(_SIZE[1])))
    ImageDraw.Draw(picture).text((_SIZE[0] / 2, 6), "SYNTHETIC", 1, anchor="mt", font_size=22)
    return np.array(picture)
