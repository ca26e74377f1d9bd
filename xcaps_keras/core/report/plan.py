"""Which folds predict which cases, what the baselines learn from, and what the report must say."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.report.charts import training_picture
from xcaps_keras.core.report.methods import methods_paragraph
from xcaps_keras.core.report.overlap import Learned, Pixels, cases_of
from xcaps_keras.core.report.provenance import data_notes
from xcaps_keras.core.report.results import Result
from xcaps_keras.core.runs import CONFIG_FILE, HISTORY_FILE, Run
from xcaps_keras.core.schema import OUTLINES, OUTLINES_NOTICE


class Cases(Protocol):
    """What a plan needs of either method's table."""

    @property
    def source(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def notes(self) -> Sequence[str]: ...
    def fingerprint(self) -> str: ...


Table = TypeVar("Table", bound=Cases)

_FEW_PATIENTS = 30
_CASES_NAMED = 5


@dataclass(frozen=True)
class Part:
    folds: list[int]  # averaged
    train: list[str]  # ids in the plan's `training` table
    test: list[str]  # ids in the plan's `table`
    earlier_folds: tuple[int, ...] = ()  # those that may answer, of a run that is kept as it is

    @property
    def label(self) -> str:
        return "+".join(map(str, self.folds))


@dataclass(frozen=True)
class Earlier:
    """The run whose weights the scored one began with."""

    run: Run
    # For each scored fold, the one of `run` that it began with. None if they are kept as they are.
    folds: Mapping[int, int] | None = None


@dataclass(frozen=True)
class Plan(Generic[Table]):
    run: Run
    table: Table
    training: Table
    parts: list[Part]
    scored_on: str = "test parts"
    baselines_fitted_on: str = "training parts"
    lacks_training: bool = False  # `training` is then `table`
    left_out: int = 0  # patients that every fold has learned from
    restricted: int = 0  # patients that some have

    def describe(self, result: Result) -> Result:
        """Add to a result what it was measured on, and every caution that goes with it."""
        run = self.run
        table: Table = self.table
        folds = sorted({fold for part in self.parts for fold in part.folds})
        collapsed = [fold for fold in folds if run.summary(fold)["calibration"].get("collapsed")]
        warnings = [
            f"Fold {fold} collapsed: its output hardly depends on its input. It is in these "
            "figures. Train it again with another --seed, a lower learning_rate or more --epochs."
            for fold in collapsed
        ]
        notes = [*data_notes(table.kind, cases_of(table)["patient"]), *result.notes, *table.notes]
        if OUTLINES in (table.kind, run.config.data.kind):
            warnings.append(OUTLINES_NOTICE)
        if result.failures:
            warnings.append(f"{len(result.failures)} of the images could not be read or scored.")
        if self.restricted:
            notes.append(
                f"The model learned from {self.restricted:,} of these {self._unit}. Each of them "
                "is scored only by the folds that did not."
            )
        if self.left_out:
            warnings.append(
                f"{self.left_out:,} {self._unit} are left out, because the model learned from them."
            )
        if self.lacks_training and not run.is_shipped:
            warnings.append(
                "The run's training data has moved or changed, so its patients were looked for by "
                "the ids of their cases alone. The baselines were fitted on the scored data, "
                "which flatters them."
            )
        if result.patients.nunique() < _FEW_PATIENTS:
            notes.append("With so few patients, the intervals are themselves unreliable.")
        about = {
            "model": run.config.model,
            "preset": run.config.preset,
            "folds": folds,
            "collapsed_folds": collapsed,
            "box_supervised": run.config.settings.get("supervised_boxes", 0) > 0,
            "data": {
                "source": str(table.source),
                "kind": table.kind,
                "cases": len(result.patients),
                "patients": result.patients.nunique(),
                "left_out": self.left_out,
                "knows_patients": self._unit == "patients",
                "scored_on": self.scored_on,
                "baselines_fitted_on": self.baselines_fitted_on,
            },
            "warnings": warnings,
            "notes": notes,
            "unreadable": len(result.failures),
            "methods": methods_paragraph(run, folds),
        }
        files = {fold: run.fold_folder(fold) / HISTORY_FILE for fold in folds}
        histories = {fold: pd.read_csv(file) for fold, file in files.items() if file.is_file()}
        pictures = dict(result.pictures)
        if histories and "charts" in pictures:
            pictures["charts"] = [*pictures["charts"], training_picture(histories)]
        recipe = run.config.model, run.config.data.fingerprint, run.config.settings | {"seed": 0}
        return replace(result, metrics=about | result.metrics, pictures=pictures, recipe=recipe)

    @property
    def _unit(self) -> str:
        """RSNA's ids name images, and don't tell which share a patient."""
        return "images" if self.table.kind == "rsna" else "patients"


def plan_evaluation(
    run: Run,
    data: PathLike | None,
    open_table: Callable[[PathLike], Table],
    earlier: Earlier | None = None,
    *,
    fold: int | None = None,
    pixels: Pixels = lambda table, ids: (),
) -> Plan[Table]:
    """No case is scored by a fold that learned from its patient, or from a copy of its pixels."""
    folds = run.finished_folds()
    if fold is not None and fold not in folds:
        raise InputError(
            f"{run.name} has no finished fold {fold}. Choose {' or '.join(map(str, folds))}."
        )
    folds = folds if fold is None else [fold]
    if data is None:
        plan = _plan_on_test_parts(run, folds, _training_table(run, open_table))
    else:
        plan = _plan_on_all(run, folds, open_table(data), open_table)
    learned = [Learned(run, None if plan.lacks_training else plan.training, pixels)]
    if earlier is not None:
        table = None
        with suppress(InputError):
            table = _training_table(earlier.run, open_table)
        learned.append(Learned(earlier.run, table, pixels))
    tested = [case for part in plan.parts for case in part.test]
    return _without_leaks(plan, earlier, *(x.folds_by_patient(plan.table, tested) for x in learned))


def _without_leaks(
    plan: Plan[Table],
    earlier: Earlier | None,
    own: Mapping[str, set[int]],
    inherited: Mapping[str, set[int]] | None = None,
) -> Plan[Table]:
    """`own` and `inherited` have, by patient, the folds of the two runs that learned from them."""
    patients = cases_of(plan.table)["patient"].to_dict()
    began_with = (earlier and earlier.folds) or {}
    kept = earlier.run.finished_folds() if earlier and not began_with else []
    tests: dict[tuple[tuple[int, ...], tuple[int, ...]], list[str]] = {}
    left_out, restricted = set(), set()
    for part in plan.parts:
        leaked = [case for case in part.test if own[patients[case]].intersection(part.folds)]
        if leaked and plan.scored_on != "all":
            raise InputError(
                f"{plan.run.name} learned from the patients or the pixels of {len(leaked):,} of "
                f"its own test cases, such as {', '.join(leaked[:_CASES_NAMED])}. Give each "
                "patient one id and remove the copies, then train again. Or give other patients "
                "as --data."
            )
        for case in part.test:
            patient = patients[case]
            before = inherited[patient] if inherited else set()
            folds = [
                f for f in part.folds if not (f in own[patient] or began_with.get(f) in before)
            ]
            unseen = [fold for fold in kept if fold not in before]
            if not folds or (kept and not unseen):
                left_out.add(patient)
                continue
            if (folds, unseen) != (part.folds, kept):
                restricted.add(patient)
            tests.setdefault((tuple(unseen), tuple(folds)), []).append(case)
    if not tests:
        raise InputError(
            f"{plan.run.name} learned from every patient that it would be scored on, going by "
            "their ids or their pixels. Give other patients as --data. If these are other people, "
            "give them ids that the training data doesn't have."
        )
    parts = []
    for (earlier_folds, answering), test in sorted(tests.items()):
        train = plan.parts[0].train if plan.lacks_training else _training_ids(plan.run, answering)
        parts.append(Part(list(answering), train, test, earlier_folds))
    return replace(plan, parts=parts, left_out=len(left_out), restricted=len(restricted))


def _plan_on_test_parts(run: Run, folds: list[int], table: Table) -> Plan[Table]:
    parts = [Part([fold], [], run.splits[fold].test) for fold in folds]
    if len({frozenset(part.test) for part in parts}) == 1:
        parts = [Part(folds, [], parts[0].test)]
    return Plan(run, table, table, parts)


def _plan_on_all(
    run: Run, folds: list[int], table: Table, open_table: Callable[[PathLike], Table]
) -> Plan[Table]:
    ids = list(cases_of(table).index)
    try:
        training = table if _is_training_table(run, table) else _training_table(run, open_table)
    except InputError:
        return Plan(run, table, table, [Part(folds, ids, ids)], "all", "scored data", True)
    return Plan(run, table, training, [Part(folds, [], ids)], "all")


def _is_training_table(run: Run, table: Table) -> bool:
    try:
        return table.fingerprint() == run.config.data.fingerprint
    except InputError:
        return False  # an image is missing, which the model reports


def _training_table(run: Run, open_table: Callable[[PathLike], Table]) -> Table:
    record = run.config.data
    fix = (
        f"Restore it, or set data.source in {run.path / CONFIG_FILE} to where it now is, or score "
        "other data with --data."
    )
    try:
        table = open_table(record.source)
        fingerprint = table.fingerprint()
    except InputError as error:
        if run.is_shipped:
            raise InputError(
                f"{run.name} comes without the data that it was trained on. Give --data, with "
                "your own cases and their labels."
            ) from error
        raise InputError(
            f"The data that {run.path} was trained on has moved or can't be read: {error}\n{fix}"
        ) from error
    if fingerprint != record.fingerprint:
        raise InputError(
            f"{record.source} has changed since {run.path} was trained on it, so its test parts "
            f"are no longer the same. {fix}"
        )
    return table


def _training_ids(run: Run, folds: Sequence[int]) -> list[str]:
    return list(dict.fromkeys(case for fold in folds for case in run.splits[fold].train))
