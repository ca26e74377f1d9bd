"""Both models, trained in 16 bits, as a server without Python would load them."""

import json
import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import tensorflow as tf
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from PIL import Image
from tensorflow.core.framework.tensor_pb2 import TensorProto

import xcaps_keras
from tests.conftest import ROOT
from tests.core.training.tiny_models import SETTINGS, write_data
from tests.ct.test_patch_values import SPOILED
from tests.ct_files import NODULES
from tests.radiographs.tiny import FINDINGS
from tests.serving.c_loader import compile_loader, meta_graph, run_signature
from xcaps_keras.cli import main
from xcaps_keras.core.schema import BOX_COLUMNS, PROBABILITY_COLUMNS
from xcaps_keras.ct.patches import read_patch
from xcaps_keras.ct.scans import read_scan

PRECISIONS = {"xcaps": "mixed_bfloat16", "decaps": "mixed_float16"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    for model, data in write_data(folder).items():
        settings = SETTINGS[model] | {"precision": PRECISIONS[model], "epochs": 10}
        run = xcaps_keras.train(model, data=data, out=folder / f"{model}-run", settings=settings)
        xcaps_keras.predict(data, run=run, out=folder / f"{model}.csv")
    return folder


@pytest.fixture(scope="module")
def exports(root):
    return {model: root / f"{model}-run" / "fold-0" / "saved_model" / "1" for model in SETTINGS}


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the C loader needs Linux and a C compiler")
    return compile_loader(tmp_path_factory.mktemp("loader"))


def metadata(export):
    return json.loads((export / "assets.extra" / "metadata.json").read_text())


def test_the_c_api_gives_the_nodule_predictions(loader, root, exports):
    predicted = pd.read_csv(root / "xcaps.csv")
    assert np.ptp(predicted["malignancy"]) > 1e-2
    files = [root / "xcaps" / f"{nodule}.nii.gz" for nodule in predicted["nodule"]]
    images = np.stack([sitk.GetArrayFromImage(sitk.ReadImage(file)) for file in files])
    inputs = {"image": images, "spacing": np.full((len(images), 2), 0.7)}
    served = run_signature(loader, exports["xcaps"], "serving_default", inputs)
    columns = {name: [name] for name in ("malignancy", "p_malignant", "confidence")}
    columns |= {"distribution": PROBABILITY_COLUMNS}
    columns |= {"concepts": metadata(exports["xcaps"])["concepts"]}
    for output, names in columns.items():
        np.testing.assert_allclose(served[output], predicted[list(names)], atol=1e-4)
    explained = served["contributions"].reshape(len(images), -1, 5).sum(axis=1) + served["bias"]
    np.testing.assert_allclose(explained, served["logits"], atol=1e-4)


def test_padding_changes_no_answer_of_the_sized_signature(root, exports):
    signatures = tf.saved_model.load(exports["xcaps"]).signatures
    image = sitk.GetArrayFromImage(sitk.ReadImage(root / "xcaps" / "3.nii.gz")).astype(np.float32)
    images = [image, image[20:-20, 15:-15]]  # the second is smaller than the field of view
    padded = np.zeros((2, *image.shape), np.float32)  # as the server pads
    for canvas, each in zip(padded, images, strict=True):
        canvas[: each.shape[0], : each.shape[1]] = each
    batch = {"image": padded, "spacing": np.full((2, 2), 0.7, np.float32)}
    sizes = np.array([each.shape for each in images], np.int32)
    alone = xcaps_keras.load_model(root / "xcaps-run").predict(images, (0.7, 0.7))["concepts"]
    sized = signatures["sized"](**batch, size=sizes)["concepts"]
    np.testing.assert_allclose(sized, alone, atol=1e-4)
    assert np.abs(signatures["serving_default"](**batch)["concepts"][1] - alone[1]).max() > 1e-2
    too_large = signatures["sized"](**batch, size=sizes + 1)
    assert too_large["valid_input"].numpy().tolist() == [False, True]


def test_an_image_that_cannot_be_scored_gets_nan_and_spares_its_batch(real_data, exports):
    signatures = tf.saved_model.load(exports["xcaps"]).signatures
    good = read_patch(real_data / "lidc-nodules/images/0003-14-1.nii.gz").image[0]
    images = np.stack([good, *(spoil(good) for spoil in SPOILED.values()), good])
    spacing = np.float32([(0.8, 0.8)] * (len(images) - 1) + [(0, 0.8)])
    served = signatures["serving_default"](image=images, spacing=spacing)
    assert served["valid_input"].numpy().tolist() == [True] + [False] * (len(images) - 1)
    assert np.isnan(served["concepts"][1:]).all()
    assert not served["prediction_set"][1:].numpy().any()
    alone = signatures["scores"](image=images[:1], spacing=spacing[:1])
    assert set(served) - set(alone) == {"segmentation"}
    np.testing.assert_allclose(
        served["concepts"][:1], alone["concepts"], atol=1e-4, equal_nan=False
    )


@pytest.mark.parametrize("signature", ["serving_default", "encoded"])
def test_the_c_api_gives_the_radiograph_predictions(loader, root, exports, signature):
    predicted = pd.read_csv(root / "decaps.csv", dtype={"image": str})
    assert np.ptp(predicted[FINDINGS[0]]) > 1e-2
    files = [root / "decaps" / f"{image}.png" for image in predicted["image"]]
    inputs = {"pixels": np.stack([Image.open(file) for file in files])}
    if signature == "encoded":
        inputs = {"image_bytes": [file.read_bytes() for file in files]}
    served = run_signature(loader, exports["decaps"], signature, inputs)
    np.testing.assert_allclose(served["probabilities"], predicted[list(FINDINGS)], atol=1e-4)
    boxes = served["boxes"].reshape(-1, 4)
    written = pd.read_csv(root / "decaps.boxes.csv")[list(BOX_COLUMNS)]
    np.testing.assert_allclose(boxes[boxes[:, 2] > 0], written, atol=0.01)


def test_a_damaged_file_spares_its_batch(loader, root, exports, tmp_path):
    picture, files = Image.open(min((root / "decaps").glob("*.png"))), []
    for name in ("a.png", "a.jpg"):
        picture.save(tmp_path / name)
        whole = (tmp_path / name).read_bytes()
        cut = [whole[:length] for length in (4, 30, len(whole) // 2, len(whole) * 9 // 10)]
        files += [whole, *cut, whole[:16] + bytes(len(whole) - 16)]
    served = run_signature(loader, exports["decaps"], "encoded", {"image_bytes": 3 * files})
    is_whole = 6 * [True, *[False] * 5]
    assert served["valid_input"].ravel().tolist() == is_whole
    assert np.isfinite(served["probabilities"]).all(axis=1).tolist() == is_whole


@pytest.mark.parametrize("model", SETTINGS)
def test_a_graph_needs_no_xla_python_or_16_bit_kernel(root, exports, model):
    summary = json.loads((root / f"{model}-run" / "fold-0" / "summary.json").read_text())
    assert summary["precision"] == PRECISIONS[model]
    graph = str(meta_graph(exports[model]).graph_def)
    assert "Conv2D" in graph
    assert not re.findall(r"_XlaMustCompile|PyFunc|DT_HALF|DT_BFLOAT16", graph)


def fields(message, number):
    return [
        each.data
        for each in UnknownFieldSet(Empty.FromString(message))
        if each.field_number == number
    ]


@pytest.mark.parametrize("model", SETTINGS)
def test_every_signature_is_described_and_has_a_warm_up_request_that_runs(loader, exports, model):
    export, warmed = exports[model], set()
    described = metadata(export)["signatures"]
    records = tf.data.TFRecordDataset(str(export / "assets.extra" / "tf_serving_warmup_requests"))
    for record in records.as_numpy_iterator():
        (request,) = fields(*fields(record, 6), 1)  # PredictionLog.predict_log.request
        name = fields(*fields(request, 1), 3)[0].decode()  # model_spec.signature_name
        inputs = {
            fields(entry, 1)[0].decode(): tf.make_ndarray(TensorProto.FromString(*fields(entry, 2)))
            for entry in fields(request, 2)
        }
        outputs = run_signature(loader, export, name, inputs)
        assert set(outputs) == set(described[name]["outputs"])
        assert all(entry["meaning"] for side in described[name].values() for entry in side.values())
        warmed.add(name)
    assert warmed == set(meta_graph(export).signature_def) - {"__saved_model_init_op"}


def served_request(loader, export, file):
    body = json.loads(file.read_bytes())
    inputs = {key: [each[key] for each in body["instances"]] for key in body["instances"][0]}
    return body["signature_name"], run_signature(loader, export, body["signature_name"], inputs)


def test_a_request_gets_the_rating_that_explain_gives(loader, root, exports, real_data, tmp_path):
    """The second scan is the first at twice the size, so that its largest nodule is a mass."""
    run, scan, out = root / "xcaps-run", real_data / "lidc-dicom", tmp_path / "request.json"
    points = np.array([NODULES["0003-14-1"], NODULES["0003-14-2"]])
    ct = read_scan(scan)
    slices = range(ct.voxel_at(points[0]).slice - 9, ct.voxel_at(points[0]).slice + 10)
    large = sitk.GetImageFromArray(np.stack([ct.read_slice(at) for at in slices]))
    large.SetSpacing((2 * np.diag(ct.axes)).tolist())
    large.SetOrigin((2 * ct.origins[slices[0]]).tolist())
    sitk.WriteImage(large, tmp_path / "large.nrrd")
    sitk.WriteImage(large[:, :, 9:10], tmp_path / "one-slice.nrrd")
    beside = 2 * points[0] + [0, -70, 0]
    for source, at, signature in (
        (scan, points, "slices"),
        (tmp_path / "large.nrrd", [2 * points[0], beside], "slices"),
        (tmp_path / "one-slice.nrrd", [2 * points[0], beside], "measured"),
        (tmp_path / "one-slice.nrrd", [beside], "serving_default"),
    ):
        positions = [f"--at={x},{y},{z}" for x, y, z in at]
        assert not main(["request", str(source), *positions, f"--run={run}", f"--out={out}"])
        name, served = served_request(loader, exports["xcaps"], out)
        explained = xcaps_keras.explain(source, at=at, run=run)["nodules"]
        assert name == signature
        ratings = [[each["malignancy"]] for each in explained]
        np.testing.assert_allclose(served["malignancy"], ratings, atol=1e-3)
        scores = [list(each["attributes"].values()) for each in explained]
        np.testing.assert_allclose(served["concepts"], scores, atol=2e-3)
    with pytest.raises(xcaps_keras.InputError, match="Give one position"):
        xcaps_keras.request(scan)


def test_a_radiographs_request_gets_its_prediction(loader, root, exports, real_data, tmp_path):
    film, run = next((real_data / "rsna-dicom").rglob("*.dcm")), root / "decaps-run"
    xcaps_keras.request(film, run=run, out=tmp_path / "request.json")
    _, served = served_request(loader, exports["decaps"], tmp_path / "request.json")
    predicted = xcaps_keras.predict(film, run=run)[list(FINDINGS)]
    np.testing.assert_allclose(served["probabilities"], predicted, atol=1e-3)
    with pytest.raises(xcaps_keras.InputError, match="takes no position"):
        xcaps_keras.request(film, run=run, at=(1, 2, 3))


@pytest.mark.parametrize("model", SETTINGS)
def test_the_docs_name_every_signature_input_and_output(exports, model):
    page = (ROOT / "docs" / "serving.md").read_text("utf-8")
    described = metadata(exports[model])["signatures"]
    names = {name for each in described.values() for side in each.values() for name in side}
    assert [name for name in {*names, *described} if f"`{name}`" not in page] == []
    assert set(described["scores"]["outputs"]) < set(described["serving_default"]["outputs"])


def test_the_batching_file_splits_a_large_request_that_its_queue_can_hold():
    text = (ROOT / "docs" / "batching.config").read_text("utf-8")
    values = dict(re.findall(r"^(\w+) { value: (\w+) }", text, re.MULTILINE))
    assert values["enable_large_batch_splitting"] == "true"
    room = int(values["max_enqueued_batches"]) * int(values["max_execution_batch_size"])
    assert room >= int(values["max_batch_size"]) >= 1000
