"""`xcaps evaluate` for a nodule run: against readers' ratings, proven outcomes, or both."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.report.plan import Earlier, Plan, plan_evaluation
from xcaps_keras.core.report.results import Result
from xcaps_keras.core.runs import Run
from xcaps_keras.ct.outcome_column import OUTCOME
from xcaps_keras.nodules.evaluate.known_pixels import nodule_digests
from xcaps_keras.nodules.evaluate.outcome_scoring import score_outcomes, with_ratings
from xcaps_keras.nodules.evaluate.scoring import score_ratings
from xcaps_keras.nodules.outcomes.fitting import learned_outcomes
from xcaps_keras.nodules.settings import NoduleSettings
from xcaps_keras.nodules.train.transfer import initial_fold, open_initial_run

logger = logging.getLogger(__name__)


def evaluate_nodules(
    run: Run,
    data: PathLike | None,
    open_table: Callable[..., Any],
    *,
    threshold: float | None = None,
    fold: int | None = None,
) -> Result:
    if threshold is not None and not 0 < threshold < 1:
        raise InputError(f"--threshold {threshold:g} is no probability. Give one between 0 and 1.")
    settings = NoduleSettings.model_validate(run.config.settings)
    opener = partial(open_table, attributes=settings.attributes)
    plan = plan_evaluation(
        run, data, opener, _earlier(run, settings), fold=fold, pixels=nodule_digests
    )
    if not _is_against_outcomes(plan):
        if threshold is not None:
            raise InputError(
                f"--threshold is for scoring against outcomes, and {plan.table.source} is scored "
                f"against ratings. Leave it out, or give --data with an `{OUTCOME}` column."
            )
        plan = _with_rated_training(plan)
        return plan.describe(score_ratings(plan))

    result = score_outcomes(plan, threshold)
    if plan.table.has_ratings:
        result = with_ratings(result, score_ratings(_with_rated_training(plan)))
    fitted_on = "training parts" if learned_outcomes(run) else "scored data"
    return replace(plan, baselines_fitted_on=fitted_on).describe(result)


def _earlier(run: Run, settings: NoduleSettings) -> Earlier | None:
    folds = run.finished_folds()
    if run.config.adapted:
        return Earlier(run.network_run)
    if not settings.initial_run or run.is_shipped:
        return None
    try:
        source = open_initial_run(settings).network_run
        if "head" not in run.stored_settings:  # version 0.1.0 always began with the first fold
            return Earlier(source, dict.fromkeys(folds, source.finished_folds()[0]))
        return Earlier(source, {fold: initial_fold(source, run.splits[fold]) for fold in folds})
    except InputError:
        logger.warning(
            "%s began with the weights of %s, which can't be opened from here. The figures are "
            "too good if that run learned from these patients.",
            *(run.name, settings.initial_run),
        )
        return None


def _is_against_outcomes(plan: Plan[Any]) -> bool:
    """On its own test parts, a run is scored against what it learned."""
    table = plan.table
    if not table.has_ratings:
        return True
    if not (table.has_outcomes and (plan.scored_on == "all" or learned_outcomes(plan.run))):
        return False
    return any(table.nodules.loc[part.test, OUTCOME].notna().any() for part in plan.parts)


def _with_rated_training(plan: Plan[Any]) -> Plan[Any]:
    """A run that learned outcomes alone has no ratings of its own to fit baselines on."""
    if plan.training.has_ratings:
        return plan
    parts = [replace(part, train=part.test) for part in plan.parts]
    return replace(plan, parts=parts, baselines_fitted_on="scored data")
