"""Conversion of the model files of earlier releases to the current format, in memory and before validation.

A file is never rewritten, so it may be read-only, and its digest still finds the predictions that were cached for it.

Format 1 was written by releases 0.1.0 and 0.2.0. In format 2, the recipe has every setting and none of
`REMOVED_SETTINGS`, the header lists the linear path's blocks, and the linear path stores a mean for every block.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from vigat.streams import get_block

if TYPE_CHECKING:
    from torch import Tensor

MODEL_FORMAT_VERSION = 2
# By section. They only affected training, so a trained model's predictions do not depend on them.
REMOVED_SETTINGS = {"head": ("order", "centroids", "prune"), "gates": ("caution", "early_share")}
# The recipe settings that were added after 0.1.0, each with the value that gives the behaviour from before it existed.
ADDED_SETTINGS: dict[str, Any] = {
    "frames": {
        "tone_map": False,
        "trim": False,
        "nearby_side": None,
        "player_clock": False,
        "convert_primaries": False,
        "region": None,
    },
    "second": None,
    "layout": None,
    "objects": {"registers": False},
    "head": {"balance": False, "scene_distance": 0},
    "events": None,
    "policy": None,
    "own_streams": {},
    "imported_streams": [],
    "frames_for_names": None,
    "detector_sample": 0,
    "refine_flow": True,
}
ADDED_EVENT_SETTINGS = {"target_recall": None, "max_false_alarms_per_hour": None}
FIRST_RELEASE_BLOCKS = ("frames", "objects", "spread")
BLOCK_MEANS_KEY = "classifier.linear.usual_spread"


def add_missing_settings(settings: Mapping[str, Any], added_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with the value from `added_settings` for each absent key, at the top level or in a section."""
    completed = {**added_settings, **settings}
    for name, section in added_settings.items():
        if isinstance(section, dict) and isinstance(completed[name], dict):
            completed[name] = section | completed[name]
    return completed


def drop_removed_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` without `REMOVED_SETTINGS`, and without any section that held nothing else."""
    remaining = dict(settings)
    for name, removed_keys in REMOVED_SETTINGS.items():
        section = settings.get(name)
        if isinstance(section, dict):
            remaining[name] = {key: value for key, value in section.items() if key not in removed_keys}
            if section and not remaining[name]:
                del remaining[name]
    return remaining


def migrate_recipe(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Return the unvalidated settings of a recipe of any release in the current form. A current one is unchanged."""
    completed = add_missing_settings(drop_removed_settings(recipe), ADDED_SETTINGS)
    gates = completed.get("gates")
    max_drop = gates.get("max_drop") if isinstance(gates, dict) else None  # it applied to recordings too
    return add_missing_settings(completed, {"events": ADDED_EVENT_SETTINGS | {"max_drop": max_drop}})


def migrate_header(header: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Return a model's unvalidated header, which is in `format_version`, in the current format."""
    migrated = {**header, "recipe": migrate_recipe(header["recipe"])}
    if format_version < 2 and "linear" in header["paths"] and not header.get("blocks"):
        migrated["blocks"] = dict.fromkeys(FIRST_RELEASE_BLOCKS, header["width"])
    return migrated


def migrate_tensors(tensors: dict[str, Tensor], block_widths: Mapping[str, int]) -> dict[str, Tensor]:
    """Return a model's state dict in the current format. `block_widths` is from its migrated header.

    A format 1 model that was trained without pruning stores means only for the blocks that measure change over time.
    It used zeros for any other block that had no position, so those get zeros as their means.
    """
    stored_means = tensors.get(BLOCK_MEANS_KEY)
    if stored_means is None or stored_means.ndim != 2:
        return tensors
    is_stored = [get_block(name)[1].is_temporal for name, width in block_widths.items() for _ in range(width)]
    if stored_means.shape[1] != sum(is_stored):
        return tensors
    means = stored_means.new_zeros(len(stored_means), len(is_stored))
    means[:, is_stored] = stored_means
    return tensors | {BLOCK_MEANS_KEY: means}
