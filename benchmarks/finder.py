"""The model card's figures on outlines and warnings: `python -m benchmarks.finder DATA`."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import SimpleITK as sitk
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.runs import Run
from xcaps_keras.ct.body import Body
from xcaps_keras.ct.measures import measure
from xcaps_keras.ct.scans import Scan, Voxel, read_scan
from xcaps_keras.ct.table import NoduleTable, read_nodule_table
from xcaps_keras.finder.train.data import (
    FOLD,
    Candidate,
    parts_by_patient,
    read_candidates,
    read_volumes,
)
from xcaps_keras.finder.train.outliner_samples import Volume
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.review.locate import Located, locate

_CLICKS = 3
_VESSELS = 60
_WHOLE_SCAN = {  # LPS mm
    "0003-14-0": (71.4, 75.5, -214.0),
    "0003-14-1": (69.8, 80.4, -186.5),
    "0003-14-2": (23.9, -47.6, -171.5),
    "0003-14-3": (-47.5, -30.4, -169.0),
}
Figures = dict[str, Any]


def on_patches(model: NoduleModel, table: NoduleTable, volumes: dict[str, Volume]) -> pd.DataFrame:
    """A row for each nodule, from random clicks inside the readers' consensus."""
    random, rows = np.random.default_rng(0), {}
    files = table.readings.groupby("nodule")["image"].first()
    for nodule, volume in volumes.items():
        scan = read_scan(files[nodule])
        clicks = random.choice(np.argwhere(volume.consensus), _CLICKS)
        found = [locate(model, scan, scan.point_of(Voxel(*click))) for click in clicks]
        # The first reader against the consensus of the others.
        reader, others = volume.masks[0], volume.masks[1:].mean(axis=0) >= 0.5
        rows[nodule] = {
            **_errors(_voxels(found[0].body, volume.image.shape), volume.consensus, scan),
            **{f"reader {key}": value for key, value in _errors(reader, others, scan).items()},
            "spread": np.ptp([_score(each) for each in found]),
            "score": _score(found[0]),
            "warned": found[0].warning is not None,
        }
    return pd.DataFrame.from_dict(rows, orient="index").join(table.nodules)


def summarise(rows: pd.DataFrame, patch_scores: pd.Series) -> Figures:
    groups = {
        "all": rows,
        "calcified": rows[rows["calcification"] >= 0.5],
        "ground glass": rows[rows["texture"] <= 2],
    }
    errors = [name for name in rows if name.endswith("error")]
    return {
        name: {
            "nodules": len(group),
            **group[["dice", "reader dice", "warned"]].mean().to_dict(),
            **group[errors].median().to_dict(),
            "clicks within 0.15": (group["spread"] <= 0.15).mean(),
            "within 0.3 of the patch": (
                (group["score"] - patch_scores).dropna().abs() <= 0.3
            ).mean(),
            "highest score": group["score"].max(),
        }
        for name, group in groups.items()
    }


