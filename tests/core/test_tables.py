import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest

from xcaps_keras import InputError
from xcaps_keras.core import limits
from xcaps_keras.core.row_faults import collecting, refusing_together, sound_rows
from xcaps_keras.core.tables import has_columns, numbers, read_table, resolve_path, write_table

CLEAN = "nodule,patient,size mm\n007,Renée,1.5\n008,Zoë,\n"
SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("nodule,patient,size mm", "NODULE, Patient ,Size_mm"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "title": "Nodule study, exported on Monday, by, the, lab\n\n" + CLEAN,
    "repeated header": CLEAN.replace("008", "nodule,patient,size mm\n008"),
    "NA": CLEAN.replace("Zoë,", "Zoë,NA"),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_table(saved, form):
    path = saved(SAVED_AS[form])
    frame = read_table(path, ["nodule", "patient"], ["size mm", "absent"])
    assert list(frame) == ["nodule", "patient", "size mm"]
    assert frame["nodule"].tolist() == ["007", "008"]
    assert frame["patient"].tolist() == ["Renée", "Zoë"]
    np.testing.assert_array_equal(numbers(frame, "size mm", path), [1.5, np.nan])
    assert has_columns(path, ["Nodule"])
    assert not has_columns(path, ["nodule", "image"])


def test_rows_are_indexed_by_their_line_in_the_file(saved):
    frame = read_table(saved('Title\n\na,b\n1,"two\nlines"\n\n3,4\n'), ["a"])
    assert frame.index.tolist() == [4, 7]


@pytest.mark.parametrize("separator", [",", ";", ", "])
@pytest.mark.parametrize("closed_on", [None, 4, 9])
@pytest.mark.parametrize("row", ['3|1|"5 mm', '3|"1|note', '"3|1|note'])
def test_a_stray_quote_never_swallows_rows(saved, row, closed_on, separator):
    rows = ["a|b|c", *(f"{number}|1|note" for number in range(10))]
    rows[3] = row
    if closed_on:
        rows[closed_on] = row
    with pytest.raises(InputError, match="on line 4 that is not closed"):
        read_table(saved("\n".join(rows).replace("|", separator)), ["a"])


@pytest.mark.parametrize("note", ["two\nlines", "x\n\nsolid, round, calcified\n", 'a ""5"" b'])
def test_quoted_text_of_several_lines_is_one_cell(saved, note):
    frame = read_table(saved(f'a,b,c\n1,2,"{note}"\n3,"4" ,5" nodule'), ["a"])
    assert frame["c"].tolist() == [note.strip().replace('""', '"'), '5" nodule']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column a"),
        ("x,y\n1,2\n", "no column a: its header holds x, y"),
        ("a,b\n", "no rows"),
        ("a,A\n1,2\n", "column a twice"),
        ("a,b\n1,2\n1,5,2\n", "line 3: the row has 3 cells"),
        ("a,b\n1,2\n1", "line 3: the row has 1 cells"),
        ("a,b\n1,2\nhigh,2\n", "line 3: a is 'high'"),
        ("a,b\ninf,2\n", "line 2: a is 'inf'"),
        ('a,b\n"1,024",2\n', "decimal or thousands"),
        ("a;b\n1.024;2\n2,5;2\n", "decimal or thousands"),
        ("a;b\n1.024;2,5\n3;2\n", "line 2: a is '1.024', which may be a decimal or thousands"),
    ],
)
def test_refusals_name_the_cause(saved, text, message):
    path = saved(text)
    with pytest.raises(InputError, match=message):
        numbers(read_table(path, ["a"]), "a", path)


@pytest.mark.parametrize("text", ["a;b\n-1,024;2\n", "a,b\n−1.024,2\n"])
def test_three_decimals_are_decimals_where_the_separator_says_so(saved, text):
    path = saved(text)
    assert numbers(read_table(path, ["a"]), "a", path).tolist() == [-1.024]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_refused_with_the_fix(saved, encoding):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_table(saved(CLEAN, encoding), ["nodule"])


