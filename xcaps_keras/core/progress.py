"""Progress of long work: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30
_LINE = "{desc}: {n_fmt} of {total_fmt} {unit}s in {elapsed}, {remaining} left"


def progress(
    items: Iterable[Any] | None,
    doing: str,
    total: int | None = None,
    unit: str = "item",
    **more: Any,
) -> tqdm:
    """A `tqdm` to iterate over or, without `items`, to `update`. Short work shows nothing."""
    if sys.stderr is not None and sys.stderr.isatty():
        return tqdm(items, doing, total, leave=False, unit=unit, delay=1, **more)
    pace = {"delay": SECONDS_BETWEEN_LINES, "mininterval": SECONDS_BETWEEN_LINES, "miniters": 1}
    form = {"file": _Log(), "bar_format": _LINE, "position": 0, "unit": unit}
    return tqdm(items, doing, total, leave=False, **pace | form | more)


class _Log:
    def write(self, text: str) -> None:
        if line := text.strip():
            logger.info("%s", line)

    def flush(self) -> None:
        pass
