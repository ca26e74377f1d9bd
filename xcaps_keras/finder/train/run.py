"""Train a finder's networks one after the other, and set its levels."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import write_json
from xcaps_keras.core.runs import MODEL_FILE, SUMMARY_FILE
from xcaps_keras.core.training.checkpoints import CHECKPOINT_FILE
from xcaps_keras.core.training.faults import fold_lock
from xcaps_keras.core.training.loop import train_fold
from xcaps_keras.core.training.task import Part
from xcaps_keras.ct.table import NoduleTable
from xcaps_keras.finder import networks
from xcaps_keras.finder.froc import Reference
from xcaps_keras.finder.settings import FinderSettings
from xcaps_keras.finder.train import material
from xcaps_keras.finder.train.levels import fit_card
from xcaps_keras.finder.train.mining import with_mistakes
from xcaps_keras.finder.train.samples import Material
from xcaps_keras.finder.train.tasks import FinderTask
from xcaps_keras.finder.views import MASSES, NODULES

RECIPE_FILE = "recipe.json"
_SCRATCH = ".scans"
_ROUNDS = "rounds"
_EARLIER_ROUNDS = {NODULES.name: (0.15, 0.25), MASSES.name: (0.22,)}  # shares of the epochs
_SCALES = {scale.name: scale for scale in (NODULES, MASSES)}
_PARTS: tuple[Part, Part] = ("train", "validation")


def train(
    table: NoduleTable,
    readers: material.Readers,
    for_validation: material.Readers,
    for_thresholds: material.Readers,
    references: Mapping[str, Reference],
    out: Path,
    settings: FinderSettings,
) -> None:
    """What is finished in `out` is kept, and what was begun goes on."""
    ours = {*networks.SHAPES, networks.CARD_FILE, _ROUNDS}
    if out.is_file() or any(each.name not in ours for each in out.glob("[!.]*")):
        raise InputError("exists and holds no finder. Give a new or empty folder.", file=out)
    parts = material.parts_of_patients(table, settings.fold)
    scans = material.whole_scans(readers, for_validation, references, parts)
    scans = [scan for scan in scans if scan.part in _PARTS]
    further = material.further_scans(for_thresholds, references, scans, parts)
    data = {"nodules": table.fingerprint(), "scans": {scan.name: scan.part for scan in scans}}
    with fold_lock(out):
        for name in networks.SHAPES:
            own = settings.model_dump(
                include={f"{name}_epochs", "samples", "batch_size", "fold", "seed"}
            )
            _hold_to(out / name, own | data)
        hosts = material.read_hosts(scans, out / _SCRATCH)
        by_part = {part: [scan for scan in scans if scan.part == part] for part in _PARTS}
        materials = {
            part: Material(
                list(material.read_lesions(table, parts, part).values()),
                [hosts[scan.name] for scan in by_part[part]],
            )
            for part in _PARTS
        }
        for name in networks.SHAPES:
            if not (out / name / SUMMARY_FILE).exists():
                _train_network(name, materials, out, settings)
            networks.write_lite_copy(out, name)
        hosts |= material.read_hosts(further, out / _SCRATCH)
        judged = by_part["validation"] + further
        trial = replace(materials["validation"], hosts=[hosts[scan.name] for scan in judged])
        card = fit_card(out, trial, judged, settings.trials)
        write_json(out / networks.CARD_FILE, card.model_dump())
        shutil.rmtree(out / _SCRATCH, ignore_errors=True)


def _train_network(
    name: str, materials: dict[Part, Material], out: Path, settings: FinderSettings
) -> None:
    """A network that marks lesions trains in rounds, each with the mistakes of those before it."""

    def run(folder: Path, share: float, start: Path | None) -> None:
        task = partial(FinderTask, name, materials, settings.samples, start)
        train_fold(
            task, settings.for_loop(name, share), folder, resume=True, export=lambda *_: None
        )

    start, shares = None, _EARLIER_ROUNDS.get(name, ())
    for number, share in enumerate(shares, 1):
        folder = out / _ROUNDS / str(number)
        run(folder / name, share, start)
        networks.write_lite_copy(folder, name)
        mined = with_mistakes(
            materials["train"], networks.load_network(folder, name), _SCALES[name]
        )
        materials, start = materials | {"train": mined}, folder / name / MODEL_FILE
    run(out / name, 1 - sum(shares), start)


def _hold_to(folder: Path, recipe: dict[str, Any]) -> None:
    file = folder / RECIPE_FILE
    rounds = folder, folder.parent / _ROUNDS / "1" / folder.name
    if any((each / name).exists() for each in rounds for name in (CHECKPOINT_FILE, SUMMARY_FILE)):
        stored = json.loads(file.read_bytes())
        if changed := [key for key in recipe if stored.get(key) != recipe[key]]:
            raise InputError(
                f"was begun with other {' and '.join(changed)}. Repeat its command to go on with "
                "it, or choose another --out.",
                file=folder,
            )
    write_json(file, recipe)
