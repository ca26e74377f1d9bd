"""The tasks, the models of each, and the code behind each command.

Code is named here and imported on first use, so that `--help` loads none of it and a command
loads only its own task's. This file imports neither method, so every part may read it.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

TaskName = Literal["nodules", "radiographs"]
PACKAGE = Path(__file__).parent
DEFAULT_PRESET = "tuned"


@dataclass(frozen=True)
class Lazy:
    """A function or class of this package, as `module:name`."""

    name: str

    def resolve(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(f"{__package__}.{self.name}")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.resolve()(*arguments, **options)

    def unknown(self, options: Iterable[str]) -> list[str]:
        """Those of `options` that it has no parameter for."""
        return [key for key in options if key not in inspect.signature(self.resolve()).parameters]


@dataclass(frozen=True)
class Task:
    """A method never looks at a path to learn its layout: it is handed `open_table` for that."""

    name: TaskName
    models: Mapping[str, Lazy]  # the method first, then its baselines
    shipped: str  # the name of its trained run in the package
    shipped_folder: Path
    settings: Lazy  # a class under `TrainingSettings`
    open_table: Lazy  # (path, **options) -> its table
    study: Lazy  # (model, preset, data, asked, open_table) -> a `Study`, which `train` runs
    recipe: Lazy  # (model, settings) -> a `Recipe`, for Keras's own `fit`
    load: Lazy  # (run) -> a model, which has `predict` and `export`
    predict: Lazy  # (run, source, open_table, **options) -> `Predictions`
    explain: Lazy  # (run, path, out, **options) -> the content of explanation.json
    evaluate: Lazy  # (run, data, open_table) -> a `Result`
    check: Lazy  # (source, report, open_table): fills the report

    @property
    def presets(self) -> dict[str, Path]:
        """Each file in the task's `presets` folder, the default first."""
        files = sorted((PACKAGE / self.name / "presets").glob("*.yaml"))
        return {file.stem: file for file in sorted(files, key=lambda f: f.stem != DEFAULT_PRESET)}


NODULES = Task(
    name="nodules",
    models={
        "xcaps": Lazy("nodules.model.xcaps:build_xcaps"),
        "capsnet": Lazy("nodules.model.baselines:build_capsnet"),
        "cnn": Lazy("nodules.model.baselines:build_cnn"),
    },
    shipped="shipped",
    shipped_folder=PACKAGE / "shipped",
    settings=Lazy("nodules.settings:NoduleSettings"),
    open_table=Lazy("sources:open_nodules"),
    study=Lazy("nodules.study:NoduleStudy"),
    recipe=Lazy("nodules.train.recipe:NoduleRecipe"),
    load=Lazy("nodules.model.predictor:NoduleModel.load"),
    predict=Lazy("review.predict:predict_nodules"),
    explain=Lazy("review.flow:explain_scan"),
    evaluate=Lazy("nodules.evaluate.flow:evaluate_nodules"),
    check=Lazy("nodules.check:check_nodules"),
)

RADIOGRAPHS = Task(
    name="radiographs",
    models={
        "decaps": Lazy("radiographs.model.heads:decaps"),
        "capsnet": Lazy("radiographs.model.heads:capsnet"),
        "cnn": Lazy("radiographs.model.heads:cnn"),
    },
    shipped="shipped-decaps",
    shipped_folder=PACKAGE / "shipped" / "decaps",
    settings=Lazy("radiographs.settings:RadiographSettings"),
    open_table=Lazy("sources:open_radiographs"),
    study=Lazy("radiographs.study:RadiographStudy"),
    recipe=Lazy("radiographs.train.recipe:RadiographRecipe"),
    load=Lazy("radiographs.model.predictor:RadiographModel.load"),
    predict=Lazy("radiographs.predict:predict_radiographs"),
    explain=Lazy("radiographs.explain.explanation:explain_radiograph"),
    evaluate=Lazy("radiographs.evaluate.scoring:evaluate_radiographs"),
    check=Lazy("radiographs.check:check_radiographs"),
)

TASKS: dict[str, Task] = {task.name: task for task in (NODULES, RADIOGRAPHS)}
MODELS = list(dict.fromkeys(model for task in TASKS.values() for model in task.models))


def tasks_with(model: str) -> list[Task]:
    """One task for a method, and both for a baseline."""
    return [task for task in TASKS.values() if model in task.models]


def preset_names() -> list[str]:
    return list(dict.fromkeys(preset for task in TASKS.values() for preset in task.presets))
