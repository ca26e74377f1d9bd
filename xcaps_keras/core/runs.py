"""The run folder: its settings, its splits and its folds."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.schema import FOLDS
from xcaps_keras.core.upgrade import CONCEPTS_FOLDER, upgraded
from xcaps_keras.registry import NODULES, TASKS, Task, TaskName

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
SPLITS_FILE = "splits.json"
MODEL_FILE = "model.keras"
HISTORY_FILE = "history.csv"
SUMMARY_FILE = "summary.json"  # written last: a fold that has it is finished
SHIPPED_RUN = NODULES.shipped_folder


class DataRecord(BaseModel):
    source: str  # an absolute path, or "lidc-outlines"
    kind: str
    fingerprint: str
    scans: str = ""  # the folder of the scans that a candidates CSV names


class RunConfig(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    task: TaskName
    model: str
    preset: str
    settings: dict[str, Any]
    data: DataRecord
    versions: dict[str, str]
    adapted: bool = False  # only curves to an outcome were fitted, on another run's networks


class Split(BaseModel):
    """Nodule or image ids."""

    train: list[str]
    validation: list[str]
    test: list[str]


@dataclass(frozen=True)
class Run:
    path: Path
    config: RunConfig

    @classmethod
    def open(cls, path: PathLike | None) -> Self:
        """Open a run folder, or a shipped run by its name. `None` is the shipped X-Caps."""
        folder = SHIPPED_RUN if path is None else Path(path).expanduser()
        if not (folder / CONFIG_FILE).is_file():  # a user's own run keeps its name
            shipped = {Path(task.shipped): task.shipped_folder for task in TASKS.values()}
            folder = shipped.get(folder, folder)
        if not (folder / CONFIG_FILE).is_file():
            cause = f"has no {CONFIG_FILE}" if folder.exists() else "does not exist"
            raise InputError(f"{cause}. Give the run folder that `xcaps train` wrote.", file=folder)
        stored = _read_json(folder / CONFIG_FILE)
        version = stored.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade xcaps-keras.",
                file=folder,
            )
        try:
            return cls(folder, RunConfig.model_validate(upgraded(stored, folder)))
        except ValidationError as error:
            raise _damaged(folder / CONFIG_FILE, "it lacks a run's keys") from error

    @property
    def task(self) -> Task:
        return TASKS[self.config.task]

    @property
    def is_shipped(self) -> bool:
        return self.path.resolve() == self.task.shipped_folder.resolve()

    @property
    def name(self) -> str:
        """What messages and pages call it."""
        return self.task.shipped if self.is_shipped else self.path.resolve().name

    @property
    def network_run(self) -> "Run":
        """The run whose networks answer: this one, or the copy that an adapted run keeps."""
        return Run.open(self.path / CONCEPTS_FOLDER) if self.config.adapted else self

    @property
    def stored_settings(self) -> dict[str, Any]:
        """As they were written. A fingerprint of these is the same in every release."""
        return _read_json(self.path / CONFIG_FILE)["settings"]

    @cached_property
    def splits(self) -> dict[int, Split]:
        stored = _read_json(self.path / SPLITS_FILE)
        try:
            return {int(fold): Split.model_validate(parts) for fold, parts in stored.items()}
        except ValueError as error:
            raise _damaged(self.path / SPLITS_FILE, "it doesn't list folds") from error

    def fold_folder(self, fold: int) -> Path:
        return self.path / f"fold-{fold}"

    def is_finished(self, fold: int) -> bool:
        return (self.fold_folder(fold) / SUMMARY_FILE).is_file()

    def finished_folds(self) -> list[int]:
        """The folds that can predict: at least one."""
        folds = [fold for fold in range(FOLDS) if self.is_finished(fold)]
        if not folds:
            raise InputError(
                "has no finished fold. Repeat its `xcaps train` command with --resume.",
                file=self.path,
            )
        return folds

    def summary(self, fold: int) -> dict[str, Any]:
        """How the fold's training ended; `calibration` holds what its task's `finish` returned."""
        return _read_json(self.fold_folder(fold) / SUMMARY_FILE)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise _damaged(path, str(error)) from error
    if not isinstance(content, dict):
        raise _damaged(path, "it holds no JSON object")
    return content


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"can't be read: {cause}. Restore it from a copy, or train again.", file=path)
