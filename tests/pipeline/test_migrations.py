"""Settings files and workdir states that were written for earlier releases."""

import json
from copy import deepcopy

import pytest

from pipeline import config, migrations
from pipeline.experiment.workdir import Workdir
from vigat.models.migrations import REMOVED_SETTINGS

REMOVED_KEYS = [f"{section}.{name}" for section, names in REMOVED_SETTINGS.items() for name in names]


@pytest.fixture
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(migrations.log, "warning", messages.append)
    migrations._warn_once.cache_clear()
    return messages


@pytest.mark.parametrize("prefix", ["", "recipes.fast.", "long_videos.paper."])
@pytest.mark.parametrize("key", REMOVED_KEYS)
def test_removed_setting_is_ignored_with_one_warning(key, prefix, warnings):
    for _ in range(2):
        assert config.load(config.read_overrides(None, [f"{prefix}{key}=0"])) == config.load({})
    [message] = warnings
    assert f"{key} is no longer a setting" in message
    assert migrations.UPGRADE_STEPS[key] in message


def test_user_recipe_without_later_settings_keeps_earlier_behaviour():
    recipe = deepcopy(config.load_defaults()["recipes"]["fast"])
    del recipe["frames"]["trim"], recipe["events"]
    loaded = config.load({"recipe": "custom", "recipes": {"custom": recipe}})
    assert (loaded.frames.trim, loaded.frames.tone_map, loaded.events) == (False, True, None)


def test_stored_overrides_are_migrated_without_write_or_warning(tmp_path, warnings):
    state_file = tmp_path / "experiment.json"
    content = json.dumps(
        {"format_version": 2, "overrides": {"head": {"prune": False}, "gates": {"caution": 0, "epochs": 3}}}
    )
    state_file.write_text(content)
    workdir = Workdir(tmp_path)
    state = workdir.load_state()
    assert state.overrides == {"gates": {"epochs": 3}}
    assert (list(tmp_path.iterdir()), state_file.read_text(), warnings) == ([state_file], content, [])

    workdir.save_state(state)
    assert workdir.load_state() == state.model_copy(update={"format_version": migrations.WORKDIR_FORMAT_VERSION})
