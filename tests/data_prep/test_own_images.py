import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.radiograph_files import write_own_table
from xcaps_keras import InputError
from xcaps_keras.sources import open_radiographs


@pytest.fixture
def own(real_data, tmp_path):
    return partial(write_own_table, real_data, tmp_path)


def test_a_table_with_its_own_findings_patients_views_and_boxes(own, tmp_path):
    own(
        "File name;Patient ID;View;Age;Nodule;Épanchement;Comment\n"
        "images\\0.jpg;007;pa;1;yes;1,0;seen twice\n"
        "images/1.jpg;007;AP supine;0;no;;\n"
        "images/2.jpg;008;LL;1;no;-1;\n"
    )
    (tmp_path / "boxes.csv").write_text(
        "image,finding,x,y,width,height\nimages/0.jpg,nodule,1,2,3,4\n1,Nodule,5,6,7,8\n"
        "absent.jpg,Nodule,1,2,3,4\n"
    )
    table = open_radiographs(tmp_path)
    assert table.default_findings == ("Nodule", "Épanchement")
    assert table.images[["patient", "view"]].to_numpy().tolist() == [["007", "PA"], ["007", "AP"]]
    assert table.targets(table.default_findings).tolist() == [[1, 1], [0, 0]]
    assert table.boxes.to_numpy().tolist() == [
        ["0", "Nodule", 1, 2, 3, 4],
        ["1", "Nodule", 5, 6, 7, 8],
    ]
    for note in ("Comment", "1 blank labels", "first line 4", "lateral"):
        assert note in " ".join(table.notes)


@pytest.mark.parametrize("yes_no", ["Y,N", "positive,Negative", "x,", "pos,neg", "Present,absent"])
def test_labels_in_words_are_read_and_na_is_unknown(own, yes_no):
    cells = [*yes_no.split(","), "NA", "n/a", "?", "-1"]
    rows = "".join(f"images/{n}.jpg,{n % 2},{n // 2},{cell},\n" for n, cell in enumerate(cells))
    table = open_radiographs(own(f"image,Patient Sex,MRN,Mass,Spare\n{rows}"))
    assert list(table.labels) == ["Mass"]
    assert table.images["patient"].tolist() == list("001122")
    found = table.targets(["Mass"], {"Mass": "one"})[:, 0]
    np.testing.assert_array_equal(found, [1, 0, np.nan, np.nan, np.nan, 1])
    for note in ("are unknown", "Spare (empty)"):
        assert note in " ".join(table.notes)


def test_a_copy_is_known_at_another_size_and_in_another_format(own, tmp_path):
    names = [f"images/{n}.jpg" for n in range(6)]
    own("image,Mass\n")
    for name in names[:6]:
        picture = Image.open(tmp_path / name)
        picture.resize((300, 320)).save(tmp_path / f"{name}.jpeg", quality=70)
    rows = "".join(f"{name}{end},1\n" for end in ("", ".jpeg") for name in names)
    (tmp_path / "labels.csv").write_text(f"image,Mass\n{rows}")
    keys = open_radiographs(tmp_path / "labels.csv").pixel_keys.tolist()
    assert keys[:6] == keys[6:]
    assert len(set(keys)) == 6


@pytest.mark.parametrize("cells", ["01011l", "01l"])
def test_a_slip_in_a_column_of_labels_is_refused(own, cells):
    rows = "".join(f"images/{n}.jpg,{label}\n" for n, label in enumerate(cells))
    with pytest.raises(InputError, match=f"line {len(cells) + 1}: Mass is 'l'"):
        open_radiographs(own(f"image,Mass\n{rows}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,label\nimages/0.jpg,normal\n", "no finding.*label"),
        ("image,Mass\nimages/9.jpg,1\n", r"don't exist, first .*9\.jpg"),
        ("image,patient,Mass\nimages/0.jpg,p1,1\nimages/1.jpg,P1,0\n", "line 3: patient 'P1'"),
        ("image,Mass\n,1\n", "line 2: image is blank"),
        ("image,Mass\nimages/0.jpg,1\n./images/0.jpg,0\n", "line 3: .* is also on line 2"),
    ],
)
def test_bad_tables_name_the_cause(own, text, message):
    with pytest.raises(InputError, match=message):
        open_radiographs(own(text))


def test_a_folder_is_its_images_whatever_lies_among_them(own, tmp_path):
    own("image,Pneumonia\n0,0.73\n")  # an earlier prediction
    images = tmp_path / "images"
    (images / "0.jpg").rename(images / "0.JPEG")
    for name in ("._1.jpg", ".DS_Store", "Thumbs.db"):
        (images / name).write_bytes(b"\0" * 200)
    assert open_radiographs(tmp_path, labelled=False).images.index.tolist() == list("012345")
    assert open_radiographs(images / "1.jpg", labelled=False).images.index.tolist() == ["1"]

    shutil.copyfile(images / "1.jpg", tmp_path / "1.jpg")
    ids = open_radiographs(tmp_path, labelled=False).images.index
    assert {"1.jpg", "images/1.jpg"} <= set(ids)


@pytest.mark.parametrize(
    ("columns", "cells", "views"),
    [
        ("view", ["L", "Lat.", "left lateral", "P-A", "Chest AP", "frontal"], "L L L PA AP -"),
        ("AP/PA,Frontal/Lateral", [",Lateral", "AP,Frontal", "PA,Lateral"], "L AP L"),
    ],
)
def test_views_are_read_in_any_usual_spelling_and_column(own, columns, cells, views):
    rows = "".join(f"images/{number}.jpg,1,{cell}\n" for number, cell in enumerate(cells))
    table = open_radiographs(own(f"image,Mass,{columns}\n{rows}"), laterals=True)
    assert " ".join(table.images["view"].replace({"lateral": "L", "": "-"})) == views


def test_predictions_beside_the_labels_are_not_taken_for_them(own, tmp_path):
    own("image,Mass\nimages/0.jpg,1\n")
    (tmp_path / "out.csv").write_text("image,Mass\n0,0.73\n")
    (tmp_path / "out.boxes.csv").write_text("image,finding,score,x,y,width,height,peak_x,peak_y\n")
    assert open_radiographs(tmp_path).labels["Mass"].tolist() == [1]


def test_split_sex_and_age_are_read_and_leave_the_fingerprint_alone(own):
    before = open_radiographs(own("image,Mass\nimages/0.jpg,1\nimages/1.jpg,\n")).fingerprint()
    table = open_radiographs(
        own("image,Mass,Split,Gender,Age\nimages/0.jpg,1,Test,F,061Y\nimages/1.jpg,NaN,val,,7.5\n")
    )
    described = table.images[["split", "sex", "age"]].to_numpy().tolist()
    assert described == [["test", "female", "61"], ["validation", "", "7"]]
    assert table.fingerprint() == before


def test_a_workbook_is_the_table_unless_a_csv_is_beside_it(own, tmp_path):
    labels = own("image,Mass\nimages/0.jpg,1\n")
    pd.DataFrame({"image": ["images/0.jpg"], "Edema": [True]}).to_excel(tmp_path / "old.xlsx")
    assert list(open_radiographs(tmp_path).labels) == ["Mass"]
    labels.unlink()
    assert open_radiographs(tmp_path).labels.to_dict("list") == {"Edema": [1]}
