"""Writing a run's settings and splits once, and holding later commands to them."""

import platform
from collections.abc import Callable, Collection
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from xcaps_keras import __version__
from xcaps_keras.core.config import settings_of
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import write_json
from xcaps_keras.core.runs import CONFIG_FILE, SPLITS_FILE, Run, RunConfig, Split
from xcaps_keras.core.schema import FOLDS
from xcaps_keras.core.training.checkpoints import CHECKPOINT_FILE
from xcaps_keras.core.training.faults import LOCK_FILE, fold_lock


def package_versions() -> dict[str, str]:
    names = ("tensorflow", "keras", "numpy", "pandas", "scikit-learn", "simpleitk")
    ours = {"xcaps-keras": __version__, "python": platform.python_version()}
    installed = {each.name.lower(): each.version for each in metadata.distributions()}
    return ours | {name: installed[name] for name in names if name in installed}


def set_up_run(folder: Path, config: RunConfig, make_splits: Callable[[], dict[int, Split]]) -> Run:
    """Create the run, or join one with the same data and settings. Processes may race here."""
    if folder.exists() and not _may_hold_run(folder):
        raise InputError("exists and is no run. Give --out a new or empty folder.", file=folder)
    splits = make_splits()  # first: it refuses a leak, also where a begun run is joined
    with FileLock(folder / LOCK_FILE):
        if (folder / CONFIG_FILE).exists():
            run = Run.open(folder)
            differences = _differences(run, config)
            if not differences and _fixed_parts(run.splits) != _fixed_parts(splits):
                differences = ["another `split` column"]
            if not differences:
                return run
            if _has_begun(run):
                raise InputError(
                    f"already holds a run, with {'; '.join(differences)}. Repeat that "
                    "run's command to go on with it, or choose another --out to train anew.",
                    file=folder,
                )
        write_json(folder / SPLITS_FILE, {fold: dict(split) for fold, split in splits.items()})
        write_json(folder / CONFIG_FILE, config.model_dump(mode="json"))
    return Run.open(folder)


def settings_to_keep(folder: Path, wanted: RunConfig, asked: Collection[str]) -> dict[str, Any]:
    """A begun run goes on with its own settings, whatever the preset says today.

    These are the ones that differ from `wanted`, of those that the user has not `asked` for.
    """
    if not (_may_hold_run(folder) and (folder / CONFIG_FILE).exists()):
        return {}
    run = Run.open(folder)
    stored = run.config
    is_same = (stored.task, stored.model, stored.preset) == (
        wanted.task,
        wanted.model,
        wanted.preset,
    )
    has_same_data = (
        stored.data.source == wanted.data.source
        or stored.data.fingerprint == wanted.data.fingerprint
    )
    if not (is_same and has_same_data and _has_begun(run)):
        return {}
    own = settings_of(run).model_dump(mode="json")
    return {key: own[key] for key in own if key not in asked and own[key] != wanted.settings[key]}


def _may_hold_run(folder: Path) -> bool:
    return folder.is_dir() and ((folder / LOCK_FILE).exists() or _is_run_or_empty(folder))


def _is_run_or_empty(folder: Path) -> bool:
    names = {entry.name for entry in folder.iterdir() if not entry.name.startswith(".")}
    return not names or {CONFIG_FILE, SPLITS_FILE} <= names


def _differences(run: Run, wanted: RunConfig) -> list[str]:
    def described(config: RunConfig) -> dict[str, object]:
        return {"model": config.model, "preset": config.preset} | config.settings

    if run.config.data.fingerprint != wanted.data.fingerprint:
        return [f"other data ({run.config.data.source}, as it was then)"]
    # Through the settings' class, so that keys added since the run was written compare equal.
    stored = described(run.config) | settings_of(run).model_dump(mode="json")
    return [
        f"{key}={stored.get(key)} instead of {value}"
        for key, value in described(wanted).items()
        if stored.get(key) != value
    ][:5]


def _fixed_parts(splits: dict[int, Split]) -> list[set[str]]:
    """The cases that every fold tests, and those that every fold validates on.

    These are the user's choice. Folds that we make may differ with scikit-learn's version.
    """
    held_out = zip(
        *((set(each.test), set(each.validation)) for each in splits.values()), strict=True
    )
    return [set.intersection(*part) for part in held_out]


def _has_begun(run: Run) -> bool:
    return any(_fold_has_begun(run, fold) for fold in range(FOLDS))


def _fold_has_begun(run: Run, fold: int) -> bool:
    """False where a command failed before its first checkpoint: nothing can be lost there."""
    folder = run.fold_folder(fold)
    if not folder.exists():
        return False
    try:
        with fold_lock(folder):
            return run.is_finished(fold) or (folder / CHECKPOINT_FILE).exists()
    except InputError:
        return True
