"""The two how-tos on real patches, and the same steps on positions in a real scan."""

import json
import shutil
from functools import cache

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
    """Both pages have been followed here, with one fold of the shipped model for all five."""
    folder = tmp_path_factory.mktemp("study")
    small_table(real_data, folder / "lidc", patients=30)
    others = shutil.ignore_patterns("fold-[1-4]", "decaps")
    shutil.copytree(Run.open("shipped").path, folder / "initial", ignore=others)
    load = NoduleModel.load
    loaded = cache(lambda path, folds: load(Run.open(path), folds))

    def load_once(run, folds=None):
        return loaded(run.path.resolve(), tuple(folds or run.finished_folds()))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NoduleModel, "load", load_once)
        patch.setattr("xcaps_keras.nodules.evaluate.outcome_metrics.CASES_SHOWN", 1)
        run_page("docs/how-to/validate-on-my-outcomes.md", folder, {"shipped": "initial"})
        run_page("docs/how-to/adapt-to-my-outcomes.md", folder, {"=shipped": "=initial"})
        yield folder


def test_validation_is_against_the_outcomes_and_warns_of_known_patients(home):
    scored, rows = read_run(home / "validation")
    given = pd.read_csv(home / "outcomes.csv", index_col="nodule")
    malignant = given["outcome"][rows.index] == "malignant"
    model, ruler = (scored["summary"][name] for name in ("model", "diameter"))
    auc, ruler_auc = (roc_auc_score(malignant, rows[name]) for name in ("p_malignant", "size"))
    assert len(rows) == len(given)
    assert model["auc"]["value"] == pytest.approx(auc)
    assert auc > 0.8
    assert scored["model_minus"]["diameter"]["auc"]["value"] == pytest.approx(auc - ruler_auc)
    assert model["sensitivity"]["value"] == pytest.approx(
        (rows["p_malignant"][malignant] >= 0.5).mean()
    )
    assert ruler["specificity"]["value"] == pytest.approx((rows["size"][~malignant] < 8).mean())
    assert sum(group["cases"] for group in scored["by_size"].values()) == len(rows)

    split = Run.open(home / "initial").splits[0]
    seen = given["patient"][given.index.isin(split.train + split.validation)].nunique()
    assert 0 < seen < given["patient"].nunique()
    assert (
        f"{seen} of these {given['patient'].nunique()} patients overlap" in scored["warnings"][-1]
    )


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
    assert "began with the weights of initial" in scored["warnings"][-1]

    held_out = rows.loc[run.splits[2].test]
    assert set(held_out["threshold"].round(6)) == {
        round(rows.drop(held_out.index)["true_outcome"].mean(), 6)
    }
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

    data = small_table(real_data, home / "both", 6, contrary)
    (scored,) = evaluate(home / "adapted", data=data, out=data / "out", threshold=0.9)["runs"]
    rated = scored["ratings"]["summary"]["model"]
    assert scored["summary"]["model"]["auc"]["value"] < 0.5 < rated["auc"]["value"]
    assert scored["summary"]["model"]["mae"] == rated["mae"]
    rows = read_run(data / "out")[1].dropna(subset="true_outcome")
    assert (rows["call"] == (rows["p_outcome"] >= 0.9)).all()
    assert rows["outlined"].all()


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
    assert "1 of these 1 patients overlap" in scored["warnings"][-1]
