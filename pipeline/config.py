"""Loading and validating settings. --set overrides the user's file, which overrides pipeline.yaml."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from pipeline.annotations.text import read_text
from pipeline.migrations import FORMER_LONG_VIDEOS, migrate_overrides, migrate_settings, predates_untrimmed_videos
from pipeline.setting_errors import describe_problems, find_nearest
from pipeline.yaml_reader import MAX_DEPTH, make_depth_error, parse_yaml
from vigat import plugins
from vigat.encoders.catalogue import get_model_spec
from vigat.errors import VigatError
from vigat.imported import REVISION_PREFIX, qualify_stream_name
from vigat.settings import PRETRAINED_SECTIONS, ImportedStreamSettings, Recipe, Section
from vigat.streams import get_stream, register_plugin_streams

DEFAULTS_FILE = Path(__file__).parents[1] / "pipeline.yaml"
TABLES = ("recipes", "long_videos", "text_towers")
DEFAULT_GRID_STEP = 0.5  # seconds, for `events.step: auto` if no training events determine it
UNTRIMMED_SECONDS = 15  # `dataset.long_seconds: null`
LONG_CLIP_SECONDS = 60  # the same, without `Config.supports_untrimmed`
MAX_FILE_BYTES = 1 << 20
MAX_QUOTED_LENGTH = 80  # characters of an assignment in a message
type SettingsTree = dict[str, Any]


class DatasetSettings(Section):
    val_share: Annotated[float, Field(ge=0, lt=1)]
    class_level: PositiveInt | None
    any_spelling: bool
    gaps_are_nothing: bool
    background_is_nothing: bool
    checked_labels: tuple[str, ...] | None
    clip_segments: bool
    join_files: Literal["all", "unlabelled", "none"]
    long_seconds: PositiveFloat | None
    max_failed: Annotated[float, Field(ge=0, le=1)]


class AnnotationSettings(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # users and observations are often numbered

    observations: tuple[str, ...] | None
    annotators: tuple[str, ...] | None
    tracks: tuple[str, ...] | None
    label_format: Annotated[str, Field(pattern=r"\{(label|track|modifiers)\}")]
    fps: PositiveFloat | None
    point_seconds: Annotated[float, Field(ge=0.01)]


class CacheSettings(Section):
    backend: Literal["zarr", "hdf5"]


class ComputeSettings(Section):
    precision: Literal["auto", "float32", "bfloat16", "float16"]
    batch: PositiveInt | None
    compile: bool | None
    decode_timeout: PositiveFloat


class _ImportSettings(Section):
    """The part of a recipe that is validated first, because the stream names in the rest depend on it."""

    imported_streams: tuple[ImportedStreamSettings, ...]


class Config(Recipe):
    """The recipe in use, and the settings that do not affect what a model computes."""

    recipe: str
    length: Literal["auto", "short", "long"]
    plugins: list[str]
    dataset: DatasetSettings
    annotations: AnnotationSettings
    cache: CacheSettings
    compute: ComputeSettings
    # Filled in by `load`:
    has_auto_step: bool = Field(False, exclude=True)  # `events.step` was given as `auto`
    is_long: bool = Field(False, exclude=True)  # what `length` resolved to
    supports_untrimmed: bool = Field(False, exclude=True)  # long videos train a segment detector, and are not clips

    @property
    def long_seconds(self) -> float:
        """The median duration above which `length: auto` is long."""
        return self.dataset.long_seconds or (UNTRIMMED_SECONDS if self.supports_untrimmed else LONG_CLIP_SECONDS)

    @property
    def method(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})


def _parse_settings(text: str, origin: object) -> SettingsTree:
    tree = parse_yaml(text, origin) or {}
    if not isinstance(tree, dict):
        raise VigatError(f"{origin} must hold 'key: value' lines, as pipeline.yaml does.")
    return tree


@cache
def load_defaults(file: Path | None = None) -> SettingsTree:
    """Return the content of pipeline.yaml, or of `file`, a workdir's copy of an earlier version of it.

    A copy gets the entries of TABLES that were added since, such as whole recipes, and no other current default.
    """
    if file is None:
        return _parse_settings(read_text(DEFAULTS_FILE), DEFAULTS_FILE)
    stored = _parse_settings(read_text(file), file)
    if not all(isinstance(stored.get(table), dict) for table in TABLES):
        raise VigatError(f"{file} is damaged. Restore it, or delete it to use the current defaults.")
    added = load_defaults() | ({"long_videos": FORMER_LONG_VIDEOS} if predates_untrimmed_videos(stored) else {})
    return stored | {table: added[table] | stored[table] for table in TABLES}


def merge_settings(*trees: Mapping[str, Any]) -> SettingsTree:
    """Merge `trees` recursively. A later value replaces an earlier one, unless both are dictionaries."""
    result: SettingsTree = {}
    for tree in trees:
        for key, value in tree.items():
            are_both_sections = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merge_settings(result[key], value) if are_both_sections else value
    return result


def flatten_settings(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each setting."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten_settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def read_overrides(file: Path | None = None, assignments: Iterable[str] = ()) -> SettingsTree:
    """Return the settings in `file`, overridden by the KEY=VALUE `assignments`. They are not yet validated."""
    layers = []
    if file is not None:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise VigatError(f"{file} is over 1 MB, so it is not a settings file. Check the --config path.")
        layers.append(_make_paths_absolute(_parse_settings(read_text(file), file), file.parent))
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key and equals):
            raise VigatError(f"--set {assignment}: write it as KEY=VALUE, such as head.epochs=50.")
        origin = f"--set {assignment[:MAX_QUOTED_LENGTH]}"
        if key.count(".") >= MAX_DEPTH:
            raise make_depth_error(origin)
        # A path stays a string, even if it would parse as another YAML type.
        is_path = key.endswith(".weights") and value != "null"
        tree = value if is_path else _parse_settings(f"value: {value}", origin)["value"]
        for part in reversed(key.strip().split(".")):
            tree = {part: tree}
        layers.append(_make_paths_absolute(tree, Path()))
    return migrate_overrides(merge_settings(*layers))


def _make_paths_absolute(tree: Any, base: Path) -> Any:
    """Resolve each `weights` path against `base`. Overrides are saved, so they must not depend on the cwd."""
    if not isinstance(tree, dict):
        return tree
    return {
        key: str((base / os.path.expanduser(value)).absolute())
        if key == "weights" and isinstance(value, str)
        else _make_paths_absolute(value, base)
        for key, value in tree.items()
    }


def _list_setting_keys() -> list[str]:
    """Return the dotted key of every setting. The `accurate` recipe has every section."""
    tree = merge_settings(load_defaults()["recipes"]["accurate"], load_defaults())
    keys = [key for key, _ in flatten_settings(tree) if key.partition(".")[0] not in TABLES]
    return [*keys, "own_streams", *TABLES]


def _validate_settings[Settings: Section](settings_type: type[Settings], tree: SettingsTree, origin: str) -> Settings:
    try:
        return settings_type.model_validate(tree)
    except ValidationError as error:
        problems = "\n".join(f"  {line}" for line in describe_problems(error, _list_setting_keys()))
        raise VigatError(f"Please correct {origin}:\n{problems}") from error


def load(
    overrides: Mapping[str, Any],
    long_videos: bool = False,
    origin: str = "the settings",
    defaults_file: Path | None = None,
    grid_step: float | None = None,
) -> Config:
    """Return the validated settings: `overrides` merged over `defaults_file`, which is by default pipeline.yaml.

    `long_videos` is the value that `length: auto` resolves to, and `grid_step` is that of `events.step: auto`.
    `origin` names the overrides in error messages. The plug-ins that the settings name are allowed and imported.
    """
    defaults = load_defaults(defaults_file)
    tree = merge_settings(defaults, migrate_overrides(overrides))
    _check_tables(tree, origin)
    tree = migrate_settings(tree)
    recipes = tree.pop("recipes")
    long_overrides = tree.pop("long_videos")
    text_towers = tree.pop("text_towers")
    if tree["recipe"] is None:
        raise VigatError(f"In {origin}, recipe has no value. Choose among {', '.join(recipes)}.")
    recipe_name = str(tree["recipe"])
    for name in (recipe_name, *long_overrides):
        if name not in recipes:
            raise VigatError(f"There is no recipe '{name}'. Did you mean '{find_nearest(name, recipes)}'?")

    is_long = long_videos if tree["length"] == "auto" else tree["length"] == "long"
    length_overrides = long_overrides.get(recipe_name, {}) if is_long else {}
    merged_tree = _apply_imported_streams(merge_settings(recipes[recipe_name], length_overrides, tree), origin)
    config = _validate_settings(Config, _resolve_auto_step(merged_tree, grid_step), origin)
    if config.events and "max_drop" in overrides.get("gates", ()):
        events = config.events.model_copy(update={"max_drop": config.gates.max_drop})
        config = config.model_copy(update={"events": events})
    has_clip_overrides = "schedule" in long_overrides.get(recipe_name, {})
    derived_fields = {
        "has_auto_step": _has_auto_step(merged_tree),
        "is_long": is_long,
        "supports_untrimmed": bool(config.events) and not (has_clip_overrides or predates_untrimmed_videos(defaults)),
    }
    config = config.model_copy(update=derived_fields)
    for name, recipe in recipes.items():  # an error in a recipe that is not in use would otherwise go unreported
        long_recipe = _resolve_auto_step(merge_settings(recipe, long_overrides.get(name, {})), grid_step)
        _validate_settings(Recipe, long_recipe, f"the recipe '{name}' in {origin}")

    plugins.allow_imports([*config.plugins, *config.plugin_digests])
    config = _add_plugin_digests(config)
    register_plugin_streams(config)
    get_model_spec(config.detector)  # raises VigatError for an unknown detector.name
    _check_streams(config, origin)
    return _add_text_towers(config, text_towers)


def _has_auto_step(recipe: SettingsTree) -> bool:
    return isinstance(recipe.get("events"), dict) and recipe["events"].get("step") == "auto"


def _resolve_auto_step(recipe: SettingsTree, grid_step: float | None) -> SettingsTree:
    """Return the unvalidated `recipe` with a number in place of `events.step: auto`."""
    if not _has_auto_step(recipe):
        return recipe
    return merge_settings(recipe, {"events": {"step": grid_step or DEFAULT_GRID_STEP}})


def _apply_imported_streams(tree: SettingsTree, origin: str) -> SettingsTree:
    """Return `tree` with qualified names in `events.schedule` and no pretrained weights, if it imports streams."""
    import_tree = {"imported_streams": tree["imported_streams"]}
    streams = _validate_settings(_ImportSettings, import_tree, origin).imported_streams
    if not streams:
        return tree
    names = [stream.name for stream in streams]
    schedule = tree["events"].get("schedule") if isinstance(tree.get("events"), dict) else None
    if not (isinstance(schedule, list) and all(isinstance(step, dict) for step in schedule)):
        raise VigatError(f"In {origin}, imported streams need an events.schedule such as [{{{names[0]}: 64}}].")
    if unknown_names := [str(name) for step in schedule for name in step if str(name) not in names]:
        raise VigatError(
            f"In {origin}, events.schedule names '{unknown_names[0]}', which was not imported. "
            f"Choose among {', '.join(names)}."
        )
    schedule = [{qualify_stream_name(str(name)): count for name, count in step.items()} for step in schedule]
    revisions = {name: {"revision": f"{REVISION_PREFIX}streams"} for name in PRETRAINED_SECTIONS if tree.get(name)}
    return merge_settings(tree, revisions, {"events": {"schedule": schedule}})


def _check_tables(tree: SettingsTree, origin: str) -> None:
    """Raise VigatError unless each of TABLES is a mapping whose values have the right type."""
    for table in TABLES:
        entries = tree[table]
        entry_type = str if table == "text_towers" else dict
        if not isinstance(entries, dict) or not all(isinstance(entry, entry_type) for entry in entries.values()):
            raise VigatError(f"In {origin}, {table} must be laid out as it is in pipeline.yaml.")


def _check_streams(config: Config, origin: str) -> None:
    """Raise VigatError if a schedule names a stream that is unknown, or that cannot be scheduled in that way."""
    steps = [*config.schedule, *(config.events.schedule if config.events else ())]
    for name in config.streams:
        stream = get_stream(name)
        if not stream.blocks:
            raise VigatError(f"In {origin}, the schedule names '{name}', which only feeds another stream.")
        if stream.is_picked and any(step.position_counts.get(name, 0) != step.examined for step in steps):
            raise VigatError(
                f"In {origin}, the schedule must give '{name}' as many positions as `objects` at each step."
            )


def _add_text_towers(config: Config, text_towers: Mapping[str, str]) -> Config:
    """Return `config` with each backbone's `text_tower` from `text_towers`, by its name, unless it has one."""
    updates = {}
    for name, backbone in (("backbone", config.backbone), ("second", config.second)):
        if backbone and not backbone.text_tower:
            updates[name] = backbone.model_copy(update={"text_tower": text_towers.get(backbone.name)})
    return config.model_copy(update=updates)


