"""The files beside a report."""

import base64

import pandas as pd
import pytest

from xcaps_keras import InputError
from xcaps_keras.core.report.attachments import figure_files, table_files
from xcaps_keras.core.report.results import Picture, Result
from xcaps_keras.core.report.writing import report_folder, write_report


def chart(title):
    return Picture(f"data:image/svg+xml;base64,{base64.b64encode(title.encode()).decode()}", title)


def test_users_text_gives_safe_file_names_that_differ():
    files = figure_files({"run": {"charts": [chart("../Mass"), chart("mass"), chart("結節")]}})
    assert files == {
        "figures/mass.svg": b"../Mass",
        "figures/mass-2.svg": b"mass",
        "figures/unnamed.svg": "結節".encode(),
    }


def test_each_figure_is_in_a_table_with_its_interval():
    auc = {"value": 0.9, "low": 0.8, "high": 1.0}
    run = {
        "preset": "tuned",
        "findings": {"Mass": {"model": {"auc": auc}}},
        "localisation": {"cases": 3, "overall": {"model": {"miou": auc}}, "by_view": {}},
    }
    runs = [{"name": name, **run} for name in "ab"]
    tables = table_files({"runs": runs, "comparison": {"same_cases": True}, "published": {}})
    assert list(tables) == [
        "tables/findings.csv",
        "tables/localisation.csv",
        "tables/localisation-overall.csv",
    ]
    row = {"row": "Mass", "subrow": "model", "auc": 0.9, "auc_low": 0.8, "auc_high": 1.0}
    assert tables["tables/findings.csv"].to_dict("records") == [{"run": n, **row} for n in "ab"]


def test_an_evaluation_replaces_its_own_files_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("xcaps_keras.core.report.writing.render_page", lambda *_, **__: None)
    monkeypatch.setattr("xcaps_keras.core.report.writing.latex_tables", lambda _: "tables")

    def write(title, overwrite=False):
        metrics, pictures = (
            {"summary": {"model": {"cases": 1}}, "by_fold": {}},
            {"charts": [chart(title)]},
        )
        result = Result(metrics, pd.Series(), pd.DataFrame({"nodule": ["a"]}), pictures=pictures)
        with report_folder(tmp_path, overwrite) as stage:
            write_report(stage, "nodules", {"run": result})

    write("first")
    (tmp_path / "figures" / "mine.svg").write_text("mine")
    write("second")
    assert sorted(file.name for file in tmp_path.glob("figures/*")) == ["mine.svg", "second.svg"]
    (tmp_path / "tables" / "summary.csv").write_text("edited")
    with pytest.raises(InputError, match=r"holds another tables/summary\.csv"):
        write("third")
    assert (tmp_path / "figures" / "second.svg").exists()
    write("third", overwrite=True)
    assert (tmp_path / "tables" / "summary.csv").read_text() == "row,cases\nmodel,1\n"
