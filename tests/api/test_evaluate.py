"""Which cases are scored, by which folds, and what the report says about them."""

import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from PIL import Image
from sklearn.metrics import roc_auc_score

from data_prep.lidc.database import annotated_scans
from tests.api.stand_ins import HOSTILE, Oracle, SpotFinder, write_run, write_spots
from tests.browser import chromium
from tests.nodule_data import small_table
from xcaps_keras import InputError, evaluate
from xcaps_keras.core.report.plan import plan_evaluation
from xcaps_keras.core.report.provenance import data_notes
from xcaps_keras.core.runs import Run
from xcaps_keras.core.schema import DISCLAIMER, OUTLINES, OUTLINES_NOTICE
from xcaps_keras.nodules.evaluate.known_pixels import nodule_digests
from xcaps_keras.radiographs.evaluate import blind_boxes
from xcaps_keras.sources import open_nodules, open_radiographs


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    monkeypatch.setattr("xcaps_keras.radiographs.evaluate.scoring.RadiographModel", SpotFinder)
    monkeypatch.setattr("xcaps_keras.radiographs.evaluate.pictures.CASES_SHOWN", 1)
    monkeypatch.setattr("xcaps_keras.nodules.evaluate.scoring.NoduleModel", Oracle)


@pytest.fixture
def spots(tmp_path):
    return write_spots(tmp_path / "spots")


@pytest.fixture
def make_run(spots, tmp_path):
    def make(name="run", supervised_boxes=0, fixed_test=False, **options):
        table = open_radiographs(spots)
        patients = table.images["patient"]
        settings = {"findings": SpotFinder.findings, "laterals": False}
        settings["supervised_boxes"] = supervised_boxes
        test = patients.isin(["Doe^1", "Doe^2"]) & fixed_test
        return write_run(tmp_path / name, table, patients, settings, fixed_test=test, **options)

    return make


def read_predictions(folder):
    return pd.read_csv(folder / "predictions.csv", dtype={"fold": str})


