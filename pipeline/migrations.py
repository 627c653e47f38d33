"""Conversion of the workdirs and settings files of earlier releases to the current format, before validation.

The conversion happens in memory, so a workdir may be read-only, and an interrupted command leaves it as it was. The
next command that saves the workdir's state writes it in the current format. `defaults.yaml` is never rewritten.

Format 1 (release 0.1.0) has no `defaults.yaml`. Format 2 (0.2.0) has one. In format 3, the overrides hold no removed
settings, and the model file may be in model format 2.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from cache import compute_fingerprint
from vigat.errors import VigatError
from vigat.models.info import read_model_info
from vigat.models.migrations import add_missing_settings, drop_removed_settings, migrate_recipe
from vigat.settings import Recipe

WORKDIR_FORMAT_VERSION = 3
FIRST_RELEASE_FILE = Path(__file__).with_name("first_release.yaml")
RECIPE_TABLES = ("recipes", "long_videos")
# The settings outside recipes that were added after 0.1.0, each with its value in a workdir that is older than it.
ADDED_SETTINGS: dict[str, Any] = {
    "plugins": [],
    "dataset": {
        "class_level": 1,
        "any_spelling": False,
        "gaps_are_nothing": False,
        "background_is_nothing": True,
        "checked_labels": None,
        "clip_segments": False,
        "join_files": "unlabelled",
    },
    "annotations": {
        "observations": None,
        "annotators": None,
        "tracks": None,
        "label_format": "{label}",
        "fps": None,
        "point_seconds": 1,
    },
}
# The entries of `long_videos` that were added after 0.1.0, as they were while every long video was a clip.
FORMER_LONG_VIDEOS = {
    "accurate": {
        "frames": {"count": 64},
        "schedule": [
            {"global": 32, "motion": 64},
            {"global": 64, "motion": 64, "second": 16},
            {"global": 64, "motion": 64, "second": 16, "objects": 8},
        ],
    }
}
UPGRADE_STEPS = {
    "head.order": "The blend always includes the frames' order in time, and gives it no weight if it does not help.",
    "head.centroids": "The blend always includes the class centroids, and gives them no weight if they do not help.",
    "head.prune": "A stream that does not help is always dropped. To keep `objects`, give it a count in the schedule's "
    "first step, as in schedule=[[2,1],[8,2]].",
    "gates.caution": "It is 0.5 with head.blend, and 0 without. To let more videos exit early, raise --max-drop.",
    "gates.early_share": "It is 0.2 with head.blend, and 0 without. To choose the cost directly, use --budget.",
}

log = logging.getLogger(__name__)


def migrate_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the unvalidated content of `experiment.json` with current settings. `format_version` stays as stored."""
    migrated = {"format_version": 1, **state}
    if isinstance(overrides := migrated.get("overrides"), dict):
        migrated["overrides"] = _drop_from_all_recipes(overrides)
    return migrated


def get_implicit_defaults_file(format_version: int) -> Path | None:
    """Return the defaults of a workdir whose format has no `defaults.yaml`, or None for any other format."""
    return FIRST_RELEASE_FILE if format_version == 1 else None


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return complete, unvalidated settings of any release in the current form.

    `settings` is laid out as pipeline.yaml is. Each recipe gets the settings that it predates, with the values that
    keep its features. That includes a recipe that a user's file defines.
    """
    migrated = add_missing_settings(_drop_from_all_recipes(settings), ADDED_SETTINGS)
    migrated["recipes"] = {name: migrate_recipe(recipe) for name, recipe in migrated["recipes"].items()}
    return migrated


def migrate_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's `overrides` without removed settings, and log the upgrade step of each as a warning."""
    tables = [overrides[table] for table in RECIPE_TABLES if isinstance(overrides.get(table), dict)]
    recipes = [recipe for table in tables for recipe in table.values() if isinstance(recipe, dict)]
    for key in UPGRADE_STEPS:
        section, _, name = key.partition(".")
        if any(isinstance(tree.get(section), dict) and name in tree[section] for tree in (overrides, *recipes)):
            _warn_once(key)
    return _drop_from_all_recipes(overrides)


@cache
def _warn_once(key: str) -> None:
    log.warning(f"Warning: {key} is no longer a setting, and is ignored: remove it. {UPGRADE_STEPS[key]}")


def _drop_from_all_recipes(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` without removed settings, at the top level and in the tables of recipes."""
    remaining = drop_removed_settings(settings)
    for table in RECIPE_TABLES:
        if isinstance(remaining.get(table), dict):
            remaining[table] = {
                name: drop_removed_settings(recipe) if isinstance(recipe, dict) else recipe
                for name, recipe in remaining[table].items()
            }
    return remaining


def predates_list_checks(*layers: Mapping[str, Any]) -> bool:
    """Return whether a workdir was started by 0.2.0 or earlier, which grouped and validated list rows differently.

    `layers` are its unmigrated defaults and its overrides. `dataset.clip_segments` was added with that change.
    """
    return not any("clip_segments" in layer.get("dataset", {}) for layer in layers)


def predates_untrimmed_videos(defaults: Mapping[str, Any]) -> bool:
    """Return whether a workdir's `defaults` are from a release that classified every long video as one clip."""
    entry = defaults["long_videos"].get("fast")
    return isinstance(entry, dict) and "schedule" in entry


def compute_settings_fingerprint(
    model_file: Path, part: str, recipe: Recipe, get_settings: Callable[[Recipe], Any]
) -> str:
    """Return the fingerprint of `get_settings(recipe)`, for the entry `part` of a model's stamp.

    Earlier releases also hashed settings that have since been removed. So if the model in `model_file` was trained
    with equal settings, its stored fingerprint is returned, which keeps it and its held-out predictions up to date.
    """
    current_fingerprint = compute_fingerprint(get_settings(recipe))
    with suppress(VigatError):  # there is no model, or it cannot be read
        info = read_model_info(model_file)
        if compute_fingerprint(get_settings(info.recipe)) == current_fingerprint:
            return info.training_stamp.get(part, current_fingerprint)
    return current_fingerprint
