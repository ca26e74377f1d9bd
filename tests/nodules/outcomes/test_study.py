"""The two how-tos on real patches, and the same steps on positions in a real scan."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.ct_files import NODULES
from tests.doc_commands import run_page
from tests.nodule_data import small_table
from xcaps_keras import InputError, evaluate, load_model, train
from xcaps_keras.core.runs import Run
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.sources import open_nodules


def read_run(folder):
    (scored,) = json.loads((folder / "metrics.json").read_text("utf-8"))["runs"]
    return scored, pd.read_csv(folder / "predictions.csv", index_col="nodule")


@pytest.fixture(scope="module")
def home(real_data, tmp_path_factory):
    """Both pages have been followed here, with one fold of the shipped model for all five.

    Of the 32 patients, that fold learned from two.
    """
    folder = tmp_path_factory.mktemp("study")
    split = Run.open("shipped").splits[4]

    def chosen(readings):
        held_out, seen = (
            readings["patient"][readings["nodule"].isin(part)].unique()
            for part in (split.test, split.train)
        )
        return readings[readings["patient"].isin([*held_out[:30], *seen[:2]])]

    small_table(real_data, folder / "lidc", 720, chosen)
    others = shutil.ignore_patterns("fold-[0-3]", "decaps", "finder", "litert")
    shutil.copytree(Run.open("shipped").path, folder / "initial", ignore=others)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xcaps_keras.nodules.evaluate.outcome_metrics.CASES_SHOWN", 1)
        run_page("docs/how-to/outcomes.md", folder, {"shipped": "initial"})
        yield folder


def test_validation_is_against_the_outcomes_and_leaves_out_known_patients(home):
    scored, rows = read_run(home / "validation")
    given = pd.read_csv(home / "outcomes.csv", index_col="nodule")
    malignant = given["outcome"][rows.index] == "malignant"
    model, ruler = (scored["summary"][name] for name in ("model", "diameter"))
    auc, ruler_auc = (roc_auc_score(malignant, rows[name]) for name in ("p_malignant", "size"))
    assert model["auc"]["value"] == pytest.approx(auc)
    assert auc > 0.8
    assert scored["model_minus"]["diameter"]["auc"]["value"] == pytest.approx(auc - ruler_auc)
    assert model["sensitivity"]["value"] == pytest.approx(
        (rows["p_malignant"][malignant] >= 0.5).mean()
    )
    assert ruler["specificity"]["value"] == pytest.approx((rows["size"][~malignant] < 8).mean())
    assert sum(group["cases"] for group in scored["by_size"].values()) == len(rows)

    unseen = given.index.isin(Run.open(home / "initial").splits[4].test)
    assert set(rows.index) == set(given.index[unseen])
    assert scored["data"]["left_out"] == given["patient"][~unseen].nunique() > 0


def test_adapting_keeps_the_concepts_and_scores_each_fold_on_other_patients(home):
    scored, rows = read_run(home / "adapted" / "evaluation")
    _, before = read_run(home / "validation")
    run, model = Run.open(home / "adapted"), load_model(home / "adapted")
    kept = [*model.concepts, "malignancy"]
    np.testing.assert_allclose(rows[kept], before.loc[rows.index, kept], atol=1e-3)
    auc = roc_auc_score(rows["true_outcome"], rows["p_outcome"])
    assert scored["summary"]["model"]["auc"]["value"] == pytest.approx(auc)
    assert auc > 0.8
    assert (scored["faithfulness"]["answer"], scored["faithfulness"]["failed"]) == ("p_outcome", [])
    assert set(rows.index) == set(before.index)  # the concepts learned from the others

    held_out = rows[rows["fold"] == 2]
    learned = pd.read_csv(home / "outcomes.csv", index_col="nodule").drop(run.splits[2].test)
    np.testing.assert_allclose(held_out["threshold"], (learned["outcome"] == "malignant").mean())
    alone = NoduleModel.load(run, [2]).predict_table(
        open_nodules(home / "outcomes.csv"), held_out.index
    )
    np.testing.assert_allclose(alone.frame["p_outcome"], held_out["p_outcome"], atol=1e-4)
    assert "p_outcome" in pd.read_csv(home / "predictions.csv")


def test_a_finished_fold_is_kept(home):
    settings = {"initial_run": str(home / "initial")}
    options = {"data": home / "outcomes.csv", "out": home / "again", "settings": settings}
    summary = train("xcaps", **options) / "fold-0" / "summary.json"
    ours, theirs = (
        Run.open(home / name).summary(0)["calibration"]["outcome_curves"]["points"]
        for name in ("again", "adapted")
    )
    assert ours == theirs
    with pytest.raises(InputError, match="already trained"):
        train("xcaps", **options)
    written = summary.stat().st_mtime_ns
    assert Run.open(train("xcaps", fold=1, resume=True, **options)).finished_folds() == [0, 1]
    assert summary.stat().st_mtime_ns == written


def test_ratings_and_outcomes_are_both_scored(real_data, home):
    def contrary(readings):
        rating = readings.groupby("nodule")["malignancy"].transform("mean")
        return readings.assign(outcome=(rating < 3).astype(int).where(rating != 3))

    tested = Run.open("shipped").splits[4].test
    data = small_table(
        real_data, home / "both", 40, lambda rows: contrary(rows[rows["nodule"].isin(tested)])
    )
    (scored,) = evaluate(home / "adapted", data=data, out=data / "out", threshold=0.9)["runs"]
    rated = scored["ratings"]["summary"]["model"]
    assert scored["summary"]["model"]["auc"]["value"] < 0.5 < rated["auc"]["value"]
    assert scored["summary"]["model"]["mae"] == rated["mae"]
    rows = read_run(data / "out")[1].dropna(subset="true_outcome")
    assert (rows["call"] == (rows["p_outcome"] >= 0.9)).all()
    assert rows["outlined"].all()

    cohort = rows.index[rows["scored"]]
    shown = load_model(home / "adapted").predict_table(open_nodules(data), cohort).outputs
    mine, theirs = shown["segmentation"] >= 0.5, shown["outline"]
    dice = 2 * (mine & theirs).sum((1, 2)) / (mine.sum((1, 2)) + theirs.sum((1, 2)))
    assert rated["dice"]["value"] == pytest.approx(dice.mean(), abs=1e-3)
    assert dice.mean() > 0.8


def test_positions_in_a_scan(real_data, home):
    uid = "1.3.6.1.4.1.14519.5.2.1.6279.6001.170706757615202213033480003264"
    lines = ["seriesuid,coordX,coordY,coordZ,outcome"]
    for nodule, outcome in (("0003-14-1", "Malignant"), ("0003-14-2", "benign")):
        lines.append(",".join(map(str, [uid, *NODULES[nodule], outcome])))
    (home / "candidates.csv").write_text("\n".join([*lines, "absent,1,2,3,benign"]))
    options = {"data": home / "candidates.csv", "scans": real_data / "lidc-dicom"}
    with pytest.raises(InputError, match="1 of the images could not be read"):
        evaluate(home / "adapted", out=home / "scanned", **options)
    scored, rows = read_run(home / "scanned")
    assert rows["true_outcome"].tolist() == [1, 0]
    assert scored["summary"]["model"]["auc"]["value"] == 1
    assert scored["data"]["left_out"] == 0
