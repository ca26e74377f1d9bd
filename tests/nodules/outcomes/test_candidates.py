import numpy as np
import pytest

from xcaps_keras import InputError, evaluate, train
from xcaps_keras.api.outcomes import opener_of
from xcaps_keras.core.report.overlap import Learned
from xcaps_keras.core.runs import Run
from xcaps_keras.registry import NODULES

LIDC_0003 = "1.3.6.1.4.1.14519.5.2.1.6279.6001.170706757615202213033480003264"
HEADER = "seriesuid,coordX,coordY,coordZ"


def table_of(folder, *lines):
    (folder / "mine.csv").write_text("\n".join(lines))
    return opener_of(NODULES, None)(folder / "mine.csv")


def test_outcomes_as_users_write_them(tmp_path):
    rows = ["a;1,5;2;3;BENIGN", "a;4;5;6;", "b;1;2;3;1"]
    table = table_of(tmp_path, "SeriesUID;coordX;coordY;coordZ;Outcome", *rows)
    np.testing.assert_array_equal(table.nodules["outcome"], [0, np.nan, 1])
    assert table.nodules["patient"].tolist() == ["a", "a", "b"]
    assert "1 of 3 nodules have a blank outcome" in table.notes[-1]


@pytest.mark.parametrize(
    ("columns", "rows", "message"),
    [
        ("outcome", ["0", "unsure"], "line 3: outcome is 'unsure'"),
        ("class", ["0", "1"], "no `outcome` column"),
        ("outcome,patient", ["0,p", "1,q"], "line 3: scan a has patient 'q' here and 'p' above"),
        ("outcome,nodule", ["0,n", "1,n"], "line 3.*'n'"),
    ],
)
def test_faulty_rows_are_named(tmp_path, columns, rows, message):
    lines = [f"a,{at},2,3,{row}" for at, row in enumerate(rows)]
    with pytest.raises(InputError, match=message):
        table_of(tmp_path, f"{HEADER},{columns}", *lines)


def test_the_shipped_models_patients_are_known_by_series_and_by_name(tmp_path):
    rows = [f"{LIDC_0003},1,2,3,1,p", "lidc-idri-0013,1,2,3,1,q", "2021-03-04,1,2,3,0,r"]
    rows.append("LIDC-IDRI-9999,1,2,3,0,s")
    table = table_of(tmp_path, f"{HEADER},outcome,MRN", *rows)
    learned = Learned(Run.open("shipped"), None, lambda table, ids: ())
    folds = learned.folds_by_patient(table, table.nodules.index)
    assert [len(folds[patient]) for patient in "pqrs"] == [4, 4, 0, 0]


def test_what_cannot_be_trained_or_scored_is_refused_with_its_fix(tmp_path):
    data = table_of(tmp_path, f"{HEADER},outcome", "a,1,2,3,0", "b,1,2,3,1").source
    out = tmp_path / "out"
    with pytest.raises(InputError, match="--set initial_run=shipped"):
        train("xcaps", data=data, out=out)
    with pytest.raises(InputError, match="1 malignant and 1 benign"):
        train("xcaps", data=data, out=out, settings={"initial_run": "shipped"})
    with pytest.raises(InputError, match="Give --data"):
        evaluate("shipped", out=out)
    with pytest.raises(InputError, match="no probability"):
        evaluate("shipped", data=data, out=out, threshold=0.0)
    assert not out.exists()
