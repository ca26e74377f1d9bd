"""Networks that turn a prepared radiograph, in -1..1, into a grid of features."""

from pathlib import Path

import keras
from keras import layers
from safetensors import SafetensorError
from safetensors.numpy import load_file

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.policy import precision_policy
from xcaps_keras.layers.anatomy import Brightness
from xcaps_keras.ops.squash import Tensor
from xcaps_keras.pretrained.dinov2 import dinov2_stages, load_dinov2_weights
from xcaps_keras.pretrained.dinov2_weights import BLOCKS_A_STAGE, COLOUR_OFFSET, COLOUR_SCALE
from xcaps_keras.pretrained.hub import download_weights, no_weights
from xcaps_keras.radiographs.model.resnet import load_resnet_weights, resnet_stages
from xcaps_keras.radiographs.settings import RadiographSettings

_SMALLEST_INCEPTION_INPUT = 75
# The last layer of each stage of the backbones that Keras provides.
_STAGE_ENDS = {
    "inception_v3": {2: "mixed2", 3: "mixed7", 4: "mixed10"},
    "densenet121": {1: "pool2_relu", 2: "pool3_relu", 3: "pool4_relu", 4: "relu"},
}


def build_backbone(settings: RadiographSettings, weights: str) -> keras.Model:
    """`weights` is `imagenet`, `random` or a file."""
    if weights not in ("imagenet", "random") and not Path(weights).is_file():
        raise InputError(
            f"The backbone's weights file {weights} does not exist. "
            "Set backbone_weights to a file, to `imagenet` or to `random`."
        )
    # Frozen features are float32 under any policy, so one cache serves every run.
    with precision_policy(keras.config.dtype_policy() if settings.train_backbone else "float32"):
        pixels = keras.Input((settings.image_size, settings.image_size, 1), name="pixels")
        colours = _colours(pixels, settings.backbone)
        if settings.backbone in _STAGE_ENDS:
            stages = _keras_stages(colours, settings, weights)
        else:
            depth = max(settings.stages)
            every_stage = (
                dinov2_stages(colours, depth)
                if settings.backbone == "dinov2_small"
                else resnet_stages(settings.backbone, colours, depth)
            )
            stages = [every_stage[stage - 1] for stage in settings.stages]
        features = _join(stages)
        if settings.brightness:
            cells = features.shape[1]
            brightness = Brightness(cells, grid_span(settings, cells))(pixels)
            features = layers.Concatenate()([features, brightness])
        backbone = keras.Model(pixels, features, name="backbone")
    if weights == "random":
        _keep_signal_alive(backbone)
    elif settings.backbone not in _STAGE_ENDS:
        _load_safetensors(backbone, settings.backbone, weights)
    backbone.trainable = settings.train_backbone
    if settings.train_backbone and settings.frozen_stages:
        _freeze_lower_stages(backbone, settings)
    return backbone


def grid_span(settings: RadiographSettings, cells: int) -> tuple[float, float]:
    """Where a grid of `cells` starts and ends on the image, as shares of its side.

    Padding decides it: a ResNet centres its first cell on the first pixel, Inception leaves
    a rim uncovered, and DINOv2's patches tile the image.
    """
    stride = settings.stride
    first_centres = {
        "inception_v3": stride + 5.5,
        "densenet121": stride / 2 - 1.5,
        "dinov2_small": stride / 2,
    }
    start = first_centres.get(settings.backbone, 0.5) - stride / 2
    return start / settings.image_size, (start + cells * stride) / settings.image_size


def _colours(pixels: Tensor, backbone: str) -> Tensor:
    """Three channels on the scale that the backbone was trained on."""
    colours = layers.Concatenate()([pixels] * 3)
    if backbone == "inception_v3":
        return colours
    return layers.Rescaling(COLOUR_SCALE.tolist(), COLOUR_OFFSET.tolist())(colours)


def _keras_stages(colours: Tensor, settings: RadiographSettings, weights: str) -> list[Tensor]:
    name, ends = settings.backbone, _STAGE_ENDS[settings.backbone]
    inception = name == "inception_v3"
    if inception and (1 in settings.stages or settings.image_size < _SMALLEST_INCEPTION_INPUT):
        raise InputError(
            f"inception_v3 has stages 2 to 4, and needs {_SMALLEST_INCEPTION_INPUT} pixels or "
            "more. Change stages or image_size."
        )
    application = keras.applications.InceptionV3 if inception else keras.applications.DenseNet121
    try:
        whole = application(
            include_top=False,
            weights=None if weights == "random" else weights,
            input_tensor=colours,
        )
    except Exception as error:  # Keras reports a failed download as a bare Exception
        raise no_weights(name, weights, error) from error
    return [whole.get_layer(ends[stage]).output for stage in settings.stages]


def _load_safetensors(backbone: keras.Model, name: str, weights: str) -> None:
    path = download_weights(name) if weights == "imagenet" else weights
    try:
        if name == "dinov2_small":
            load_dinov2_weights(backbone, load_file(path).__getitem__)
        else:
            load_resnet_weights(backbone, load_file(path))
    except (SafetensorError, KeyError, ValueError, OSError) as error:
        raise no_weights(name, path, error) from error


def _freeze_lower_stages(backbone: keras.Model, settings: RadiographSettings) -> None:
    frozen = settings.frozen_stages
    if settings.backbone in _STAGE_ENDS or frozen >= max(settings.stages):
        raise InputError(
            f"frozen_stages={frozen} needs a ResNet or DINOv2 with a higher stage in `stages`. "
            "Set it to 0 to train the whole backbone, or set train_backbone=false."
        )
    upper = {f"layer{stage}" for stage in range(frozen + 1, 5)}
    for layer in backbone.layers:
        kind, _, rest = layer.name.partition("-")
        layer.trainable = int(rest) >= frozen * BLOCKS_A_STAGE if kind == "block" else kind in upper


def _keep_signal_alive(backbone: keras.Model) -> None:
    # No batch statistics rescale these networks, and under Keras's default the signal dies out.
    for layer in backbone.layers:
        if isinstance(layer, layers.Conv2D):
            gain = 0.5 if layer.use_bias and layer.activation is keras.activations.linear else 2.0
            layer.kernel.assign(keras.initializers.VarianceScaling(gain)(layer.kernel.shape))


def _join(stages: list[Tensor]) -> Tensor:
    side = stages[-1].shape[1]
    on_grid = []
    for x in stages:
        if x.shape[1] >= 2 * side:
            x = layers.AveragePooling2D(x.shape[1] // side)(x)
        on_grid.append(x if x.shape[1] == side else layers.Resizing(side, side)(x))
    return layers.Concatenate()(on_grid) if len(on_grid) > 1 else on_grid[0]
