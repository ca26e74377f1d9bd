"""The shipped DECAPS on its test patients: its own hospital's, and those of two others.

    python -m benchmarks.other_hospitals DATA MORE WORK

The folders are those of `.ci/ship-decaps`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import cbook
from PIL import Image
from sklearn.metrics import roc_auc_score

import xcaps_keras
from benchmarks.not_frontal import FITTED_SCANS, pictures_of, scans_in
from benchmarks.timing import print_header, print_row
from data_prep.joined_chests import RSNA_FINDING
from data_prep.other_hospitals import other_hospitals
from xcaps_keras.core.report.metrics import calibration_bin
from xcaps_keras.core.runs import Run
from xcaps_keras.core.schema import SPLIT
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.evaluate.blind_boxes import prior_boxes, relative
from xcaps_keras.radiographs.evaluate.localisation import score_boxes
from xcaps_keras.radiographs.model.predictor import RadiographModel, RadiographPredictions
from xcaps_keras.sources import open_radiographs

CALIBRATION_FILMS = 200
TURNED_FILMS = 7  # of each hospital
_COLUMNS = ("Positives", "AUC", "Threshold", "Sensitivity", "Specificity", "Right calls", "ECE")


class Scored:
    def __init__(self, model: RadiographModel, table: RadiographTable) -> None:
        self.table, self.thresholds = table, pd.Series(model.thresholds)
        self.found: RadiographPredictions = model.predict_table(table, use_cache=True)
        self.scores = self.found.frame.set_index("image")
        self.truth = table.labels.where(table.labels >= 0)

    def print_hospital(self, name: str, images: pd.Index) -> None:
        truth = self.truth.loc[images]
        normal = images[(truth == 0).any(axis="columns") & ~(truth == 1).any(axis="columns")]
        called = (self.scores.loc[normal] >= self.thresholds).any(axis="columns")
        flags = (images.isin(x).mean() for x in (self.found.doubts, self.found.other_hospital))
        print_row(name, len(images), len(normal), *(f"{x:.1%}" for x in (called.mean(), *flags)))

    def print_finding(self, finding: str, name: str = "") -> None:
        truth = self.truth[finding].dropna()
        scores, threshold = self.scores.loc[truth.index, finding], self.thresholds[finding]
        called = scores >= threshold
        error = (scores - truth).groupby(calibration_bin(scores)).sum().abs().sum() / len(truth)
        rates = called[truth == 1].mean(), 1 - called[truth == 0].mean(), truth[called].mean()
        figures = roc_auc_score(truth, scores), threshold, *rates, error
        print_row(name or finding, int(truth.sum()), *(f"{x:.3f}" for x in figures))

    def print_boxes(self, whole: RadiographTable, train: list[str]) -> None:
        sizes = self.found.sizes
        true = relative(self.table.boxes, sizes)
        prior = prior_boxes(whole, train, true["finding"].unique(), sizes.index)
        own, blind = (
            score_boxes(boxes, true).groupby("finding")[["pointing", "iou"]]
            for boxes in (relative(self.found.boxes, sizes), prior)
        )
        print_header("Finding", "Boxed images", "Pointing", "mIoU", "The prior's pointing", "mIoU")
        for finding, row in pd.concat([own.mean(), blind.mean()], axis=1).iterrows():
            print_row(finding, own.size()[finding], *(f"{x:.3f}" for x in row))


def calibrated_on(children: RadiographTable, folder: Path) -> RadiographModel:
    rows = children.images[["path", "patient"]].join(children.labels[RSNA_FINDING])
    rows.sample(CALIBRATION_FILMS, random_state=0).to_csv(folder / "films.csv", index=False)
    xcaps_keras.calibrate("shipped-decaps", data=folder / "films.csv", out=folder / "run")
    return RadiographModel.load(Run.open(folder / "run"))


def print_other_pictures(model: RadiographModel, films: list[str], scans: list[Path]) -> None:
    pictures = [each for scan in scans for each in pictures_of(scan)]
    for place, film in enumerate(map(read_radiograph, films)):
        pictures += [("inverted film", -film), ("turned film", np.rot90(film, 1 + place % 3))]
    photograph = Image.open(str(cbook.get_sample_data("grace_hopper.jpg", False))).convert("L")
    kinds, images = zip(*pictures, ("photograph", np.array(photograph)), strict=True)
    warned = pd.Series(model.predict(images)["unfamiliar"] > 0).groupby(list(kinds))
    print_header("Picture", "Count", "Warned of")
    for kind, flags in warned:
        print_row(kind, len(flags), flags.sum())


def main(data: Path, more: Path, work: Path) -> None:
    run = Run.open("shipped-decaps")
    model, split = RadiographModel.load(run), run.splits[0]
    whole, others = open_radiographs(work / "data" / "labels.csv"), other_hospitals(data)
    groups = others.images.groupby(["hospital", SPLIT]).groups
    own = Scored(model, whole.subset(split.test))
    children, bedside = (
        Scored(model, others.subset(groups[x, "test"])) for x in ("kermany", "hannover")
    )

    print_header("Films", "Count", "Normal", "With any call", "Not frontal", "Another hospital's")
    is_nih = own.scores.index.str.startswith("nih")
    own.print_hospital("NIH", own.scores.index[is_nih])
    own.print_hospital("RSNA, where normal is only: no opacity", own.scores.index[~is_nih])
    children.print_hospital("Guangzhou", children.scores.index)
    bedside.print_hospital("Hannover", bedside.scores.index)

    print_header("Finding", *_COLUMNS)
    for finding in model.findings:
        own.print_finding(finding)
    children.print_finding(RSNA_FINDING, "Children's pneumonia")
    with tempfile.TemporaryDirectory() as folder:
        fitted = calibrated_on(others.subset(groups["kermany", "validation"]), Path(folder))
        after = Scored(fitted, children.table)
    after.print_finding(RSNA_FINDING, "The same, after `calibrate`")
    after.print_hospital("Guangzhou, after `calibrate`", after.scores.index)
    own.print_boxes(whole, split.train)

    films = [
        x.table.images["path"].sample(TURNED_FILMS, random_state=0)
        for x in (own, children, bedside)
    ]
    print_other_pictures(model, pd.concat(films).tolist(), scans_in(data, more)[FITTED_SCANS:])


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
