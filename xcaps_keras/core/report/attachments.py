"""A report's figures and tables as files of their own, for a paper."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import pandas as pd

from xcaps_keras.core.report.results import Picture

FIGURES_FOLDER = "figures"
TABLES_FOLDER = "tables"
_SUFFIXES = {"image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpg"}
_LONGEST_NAME = 100

Tree = Mapping[str, Any]


def figure_files(
    pictures: Mapping[str, Mapping[str, list[Picture]]], shared: Sequence[Picture] = ()
) -> dict[str, bytes]:
    """Each run's pictures by their paths. A chart is named by its title, a case by its place."""
    named = [("", "", picture) for picture in shared]
    for run, groups in pictures.items():
        for group, shown in groups.items():
            prefix = run if len(pictures) > 1 else ""
            named += [(prefix, f"{group} {place}", each) for place, each in enumerate(shown, 1)]
    files: dict[str, bytes] = {}
    for prefix, place, picture in named:
        kind, _, content = picture.uri.removeprefix("data:").partition(";base64,")
        suffix = _SUFFIXES[kind]
        name = f"{prefix} {picture.title if suffix == 'svg' else place}"
        files[_free_path(FIGURES_FOLDER, name, suffix, files)] = base64.b64decode(content)
    return files


def table_files(metrics: Tree) -> dict[str, pd.DataFrame]:
    """The figures of `metrics.json` as tables, by their paths. Several runs share each table."""
    parts: dict[str, list[pd.DataFrame]] = {}
    for run in metrics["runs"]:
        for key, branch in _figures(run).items():
            for name, table in _tables(key, branch):
                if metrics["comparison"]:
                    table.insert(0, "run", run["name"])
                parts.setdefault(name, []).append(table)
    for key in ("comparison", "published"):
        parts |= {name: [table] for name, table in _tables(key, _figures(metrics[key] or {}))}
    files: dict[str, pd.DataFrame] = {}
    for name, tables in parts.items():
        files[_free_path(TABLES_FOLDER, name, "csv", files)] = pd.concat(tables, ignore_index=True)
    return files


def _is_cell(node: Any) -> bool:
    is_figure = isinstance(node, Mapping) and set(node) == {"value", "low", "high"}
    return is_figure or (isinstance(node, Real) and not isinstance(node, bool))


def _figures(tree: Tree) -> dict[str, Any]:
    """The tree without its words, and without the branches that hold nothing else."""
    kept = {}
    for key, node in tree.items():
        if _is_cell(node):
            kept[str(key)] = node
        elif isinstance(node, Mapping) and (branch := _figures(node)):
            kept[str(key)] = branch
    return kept


def _depth(node: Any) -> int:
    return 0 if _is_cell(node) else 1 + max(map(_depth, node.values()))


def _tables(name: str, tree: Any) -> Iterator[tuple[str, pd.DataFrame]]:
    """One table for a tree whose branches are alike; else one for each branch."""
    if _is_cell(tree) or not tree:
        return
    if cells := {key: node for key, node in tree.items() if _is_cell(node)}:
        rows = [{"metric": key, **_columns("value", cell)} for key, cell in cells.items()]
        yield name, pd.DataFrame(rows)
    elif len(set(map(_depth, tree.values()))) == 1:
        yield name, pd.DataFrame(list(_rows(tree, {})))
        return
    for key, node in tree.items():
        yield from _tables(f"{name} {key}", node)


def _rows(tree: Tree, names: dict[str, str]) -> Iterator[dict[str, Any]]:
    row: dict[str, Any] = {}
    for key, node in tree.items():
        if _is_cell(node):
            row |= _columns(key, node)
        else:
            yield from _rows(node, names | {f"{'sub' * len(names)}row": key})
    if row:
        yield names | row


def _columns(name: str, cell: Any) -> dict[str, Any]:
    if not isinstance(cell, Mapping):
        return {name: cell}
    return {name: cell["value"], f"{name}_low": cell["low"], f"{name}_high": cell["high"]}


def _free_path(folder: str, name: str, suffix: str, taken: Mapping[str, Any]) -> str:
    """Names hold users' text, so only what every file system takes is kept of them."""
    stem = "-".join(re.findall(r"[a-z0-9_]+", name.lower().replace("'", "")))[:_LONGEST_NAME]
    path, count = f"{folder}/{stem or 'unnamed'}.{suffix}", 1
    while path in taken:
        count += 1
        path = f"{folder}/{stem or 'unnamed'}-{count}.{suffix}"
    return path
