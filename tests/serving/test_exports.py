"""Both models, trained in 16 bits, as a server without Python would load them."""

import base64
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
from tests.radiographs.tiny import FINDINGS
from tests.serving.c_loader import compile_loader, meta_graph, run_signature
from xcaps_keras.core.schema import BOX_COLUMNS, PROBABILITY_COLUMNS
from xcaps_keras.ct.patches import read_patch

PRECISIONS = {"xcaps": "mixed_bfloat16", "decaps": "mixed_float16"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    for model, data in write_data(folder).items():
        settings = SETTINGS[model] | {"precision": PRECISIONS[model], "epochs": 25}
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


def test_the_rest_requests_and_outputs_in_the_docs_fit_the_signatures(loader, exports):
    page = (ROOT / "docs" / "serving.md").read_text()
    requests = re.findall(r"/v1/models/(\w+):predict -d '(.*?)'", page, re.DOTALL)
    assert {model for model, _ in requests} == set(SETTINGS)
    for model, text in requests:
        body = json.loads(
            text, object_hook=lambda item: base64.b64decode(item["b64"]) if "b64" in item else item
        )
        instances = body["instances"]
        inputs = {key: [instance[key] for instance in instances] for key in instances[0]}
        outputs = run_signature(loader, exports[model], body["signature_name"], inputs)
        for name, values in outputs.items():
            assert np.isfinite(values).all()
            assert f"`{name}`" in page
