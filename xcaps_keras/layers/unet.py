"""The small U-Net of the segmenting stem and of the outliner."""

from keras import layers

from xcaps_keras.layers.nodule_features import Doubling, MaskLogits, TurningConv
from xcaps_keras.ops.squash import Tensor


def encode(channels: Tensor, width: int, turns: int) -> list[Tensor]:
    """Feature maps at full, half, quarter and eighth size."""
    maps = [TurningConv(width, turns=turns, lift=True, name="full")(channels)]
    for name in ("half", "quarter", "eighth"):
        features = layers.MaxPooling2D(name=f"{name}_pool")(maps[-1])
        for step in "ab":
            conv = TurningConv(2 * maps[-1].shape[-1], turns=turns, name=f"{name}_{step}")
            features = conv(features)
        maps.append(features)
    return maps


def unet(channels: Tensor, width: int, turns: int) -> tuple[list[Tensor], Tensor]:
    """`encode`'s maps, and a mask's logits [batch, side, side, 1]."""

    def up(name: str, coarse: Tensor, skip: Tensor) -> Tensor:
        narrow = TurningConv(skip.shape[-1], 1, turns=turns, relu=False, name=f"{name}_narrow")
        return layers.Add(name=f"{name}_skip")(
            [skip, Doubling(name=f"{name}_grow")(narrow(coarse))]
        )

    full, half, quarter, eighth = maps = encode(channels, width, turns)
    features = TurningConv(2 * width, turns=turns, name="quarter_up")(
        up("quarter", eighth, quarter)
    )
    features = TurningConv(width, turns=turns, name="half_up")(up("half", features, half))
    features = layers.ReLU(name="full_up")(up("full", features, full))
    by_turn = TurningConv(turns, 1, turns=turns, relu=False, name="mask")(features)
    return maps, MaskLogits(name="mask_logits")(by_turn)
