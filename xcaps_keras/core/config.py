"""A run's settings: the preset, then the config file, then `--set`."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import yaml
from pydantic import ValidationError

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.runs import CONFIG_FILE, Run
from xcaps_keras.core.settings import TrainingSettings
from xcaps_keras.core.upgrade import upgraded
from xcaps_keras.registry import TASKS, TaskName

MAX_BATCH_SIZE = 16_384
MAX_CONFIG_BYTES = 100_000
MAX_CONFIG_VALUES = 10_000
MAX_CONFIG_DEPTH = 20


def resolve_settings(
    task: TaskName,
    model: str,
    preset: str,
    overrides: Mapping[str, Any],
    several_findings: bool = False,
) -> TrainingSettings:
    """Override values may be text, as typed after `--set`."""
    stored = _read_preset(task, preset)
    values = stored["settings"] | (stored.get("several_findings", {}) if several_findings else {})
    values |= stored.get("models", {}).get(model, {})
    fields = _settings_class(task).model_fields
    for key, value in overrides.items():
        if key not in fields:
            close = difflib.get_close_matches(key.lower(), fields, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(fields)}."
            raise InputError(f"{key!r} is no setting for {task}. {hint}")
        typed = isinstance(value, str) and fields[key].annotation is not str
        values[key] = _parse_value(key, value) if typed else value
    settings = _validated(task, values, "Correct it, or leave it out.")
    if settings.batch_size > MAX_BATCH_SIZE:  # not in the class, which stored runs must pass too
        raise InputError(
            f"batch_size={settings.batch_size} is past the limit of {MAX_BATCH_SIZE:,}. Give a "
            "smaller one, such as 32."
        )
    return settings


def settings_of(run: Run) -> TrainingSettings:
    fix = f"Restore {run.path / CONFIG_FILE}, or upgrade xcaps-keras if a later release wrote it."
    return _validated(run.config.task, run.config.settings, fix)


def read_config_file(path: PathLike) -> dict[str, Any]:
    """Settings from YAML, JSON or TOML, or from another run's `config.json`."""
    file = Path(path).expanduser()
    try:
        if file.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"it is past the limit of {MAX_CONFIG_BYTES:,} bytes")
        if file.suffix.lower() == ".toml":
            content = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        else:
            # YAML reads JSON too, once tabs no longer indent it.
            content = _read_yaml(file.read_text(encoding="utf-8-sig").expandtabs(2))
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"can't be read: {error}. Give YAML, JSON or TOML.", file=file) from error
    defaults = {}
    if isinstance(content, dict):
        if content.get("task") in list(TASKS) and "format_version" in content:
            # A run that is older than a key was trained with its default, not today's preset.
            defaults = _settings_class(content["task"])().model_dump(mode="json")
            content = upgraded(content, file.parent)
        content = content.get("settings", content)
    if not isinstance(content, dict | None):
        raise InputError("holds no settings. Write one `key: value` a line.", file=file)
    return defaults | {str(key): value for key, value in (content or {}).items()}


def _settings_class(task: TaskName) -> type[TrainingSettings]:
    return cast(type[TrainingSettings], TASKS[task].settings.resolve())


def _read_preset(task: TaskName, preset: str) -> dict[str, Any]:
    files = TASKS[task].presets
    if preset not in files:
        raise InputError(f"There is no preset {preset!r} for {task}. Choose {' or '.join(files)}.")
    return yaml.safe_load(files[preset].read_bytes())


def _read_yaml(text: str) -> Any:
    """Measured before it is built, since a few aliases of aliases stand for billions of values."""
    sizes: dict[str | None, int] = {}  # of each anchor
    count, opened = 0, []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if count > MAX_CONFIG_VALUES or len(opened) > MAX_CONFIG_DEPTH:
            raise ValueError(
                f"it is past the limit of {MAX_CONFIG_VALUES:,} values, {MAX_CONFIG_DEPTH} deep"
            )
    return yaml.safe_load(text)


def _parse_value(key: str, text: str) -> Any:
    """Lists, mappings and whole numbers are YAML; the settings' own types convert the rest."""
    if not (text.lstrip().startswith(("[", "{")) or text.isdecimal()):
        return text
    try:
        return int(text) if text.isdecimal() else _read_yaml(text)
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{key}={text:.80} can't be read. Write it as JSON or YAML.") from error


def _validated(task: TaskName, values: Mapping[str, Any], fix: str) -> TrainingSettings:
    try:
        return _settings_class(task).model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        subject = f"{problem['loc'][0]}={problem['input']}: " if problem["loc"] else ""
        raise InputError(f"Bad setting {subject}{cause}. {fix}") from error
