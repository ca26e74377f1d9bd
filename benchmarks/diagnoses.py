"""X-Caps against patients' diagnoses: `python -m benchmarks.diagnoses TABLE DIAGNOSES`.

TABLE is the nodule table that the run was trained on, and DIAGNOSES a CSV with the columns
`patient` and `malignant`. A diagnosis is the patient's, so it is given to their largest nodule,
which makes the labels noisy. Each patient is scored by the fold that did not learn from them.
"""

import argparse

import pandas as pd

from xcaps_keras.core.report.bootstrap import Bootstrap, summarise
from xcaps_keras.core.runs import Run
from xcaps_keras.core.schema import MALIGNANCY
from xcaps_keras.nodules.model.predictor import NoduleModel
from xcaps_keras.sources import open_nodules


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", metavar="TABLE")
    parser.add_argument("diagnoses", metavar="DIAGNOSES")
    parser.add_argument("--run", default="shipped")
    arguments = parser.parse_args()
    run, table = Run.open(arguments.run), open_nodules(arguments.table)
    malignant = pd.read_csv(arguments.diagnoses, index_col="patient")["malignant"]
    nodules = table.nodules.join(malignant, on="patient", how="inner")
    nodules["diameter"] = [table.patch(nodule).diameter_mm() for nodule in nodules.index]
    largest = nodules.sort_values("diameter", ascending=False).drop_duplicates("patient")

    frames = []
    for fold in run.finished_folds():
        tested = list(largest.index.intersection(run.splits[fold].test))
        frames.append(NoduleModel.load(run, [fold]).predict_table(table, tested).frame)
    predicted = pd.concat(frames).set_index("nodule")
    largest = largest.loc[predicted.index]
    scores = {
        "X-Caps": predicted["p_malignant"],
        "Diameter alone": largest["diameter"],
        "The readers' mean rating": largest[MALIGNANCY],
    }
    bootstrap = Bootstrap.over(largest["patient"])
    aucs = {name: bootstrap.auc(largest["malignant"], score) for name, score in scores.items()}
    print(f"{len(largest)} patients, {largest['malignant'].sum()} of them malignant\n")
    print("| Score | AUC | X-Caps less this |\n|---|---|---|")
    for name, auc in aucs.items():
        cells = summarise([auc, aucs["X-Caps"] - auc])
        texts = ["{value:.3f} ({low:.3f} to {high:.3f})".format(**cell) for cell in cells]
        print("|", " | ".join([name, *texts]), "|")


if __name__ == "__main__":
    main()
