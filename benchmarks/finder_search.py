"""What a search finds in scans that the finder didn't train on, and which clicks it warns of."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from xcaps_keras.ct.body import Body
from xcaps_keras.ct.measures import measure
from xcaps_keras.ct.scans import Scan, Voxel
from xcaps_keras.finder import froc
from xcaps_keras.finder.blocks import point_at
from xcaps_keras.finder.finder import Candidate, Finder
from xcaps_keras.finder.train import trials
from xcaps_keras.finder.train.hosts import Host
from xcaps_keras.finder.train.pasting import Paste

Figures = dict[str, Any]
SECTIONS = 60
ORGANS = {  # LPS mm in `lidc-dicom`, model-labelled
    "beside the vena cava": (-40, 10, -170),
    "heart": (5, -10, -240),
    "descending aorta": (25, 57, -200),
    "aortic arch": (22, 22, -135),
    "liver": (-70, 0, -325),
}


def real_marks(finder: Finder, scan: Scan, reference: froc.Reference) -> Figures:
    candidates = finder.search(scan).candidates
    matched = froc.match(np.reshape([[*c.point, c.score] for c in candidates], (-1, 4)), reference)
    return {
        "scores of the nodules": np.maximum(matched.nodule_scores, 0).tolist(),
        "false marks": int(np.sum(matched.false_scores >= finder.threshold)),
        "weak false marks": int(np.sum(matched.false_scores >= finder.weak_threshold)),
        "listed": sum(each.score >= finder.threshold for each in candidates),
    }


def pasted_rows(
    finder: Finder, scan: Scan, host: Host, groups: Iterable[list[Paste]], outlined: bool = False
) -> pd.DataFrame:
    """A row for each paste: its score in a search, and whether a click on it is accepted."""
    rows = []
    for group in groups:
        pasted = trials.with_pastes(scan, host, group)
        candidates = finder.search(pasted).candidates
        for paste in group:
            truth = body_of(paste, scan, host)
            point = scan.point_of(truth.centre) if truth else point_at(paste.centre, scan)
            centre = point_at(paste.centre, scan)
            near = (c for c in candidates if np.linalg.norm(c.point - centre) < paste.width_mm / 2)
            best: Candidate | None = next(near, None)
            verdict = finder.examine(pasted, point)
            row = {
                "width_mm": paste.width_mm,
                "texture": paste.lesion.texture,
                "score": best.score if best else 0.0,
                "accepted": verdict.doubt is None,
            }
            if outlined and truth:
                ours, true = (_long_axis(each, scan) for each in (verdict.body, truth))
                row["long axis error"] = abs(ours / true - 1)
            rows.append(row)
    return pd.DataFrame(rows)


def shares_found(rows: pd.DataFrame, finder: Finder) -> Figures:
    return {
        "count": len(rows),
        "found": (rows["score"] >= finder.threshold).mean(),
        "found or listed as weak": (rows["score"] >= finder.weak_threshold).mean(),
        "accepted on a click": rows["accepted"].mean(),
        **rows.filter(like="error").median().to_dict(),
    }


def by_size_and_texture(rows: pd.DataFrame, finder: Finder) -> Figures:
    groups = {
        "all": rows,
        "under 6 mm": rows[rows["width_mm"] < 6],
        "6 to 10 mm": rows[rows["width_mm"].between(6, 10, "left")],
        "10 mm and over": rows[rows["width_mm"] >= 10],
        "solid": rows[rows["texture"] > 3.5],
        "part-solid": rows[rows["texture"].between(2, 3.5, "right")],
        "ground glass": rows[rows["texture"] <= 2],
    }
    return {name: shares_found(group, finder) for name, group in groups.items()}


def by_walls(host: Host, medial: bool) -> np.ndarray:
    """Places on the mediastinum, or on the chest wall, away from the apex and the diaphragm."""
    offsets = host.by_walls - np.median(host.in_lungs, axis=0)
    offsets[:, 2] = host.by_walls[:, 2] - host.midline
    is_medial = (np.abs(offsets[:, 2]) < 55) & (np.abs(offsets[:, 1]) < 50)
    is_lateral = np.abs(offsets[:, 2]) > 85
    return host.by_walls[(np.abs(offsets[:, 0]) < 50) & (is_medial if medial else is_lateral)]


def round_sections(scan: Scan) -> Iterator[np.ndarray]:
    """The LPS centres of round, dense sections of 3 to 10 mm that lie free in the lung."""
    pixel_mm = scan.spacing[0]
    for index in range(len(scan.origins)):
        regions, _ = ndimage.label(scan.read_slice(index) > -450)
        for label, box in enumerate(ndimage.find_objects(regions), 1):
            pixels = np.argwhere(regions[box] == label) + [side.start for side in box]
            if not 3 <= 2 * pixel_mm * np.sqrt(len(pixels) / np.pi) <= 10:
                continue
            short, long = np.linalg.eigvalsh(np.cov(pixels.T))
            centre = Voxel(index, *pixels.mean(axis=0).round().astype(int).tolist())
            if long < 2 * short and -950 < np.median(scan.patch(centre, 12)) < -650:
                yield scan.point_of(centre)


def vessels_warned(finder: Finder, scan: Scan, marks: Sequence[np.ndarray] = ()) -> float:
    """Round sections that are far from every reader's mark are taken for vessels."""
    points = [
        at
        for at in round_sections(scan)
        if all(np.linalg.norm(mark[:3] - at) > mark[3] + 5 for mark in marks)
    ]
    chosen = np.random.default_rng(0).permutation(points)[:SECTIONS]
    return float(np.mean([finder.examine(scan, at).doubt is not None for at in chosen]))


def body_of(paste: Paste, scan: Scan, host: Host) -> Body | None:
    slices = np.flatnonzero(np.abs(host.heights - paste.centre[0]) < paste.width_mm).tolist()
    boxes, _, shares = zip(
        *(trials.section_of(paste, scan, host, at) for at in slices), strict=True
    )
    corner = Voxel(slices[0], *(int(side.start) for side in boxes[0]))
    return Body.of_shares(corner, np.array(shares)) if np.max(shares) >= 0.5 else None


def _long_axis(body: Body | None, scan: Scan) -> float:
    return (body and measure(body, scan).values["long_axis_mm"]) or 0.0
