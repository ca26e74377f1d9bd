"""How far the shipped DECAPS's answers move when its features are kept with fewer bits.

    python -m benchmarks.feature_bits DATA

It scores a seeded sample of the model's validation images, from DATA/nih-256 and DATA/rsna-448.
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.timing import print_header, print_row
from xcaps_keras.core.runs import Run
from xcaps_keras.radiographs.data.views import View
from xcaps_keras.radiographs.model.feature_bytes import BITS, packed, packed_size, unpacked
from xcaps_keras.radiographs.model.predictor import RadiographModel
from xcaps_keras.registry import RADIOGRAPHS

IMAGES = 400


def probabilities(model: RadiographModel, grid: np.ndarray, bits: int) -> np.ndarray:
    """The pixels only place the boxes, so a blank image stands in for them."""
    side = model.settings.source_size
    raw = model._graph.answer(
        unpacked(packed(grid, bits), grid.shape, bits)[None, None],
        images=np.zeros((1, side, side, 1), np.float32),
        sizes=np.full((1, 2), side),
        frames=np.array([[0, 0, 1, 1]], np.float32),
    )
    return model._finished(raw)["probabilities"][0]


def main(data: Path) -> None:
    run = Run.open(RADIOGRAPHS.shipped_folder)
    model = RadiographModel.load(run)
    cache, thresholds = model._graph.feature_cache(), list(model.thresholds.values())
    images = np.random.default_rng(0).permutation(run.splits[0].validation)[:IMAGES]
    grids = [cache.features([View(str(data / image))])[0] for image in images]
    scores = {bits: np.array([probabilities(model, grid, bits) for grid in grids]) for bits in BITS}
    calls = scores[16] >= thresholds
    print_header("Bits", "KiB", "Mean change", "Largest change", "Calls added or lost")
    for bits, found in scores.items():
        change = abs(found - scores[16])
        print_row(
            *(str(bits), f"{packed_size(cache.shape, bits) / 1024:.0f}"),
            *(f"{change.mean():.4f}", f"{change.max():.3f}"),
            f"{((found >= thresholds) != calls).sum()} of {calls.sum()}",
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