def _add_plugin_digests(config: Config) -> Config:
    """Return `config` with the `code` field set in each section that names a plug-in."""

    def add_digest(section: Any) -> Any:
        if not (section and section.name in config.plugin_digests):
            return section
        return section.model_copy(update={"code": plugins.compute_source_digest(section.name)})

    sections = {name: add_digest(getattr(config, name)) for name in (*PRETRAINED_SECTIONS, "policy")}
    streams = {name: add_digest(plugin) for name, plugin in config.own_streams.items()}
    return config.model_copy(update={**sections, "own_streams": streams})


def override_weights_paths(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    """Return a model's `recipe` with the `weights` paths in `overrides`. Raise VigatError for its other settings."""
    for key, value in flatten_settings(overrides):
        section, _, name = key.partition(".")
        if name == "weights" and section in PRETRAINED_SECTIONS and getattr(recipe, section):
            recipe = recipe.model_copy(update={section: getattr(recipe, section).model_copy(update={name: value})})
        elif section in Recipe.model_fields or section == "recipe":
            raise VigatError(f"{key} is fixed by the model file. Omit it, or train another model.")
    return recipe


def apply_inference_overrides(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    """Return a model's `recipe` as `override_weights_paths` does, and with any `frames.region` in `overrides`."""
    frame_overrides = overrides.get("frames")
    if isinstance(frame_overrides, dict) and frame_overrides.keys() == {"region"}:
        tree = merge_settings(recipe.model_dump(), {"frames": frame_overrides})
        recipe = recipe.model_copy(update={"frames": _validate_settings(Recipe, tree, "--region").frames})
        overrides = {key: value for key, value in overrides.items() if key != "frames"}
    return override_weights_paths(recipe, overrides)