@pytest.mark.parametrize("cell", ["-1.227,5", "-1,227.5", "-1\xa0227,5", "-1 227.5"])
def test_thousands_that_can_be_nothing_else_are_read(saved, cell):
    path = saved(f"a;b\n{cell};2\n")
    assert numbers(read_table(path, ["a"]), "a", path).tolist() == [-1227.5]


def test_the_row_limit_is_exact(saved, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_ROWS", 2)
    assert len(read_table(saved("a\n1\n2\n"), ["a"])) == 2
    with pytest.raises(InputError, match="3 rows, and the limit is 2"):
        read_table(saved("a\n1\n2\n3\n"), ["a"])


def test_paths_take_backslashes_and_either_spelling_of_an_accent(tmp_path):
    image = tmp_path / "images" / unicodedata.normalize("NFD", "Renée.png")
    image.parent.mkdir()
    image.touch()
    typed = unicodedata.normalize("NFC", "images\\Renée.png")
    assert resolve_path(tmp_path / "table.csv", typed).samefile(image)


def test_formulas_are_written_as_text_and_read_back_unchanged(tmp_path):
    ids = ["=1+1", "+a", "-a", "@a", "'=a", "'quoted", "-1", "plain"]
    path = tmp_path / "out.csv"
    write_table(pd.DataFrame({"id": ids, "=score": -0.5}), path)
    raw = pd.read_csv(path, dtype=str)
    assert raw["id"].tolist() == ["'=1+1", "'+a", "'-a", "'@a", "''=a", "'quoted", "-1", "plain"]
    assert set(raw["'=score"]) == {"-0.5"}
    assert read_table(path, ["id", "=score"])["id"].tolist() == ids


def test_a_workbook_is_read_from_the_sheet_with_the_columns(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in (["My study"], [], ["Nodule", "patient", "size mm"], [7, "Renée", 1.5], [8, "Zoë"]):
        sheet.append(row)
    sheet["A4"].number_format = sheet["A5"].number_format = "000"
    book.save(path := tmp_path / "table.XLSX")
    frame = read_table(path, ["nodule", "patient", "size mm"])
    assert frame.to_numpy().tolist() == [["007", "Renée", "1.5"], ["008", "Zoë", ""]]
    assert frame.index.tolist() == [4, 5]
    path.write_bytes(path.read_bytes()[:-50])
    assert not has_columns(path, ["nodule"])
    with pytest.raises(InputError, match="can't be opened as a workbook"):
        read_table(path, ["nodule"])


@pytest.mark.parametrize("last", ["Total,,1.5", "TOTAL:,2", ",Mean,1.5", "Total (2 nodules),,"])
def test_a_totals_row_is_left_out_and_named(saved, caplog, last):
    assert read_table(saved(f"{CLEAN}\n{last}\n"), ["nodule"])["nodule"].tolist() == ["007", "008"]
    assert "line 5: the row" in caplog.text and "is left out" in caplog.text


def test_a_row_that_only_looks_like_totals_stays(saved):
    text = "image,Mass\ntotal,1\nsummer.png,0\ntotal lung/1.png,1\n"
    assert len(read_table(saved(text), ["image"])) == 3


def test_every_faulty_row_is_named_from_one_reading(saved):
    path = saved("a,b\n1,x\n2\n3,4\ny,\n")
    calls = []

    @refusing_together
    def read():
        calls.append(rows := read_table(path, ["a", "b"]))
        values = pd.DataFrame({name: numbers(rows, name, path) for name in rows})
        return sound_rows(values, path)

    with pytest.raises(InputError, match=r"(?s)line 2: b is 'x'.*line 3: the row.*line 5: a is"):
        read()
    with collecting() as faults:
        assert read().to_numpy().tolist() == [[3, 4]]
    assert (len(faults), len(calls)) == (3, 2)
