"""Self-contained HTML pages, from templates named by their paths in the package."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from xcaps_keras import __version__
from xcaps_keras.core.files import write_text
from xcaps_keras.core.schema import DISCLAIMER


def number(value: float | None, digits: int = 3) -> str:
    return "undefined" if value is None or math.isnan(value) else f"{value:z.{digits}f}"


def _columns(rows: Mapping[str, Mapping], wanted: Sequence[str] | None = None) -> list[str]:
    """The keys that any row has; with `wanted`, only those, in its order."""
    found = dict.fromkeys(key for row in rows.values() for key in row)
    return [key for key in wanted or found if key in found]


_environment = Environment(
    loader=PackageLoader("xcaps_keras", ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters.update(
    number=number,
    columns=_columns,
    only=lambda rows, keys: {key: row for key, row in rows.items() if key in keys},
    without=lambda rows, keys: {key: row for key, row in rows.items() if key not in keys},
    css_text=lambda text: re.sub(r"[^\w .-]", lambda found: f"\\{ord(found[0]):06x} ", text),
    file_name=lambda path: Path(path).name,
)
_environment.globals.update(disclaimer=DISCLAIMER, version=__version__)


def render(template_name: str, **context: Any) -> str:
    return _environment.get_template(template_name).render(context)


def render_page(template_name: str, out_path: Path, **context: Any) -> None:
    """Write a template that extends `base.html`, with its blocks `title`, `lead` and `content`."""
    write_text(out_path, render(template_name, **context))