def on_candidates(model: NoduleModel, candidates: list[Candidate]) -> Figures:
    """Each is a scan of one slice, clicked at its centre."""
    p_nodule, densities = [], []
    for image, pixel_mm, _ in candidates:
        one_slice = sitk.GetImageFromArray(image[None])
        one_slice.SetSpacing((pixel_mm, pixel_mm, 1))
        centre = Voxel(0, *np.array(image.shape) // 2)
        try:
            scan = read_scan(one_slice)
        except InputError:  # it shows no lung, and is refused
            p_nodule.append(0.0)
        else:
            p_nodule.append(locate(model, scan, scan.point_of(centre)).p_nodule)
        densities.append(ndimage.uniform_filter(image, 7)[centre[1:]])
    nodules, warned = np.array([each[2] for each in candidates]), np.array(p_nodule) < 0.5
    return {
        "nodules": int(nodules.sum()),
        "others": int((~nodules).sum()),
        "auc": roc_auc_score(nodules, p_nodule),
        "auc of the centre's density": roc_auc_score(nodules, densities),
        "nodules warned": warned[nodules].mean(),
        "others warned": warned[~nodules].mean(),
    }


def round_sections(scan: Scan, slices: range) -> Iterator[np.ndarray]:
    """The LPS centres of round, dense sections of 3 to 10 mm that lie free in the lung."""
    pixel_mm = scan.spacing[0]
    for index in slices:
        image = scan.read_slice(index)
        regions, _ = ndimage.label(image > -450)
        for label, box in enumerate(ndimage.find_objects(regions), 1):
            pixels = np.argwhere(regions[box] == label) + [side.start for side in box]
            if not 3 <= 2 * pixel_mm * np.sqrt(len(pixels) / np.pi) <= 10:
                continue
            short, long = np.linalg.eigvalsh(np.cov(pixels.T))
            centre = Voxel(index, *pixels.mean(axis=0).round().astype(int).tolist())
            if long < 2 * short and -950 < np.median(scan.patch(centre, 12)) < -650:
                yield scan.point_of(centre)


def on_vessels(model: NoduleModel, scan: Scan) -> Figures:
    nodules = np.array(list(_WHOLE_SCAN.values()) if scan.source.is_dir() else [[np.inf] * 3])
    points = [
        at
        for at in round_sections(scan, range(len(scan.origins)))
        if np.linalg.norm(nodules - at, axis=1).min() > 20
    ]
    chosen = np.random.default_rng(0).permutation(points)[:_VESSELS]
    warned = [locate(model, scan, point).warning is not None for point in chosen]
    return {"sections": len(chosen), "warned": np.mean(warned)}


def on_whole_scan(model: NoduleModel, scan: Scan, volumes: dict[str, Volume]) -> Figures:
    """Here the outline must stop by itself, and a mass is made by enlarging the spacing."""
    figures = {}
    for nodule, point in _WHOLE_SCAN.items():
        found = locate(model, scan, np.array(point))
        figures[nodule] = _described(found)
        if volume := volumes.get(nodule):
            voxel_mm3 = abs(np.linalg.det(volume.affine))
            figures[nodule]["readers"] = {
                "slices": int((volume.areas > 0).sum()),
                "long_axis_mm": max(volume.widths_mm),
                "volume_mm3": volume.consensus.sum() * voxel_mm3,
            }
        for factor in (1.6, 2.2):
            larger = replace(scan, axes=scan.axes * factor, origins=scan.origins * factor)
            figures[nodule][f"x{factor}"] = _described(
                locate(model, larger, np.array(point) * factor)
            )
    return figures


def _described(found: Located) -> Figures:
    slices = found.body and len(found.body.sections)
    return {
        "score": _score(found),
        "slices": slices,
        "p_nodule": found.p_nodule,
    } | found.measurements


def _score(found: Located) -> float:
    return float(found.outputs["malignancy"][0])


def _voxels(body: Body | None, shape: tuple[int, ...]) -> np.ndarray:
    voxels = np.zeros(shape, bool)
    if body is not None:
        voxels[tuple((np.argwhere(body.inside) + body.corner).T)] = True
    return voxels


def _errors(outline: np.ndarray, truth: np.ndarray, scan: Scan) -> dict[str, float]:
    def long_axis(voxels: np.ndarray) -> float:
        return (
            voxels.any() and measure(Body(Voxel(0, 0, 0), voxels), scan).values["long_axis_mm"]
        ) or 0.0

    return {
        "dice": 2 * (outline & truth).sum() / (outline.sum() + truth.sum()),
        "long axis error": abs(long_axis(outline) - long_axis(truth)),
        "volume error": abs(outline.sum() / max(truth.sum(), 1) - 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=("validation", "test"), default="test")
    arguments = parser.parse_args()
    data, part, run = arguments.data, arguments.part, Run.open("shipped")
    model, parts = NoduleModel.load(run, [FOLD]), parts_by_patient(data, run.splits[FOLD])
    volumes = read_volumes(data, parts, part)
    rows = on_patches(model, read_nodule_table(data / "lidc-volumes"), volumes)
    patches = model.predict_table(read_nodule_table(data / "lidc-nodules"), list(volumes), keep=())
    scan = read_scan(data / "lidc-dicom")
    clear = read_scan(data / "lidc-clear" / "LIDC-IDRI-0028.nii.gz") if part == "test" else scan
    figures = {
        "patches": summarise(rows, patches.frame.set_index("nodule")["malignancy"]),
        "candidates": on_candidates(model, read_candidates(data, parts, part)),
        "vessels": on_vessels(model, clear),
        "whole scan": on_whole_scan(model, scan, volumes),
        "whole scan's patches": patches.frame.set_index("nodule")["malignancy"]
        .filter(_WHOLE_SCAN)
        .to_dict(),
    }
    print(json.dumps(figures, indent=1, default=float))


if __name__ == "__main__":
    main()
