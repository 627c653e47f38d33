"""Loading settings, and their single source of defaults."""

import pytest

from pipeline import config
from vigat import settings


def load_config(*assignments, file=None):
    return config.load(config.read_overrides(file, assignments))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_settings_file_accepts_windows_encodings(encoding, tmp_path):
    path = tmp_path / "settings.yaml"
    text = "# réglages de l'expérience\nhead:\n  epochs: 7\nbackbone:\n  weights: modèle entraîné\n"
    path.write_text(text, encoding, newline="\r\n")
    assert load_config(file=path) == load_config("head.epochs=7", f"backbone.weights={tmp_path}/modèle entraîné")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_defaults_file_accepts_windows_encodings(encoding, tmp_path, monkeypatch):
    expected = config.load_defaults()
    path = tmp_path / "pipeline.yaml"
    path.write_text(config.DEFAULTS_FILE.read_text("utf-8"), encoding, newline="\r\n")
    monkeypatch.setattr(config, "DEFAULTS_FILE", path)
    assert config.load_defaults.__wrapped__() == expected


def test_exponents_parse_as_floats_and_dates_as_strings():
    overrides = config.read_overrides(None, ["gates.beta=1e-5", "backbone.revision=2024-01-02"])
    assert overrides == {"gates": {"beta": 1e-5}, "backbone": {"revision": "2024-01-02"}}


def test_no_setting_has_default_in_python():
    loaded = load_config("recipe=accurate")
    sections = [loaded, *(value for _, value in loaded if isinstance(value, settings.Section))]
    fields = [item for section in sections for item in type(section).model_fields.items()]
    computed_fields = {"code", "sha256", "has_auto_step", "is_long", "supports_untrimmed"}
    assert {name for name, field in fields if not field.is_required()} == computed_fields


@pytest.mark.parametrize("recipe_name", config.load_defaults()["recipes"])
def test_builtin_recipe_is_complete_without_migration(recipe_name):
    defaults = config.load_defaults()
    top_level = {key: value for key, value in defaults.items() if key not in config.TABLES}
    recipe = defaults["recipes"][recipe_name]
    if recipe["events"]:
        recipe = config.merge_settings(recipe, {"events": {"step": 1}})  # in place of `auto`
    assert config.Config.model_validate(recipe | top_level).schedule == config.load({"recipe": recipe_name}).schedule


def test_setting_is_fingerprinted_unless_at_its_baseline():
    assert load_config().frames.dump_fingerprint_fields()["trim"] is True
    assert "trim" not in load_config("frames.trim=false").frames.dump_fingerprint_fields()


def test_events_schedule_needs_no_global_stream():
    settings = config.load({"events": {"schedule": [{"motion": 16}, {"motion": 64}]}})
    assert settings.events.streams == ["motion"]
    assert settings.events.model_dump()["schedule"] == ({"motion": 16}, {"motion": 64})
