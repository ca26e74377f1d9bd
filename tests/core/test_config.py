from importlib import resources

import pytest
import yaml

from tests.conftest import ROOT
from tests.radiographs.tiny import FINDINGS, write_images
from tests.studies import open_study
from xcaps_keras.core.config import read_config_file, resolve_settings, settings_of
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.runs import Run


def nodule_settings(**overrides):
    return resolve_settings("nodules", "xcaps", "tuned", overrides)


def test_typed_text_becomes_each_settings_type():
    settings = nodule_settings(
        learning_rate="1e-3", turns="1", cohort_only="True", attributes="{solidity: [0, 10]}"
    )
    assert (settings.learning_rate, settings.turns, settings.cohort_only) == (0.001, 1, True)
    assert settings.attributes == {"solidity": (0, 10)}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"loss": "hinge"}, "loss=hinge.*'kl'"),
        ({"epochs": "0"}, "epochs=0"),
        ({"learning_rate": "nan"}, "learning_rate=nan"),
        ({"attributes": "{margin: [5, 1]}"}, "must rise"),
        ({"attributes": "{Malignancy: [1, 5]}"}, "is taken"),
        ({"attributes": "{margin"}, "can't be read"),
        ({"attributes": "[" * 5000}, "can't be read"),
        ({"batch_size": "10000000"}, "past the limit"),
        ({"backbone": "resnet18"}, "no setting for nodules"),
    ],
)
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        nodule_settings(**overrides)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.yaml", "learning_rate: 1e-3\r\nepochs: 7\r\n"),
        ("notepad.TOML", "\ufefflearning_rate = 1e-3\nepochs = 7\n"),
        ("tabs.json", '{\n\t"learning_rate": 1e-3,\n\t"epochs": 7\n}'),
        ("config.json", '{"model": "xcaps", "settings": {"learning_rate": 0.001, "epochs": 7}}'),
    ],
)
def test_config_files(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    settings = nodule_settings(**read_config_file(tmp_path / name))
    assert (settings.learning_rate, settings.epochs) == (0.001, 7)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("deep.yaml", "epochs: " + "[" * 5000 + "]" * 5000),
        ("deep.toml", "epochs = " + "[" * 5000 + "]" * 5000),
        ("large.yaml", "# padding\n" * 20_000),
        (
            "aliases.yaml",
            "a0: &a0 [1]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(10)),
        ),
    ],
    ids=lambda value: value[:12],
)
def test_a_config_file_past_a_limit_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name} can't be read: .*(limit|depth)"):
        read_config_file(tmp_path / name)


def test_a_modest_alias_is_read(tmp_path):
    (tmp_path / "study.yaml").write_text("attributes: {a: &scale [0, 3], b: *scale}")
    assert read_config_file(tmp_path / "study.yaml") == {"attributes": {"a": [0, 3], "b": [0, 3]}}


def test_an_earlier_releases_config_repeats_its_settings():
    run = Run.open(ROOT / "tests/stored_runs/format-1/xcaps")
    assert nodule_settings(**read_config_file(run.path / "config.json")) == settings_of(run)


@pytest.mark.parametrize("preset", ["tuned", "paper"])
@pytest.mark.parametrize(("paper", "task"), [("xcaps", "nodules"), ("decaps", "radiographs")])
def test_the_rows_of_a_papers_tables_all_differ(paper, task, preset):
    stored = resources.files("xcaps_keras") / "presets" / "experiments.yaml"
    rows = yaml.safe_load(stored.read_bytes())[paper].values()
    resolved = {(model, repr(resolve_settings(task, model, preset, row))) for model, row in rows}
    assert len(resolved) == len(rows)


def test_several_findings_change_the_preset_for_every_model_but_not_what_is_asked(tmp_path):
    table = write_images(tmp_path)

    def settings(model, findings, **asked):
        return open_study(model, "tuned", table, {"findings": findings, **asked}).settings

    assert settings("decaps", FINDINGS[:1]).flip
    assert not settings("decaps", FINDINGS).flip
    assert settings("decaps", FINDINGS, flip="true").flip
    for model in ("decaps", "cnn"):
        assert settings(model, FINDINGS[:1]).quiet_weight == 4
        assert settings(model, FINDINGS).quiet_weight == 8
