"""The finder's outlines against the readers', and how well its volumes repeat."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial.transform import Rotation

from xcaps_keras.ct.body import Body
from xcaps_keras.ct.measures import measure
from xcaps_keras.ct.scans import Scan, Voxel, read_scan
from xcaps_keras.ct.table import NoduleTable
from xcaps_keras.ct.volumes import read_volume
from xcaps_keras.finder.finder import Finder

Figures = dict[str, Any]
_MOST_TURN_DEGREES = 4
_MOVED_REACH_MM = 45


def on_patches(finder: Finder, table: NoduleTable, parts: Mapping[str, str], part: str) -> Figures:
    """Each nodule is clicked at a random voxel of its readers' consensus, which is the truth."""
    random, rows = np.random.default_rng(0), {}
    readings = table.readings[table.readings["patient"].map(parts) == part]
    for nodule, own in readings.groupby("nodule"):
        masks = np.array(
            [read_volume(file)[0] > 0 for file in map(Path, filter(None, own["mask"]))]
        )
        truth, scan = masks.mean(axis=0) >= 0.5, read_scan(own["image"].iloc[0])
        if not truth.any():
            continue
        verdict = finder.examine(scan, scan.point_of(Voxel(*random.choice(np.argwhere(truth)))))
        reader = Body(Voxel(0, 0, 0), masks[0]) if masks[0].any() else None
        of_reader = _errors(reader, masks[1:].mean(axis=0) >= 0.5, scan)
        rows[nodule] = {
            **_errors(verdict.body, truth, scan),
            **{f"reader {name}": value for name, value in of_reader.items()},
            "warned": verdict.doubt is not None,
        }
    frame = pd.DataFrame.from_dict(rows, orient="index").join(table.nodules)
    groups = {
        "all": frame,
        "calcified": frame[frame["calcification"] >= 0.5],
        "ground glass": frame[frame["texture"] <= 2],
    }
    return {
        name: {
            "nodules": len(group),
            **group[["dice", "reader dice", "warned"]].mean().to_dict(),
            **group.filter(like="error").median().to_dict(),
        }
        for name, group in groups.items()
    }


def _errors(body: Body | None, truth: np.ndarray, scan: Scan) -> dict[str, float]:
    if not truth.any():
        return {}
    outline, true = np.zeros_like(truth), Body(Voxel(0, 0, 0), truth)
    if body is not None:
        outline[tuple((np.argwhere(body.inside) + body.corner).T)] = True
    ours, theirs = (each and measure(each, scan).values["long_axis_mm"] for each in (body, true))
    return {
        "dice": 2 * (outline & truth).sum() / (outline.sum() + truth.sum()),
        "long axis error": abs((ours or 0) - (theirs or 0)),
        "volume error": abs(sum(body.areas.values() if body else ()) / truth.sum() - 1),
    }


def volume_changes(
    finder: Finder, scan: Scan, point: np.ndarray, tries: int, random: np.random.Generator
) -> Iterator[float]:
    """Shares of the volume. A nodule that is lost has changed by all of it."""

    def volume(seen: Scan) -> float:
        body = finder.examine(seen, point).body
        return (body and measure(body, seen).values["volume_mm3"]) or 0.0

    if first := volume(scan):
        yield from (abs(volume(moved(scan, point, random)) / first - 1) for _ in range(tries))


def moved(scan: Scan, point: np.ndarray, random: np.random.Generator) -> Scan:
    """With the part around a point shifted by up to half a voxel, and turned a little."""
    centre = np.array(scan.voxel_at(point))
    steps = np.array([np.median(np.diff(scan.heights)), *scan.spacing])
    reach = np.ceil(_MOVED_REACH_MM / steps).astype(int)
    low, high = (
        np.maximum(centre - reach, 0),
        np.minimum(centre + reach, [len(scan.origins), *scan.shape]),
    )
    box = tuple(map(slice, low[1:], high[1:]))
    voxels = np.array([scan.read_slice(at)[box] for at in range(low[0], high[0])], np.float32)
    axis = random.normal(size=3)
    angle = random.uniform(0, _MOST_TURN_DEGREES) * axis / np.linalg.norm(axis)
    matrix = Rotation.from_rotvec(angle, degrees=True).as_matrix() * steps / steps[:, None]
    offset = centre - low + random.uniform(-0.5, 0.5, 3) - matrix @ (centre - low)
    voxels = ndimage.affine_transform(voxels, matrix, offset, order=1, mode="nearest")

    @cache
    def read_slice(index: int) -> np.ndarray:
        image = scan.read_slice(index).copy()
        if low[0] <= index < high[0]:
            image[box] = voxels[index - low[0]]
        return image

    return replace(scan, read_slice=read_slice)
