"""Pictures that are no frontal radiograph, made from CT scans. Projections stand in for films."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from xcaps_keras.ct.scans import read_scan
from xcaps_keras.radiographs.data.preparation import prepare
from xcaps_keras.radiographs.data.views import alter

_MM = 1.5  # of the resampled scan's voxels
_TURNS = (-8, 0, 8)  # degrees about the body's axis, since no patient stands quite straight
_WINDOWS = ((-1350, 150), (-160, 240), (-1000, 400))
_BONE_GAIN = 1.5  # X-rays of a film's energy see more of bone than CT's do
FITTED_SCANS = 4  # the first so many teach the shipped model, and the others test it


def scans_in(data: Path, more: Path) -> list[Path]:
    others = (sorted(more.glob(pattern)) for pattern in ("lidc-scans/*/*", "cancer-scans/*"))
    return [data / "lidc-dicom", *(scan for group in others for scan in group)]


def pictures_of(scan_path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Each with its kind: `lateral projection`, `frontal projection` or `CT slice`."""
    scan = read_scan(scan_path)
    rows, columns = (round(n * mm / _MM) for n, mm in zip(scan.shape, scan.spacing, strict=True))
    heights = np.arange(scan.heights.max(), scan.heights.min(), -_MM)  # the head first
    slices = [scan.read_slice(index).astype(np.float32) for index in range(len(scan.heights))]
    for share, window in zip((0.35, 0.5, 0.65), _WINDOWS, strict=True):
        yield "CT slice", slices[int(share * len(slices))].clip(*window)
    small = np.array([Image.fromarray(each).resize((columns, rows)) for each in slices])
    volume = small[np.abs(heights[:, None] - scan.heights).argmin(axis=1)]
    density = (volume + 1000).clip(0) + _BONE_GAIN * (volume - 150).clip(0)
    for turn in _TURNS:
        turned = ndimage.rotate(density, turn, (1, 2), reshape=False, order=0)
        for kind, axis in (("frontal projection", 1), ("lateral projection", 2)):
            film = _as_film(turned.sum(axis))
            film = film[:, ::-1] if turn and axis == 2 else film  # laterals face either way
            yield kind, film
            yield kind, alter(prepare(film.copy(), 448, trim=True).image[..., 0])


def _as_film(sums: np.ndarray) -> np.ndarray:
    black, white = np.quantile(sums, (0.1, 0.995))
    return ((sums - 0.6 * black) / (white - 0.6 * black)).clip(0, 1).astype(np.float32)
