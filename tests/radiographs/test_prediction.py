import base64
import io
import json
import multiprocessing
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import roc_auc_score

from tests.radiographs import literal
from tests.radiographs.tiny import FINDINGS, TINY, write_images
from xcaps_keras import evaluate, predict
from xcaps_keras.api.train import train
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.runs import Run
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.data.preparation import prepare
from xcaps_keras.radiographs.explain.explanation import explain_radiograph
from xcaps_keras.radiographs.model.network import Network, build_radiograph_model
from xcaps_keras.radiographs.model.predictor import RadiographModel


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    settings = TINY | {"epochs": 20, "patience": 20, "learning_rate": 0.01, "validation_share": 0.3}
    settings |= {"quiet_weight": 4, "box_threshold": 0.85}  # or forty steps leave the maps broad
    out = tmp_path_factory.mktemp("runs") / "decaps"
    return Run.open(train("decaps", data=table.source, out=out, settings=settings))


@pytest.fixture(scope="module")
def model(run):
    return RadiographModel.load(run)


@pytest.fixture(scope="module")
def network(run):
    return keras.saving.load_model(run.fold_folder(0) / "model.keras")


@pytest.fixture(scope="module")
def images(table):
    return [read_radiograph(path) for path in table.images["path"].iloc[:4]]


def prepare_images(images, size):
    return tf.constant(np.stack([prepare(image, size, False).image for image in images]))


def look(networks, settings, images, **changes):
    settings = settings.model_copy(update=changes | {"trim_borders": False})
    return RadiographModel("decaps", settings, networks, []).predict(images)


def test_training_finds_the_spot_and_saves_its_templates(run, model, network, table):
    frame = model.predict_table(table).frame.set_index("image")
    assert roc_auc_score(table.labels["Spot"], frame["Spot"]) > 0.9
    assert ((frame["Spot"] >= model.thresholds["Spot"]) == table.labels["Spot"]).mean() > 0.75
    assert not run.summary(0)["calibration"]["collapsed"]
    assert network.get_layer("head").get_layer("finding_caps").templates.numpy().all()


def test_predictions_are_identical_with_labels_shuffled_or_removed(model, table):
    expected = model.predict_table(table)
    shuffled = table.labels.sample(frac=1, random_state=0).set_axis(table.labels.index)
    for labels in (shuffled, None):
        found = model.predict_table(replace(table, labels=labels, boxes=None))
        pd.testing.assert_frame_equal(found.frame, expected.frame, check_exact=True)
        pd.testing.assert_frame_equal(found.boxes, expected.boxes, check_exact=True)


def test_an_undecodable_image_is_named_and_the_rest_predicted(model, table, tmp_path):
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    files = table.images.copy()
    files.loc["001", "path"] = str(tmp_path / "cut.png")
    found = model.predict_table(replace(table, images=files), keep_maps=True)
    assert ["cut.png" in failure for failure in found.failures] == [True]
    expected = model.predict_table(table).frame.drop(index=1).reset_index(drop=True)
    pd.testing.assert_frame_equal(found.frame, expected, atol=1e-5)
    assert list(found.maps) == list(found.sizes.index) == list(expected["image"])
    assert found.boxes.groupby(["image", "finding"]).ngroups == len(expected) * len(FINDINGS)
    assert set(found.levels) == {"coarse", "fine", "distilled"}
    assert set(found.level_boxes) == {"level 1", "level 2"}


def test_a_prediction_does_not_depend_on_its_batch(model, images):
    together, alone = model.predict(images), model.predict(images[2:3])
    for name, values in alone.items():
        np.testing.assert_allclose(values[0], together[name][2], atol=1e-4, err_msg=name)


def test_boxes_survive_resizing_and_another_pixel_scale(model, images):
    small = np.asarray(Image.fromarray(images[1]).resize((128, 128), Image.Resampling.BICUBIC))
    large = 16 * np.kron(small, np.ones((2, 5))) + 1000
    outputs = model.predict([small, large])
    np.testing.assert_allclose(*outputs["probabilities"], atol=0.02)
    boxes, peaks = outputs["boxes"][:, 0, 0], outputs["peaks"][:, 0, 0]
    assert 0 < boxes[0, 2] * boxes[0, 3] < 128 * 128 / 2
    np.testing.assert_allclose(boxes[1] / (5, 2, 5, 2), boxes[0], atol=8)  # one cell of the map
    np.testing.assert_allclose(peaks[1] / (5, 2), peaks[0], atol=8)


