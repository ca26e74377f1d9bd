"""The one place where a run that an earlier release stored is brought up to date, on loading.

Its files are never rewritten. A setting that it lacks takes the default of the settings' class.
"""

from pathlib import Path
from typing import Any

CONCEPTS_FOLDER = "concepts"  # in an adapted run: a copy of the run whose networks it uses
_RETIRED_SETTINGS = ("head_gain",)  # a model's own file holds all that they decided


def upgraded(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The content of the `config.json` in `folder`, as this release would have written it."""
    config = {"adapted": (folder / CONCEPTS_FOLDER).is_dir()} | config
    if isinstance(settings := config.get("settings"), dict):
        config["settings"] = {k: v for k, v in settings.items() if k not in _RETIRED_SETTINGS}
    return config
