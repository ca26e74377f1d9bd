"""NIH, MIMIC-CXR-JPG and CheXpert Plus, with other radiographs arranged as each is downloaded."""

import json
import shutil

import pandas as pd
import pytest

from data_prep import nih
from data_prep.chexpert import FINDINGS
from tests.radiograph_files import sample_jpegs
from xcaps_keras import InputError, check
from xcaps_keras.sources import open_radiographs

DATA_ENTRY = """\
Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,View Position,\
OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y],
00000001_000.png,Cardiomegaly,0,1,058Y,M,PA,2682,2749,0.143,0.143,
00000001_001.png,Infiltration|Pleural_Thickening,1,1,58,M,PA,2894,2729,0.143,0.143,
00000002_000.png,No Finding,0,2,412,F,AP,2500,2048,0.171,0.171,
00000003_000.png,Hernia,0,3,81,F,PA,2582,2991,0.143,0.143,
"""


def place(real_data, folder, names):
    for name, jpeg in zip(names, sample_jpegs(real_data, len(names)), strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(jpeg, folder / name)


def positives(table):
    return [[*row.index[row == 1]] for _, row in table.labels.iterrows()]


@pytest.fixture
def nih_folder(real_data, tmp_path):
    names = ["images_001/images/00000001_000", "images_001/images/00000001_001"]
    place(real_data, tmp_path, [f"{name}.png" for name in [*names, "images/00000002_000"]])
    (tmp_path / "Data_Entry_2017.csv").write_text(DATA_ENTRY.replace("Cardiomegaly", "Mass"))
    (tmp_path / "Data_Entry_2017_v2020.csv").write_text(DATA_ENTRY)
    (tmp_path / "train_val_list.txt").write_text("00000002_000.png\n00000003_000.png")
    (tmp_path / "test_list.txt").write_text("00000001_000.png\r\n00000001_001.png")
    (tmp_path / "BBox_List_2017.csv").write_text(
        "Image Index,Finding Label,Bbox [x,y,w,h],,,\n00000001_001.png,Infiltrate,512,256,128,64\n"
    )
    return tmp_path


@pytest.mark.parametrize("given", [".", "Data_Entry_2017_v2020.csv"])
def test_nih_as_downloaded_in_part(nih_folder, given):
    table = open_radiographs(nih_folder / given)
    assert table.images[["patient", "part", "view", "sex", "age"]].to_numpy().tolist() == [
        ["1", "test", "PA", "male", "58"],
        ["1", "test", "PA", "male", "58"],
        ["2", "train", "AP", "female", ""],
    ]
    assert positives(table) == [["Cardiomegaly"], ["Infiltration", "Pleural_Thickening"], []]
    assert table.default_findings == nih.FINDINGS
    # The stand-in images are 448 px.
    assert table.boxes.to_numpy().tolist() == [["00000001_001", "Infiltration", 224, 112, 56, 28]]
    assert "1 of 4 images are left out as missing" in table.notes[-1]
    assert check(nih_folder / given).errors == []


def test_nih_predicts_the_images_that_are_there_and_names_an_unknown_finding(nih_folder):
    (nih_folder / "Data_Entry_2017_v2020.csv").write_text(DATA_ENTRY.replace("Hernia", "Henria"))
    assert len(open_radiographs(nih_folder, labelled=False).images) == 3
    with pytest.raises(InputError, match="line 5: Finding Labels is 'Henria'"):
        open_radiographs(nih_folder)


def test_nihs_table_with_a_users_own_labels_is_read_by_those(nih_folder):
    file = nih_folder / "images" / "mine.csv"
    file.write_text("Image Index,Finding Labels,sick\n00000002_000.png,Mass,1\n")
    assert positives(open_radiographs(file)) == [["sick"]]


def test_the_nih_sample_with_all_findings(real_data):
    table = open_radiographs(real_data / "nih-256" / "all_findings.csv")
    assert (len(table.images), len(table.boxes), table.notes) == (3603, 768, [])
    assert table.labels[["Nodule", "Mass"]].sum().tolist() == [241, 215]
    assert all(table.labels.at[box.image, box.finding] == 1 for box in table.boxes.itertuples())


@pytest.fixture
def mimic_folder(real_data, tmp_path):
    folder = tmp_path / "physionet.org/files/mimic-cxr-jpg/2.1.0"
    images = pd.DataFrame(
        {
            "dicom_id": ["a-1", "a-2", "b-1", "c-1", "d-1"],
            "study_id": [50414267, 50414267, 53189527, 53911762, 56699142],
            "subject_id": [10000032, 10000032, 11000001, 12000002, 12000002],
        }
    )
    paths = [f"files/p{str(p)[:2]}/p{p}/s{s}/{name}.jpg" for name, s, p in images.to_numpy()]
    place(real_data, folder, paths)
    studies = images.drop_duplicates("study_id")[:3][["subject_id", "study_id"]]
    tables = {
        "split": images.assign(split=["train", "train", "validate", "test", "test"]),
        "metadata": images.assign(
            ViewPosition=["PA", "LL", "", "AP", "AP"],
            ViewCodeSequence_CodeMeaning=["", "left lateral", "antero-posterior", "", ""],
        ),
        "chexpert": studies.assign(**dict.fromkeys(sorted(FINDINGS), (1.0, -1.0, None))),
        "negbio": studies.assign(Edema=0.0),
    }
    for role, rows in tables.items():
        rows.to_csv(folder / f"mimic-cxr-2.0.0-{role}.csv.gz", index=False)
    return folder


def test_mimic_as_wget_leaves_it(mimic_folder, tmp_path):
    table = open_radiographs(tmp_path)
    assert table.images[["patient", "view", "split"]].to_numpy().tolist() == [
        ["10000032", "PA", "train"],
        ["11000001", "AP", "validation"],
        ["12000002", "AP", "test"],
    ]
    assert table.labels["Edema"].to_dict() == {"a-1": 1, "b-1": -1, "c-1": 0}
    assert "study without labels" in table.notes[0] and "lateral" in table.notes[1]
    negbio = open_radiographs(mimic_folder / "mimic-cxr-2.0.0-negbio.csv.gz")
    assert negbio.labels["Edema"].tolist() == [0, 0, 0]


def test_mimic_is_tested_on_the_radiologists_labels_where_they_are_there(mimic_folder):
    file = mimic_folder / "mimic-cxr-2.1.0-test-set-labeled.csv"
    file.write_text("study_id,Edema,Airspace Opacity\n56699142,1.0,-1.0\n50414267,,\n")
    table = open_radiographs(mimic_folder)
    assert table.labels["Edema"].to_dict() == {"a-1": 1, "b-1": -1, "d-1": 1}
    assert table.labels.at["d-1", "Lung Opacity"] == -1
    assert file.name in " ".join(table.notes)


def test_mimic_names_a_table_that_is_cut_or_absent(mimic_folder):
    labels = mimic_folder / "mimic-cxr-2.0.0-chexpert.csv.gz"
    labels.write_bytes(labels.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"chexpert\.csv\.gz is cut short"):
        open_radiographs(mimic_folder)
    for role in ("chexpert", "negbio"):
        (mimic_folder / f"mimic-cxr-2.0.0-{role}.csv.gz").unlink()
    with pytest.raises(InputError, match=r"has no mimic-cxr-2\.0\.0-chexpert"):
        open_radiographs(mimic_folder)
    (mimic_folder / "mimic-cxr-2.0.0-metadata.csv.gz").unlink()
    with pytest.raises(InputError, match=r"has no mimic-cxr-2\.0\.0-metadata"):
        open_radiographs(mimic_folder)


def test_chexpert_plus_joins_its_table_labels_and_converted_images(real_data, tmp_path):
    stems = [
        "train/patient00001/study1/view1_frontal",
        "train/patient00001/study1/view2_lateral",
        "train/patient00002/study1/view1_frontal",
        "valid/patient64541/study1/view1_frontal",
    ]
    place(real_data, tmp_path / "PNG", [f"{stem}.png" for stem in stems[1:]])
    unpacked = tmp_path / "chexpertplus/PNG/chunk_0/chunk_0/PNG"
    place(real_data, unpacked, [f"{stems[0]}.png"])
    rows = {
        "path_to_image": [f"{stem}.jpg" for stem in stems],
        "frontal_lateral": ["Frontal", "Lateral", "Frontal", "Frontal"],
        "ap_pa": ["AP", "", "PA", "AP"],
        "deid_patient_id": [stem.split("/")[1] for stem in stems],
        "report": 'NARRATIVE:\nChest, two views; "stable"\n\nIMPRESSION:\n1, 2',
        "age": 62.0,
        "sex": "Female",
        "split": [stem[:5] for stem in stems],
    }
    pd.DataFrame(rows).to_csv(tmp_path / "df_chexpert_plus_240401.csv", index=False)
    with pytest.raises(InputError, match=r"impression_fixed\.json is not beside it"):
        open_radiographs(tmp_path)

    records = [
        json.dumps({"path_to_image": path, **dict.fromkeys(FINDINGS), "Edema": edema})
        for path, edema in zip(rows["path_to_image"], [1.0, 1.0, None, -1.0], strict=True)
    ]
    (labels := tmp_path / "chexbert_labels").mkdir()
    (labels / "impression_fixed.json").write_text("\n".join(reversed(records)))
    table = open_radiographs(tmp_path)
    assert table.labels["Edema"].tolist() == [1, 0, -1] and tuple(table.labels) == FINDINGS
    assert table.images["part"].tolist() == ["train", "train", "test"]
    assert table.images.iloc[2][["path", "view", "sex", "age"]].tolist() == [
        str(tmp_path / "PNG" / f"{stems[3]}.png"),
        *("AP", "female", "62"),
    ]
    (labels / "impression_fixed.json").write_text("\n".join(records)[:-9])
    with pytest.raises(InputError, match="line 4: this is no JSON object"):
        open_radiographs(tmp_path)
