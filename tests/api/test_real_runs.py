"""From a tiny trained nodule run to its report."""

import re

import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from tests import nodule_data
from xcaps_keras import evaluate, load_model, train
from xcaps_keras.core.schema import ATTRIBUTES
from xcaps_keras.sources import open_nodules

pytestmark = pytest.mark.usefixtures("no_export")


def self_contained_page(folder):
    page = (folder / "report.html").read_text("utf-8")
    links = re.findall(r'(?:src|href)="([^"]*)', page)
    assert len(links) > 5
    assert all(link.startswith(("data:image/", "#")) for link in links)
    return page


def with_outcomes(readings):
    """Not the ratings' own benign and malignant, so that the two can't be mixed up."""
    rating = readings.groupby("nodule")["malignancy"].transform("mean")
    return readings.assign(outcome=(rating > 2.5).astype(int).where(rating != 3))


def test_a_nodule_run(real_data, tmp_path):
    data = nodule_data.small_table(real_data, tmp_path / "data", patients=30, change=with_outcomes)
    run = train("xcaps", data=data, out=tmp_path / "run", epochs=1, settings=nodule_data.TINY)
    (scored,) = evaluate(run)["runs"]
    rows = pd.read_csv(run / "evaluation" / "predictions.csv")
    proven = rows.dropna(subset="true_outcome")
    auc = roc_auc_score(proven["true_outcome"], proven["p_outcome"])
    assert scored["summary"]["model"]["auc"]["value"] == pytest.approx(auc)
    assert (scored["faithfulness"]["answer"], scored["faithfulness"]["failed"]) == ("p_outcome", [])

    rows, scored = rows.query("scored"), scored | scored["ratings"]
    model = scored["summary"]["model"]
    auc = roc_auc_score(rows["true_malignancy"] > 3, rows["p_malignant"])
    errors = [(rows[name] - rows[f"true_{name}"]).abs().mean() for name in ATTRIBUTES]
    assert model["auc"]["value"] == pytest.approx(auc)
    assert model["attribute_mae"]["value"] == pytest.approx(sum(errors) / 6)
    explanation = scored["explanation"]
    assert explanation["largest_logit_error"] < 1e-4
    assert list(explanation["corrections"]) == [*ATTRIBUTES, "size", "calcification"]
    trained = load_model(run)
    true = rows[[f"true_{name}" for name in trained.concepts]].to_numpy()
    shares = softmax(trained.curves.logits(true), axis=1)
    corrected = abs(shares @ [1, 2, 3, 4, 5] - rows["true_malignancy"]).mean()
    gain = model["mae"]["value"] - corrected
    assert explanation["correction_gain"]["value"] == pytest.approx(gain, abs=1e-4)
    assert gain > 0.2  # one epoch teaches no concept, so the readers' must help much
    corrected_auc = roc_auc_score(rows["true_malignancy"] > 3, shares @ [0, 0, 0.5, 1, 1])
    assert explanation["corrected_auc"]["value"] == pytest.approx(corrected_auc)
    assert scored["faithfulness"]["failed"] == []
    assert scored["faithfulness"]["size_effect"] > 0.2
    brier = ((rows["p_malignant_calibrated"] - (rows["true_malignancy"] > 3)) ** 2).mean()
    assert scored["summary"]["calibrated"]["brier"]["value"] == pytest.approx(brier, abs=1e-6)
    assume = {name: rows[f"true_{name}"].to_numpy() for name in ATTRIBUTES[:2]}
    direct = trained.predict_table(open_nodules(data), rows["nodule"], assume).frame
    error = abs(direct["malignancy"].to_numpy() - rows["true_malignancy"]).mean()
    assert explanation["corrections"][ATTRIBUTES[1]]["mae"]["value"] == pytest.approx(error)
    assert explanation["moved_point_change"]["value"] > 0
    assert scored["scanner_settings"]["noise"]["mean_change"]["value"] > 0
    page = self_contained_page(run / "evaluation")
    assert "Capsule sweep" in page
