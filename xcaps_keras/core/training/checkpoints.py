"""A training's whole state in one file of plain arrays, replaced atomically."""

import shutil
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import atomic
from xcaps_keras.core.training.schedule import Progress

CHECKPOINT_FILE = "checkpoint.npz"


@dataclass
class Checkpoint:
    path: Path
    progress: Progress = field(default_factory=Progress)

    @classmethod
    def open(cls, folder: Path) -> Self:
        """The fold's last checkpoint, or the start of a training if it has none."""
        checkpoint = cls(folder / CHECKPOINT_FILE)
        if checkpoint.path.exists():
            (progress,) = checkpoint._read("progress")
            checkpoint.progress = Progress.model_validate_json(progress.item())
        return checkpoint

    def restore(self, variables: list[Any]) -> None:
        if not self.progress.step:
            return
        values = self._read("variable")
        if [value.shape for value in values] != [tuple(each.shape) for each in variables]:
            raise self._unusable("it holds a model of another shape")
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def best_weights(self) -> list[np.ndarray]:
        """The best epoch's weights. They are kept in the file alone, to spare memory."""
        return self._read("best")

    def save(self, variables: list[Any], best: list[Any] | None = None) -> None:
        """Without new `best` weights, those of the last checkpoint are carried over."""
        groups: dict[str, list[Any]] = {
            "progress": [self.progress.model_dump_json().encode()],
            "best": best or [],
            "variable": variables,
        }
        # Not `np.savez`, which would hold a copy of every variable at once.
        with atomic(self.path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
            for group, values in groups.items():
                for number, value in enumerate(values):
                    with archive.open(f"{group}-{number}.npy", "w", force_zip64=True) as member:
                        np.save(member, np.asarray(value), allow_pickle=False)
            if best is None and self.progress.history:
                self._copy_best(archive)

    def _copy_best(self, archive: zipfile.ZipFile) -> None:
        try:
            with zipfile.ZipFile(self.path) as last:
                for name in (name for name in last.namelist() if name.startswith("best-")):
                    with last.open(name) as old, archive.open(name, "w", force_zip64=True) as new:
                        shutil.copyfileobj(old, new)
        except zipfile.BadZipFile as error:
            raise self._unusable("it is damaged") from error

    def _read(self, group: str) -> list[np.ndarray]:
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                return [archive[name] for name in archive.files if name.startswith(f"{group}-")]
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise self._unusable("it is damaged") from error

    def _unusable(self, cause: str) -> InputError:
        return InputError(
            f"can't be resumed: {cause}. Restore it from a copy, or delete it to "
            "train this fold from the start.",
            file=self.path,
        )
