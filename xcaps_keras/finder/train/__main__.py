"""Train the finder: `python -m xcaps_keras.finder.train DATA OUT`. It resumes."""

import argparse
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from xcaps_keras.core.networks import load_networks
from xcaps_keras.core.runs import Run
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.training.loop import train_fold
from xcaps_keras.core.training.task import Part, Task
from xcaps_keras.finder.train.data import (
    FOLD,
    parts_by_patient,
    read_candidates,
    read_volumes,
)
from xcaps_keras.finder.train.tasks import OutlinerTask, ScreenTask

_PARTS: tuple[Part, Part] = ("train", "validation")


def train_finder(data: Path, out: Path, run: Run, epochs: tuple[int, int]) -> None:
    parts = parts_by_patient(data, run.splits[FOLD])
    [donor] = load_networks(run, [FOLD])
    volumes = {part: list(read_volumes(data, parts, part).values()) for part in _PARTS}
    candidates = {part: read_candidates(data, parts, part) for part in _PARTS}
    tasks: dict[str, Callable[[], Task]] = {
        "outliner": partial(OutlinerTask, volumes, donor),
        "screen": partial(ScreenTask, candidates, donor),
    }
    for (name, task), count in zip(tasks.items(), epochs, strict=True):
        settings = TrainingSettings(
            epochs=count,
            batch_size=32,
            learning_rate=0.003,
            weight_decay=0.05,
            schedule="cosine",
            weight_averaging=0.99,
            precision="float32",
        )
        train_fold(task, settings, out / name, resume=True, export=lambda *_: None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds lidc-nodules, lidc-volumes, luna-candidates")
    parser.add_argument("out", type=Path)
    parser.add_argument("--run", default="shipped", help="the X-Caps run to start from")
    parser.add_argument("--epochs", type=int, nargs=2, default=(18, 12), help="of each network")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    train_finder(arguments.data, arguments.out, Run.open(arguments.run), tuple(arguments.epochs))
