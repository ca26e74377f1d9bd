"""Imports run one way."""

import ast
import graphlib
import itertools
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from xcaps_keras.registry import TASKS, Lazy

ROOT = Path(__file__).parent.parent
# From the bottom up. A part may import itself, and the parts on earlier lines.
LEVELS = [
    {"registry"},
    {"core.errors", "core.schema"},
    {"ops"},
    {"layers"},
    {"core"},
    {"ct", "pretrained"},
    {"nodules", "finder", "radiographs"},
    {"data_prep", "review"},
    {"recognition"},
    {"sources"},
    {"api"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts}
# Inside a part, from the bottom up. A folder may import itself and earlier ones.
FOLDERS = {
    "core": ["report", "training"],
    "ct": ["formats"],
    "finder": ["train"],
    "nodules": ["data", "model", "outcomes", "train", "evaluate"],
    "radiographs": ["data", "model", "explain", "evaluate", "train"],
}
FRAMEWORKS = {"tensorflow", "keras"}


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in FILES else node.module


FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for package in ("xcaps_keras", "data_prep")
    for file in (ROOT / package).rglob("*.py")
}
IMPORTS = {module: set(imports_of(file)) for module, file in FILES.items()}


def part_of(module):
    if module.removeprefix("xcaps_keras.") in LEVEL:
        return module.removeprefix("xcaps_keras.")
    package, part, *_ = [*module.split("."), "__init__"]
    return part if package == "xcaps_keras" else package


def reached_from(module):
    reached, waiting = set(), [module]
    while waiting:
        # The package's own __init__ imports the API only on first use, and `core.litert`
        # imports TensorFlow only to make a copy.
        new = (
            IMPORTS.get(waiting.pop(), set()) - reached - {"xcaps_keras", "xcaps_keras.core.litert"}
        )
        reached |= new
        waiting += new
    return reached


def test_every_part_has_a_level():
    assert set(map(part_of, FILES)) == set(LEVEL)


def test_no_import_points_upward_or_sideways():
    wrong = [
        (module, imported)
        for module in FILES
        for imported in IMPORTS[module] & FILES.keys() - {"xcaps_keras"}
        if part_of(imported) != part_of(module)
        and LEVEL[part_of(imported)] >= LEVEL[part_of(module)]
    ]
    assert wrong == []


def folder_of(module):
    """`None` for a part's own files."""
    inside = FILES[module].relative_to(ROOT / "xcaps_keras" / part_of(module)).parts
    return inside[0] if len(inside) > 1 else None


@pytest.mark.parametrize("part", FOLDERS)
def test_the_folders_of_a_part_are_in_order_and_form_no_cycle(part):
    order, own = FOLDERS[part], {module for module in FILES if part_of(module) == part}
    assert set(map(folder_of, own)) - {None} == set(order)
    # A file that is in no folder takes its place among them by what it imports.
    needs = {}
    for module in own:
        node = folder_of(module) or module
        needs.setdefault(node, set()).update(folder_of(m) or m for m in IMPORTS[module] & own)
        needs[node].discard(node)
    for lower, higher in itertools.pairwise(order):
        needs[higher].add(lower)
    graphlib.TopologicalSorter(needs).prepare()  # its error names the cycle


def test_every_part_with_folders_has_their_order():
    nested = {file.parts[-3] for file in ROOT.glob("xcaps_keras/*/*/__init__.py")}
    assert nested == set(FOLDERS)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_the_registry_names_code_that_exists_in_the_tasks_own_folder(task):
    named = [each for each in [*vars(task).values(), *task.models.values()] if type(each) is Lazy]
    assert all(callable(each.resolve()) for each in named)
    assert {re.match(r"\w+", each.name)[0] for each in named} <= {task.name, "sources", "review"}


def test_commands_reports_and_readers_need_no_tensorflow():
    light = ("cli", "registry", "core.report", "core.config", "sources", "api.check", "api.prepare")
    prefixes = ("data_prep", *(f"xcaps_keras.{name}" for name in light))
    modules = [module for module in FILES if module.startswith(prefixes)]
    modules += [f"xcaps_keras.{task.check.name.partition(':')[0]}" for task in TASKS.values()]
    assert [m for m in modules if FRAMEWORKS & set(map(part_of, reached_from(m)))] == []


def test_the_architecture_page_names_files_that_exist_and_every_folder_of_a_method():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", page)
    package = ROOT / "xcaps_keras"
    assert [
        path for path in paths if not ((package / path).exists() or (ROOT / path).exists())
    ] == []
    folders = {file.parent for task in TASKS for file in package.glob(f"{task}/*/__init__.py")}
    assert [each for each in folders if f"`{each.parent.name}/{each.name}/" not in page] == []


def normalised(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def test_what_is_imported_is_declared_and_what_is_declared_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {normalised(r.name): r for r in map(Requirement, project["dependencies"])}
    imported = {name.partition(".")[0] for names in IMPORTS.values() for name in names}
    imported -= {*sys.stdlib_module_names, "xcaps_keras", "data_prep", "idc_index"}
    providers = packages_distributions()
    assert [m for m in imported if not declared.keys() & map(normalised, providers[m])] == []

    lock = tomllib.loads((ROOT / "uv.lock").read_text())
    locked = {(package["name"], package.get("version")) for package in lock["package"]}
    pins = set(re.findall(r"^(\S+)==(\S+)", (ROOT / "requirements.txt").read_text(), re.M))
    assert pins <= locked
    for name, requirement in declared.items():
        assert any(pinned == name and version in requirement.specifier for pinned, version in pins)
