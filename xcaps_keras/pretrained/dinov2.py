"""DINOv2-small (Oquab et al., 2024), a vision transformer that was trained without labels."""

import keras
from keras import layers

from xcaps_keras.layers.transformer import GridTokens, TokenGrid, TransformerBlock
from xcaps_keras.ops.squash import Tensor
from xcaps_keras.pretrained.dinov2_weights import (
    BLOCKS_A_STAGE,
    HEADS,
    PATCH,
    WIDTH,
    Stored,
    block_weights,
    patch_weights,
    place_weights,
)


def dinov2_stages(colours: Tensor, depth: int) -> list[Tensor]:
    """The grids after every third block, `depth` of them, all at stride 14."""
    tokens = GridTokens(name="tokens")(layers.Conv2D(WIDTH, PATCH, PATCH, name="patches")(colours))
    stages = []
    for block in range(depth * BLOCKS_A_STAGE):
        tokens = TransformerBlock(HEADS, name=f"block-{block}")(tokens)
        if (block + 1) % BLOCKS_A_STAGE == 0:
            stages.append(TokenGrid()(tokens))
    return stages


def load_dinov2_weights(model: keras.Model, stored: Stored) -> None:
    patches = model.get_layer("patches")
    patches.set_weights(patch_weights(stored))
    model.get_layer("tokens").set_weights([place_weights(stored, patches.output.shape[1])])
    for block in model.layers:
        if isinstance(block, TransformerBlock):
            weights = block_weights(stored, int(block.name.removeprefix("block-")))
            for name, dense in weights._asdict().items():
                getattr(block, name).set_weights(dense)
