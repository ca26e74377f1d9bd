"""How good `p_outcome` is when fitted on few nodules: `python -m benchmarks.outcomes TABLE`.

TABLE is the nodule table that the run was trained on. Outcomes are derived from its readers'
ratings, and are no pathology. Each fold scores its own test patients, with curves fitted on a few
of the others, so neither its network nor its curves have seen a patient that they score.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from xcaps_keras.core.runs import Run
from xcaps_keras.core.schema import MALIGNANCY
from xcaps_keras.ct.outcome_column import OUTCOME
from xcaps_keras.nodules.evaluate.baselines import is_malignant
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.nodules.outcomes.fitting import fit_outcome, outcome_chance
from xcaps_keras.nodules.outcomes.predictions import DIAMETER, predict_cases
from xcaps_keras.sources import open_nodules

_SIZES = (100, 200)
_DRAWS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", metavar="TABLE")
    parser.add_argument("--run", default="shipped")
    arguments = parser.parse_args()
    run, table = Run.open(arguments.run), open_nodules(arguments.table)
    cohort = table.nodules[table.nodules["cohort"]]

    folds = []
    for fold in run.finished_folds():
        model = NoduleModel.load(run, [fold])
        tested = list(cohort.index.intersection(run.splits[fold].test))
        folds.append((model, predict_cases(model, table, tested).frame))
    predicted = pd.concat(frame for _, frame in folds)
    truth = cohort.assign(**{OUTCOME: is_malignant(cohort[MALIGNANCY])}).loc[predicted.index]

    print(f"AUC on {len(truth)} nodules")
    for name in ("p_malignant", DIAMETER):
        print(f"{name}: {roc_auc_score(truth[OUTCOME], predicted[name].fillna(0)):.3f}")
    random = np.random.default_rng(0)
    for size in _SIZES:
        aucs = []
        for _ in range(_DRAWS):
            chances = []
            for model, tested_frame in folds:
                known = _draw(truth.drop(tested_frame.index), size, random)
                fitted = fit_outcome(predicted.loc[known], truth, model.concepts, model.curves)
                chances.append(outcome_chance([fitted], tested_frame))
            aucs.append(roc_auc_score(truth[OUTCOME], np.concatenate(chances)))
        spread = f"{min(aucs):.3f} to {max(aucs):.3f} over {_DRAWS} draws"
        print(f"p_outcome, fitted on {size}: {np.mean(aucs):.3f} ({spread})")


def _draw(nodules: pd.DataFrame, count: int, random: np.random.Generator) -> pd.Series:
    """The ids of `count` nodules, taken patient by patient."""
    patients = random.permutation(np.unique(nodules["patient"]))
    return nodules.reset_index().set_index("patient").loc[patients, "nodule"][:count]


if __name__ == "__main__":
    main()
