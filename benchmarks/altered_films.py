"""How far the shipped DECAPS's probabilities move when a film is processed in another way.

    python -m benchmarks.altered_films DATA

It scores a seeded sample of the model's test images, from DATA/nih-256 and DATA/rsna-448.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.timing import print_header, print_row
from xcaps_keras.core.runs import Run
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.model.calls import NEVER
from xcaps_keras.radiographs.model.predictor import RadiographModel

IMAGES = 30
CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "12 bits in place of 8": lambda film: np.rint(4095 * film).astype(np.uint16),
    "A gamma of 1.5": lambda film: film**1.5,
    "More contrast": lambda film: np.tanh(3 * (film - 0.5)),
    "Sharper edges": lambda film: 2 * film - ndimage.gaussian_filter(film, len(film) / 200),
    "5% cut from each side": lambda film: film[(slice(len(film) // 20, -len(film) // 20),) * 2],
}


def main(data: Path) -> None:
    run = Run.open("shipped-decaps")
    model = RadiographModel.load(run)
    names = np.random.default_rng(0).choice(run.splits[0].test, IMAGES, replace=False)
    # A slight blur gives these 8-bit files the values in between, which 12 bits can hold.
    films = [ndimage.gaussian_filter(read_radiograph(data / name) * 1.0, 0.4) for name in names]
    films = [(film - film.min()) / np.ptp(film) for film in films]
    is_judged = [model.thresholds[finding] < NEVER for finding in model.findings]
    plain = model.predict([np.rint(255 * film).astype(np.uint8) for film in films])
    print_header("Change", "Mean change of a probability", "Largest change")
    for title, change in CHANGES.items():
        changed = model.predict(list(map(change, films)))
        moves = np.abs(changed["probabilities"] - plain["probabilities"])[:, is_judged]
        print_row(title, f"{moves.mean():.4f}", f"{moves.max():.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
