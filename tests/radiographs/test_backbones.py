import re

import keras
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy import ndimage

from xcaps_keras.core.errors import InputError
from xcaps_keras.ops.attention import resize_maps, scale_maps
from xcaps_keras.pretrained.hub import HUB_WEIGHTS, download_weights
from xcaps_keras.radiographs.model.backbones import build_backbone
from xcaps_keras.radiographs.model.network import Network, build_radiograph_model
from xcaps_keras.radiographs.settings import RadiographSettings
from xcaps_keras.radiographs.train.peekaboo import peekaboo_scenes

ROWS, COLUMNS = np.indices((96, 96))
WAVES = (np.sin(ROWS / 7) * np.cos(COLUMNS / 5 + ROWS / 11)).astype("float32")[None, ..., None]
# Stage 4's mean over channels for WAVES, from timm 1.0.32 on PyTorch 2.13.
PYTORCH = {
    "resnet18": [
        [0.088332, 0.062269, 0.126425],
        [0.124701, 0.118785, 0.176085],
        [0.185188, 0.171961, 0.254290],
    ],
    "resnet50": [
        [0.001079, 0.049816, 0.030716],
        [0.012472, 0.155030, 0.103806],
        [0.031519, 0.158196, 0.090785],
    ],
}


def backbone(name, weights, stages=(3,)):
    return build_backbone(RadiographSettings(backbone=name, stages=stages, image_size=96), weights)


def refuse(*_, **__):
    raise OSError("no connection")


@pytest.mark.parametrize("name", PYTORCH)
def test_resnets_give_pytorchs_outputs(name, hub_file):
    hub_file(name)
    features = backbone(name, "imagenet", [4])(WAVES)[0]
    np.testing.assert_allclose(np.mean(features, axis=-1), PYTORCH[name], atol=2e-5)


def test_a_local_file_needs_no_download(hub_file, monkeypatch):
    file = hub_file("resnet18")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    features = backbone("resnet18", file, [4])(WAVES)[0]
    np.testing.assert_allclose(np.mean(features, axis=-1), PYTORCH["resnet18"], atol=2e-5)


@pytest.mark.parametrize(
    ("name", "downloader"),
    [
        ("resnet18", "huggingface_hub.hf_hub_download"),
        ("inception_v3", "keras.applications.InceptionV3"),
    ],
)
def test_a_failed_download_is_an_error_with_a_fix(name, downloader, monkeypatch):
    monkeypatch.setattr(downloader, refuse)
    with pytest.raises(InputError, match=r"downloaded \(no connection\).*backbone_weights=FILE"):
        backbone(name, "imagenet")


@pytest.mark.parametrize("name", HUB_WEIGHTS)
def test_downloads_are_pinned_to_a_commit(name, monkeypatch):
    downloader = "huggingface_hub.hf_hub_download"
    monkeypatch.setattr(downloader, lambda *_, revision: revision)
    assert re.fullmatch("[0-9a-f]{40}", download_weights(name))


@pytest.mark.parametrize(("name", "prefix"), [("resnet18", "layer2-"), ("dinov2_small", "block-")])
def test_only_the_stages_above_the_frozen_ones_learn(name, prefix):
    settings = RadiographSettings(backbone=name, stages=[2], image_size=32, frozen_stages=1)
    layers = build_backbone(settings, "random").layers
    learning = [layer.name for layer in layers if layer.trainable_weights]
    assert all(each.startswith(prefix) for each in learning)
    assert len(learning) == (5 if name == "resnet18" else 3)
    with pytest.raises(InputError, match="frozen_stages=2"):
        build_backbone(settings.model_copy(update={"frozen_stages": 2}), "random")


def test_inception_takes_a_file_of_the_stock_network(tmp_path):
    stock = keras.applications.InceptionV3(include_top=False, weights=None)
    stock.save(tmp_path / "notop.h5")
    expected = keras.Model(stock.input, stock.get_layer("mixed7").output)(np.repeat(WAVES, 3, -1))
    found = backbone("inception_v3", str(tmp_path / "notop.h5"))(WAVES)
    assert np.any(expected)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.max(expected))


def test_a_wrong_weights_file_is_named(tmp_path):
    (tmp_path / "text.safetensors").write_text("not weights")
    save_file({"other": np.zeros(3)}, tmp_path / "other.safetensors")
    for name in ("text", "other", "absent"):
        with pytest.raises(InputError, match=f"{name}.safetensors"):
            backbone("resnet18", str(tmp_path / f"{name}.safetensors"), [1])


@pytest.mark.parametrize(
    ("name", "stages", "shape"),
    [
        ("resnet18", [2, 3], (6, 6, 384)),
        ("resnet18", [3, 2], (12, 12, 384)),
        ("densenet121", [3], (6, 6, 1024)),
    ],
)
def test_the_last_listed_stage_sets_the_grid(name, stages, shape):
    features = backbone(name, "random", stages)(WAVES).numpy()
    assert features.shape[1:] == shape
    assert 0.01 < features.std() < 100


@pytest.mark.parametrize(
    "name", ["resnet18", "resnet50", "inception_v3", "densenet121", "dinov2_small"]
)
def test_maps_crops_and_drops_lie_on_a_bright_spot(name):
    settings = RadiographSettings(findings="A", backbone=name, stages=[2], image_size=192)
    network = Network(build_radiograph_model("decaps", settings, "random"), settings)
    for layer in network.backbone.layers:  # a pure blur, so that a response is symmetric
        if isinstance(layer, keras.layers.Conv2D) and name != "dinov2_small":
            layer.kernel.assign(np.full(layer.kernel.shape, 1 / np.prod(layer.kernel.shape[:3])))
    images = np.full((2, 192, 192, 1), 0.5, "float32")
    images[1, 56:70, 126:140] = 1
    plain, marked = network.features(images).numpy()
    response = scale_maps(np.abs(marked - plain).mean(axis=-1)[None])
    if name == "dinov2_small":  # attention carries a little of the spot to every cell
        response = response**4

    def centre(weights):
        return np.add(ndimage.center_of_mass(np.squeeze(weights)), 0.5)

    heat = network.align(resize_maps(response, 192))
    np.testing.assert_allclose(centre(heat), (63, 133), atol=1)
    # In a scene whose pixels hold their own coordinates, a crop says where it was cut.
    coordinates = np.moveaxis(np.indices((192, 192), "float32") + 0.5, 0, -1)[None]
    scenes = peekaboo_scenes(network, coordinates, response)
    np.testing.assert_allclose(np.mean(scenes["crop"], axis=(0, 1, 2)), (63, 133), atol=2)
    np.testing.assert_allclose(centre(np.array(scenes["drop"])[..., 0] == 0), (63, 133), atol=2)
