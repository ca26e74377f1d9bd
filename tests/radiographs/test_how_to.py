import json

import pandas as pd

from tests.doc_commands import run_page
from tests.radiographs.tiny import TINY, write_images


def test_training_on_ones_own_radiographs(tmp_path, monkeypatch, no_export):
    monkeypatch.setattr("xcaps_keras.radiographs.evaluate.alterations.MOST_CASES", 2)
    monkeypatch.setattr("xcaps_keras.radiographs.evaluate.pictures.CASES_SHOWN", 1)
    rows = pd.read_csv(write_images(tmp_path / "images"))
    parts = ["train"] * 12 + ["validation"] * 8 + ["test"] * 4
    rows.assign(image="images/" + rows["image"], split=parts).to_csv(
        tmp_path / "labels.csv", index=False
    )
    (tmp_path / "images" / "labels.csv").unlink()
    quick = TINY | dict.fromkeys(("crop", "drop", "distillation"), False)
    (tmp_path / "tiny.json").write_text(json.dumps(quick))
    ran = run_page(
        "docs/how-to/radiographs.md#train-your-own-model",
        tmp_path,
        {"0002.png": "002.png"},
        {"train": "--config tiny.json"},
    )
    assert "fewer than 10 positives" in ran.printed
    calls = pd.read_csv(tmp_path / "findings.csv")["Spot call"]
    assert calls[12:20][rows["Spot"] == 1].tolist() == [1] * 4  # the target sensitivity
    assert pd.read_csv(tmp_path / "runs/chest/evaluation/predictions.csv").shape[0] == 4