def test_a_blank_image_gets_no_score_and_a_bad_array_an_error(model, images, table):
    outputs = model.predict([np.full((50, 70), 77.7), images[0], table.images["path"].iloc[0]])
    assert outputs["valid_input"].tolist() == [False, True, True]
    assert np.isnan(outputs["probabilities"][0]).all()
    np.testing.assert_allclose(*outputs["probabilities"][1:], atol=1e-6)
    for bad in ([], [np.zeros((8, 8, 3))], [np.full((8, 8), np.nan)], images[0], "a.jpg", [{}]):
        with pytest.raises(InputError, match="2D array"):
            model.predict(bad)
    with pytest.raises(InputError, match=r"x\.jpg does not exist"):
        model.predict(["x.jpg"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_refused_instead_of_hanging(model, images):
    model.predict(images[:1])
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()

    def ask():
        try:
            model.predict(images[:1])
        except InputError as error:
            answers.put(str(error))

    child = context.Process(target=ask)
    child.start()
    child.join(20)
    child.kill()
    assert not answers.empty()
    assert "spawn" in answers.get()


def test_distillation_follows_the_papers_equation(model, network, images):
    settings, parts = model.settings, Network(network, model.settings)
    kernel, bias = parts.head.get_layer("poses").get_weights()
    matrices, count = parts.head.get_layer("finding_caps").matrices.numpy(), len(FINDINGS)

    def look_in_numpy(scene):
        poses = scene[..., :-count] @ kernel[0, 0] + bias
        priors = scene[..., -count:] * settings.position_prior
        capsules, _ = literal.route(poses, matrices, coordinates=False, priors=priors)
        _, even = literal.route(poses, matrices, iterations=1, coordinates=False)
        total = np.linalg.norm(even, axis=-1).sum(axis=0) * scene[..., 0].size
        return capsules, (total**2 / (1 + total**2))[None]

    scene = parts.head_input(parts.features(prepare_images(images[3][None], 32)))[0].numpy()
    outputs = look([network], settings, images[3:], crop_softness=0)
    for finding in range(count):
        expected = literal.distil(look_in_numpy, scene, finding, settings.crop_threshold)
        found = [outputs[name][0, finding] for name in ("coarse", "fine", "probabilities")]
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.abs(outputs["fine"] - outputs["coarse"]).max() > 1e-3


@pytest.mark.parametrize("where", ["features", "image"])
def test_a_crop_of_everything_is_the_first_look_again(where, model, network, images):
    changes = {
        "peekaboo_on": where,
        "crop_threshold": 0,
        "crop_softness": 0,
        "crop_detail": 1,
        "box_level": 2,
    }
    whole = look([network], model.settings, images, **changes)
    for name in ("fine", "probabilities"):
        np.testing.assert_allclose(whole[name], whole["coarse"], atol=1e-4)
    np.testing.assert_allclose(whole["level2_maps"], whole["level1_maps"], atol=1e-3)
    np.testing.assert_array_equal(whole["boxes"], whole["level2_boxes"])


def test_probabilities_are_the_raw_scores_on_the_stored_line(run, model, network, images):
    raw = look([network], model.settings, images)["probabilities"][:, 0]
    slope, intercept = run.summary(0)["calibration"]["platt"]["Spot"]["probabilities"]
    expected = 1 / (1 + np.exp(-intercept) * ((1 - raw) / raw) ** slope)
    np.testing.assert_allclose(model.predict(images)["probabilities"][:, 0], expected, atol=1e-4)
    assert np.abs(expected - raw).max() > 0.01


def test_a_border_changes_nothing_and_boxes_stay_in_the_inputs_pixels(model, images):
    framed = np.pad(images[1], ((48, 0), (30, 10)), constant_values=255)
    outputs = model.predict([images[1], framed])
    np.testing.assert_allclose(*outputs["probabilities"], atol=1e-5)
    boxes, peaks, heat = outputs["boxes"][:, 0], outputs["peaks"][:, 0, 0], outputs["maps"][1, 0]
    shift = np.outer(boxes[0, :, 2] > 0, (30, 48, 0, 0))
    np.testing.assert_allclose(boxes[1], boxes[0] + shift, atol=1e-3)
    np.testing.assert_allclose(peaks[1], peaks[0] + (30, 48), atol=1e-3)
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    np.testing.assert_allclose([(column + 0.5) * 5, (row + 0.5) * 6], peaks[1], atol=6)
    assert not heat[:8].any()


def test_calls_come_with_their_thresholds(run, model, table, loaded):
    frame = predict(table.source, run=run.path, calls=True)
    assert list(frame)[3:] == [
        "Spot threshold",
        "Spot call",
        "Band threshold",
        "Band call",
        "unfamiliar",
    ]
    assert set(frame["Spot threshold"]) == {model.thresholds["Spot"]}
    assert frame["Spot call"].tolist() == (frame["Spot"] >= model.thresholds["Spot"]).tolist()
    assert set(frame["Spot call"]) == {0, 1}


def with_evidence_where_it_is_bright(run, model):
    """The run's model, with weights set so that its right map is known."""
    network = keras.saving.load_model(run.fold_folder(0) / "model.keras")
    neck, head = network.get_layer("neck"), network.get_layer("head")
    layers = neck.get_layer("hidden"), neck.get_layer("hidden_excess"), head.get_layer("poses")
    for layer, gain in zip(layers, (0, 1, 0.1), strict=True):
        kernel, bias = (np.zeros_like(each) for each in layer.get_weights())
        kernel[:, :, 0] = gain
        layer.set_weights([kernel, bias])
    return RadiographModel("decaps", model.settings, [network], [run.summary(0)["calibration"]])


def test_a_report_tells_right_maps_from_wrong_ones(run, model, monkeypatch, tmp_path):
    known = with_evidence_where_it_is_bright(run, model)
    monkeypatch.setattr(RadiographModel, "load", lambda *_: known)
    monkeypatch.setattr("xcaps_keras.radiographs.evaluate.alterations.MOST_CASES", 4)
    monkeypatch.setattr("xcaps_keras.radiographs.evaluate.pictures.CASES_SHOWN", 1)
    data = write_images(tmp_path / "data", count=40, with_boxes=True)
    (scored,) = evaluate(run.path, data=data, out=tmp_path / "out")["runs"]
    rows = pd.read_csv(tmp_path / "out" / "predictions.csv")
    auc = roc_auc_score(rows["true_Spot"], rows["Spot"])
    assert scored["findings"]["Spot"]["distilled"]["auc"]["value"] == pytest.approx(auc)
    located = scored["localisation"]["overall"]
    assert set(located) == {"model", "level_1", "level_2", "blind_prior", "swapped"}
    # A spot covers a thirteenth of its image, and lies anywhere in it.
    assert located["model"]["pointing"]["value"] == 1
    assert located["swapped"]["pointing"]["value"] <= 0.5
    assert scored["border_test"]["probability_change"]["high"] < 1e-4
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert all(
        x.startswith(("data:image/", "#")) for x in re.findall(r'(?:src|href)="(.*?)"', page)
    )
    for words in ("Reliability", "a data set&#39;s labels", "fewer than 10 positives of Spot"):
        assert words in page
    assert "ratings" not in page


def test_without_distillation_there_is_one_level(model, network, images):
    outputs = look([network], model.settings, images, distillation=False, box_level=2)
    assert not {"fine", "level2_maps"} & set(outputs)
    expected = network(prepare_images(np.stack(images), 32))["scores"]
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-6)


def test_flip_averaging_mirrors_the_maps_with_the_image(model, network, images):
    outputs = look([network], model.settings, [images[1], images[1][:, ::-1]], flip_averaging=True)
    np.testing.assert_allclose(*outputs["probabilities"], atol=1e-4)
    np.testing.assert_allclose(outputs["maps"][0], outputs["maps"][1, ..., ::-1], atol=1e-3)


@pytest.mark.parametrize("same_backbone", [True, False])
def test_folds_are_averaged(same_backbone, model, network, images):
    other = build_radiograph_model("decaps", model.settings, "random")
    if same_backbone:
        other.get_layer("backbone").set_weights(network.get_layer("backbone").get_weights())
    both, first, second = (
        look(folds, model.settings, images)["probabilities"]
        for folds in ([network, other], [network], [other])
    )
    np.testing.assert_allclose(both, (first + second) / 2, atol=1e-6)


@pytest.mark.parametrize("name", ["cnn", "capsnet"])
def test_baselines_reload_and_give_maps_and_boxes(name, make_task, model, images, tmp_path):
    built = make_task(name).model
    built.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    before, after = (look([x], model.settings, images, distillation=False) for x in (built, loaded))
    np.testing.assert_equal(after, before)
    assert after["maps"].shape == (4, 2, 16, 16)
    assert (after["boxes"][:, :, 0, 2:] > 0).all()


def test_the_saved_model_gives_predicts_numbers(run, model, images, tmp_path):
    served = tf.saved_model.load(run.fold_folder(0) / "saved_model" / "1")
    files = [tmp_path / name for name in ("grey.jpg", "deep.png", "colour.png")]
    Image.fromarray(images[1].astype(np.uint8)).save(files[0])
    Image.fromarray((images[2] * 15.9).astype(np.uint16)[:, :30]).save(files[1])
    Image.fromarray(images[3].astype(np.uint8)).convert("RGBA").save(files[2])
    encoded = tf.constant([file.read_bytes() for file in files])
    padded = np.stack([np.pad(images[1][:, :30], ((0, 0), (0, 10)), "wrap"), images[2]])
    sized = served.signatures["sized"](pixels=padded, size=tf.constant([[48, 30], [48, 40]]))
    for outputs, pixels in (
        (sized, [images[1][:, :30], images[2]]),
        (served.signatures["serving_default"](pixels=np.stack(images)), images),
        (served.signatures["encoded"](image_bytes=encoded), list(map(read_radiograph, files))),
    ):
        expected = model.predict(pixels)
        assert {"probabilities", "maps", "boxes"} <= set(outputs)
        for name, values in outputs.items():
            np.testing.assert_allclose(values, expected[name], atol=1e-4, err_msg=name)
    broken = np.stack(
        [images[0], np.zeros((48, 40), "f"), np.where(images[0] > 200, np.nan, 1), images[0]]
    )
    sizes = tf.constant([[48, 40]] * 3 + [[49, 40]])
    for outputs in (
        served.signatures["sized"](pixels=broken.astype("f"), size=sizes),
        served.signatures["encoded"](
            image_bytes=tf.constant([encoded[0].numpy(), "", "a", "GIF8"])
        ),
    ):
        assert outputs["valid_input"].numpy().tolist() == [True, False, False, False]
        assert np.isnan(outputs["probabilities"]).any(axis=1).tolist() == [0, 1, 1, 1]
    assert "maps" not in served.signatures["scores"](pixels=np.stack(images))


def test_an_explanation_holds_the_prediction_and_keeps_names_as_text(
    run, model, table, loaded, tmp_path
):
    image = Path(shutil.copy(table.images["path"].iloc[1], tmp_path / "a&b <i>.png"))
    explanation = explain_radiograph(run, image, tmp_path / "out")
    assert json.loads((tmp_path / "out" / "explanation.json").read_text()) == explanation
    spot = explanation["findings"]["Spot"]
    expected = model.predict([read_radiograph(image)])
    assert spot["probability"] == pytest.approx(expected["probabilities"][0, 0])
    assert spot["boxes"][0]["width"] == pytest.approx(expected["boxes"][0, 0, 0, 2], abs=0.01)
    page = (tmp_path / "out" / "report.html").read_text()
    assert "a&amp;b &lt;i&gt;.png" in page
    assert (spot["present"], explanation["findings"]["Band"]["present"]) == (True, False)
    assert "of such calls were right" in explanation["sentence"]
    plain, called, _, uncalled = (
        np.array(Image.open(io.BytesIO(base64.b64decode(text))).convert("RGB"), int)
        for text in re.findall(r'data:image/jpeg;base64,(.*?)"', page)
    )
    glow = [np.quantile(x[..., 0] - x[..., 2], 0.99) for x in (plain, uncalled, called)]
    assert glow[0] == 0 <= glow[1] < glow[2]
    assert [(x[..., 2] - x[..., 0] > 60).any() for x in (called, uncalled)] == [
        True,
        False,
    ]  # boxes
    with pytest.raises(InputError, match="is a folder"):
        explain_radiograph(run, tmp_path, None)
