"""Run folders and models whose every prediction is known, so that the scoring can be checked."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from PIL import Image

from xcaps_keras.core.files import write_json
from xcaps_keras.core.runs import DataRecord, RunConfig
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.splits import make_splits

HOSTILE = "=<script>alert(1)<script> $\\x$"


def write_run(folder, table, patients, settings, folds=(0, 1), fixed_test=None, collapsed=()):
    config = RunConfig(
        task="nodules" if hasattr(table, "nodules") else "radiographs",
        model="stand-in",
        preset="tuned",
        settings=settings,
        data=DataRecord(source=table.source, kind=table.kind, fingerprint=table.fingerprint()),
        versions={},
    )
    splits = make_splits(patients, pd.Series(0, patients.index), TrainingSettings(), fixed_test)
    write_json(folder / "config.json", config.model_dump())
    write_json(folder / "splits.json", {fold: split.model_dump() for fold, split in splits.items()})
    for fold in folds:
        summary = {"calibration": {"collapsed": fold in collapsed}}
        write_json(folder / f"fold-{fold}" / "summary.json", summary)
    return folder


def write_spots(folder, count=40):
    """Images of several sizes. Every other one has a white square, and its box is in the table."""
    folder.mkdir()
    rows, boxes = [], []
    for index in range(count):
        pixels = np.zeros((32 + index, 48), np.uint8)
        name, x, y = f"{index}{HOSTILE[:26]}.png", index % 7 * 6, index % 5 * 6
        if index % 2:
            pixels[y : y + 6, x : x + 6] = 255
            boxes.append(
                {"image": name, "finding": HOSTILE, "x": x, "y": y, "width": 6, "height": 6}
            )
        Image.fromarray(pixels).save(folder / name)
        about = {"image": name, "patient": f"Doe^{index // 2}", "view": ["PA", "AP"][index % 2]}
        about |= {"sex": "FM"[index // 2 % 2], "age": 21 + index}
        rows.append(about | {HOSTILE: index % 2, "Rare": -(index == 0)})
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    pd.DataFrame(boxes).to_csv(folder / "boxes.csv", index=False)
    return folder


class SpotFinder:
    """Finds `write_spots`' squares exactly. Rare's probability is a tenth of its folds' mean."""

    findings = (HOSTILE, "Rare")
    calls = SimpleNamespace(record=lambda finding: None)
    trims_borders = True
    box_shift = 0

    def __init__(self, folds):
        self.mark = np.mean(folds) / 10
        self.thresholds = dict.fromkeys(self.findings, 0.5)

    @classmethod
    def load(cls, run, folds):
        return cls(folds)

    def predict(self, images):
        if self.trims_borders:
            images = [x[np.ix_(x.min(axis=1) < 255, x.min(axis=0) < 255)] for x in images]
        return {"probabilities": np.array([[0.9 if x.any() else 0.1, self.mark] for x in images])}

    def predict_table(self, table, keep_maps=False, use_cache=False):
        rows, boxes, sizes, failures = [], [], {}, []
        for image, path in table.images["path"].items():
            try:
                pixels = np.array(Image.open(path))
            except OSError:
                failures.append(f"{path} can't be decoded")
                continue
            y, x = np.unravel_index(pixels.argmax(), pixels.shape)
            sizes[image] = pixels.shape
            rows.append({"image": image, HOSTILE: 0.9 if pixels.any() else 0.1, "Rare": self.mark})
            boxes.append(
                (image, HOSTILE, rows[-1][HOSTILE], x + self.box_shift, y, 6, 6, x + 3, y + 3)
            )
        columns = ["image", "finding", "score", "x", "y", "width", "height", "peak_x", "peak_y"]
        frame, boxes = pd.DataFrame(rows), pd.DataFrame(boxes, columns=columns)
        return SimpleNamespace(
            frame=frame,
            levels={"coarse": frame},
            boxes=boxes,
            level_boxes={"level 1": boxes.assign(width=3)},
            maps=dict.fromkeys(sizes, np.zeros((2, 4, 4))),
            sizes=pd.DataFrame.from_dict(sizes, orient="index", columns=["height", "width"]),
            failures=failures,
            doubts={},
        )


class Oracle:
    """A nodule model without concepts that gives the readers' mean plus a tenth of its fold."""

    needs_outline = False

    def __init__(self, folds):
        self.error, self.concepts = np.mean(folds) / 10, {}

    @classmethod
    def load(cls, run, folds, concept_folds):
        return cls(folds)

    def predict_table(self, table, nodules):
        score, count = table.nodules.loc[nodules, "malignancy"] + self.error, len(nodules)
        frame = pd.DataFrame({"malignancy": score, "p_malignant": score / 6}).reset_index()
        outputs = {
            "prediction_set": np.ones((count, 5), bool),
            "spread": np.ones(count),
            "patch": np.zeros((count, 8, 8)),
        }
        return SimpleNamespace(frame=frame, outputs=outputs, failures=[])

    def predict(self, images, *arguments, checked):
        return {"malignancy": np.full(len(images), 3.0)}