def test_each_fold_scores_its_own_test_images(make_run):
    run = make_run(folds=(0, 3), collapsed=(3,))
    metrics = evaluate(run)
    assert metrics == json.loads((run / "evaluation" / "metrics.json").read_text("utf-8"))
    predictions = read_predictions(run / "evaluation")
    for fold in (0, 3):
        rows = predictions[predictions["fold"] == str(fold)]
        assert rows["image"].tolist() == Run.open(run).splits[fold].test
        assert rows["Rare"].tolist() == pytest.approx([fold / 10] * len(rows))

    (scored,) = metrics["runs"]
    assert (scored["data"]["cases"], scored["data"]["patients"]) == (16, 8)
    assert scored["findings"]["Rare"]["model"]["auc"]["value"] is None
    assert scored["findings"][HOSTILE]["all_negative"]["accuracy"]["value"] == 0.5
    assert scored["summary"]["model"]["auc"]["value"] == scored["mean_auc"]["view"]["value"] == 1
    located = scored["localisation"]["overall"]
    assert located["model"]["miou"]["value"] == pytest.approx(1)
    assert located["model"]["ap_0.5"]["value"] == 1
    assert located["level_1"]["miou"]["value"] == pytest.approx(0.5)
    assert located["swapped"]["miou"]["value"] < 0.2
    assert scored["model_minus"]["blind_prior"]["miou"]["low"] > 0.5

    page = (run / "evaluation" / "report.html").read_text("utf-8")
    assert "Fold 3 collapsed" in page
    assert "Fold 0 collapsed" not in page
    assert DISCLAIMER.partition(".")[0] in page
    assert "<script" not in page
    assert "=&lt;script&gt;alert(1)" in page
    assert "'" + HOSTILE in predictions  # a spreadsheet would run a leading =
    for file in filter(Path.is_file, (run / "evaluation").rglob("*")):
        assert b"Doe^" not in file.read_bytes()

    located = pd.read_csv(run / "evaluation/tables/localisation-overall.csv", index_col="row")
    assert located.at["level_1", "miou"] == pytest.approx(0.5)
    assert ElementTree.parse(run / "evaluation/figures/rare.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("sound", [True, False])
def test_the_blanking_and_border_tests_can_fail(sound, make_run, spots, monkeypatch):
    monkeypatch.setattr(SpotFinder, "trims_borders", sound)
    monkeypatch.setattr(SpotFinder, "box_shift", 0 if sound else 6)
    run = make_run(folds=range(5))
    (scored,) = evaluate(run, data=spots)["runs"]
    assert scored["blanking_test"]["own_box"]["value"] == pytest.approx(0.8 * sound)
    assert scored["border_test"]["calls_changed"]["value"] == (0 if sound else 0.25)
    page = (run / "evaluation-spots" / "report.html").read_text("utf-8")
    assert ("Not shown: blanking" in page) == ("A white border moves" in page) == (not sound)

    groups = scored["subgroups"][HOSTILE]
    counts = {name: (row["cases"], row["positives"]) for name, row in groups.items()}
    assert counts == {
        **{"View AP": (20, 20), "View PA": (20, 0), "Sex female": (20, 10), "Sex male": (20, 10)},
        **{"Age under 40": (19, 9), "Age 40 to 59": (20, 10), "Age 60 and over": (1, 1)},
    }
    assert [groups["View AP"][key]["value"] for key in ("sensitivity", "specificity")] == [1, None]


def test_the_prior_is_fitted_on_training_boxes_alone(make_run, monkeypatch):
    seen, fit = [], blind_boxes.fit_prior
    monkeypatch.setattr(blind_boxes, "fit_prior", lambda true: seen.append(true) or fit(true))
    run = make_run()
    evaluate(run)
    for fold, boxes in zip((0, 1), seen, strict=True):
        assert set() < set(boxes["image"]) <= set(Run.open(run).splits[fold].train)


def test_folds_that_share_a_test_set_are_averaged(make_run):
    run = make_run(fixed_test=True)
    evaluate(run)
    predictions = read_predictions(run / "evaluation")
    assert predictions[["fold", "Rare"]].to_numpy().tolist() == [["0+1", 0.05]] * 4


def test_moved_data_is_refused_and_can_be_scored_whole(make_run, spots, tmp_path):
    run = make_run(folds=(0, 3))
    moved = shutil.move(spots, tmp_path / "moved")
    with pytest.raises(InputError, match=r"has moved.*\n.*data\.source"):
        evaluate(run)
    (scored,) = evaluate(run, data=moved)["runs"]
    assert (scored["data"]["cases"], scored["data"]["left_out"]) == (16, 12)
    rows = read_predictions(run / "evaluation-moved").groupby("fold")["image"].agg(set)
    assert rows.to_dict() == {str(at): set(Run.open(run).splits[at].test) for at in (0, 3)}
    assert not (run / "evaluation").exists()
    assert scored["data"]["baselines_fitted_on"] == "training parts"
    assert "12 patients are left out" in scored["warnings"][0]


def test_changed_data_is_refused_and_unreadable_images_are_named(make_run, spots, tmp_path):
    run = make_run(folds=range(5))
    next(spots.glob("2=*")).write_bytes(b"cut short")
    with pytest.raises(InputError, match="has changed since"):
        evaluate(run)
    assert not (run / "evaluation").exists()
    with pytest.raises(InputError, match=r"1 of the images could not be read.*\n.*2="):
        evaluate(run, data=spots, out=tmp_path / "out")
    (scored,) = json.loads((tmp_path / "out" / "metrics.json").read_text("utf-8"))["runs"]
    assert (scored["data"]["cases"], scored["unreadable"]) == (39, 1)
    assert "1 uncertain or unknown labels are left out of the figures." in scored["notes"]
    assert "2=" in (tmp_path / "out" / "unreadable.txt").read_text("utf-8")
    assert ".png" not in (tmp_path / "out" / "metrics.json").read_text("utf-8")
    assert scored["data"]["baselines_fitted_on"] == "scored data"


def test_other_patients_without_boxes_and_with_fewer_findings(make_run, tmp_path):
    other = write_spots(tmp_path / "other", count=4)
    (other / "boxes.csv").unlink()
    labels = pd.read_csv(other / "labels.csv").drop(columns=["Rare", "view"]).assign(patient="new")
    for image in labels["image"]:
        Image.open(other / image).resize((50, 50)).save(other / image)
    labels.rename(columns=str.upper).to_csv(other / "labels.csv", index=False)
    (scored,) = evaluate(make_run(), data=other)["runs"]
    assert scored["warnings"] == []
    assert list(scored["findings"]) == [HOSTILE]
    assert scored["localisation"] == {}


def test_runs_side_by_side(make_run, tmp_path, caplog):
    runs = [make_run("a/run"), make_run("b/run", supervised_boxes=5)]
    comparison = evaluate(runs)["comparison"]
    assert comparison["same_cases"]
    assert comparison["minus_first"]["b/run"]["miou"] == {"value": 0, "low": 0, "high": 0}
    assert set(read_predictions(runs[0] / "comparison")["run"]) == {"a/run", "b/run"}
    page = (runs[0] / "comparison" / "report.html").read_text("utf-8")
    order = ["Weakly supervised", "<th>a/run", "Box-supervised", "<th>b/run", "<details"]
    assert sorted(order, key=page.index) == order

    assert "different cases" not in caplog.text
    comparison = evaluate([runs[0], make_run("c", folds=(2,))], out=tmp_path)["comparison"]
    assert (comparison["same_cases"], comparison["minus_first"]) == (False, {})
    assert "different test sets" in (tmp_path / "report.html").read_text("utf-8")
    assert "scored on different cases" in caplog.text


def test_runs_that_differ_in_their_seed_are_averaged_and_their_tables_compile(make_run, tmp_path):
    runs = [make_run("a_1 & 50%", folds=(0, 1)), make_run("boxes", supervised_boxes=5)]
    runs.append(shutil.copytree(runs[0], tmp_path / "[Müller] 結節 #2"))
    config = json.loads((runs[2] / "config.json").read_bytes())
    config["settings"]["seed"] = 1
    (runs[2] / "config.json").write_text(json.dumps(config))
    (group,) = evaluate(runs, out=tmp_path / "out")["over_seeds"]
    assert group["runs"] == [runs[0].name, runs[2].name]
    assert group["summary"]["auc"] == {"mean": 1, "sd": 0, "count": 2}
    latex = (tmp_path / "out" / "tables.tex").read_text("ascii")
    assert r"\textless{}script\textgreater{} \$\textbackslash{}x\$" in latex
    if not shutil.which("pdflatex"):
        pytest.skip("no pdflatex on the PATH")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "tables.tex"]
    done = subprocess.run(command, cwd=tmp_path / "out", capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout.decode()


def nodule_run(folder, data, **settings):
    table = open_nodules(data, **settings)
    return write_run(folder, table, table.nodules["patient"], settings, folds=range(5)), table


def test_nodules_are_pooled_over_the_folds_and_scored_on_the_cohort(real_data, tmp_path, make_run):
    run, table = nodule_run(tmp_path / "nodules", small_table(real_data, tmp_path / "data"))
    (scored,) = evaluate(run)["runs"]
    cohort, errors, constant_errors = table.nodules[table.nodules["cohort"]]["malignancy"], [], []
    for fold, split in Run.open(run).splits.items():
        test, train = cohort.filter(split.test), cohort.filter(split.train)
        errors += [fold / 10] * len(test)
        constant_errors += [abs(score - np.median(train)) for score in test]
    assert scored["data"]["cases"] == len(cohort) < len(read_predictions(run / "evaluation"))
    assert scored["summary"]["model"]["mae"]["value"] == pytest.approx(np.mean(errors))
    assert scored["summary"]["constant"]["mae"]["value"] == pytest.approx(np.mean(constant_errors))
    assert scored["summary"]["diameter"]["auc"]["value"] > 0.7
    assert "a subset, 20 of 1,010 patients" in scored["notes"][0]

    rows = read_predictions(run / "evaluation").query("scored")
    folds = pd.read_csv(run / "evaluation" / "folds.csv", dtype={"fold": str}).set_index("fold")
    for fold, own in rows.groupby("fold"):
        malignant = own["true_malignancy"] > 3
        auc = roc_auc_score(malignant, own["p_malignant"]) if malignant.nunique() > 1 else np.nan
        right = (own["p_malignant"] >= 0.5) == malignant
        expected = [len(own), auc, right.mean(), int(fold) / 10]
        np.testing.assert_allclose(
            folds.loc[fold, ["cases", "auc", "accuracy", "mae"]].tolist(), expected, atol=1e-9
        )
    mae = scored["over_folds"]["mae"]
    assert (mae["mean"], mae["sd"]) == pytest.approx((0.2, np.std(np.arange(5) / 10, ddof=1)))
    assert (run / "evaluation" / "figures" / "malignancy-by-fold.svg").is_file()
    readings = table.readings.merge(rows[["nodule", "malignancy"]], on="nodule")
    near = (readings["malignancy_x"] - (readings["malignancy_y"] + 0.5) // 1).abs() <= 1
    assert scored["summary"]["model"]["within_one_each_reader"]["value"] == pytest.approx(
        near.mean()
    )
    best = max(((cohort - c).abs() <= 1).mean() for c in np.arange(1, 5, 0.05))
    assert 0.3 < scored["summary"]["constant"]["within_one_unrounded"]["value"] <= best + 0.1

    (alone,) = evaluate(run, fold=3)["runs"]
    assert (alone["folds"], alone["summary"]["model"]["mae"]["value"]) == ([3], pytest.approx(0.3))
    assert set(read_predictions(run / "evaluation-fold-3")["fold"]) == {"3"}
    with pytest.raises(InputError, match="one at a time"):
        evaluate([run, make_run()])


# Whatever reaches past the page, or is cut off inside a box that scrolls.
TOO_WIDE = """[...document.querySelectorAll("html, .scroll, section")]
    .filter(each => each.scrollWidth > each.clientWidth + 1)
    .map(each => each.innerText.slice(0, 80))"""


def test_a_report_fits_a_phone_a_tablet_and_a4(real_data, make_run, tmp_path):
    nodules, _ = nodule_run(tmp_path / "nodules", small_table(real_data, tmp_path / "data", 12))
    with chromium() as browser:
        evaluate(nodules, fold=0, out=tmp_path / "one")
        evaluate([make_run("a"), make_run("b")], fold=0, out=tmp_path / "two")
        for width, media in ((390, "screen"), (820, "screen"), (642, "print")):
            browser.send("Emulation.setEmulatedMedia", media=media)
            for folder in ("one", "two"):
                browser.open(tmp_path / folder / "report.html", width)
                browser.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
                assert browser.evaluate("document.querySelectorAll('td').length") > 100
                assert browser.evaluate(TOO_WIDE) == [], (folder, width)


def test_one_reader_with_own_attributes_and_no_masks(real_data, tmp_path):
    def own(readings):
        first = readings.drop_duplicates("nodule")
        kept = first[["patient", "image", "malignancy"]]
        return kept.assign(nodule=HOSTILE + first["nodule"], **{HOSTILE: first["margin"] * 20})

    data = small_table(real_data, tmp_path / "data", change=own)
    run, table = nodule_run(tmp_path / "run", data, attributes={HOSTILE: (0, 100)})
    (scored,) = evaluate(run)["runs"]
    assert scored["data"]["cases"] == len(table.nodules)
    assert "No test nodule is in the cohort" in scored["notes"][1]
    assert list(scored["summary"]) == ["model", "constant"]
    assert scored["summary"]["model"]["auc"]["value"] == 1
    assert list(scored["attributes"]) == [HOSTILE]
    assert scored["explanation"]["spread_correlation"]["value"] is None
    assert "<script" not in (run / "evaluation" / "report.html").read_text("utf-8")


def renamed_copies(table, nodules, folder):
    """Cropped off centre, mirrored, and in another format."""
    folder.mkdir()
    for at, nodule in enumerate(nodules):
        image = sitk.GetImageFromArray(table.patch(nodule).image[0, 8:-3, -4:5:-1])
        image.SetSpacing(table.patch(nodule).spacing)
        sitk.WriteImage(image, folder / f"{at}.nrrd")
    rows = [f"n{at},P{at},{at}.nrrd,{at % 2}" for at in range(len(nodules))]
    (folder / "readings.csv").write_text("\n".join(["nodule,patient,image,outcome", *rows]))
    return folder


def test_the_shipped_models_nodules_are_known_by_their_pixels(real_data, tmp_path):
    shipped, table = Run.open("shipped"), open_nodules(real_data / "lidc-nodules")
    nodules = [shipped.splits[fold].test[at] for fold in range(5) for at in (0, 99)]
    data = renamed_copies(table, nodules, tmp_path / "copies")
    plan = plan_evaluation(shipped, data, open_nodules, pixels=nodule_digests)
    assert [(part.folds, part.test) for part in plan.parts] == [
        ([fold], [f"n{2 * fold}", f"n{2 * fold + 1}"]) for fold in range(5)
    ]
    plan = plan_evaluation(shipped, data, open_nodules, fold=1, pixels=nodule_digests)
    assert (plan.left_out, plan.parts[0].test) == (8, ["n2", "n3"])
    (data / "readings.csv").write_text("nodule,patient,image,outcome\nn,P,0.nrrd,1")
    with pytest.raises(InputError, match="learned from every patient"):
        evaluate("shipped", data=data, fold=1, out=tmp_path / "out")


def test_a_run_whose_test_cases_are_copies_of_its_training_cases_is_refused(real_data, tmp_path):
    table = open_nodules(real_data / "lidc-nodules")
    table = open_nodules(renamed_copies(table, [*table.nodules.index[:10]] * 2, tmp_path / "data"))
    run = write_run(tmp_path / "run", table, table.patients, {}, folds=range(5))
    with pytest.raises(InputError, match=r"its own test cases, such as n\d+"):
        evaluate(run)


def test_patients_that_the_initial_weights_saw_are_left_out(real_data, tmp_path):
    table = open_nodules(small_table(real_data, tmp_path / "data", patients=40))
    settings = {"initial_run": "shipped", "head": "curves"}
    run = write_run(tmp_path / "run", table, table.patients, settings, folds=(0,))
    (scored,) = evaluate(run)["runs"]
    tested, kept = Run.open(run).splits[0].test, set(read_predictions(run / "evaluation")["nodule"])
    assert any(
        kept == set(tested) & set(split.test) for split in Run.open("shipped").splits.values()
    )
    assert scored["data"]["left_out"] == table.patients[list(set(tested) - kept)].nunique() > 0


def test_a_missing_image_in_other_data_is_not_blamed_on_the_training_data(real_data, tmp_path):
    def lose_one(readings):
        lost = readings["nodule"] == readings["nodule"].iloc[0]
        return readings.assign(image=readings["image"].mask(lost, "absent.nii.gz"))

    run, _ = nodule_run(tmp_path / "run", small_table(real_data, tmp_path / "data"))
    other = small_table(real_data, tmp_path / "other", 3, lose_one)
    plan = plan_evaluation(Run.open(run), other, open_nodules)
    assert plan.baselines_fitted_on == "training parts"


@pytest.mark.parametrize("name", ["report.html", "predictions.csv", "metrics.json"])
def test_another_commands_output_is_not_overwritten(make_run, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"holds another {name}"):
        evaluate(make_run(), out=tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_compared_outline_runs_are_said_to_have_no_ct(tmp_path):
    table = open_nodules(OUTLINES)
    run = write_run(tmp_path / "run", table, table.nodules["patient"][:60], {}, folds=(0,))
    metrics = evaluate([run, shutil.copytree(run, tmp_path / "copy")])
    scored = metrics["runs"][0]
    assert metrics["comparison"]["mae"]["copy"]["malignancy"]["value"] == 0
    assert scored["warnings"] == [OUTLINES_NOTICE]
    assert "subset" not in scored["notes"][0]


def test_a_layout_is_not_taken_for_the_whole_collection():
    patients = pd.Series(["a", "b"])
    assert "not CheXpert figures" in data_notes("chexpert", patients)[0]
    assert "a subset, 2 of 26,684 images" in data_notes("rsna", patients)[0]
    assert data_notes("image-table", patients) == []


def test_the_counts_of_lidc_are_those_of_its_database():
    scans = annotated_scans()
    everyone = {scan.patient for scan in scans}
    with_nodules = pd.Series(sorted({scan.patient for scan in scans if scan.readings}))
    assert "subset" not in data_notes("nodule-table", with_nodules)[0]
    assert f"of {len(everyone):,} patients" in data_notes("nodule-table", with_nodules[1:])[0]
