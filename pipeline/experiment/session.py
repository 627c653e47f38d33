"""Open an experiment for one command: resolve its settings, dataset, recipe, cache and workers."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from cache import CacheError, CacheIndex, CacheNamespace, RecordStore, compute_fingerprint, write_atomically
from cache.store import CACHE_MARKER_FILE
from pipeline import config as settings
from pipeline.config import Config, SettingsTree
from pipeline.datasets import DATASET_NAMES, Dataset, Video
from pipeline.execution.cluster import Workers
from pipeline.execution.training_pool import TrainingPool
from pipeline.experiment.dataset import adapt_recipe, limit_dataset, read_video_directory, snap_to_grid
from pipeline.experiment.dataset_loading import load_current_dataset
from pipeline.experiment.feature_links import FeatureLinks
from pipeline.experiment.grid_step import choose_untrimmed_step, resolve_grid_step
from pipeline.experiment.registry import RegistryEntry, list_namespaces, locate_entry
from pipeline.experiment.revisions import keep_trained_revisions, pin_revisions
from pipeline.experiment.video_length import is_untrimmed, resolve_video_length
from pipeline.experiment.workdir import ScreeningResult, Workdir, WorkdirState
from pipeline.manifest import protect_training_inputs
from pipeline.options import Options
from pipeline.output import tables
from pipeline.run_stats import RunStats
from stages.extract import CacheRequest
from stages.layout import CacheLayout
from vigat.encoders.device_errors import translate_device_errors
from vigat.errors import VigatError
from vigat.models.info import read_model_info
from vigat.settings import Recipe, serialize_schedule
from vigat.streams import STREAMS, load_plugins, make_zero_shot_recipe, remove_detector_streams

UNSAVED_SETTINGS = "unsaved settings"  # the registry purpose of a command whose overrides the workdir does not save
DATASET_FIELDS = {"dataset", "root", "train_list", "val_list"}  # the fields of WorkdirState that identify a dataset

log = logging.getLogger(__name__)


@dataclass
class Experiment:
    """Everything that a command works with. `open_experiment` creates it."""

    options: Options
    workdir: Workdir
    state: WorkdirState  # the workdir's saved state, with `options` applied
    config: Config
    dataset: Dataset
    index: CacheIndex
    workers: Workers
    recipe: Recipe  # adapted to the dataset, with the weights' revisions pinned
    stats: RunStats
    purpose: list[str] | None  # identifies the command's entry in the cache's registry; None: the workdir's own entry
    sweep_workdir: Workdir | None = None  # of the sweep that runs this experiment as one of its combinations
    training_pool: TrainingPool | None = None  # None: models are trained in the command's own process
    links: FeatureLinks | None = field(default=None, init=False)  # None if read-only, and in a `replace`d copy

    @property
    def run_log(self) -> Path:
        return (self.sweep_workdir or self.workdir).run_log

    @property
    def scope(self) -> str:
        """The prefix that distinguishes this dataset's video ids from those of other datasets in the cache."""
        return str(self.state.dataset) if self.layout.has_pixels else f"{self.state.dataset}, imported"

    @cached_property
    def layout(self) -> CacheLayout:
        is_imported = self.state.imported_features or self.recipe.imported_streams
        return CacheLayout(self.index.store, self.recipe, has_pixels=not is_imported)

    @property
    def screening_stamp(self) -> str:
        """The fingerprint of what decides whether the object detector helps."""
        config = self.config
        settings = [config.detector_sample, config.head.blend, serialize_schedule(config.schedule), self.state.limit]
        return compute_fingerprint([self.dataset.classes, self.layout.namespaces["objects"], settings])

    @property
    def screening_result(self) -> ScreeningResult | None:
        """The workdir's result, unless it is for other classes or settings."""
        result = self.state.screening
        return result if result and result.stamp == self.screening_stamp else None

    def apply_screening_result(self) -> None:
        """Remove the object detector's streams from `recipe`, if they did not help on the workdir's sample."""
        if (result := self.screening_result) and result.is_detector_pruned:
            log.info("The object detector did not help on a sample, and is skipped. To run it: --set detector_sample=0")
            self.recipe = remove_detector_streams(self.recipe)
            self.layout = replace(self.layout, recipe=self.recipe)

    def register_namespaces(self, is_explanation: bool = False) -> None:
        """Write the registry entry that stops `clean` from deleting the records which this command uses.

        An explanation gets a separate entry, because it may add a detector that the recipe does not have.
        """
        model_namespaces = set()
        with suppress(VigatError):  # there is no model yet, or it is unreadable and `clean` will fail on it
            model_namespaces = list_namespaces(read_model_info(self.workdir.model).recipe)
        namespaces = list_namespaces(self.recipe) | model_namespaces
        if UNSAVED_SETTINGS in (self.purpose or ()) and namespaces == model_namespaces:
            return  # the workdir's own entry covers them, and releases them once the model is replaced
        purpose = ["explain", *(self.purpose or [])] if is_explanation else self.purpose
        entry = RegistryEntry(
            workdir=str(self.workdir.path), workdir_id=self.workdir.read_id(), namespaces=sorted(namespaces)
        )
        if self.index.is_writable:
            entry.write(locate_entry(self.index.store.root, self.workdir, purpose))


class ExternalModel(NamedTuple):
    """A model to apply outside the workdir's own experiment: a model file, zero-shot class names, or a search."""

    purpose: str  # the model's path, "labels" or "search": each has its own entry in the cache's registry
    classes: list[str]
    multilabel: bool = False
    recipe: Recipe | None = None  # the model's stored recipe; None: the zero-shot form of the configured recipe
    videos: list[Video] | None = None  # if given, the dataset is not read


def _drop_superseded_gate_settings(saved_overrides: SettingsTree, new_overrides: SettingsTree) -> SettingsTree:
    """Return `saved_overrides` without those, such as an earlier --budget, that would disable a new gate setting."""
    if not (isinstance(new_overrides.get("gates"), dict) and "gates" in saved_overrides):
        return saved_overrides
    gates = dict(saved_overrides["gates"])
    if "beta" in new_overrides["gates"] and gates.get("targets") == "heldout":
        del gates["targets"]
    if "max_drop" in new_overrides["gates"]:
        gates.pop("budget", None)
    return saved_overrides | {"gates": gates}


def apply_options(options: Options, state: WorkdirState) -> WorkdirState:
    """Return a copy of `state` updated with `options`. A new dataset resets all but the overrides and the cache."""
    new_overrides = settings.read_overrides(options.config, options.assignments)
    saved_overrides = _drop_superseded_gate_settings(state.overrides, new_overrides)
    updates: SettingsTree = {
        "overrides": settings.merge_settings(saved_overrides, new_overrides, options.to_overrides())
    }
    if options.dataset:
        is_named = options.dataset.lower() in DATASET_NAMES
        dataset = options.dataset.lower() if is_named else os.path.realpath(options.dataset)
        if dataset != state.dataset:
            root = Path("data", dataset).absolute() if is_named else None
            state = WorkdirState(dataset=dataset, root=root, cache=state.cache)
        if options.root and os.path.isdir(dataset) and not is_named and os.path.realpath(options.root) != dataset:
            raise VigatError(
                f"--root is for a named dataset or an annotation file, but {dataset} is a directory. Omit --root."
            )
    for name in ("cache", "root", "train_list", "val_list"):
        if path := getattr(options, name):
            updates[name] = path.absolute()
    return state.model_copy(update=updates)


def load_config(options: Options, state: WorkdirState) -> Config:
    """Return the workdir's default settings with `state.overrides` applied."""
    origin = f"{options.config} or --set" if options.config else "the settings"
    defaults_file = Workdir(options.workdir).defaults_file
    return settings.load(state.overrides, bool(state.long_videos), origin, defaults_file, state.grid_step)


def open_index(workdir: Workdir, state: WorkdirState, config: Config, create: bool) -> CacheIndex:
    """Open the cache's index: writable, and created if necessary, with `create`; otherwise read-only."""
    root = state.get_cache_root(workdir)
    saved_state = workdir.load_state()
    if saved_state.dataset and root == saved_state.get_cache_root(workdir) and not root.exists():
        raise VigatError(
            f"The cache of {workdir.path} no longer exists at {root}. If it was moved, give its path with --cache DIR. "
            "To extract all features again, create that directory."
        )
    store = RecordStore(root, config.cache.backend)
    if create:
        store.write_marker()
    return CacheIndex(store, writable=create)


def open_whole_cache(options: Options) -> tuple[CacheIndex, list[CacheNamespace]]:
    """Return the index of an existing cache and its namespaces of all known streams, without reading any dataset."""
    workdir = Workdir(options.workdir)
    state = apply_options(options, workdir.load_state())
    root = state.get_cache_root(workdir)
    if not (root / CACHE_MARKER_FILE).exists():
        raise VigatError(f"{root} is not a gated-vigat cache. Check --workdir, or give the cache's path with --cache.")
    index = open_index(workdir, state, load_config(options, state), create=True)
    return index, [namespace for namespace in index.store.list_namespaces() if namespace.stage in STREAMS]


def log_settings(state: WorkdirState, config: Config, dataset: Dataset) -> None:
    source = f"{state.dataset} ({state.root})" if state.root else state.dataset
    limit = f", first {state.limit} videos of each split" if state.limit else ""
    length = ", for long videos" if config.is_long and not config.supports_untrimmed else ""
    if dataset.is_untrimmed:
        length = ", for untrimmed videos"
    assignments = [
        f"{key}={json.dumps(value)}" for key, value in settings.flatten_settings(state.overrides) if key != "recipe"
    ]
    log.info(f"dataset:   {source}{limit}")
    log.info(f"recipe:    {config.recipe}{length}")
    log.info(f"overrides: {' '.join(assignments) or 'none'}")


def _log_inputs(
    state: WorkdirState, config: Config, dataset: Dataset, external_model: ExternalModel | None, list_all_classes: bool
) -> None:
    """Log the dataset, the settings, and the notes from reading the dataset."""
    if external_model:
        log.info(f"dataset:   {state.dataset}")
        log.info(f"recipe:    {'as stored in the model' if external_model.recipe else config.recipe}")
    else:
        log_settings(state, config, dataset)
        log.info(tables.format_class_counts(dataset, list_all=list_all_classes))
    for note in dataset.notes:
        log.info(note)


def _check_has_dataset(options: Options, workdir: Workdir, external_model: ExternalModel | None) -> None:
    if options.dataset or workdir.load_state().dataset:
        return
    if external_model:
        remedy = "Give the videos to classify with --dataset DIRECTORY"
    else:
        remedy = "Start with `extract --dataset NAME|PATH`, or `demo`"
    raise VigatError(f"{workdir.path} holds no experiment yet. {remedy}.")


def _is_same_dataset(first: WorkdirState, second: WorkdirState) -> bool:
    return first.model_dump(include=DATASET_FIELDS) == second.model_dump(include=DATASET_FIELDS)


def _read_external_videos(external_model: ExternalModel, state: WorkdirState, as_unlabelled: bool) -> Dataset | None:
    """Return the videos to apply `external_model` to, or None if `state.dataset` must be read as a regular dataset."""
    if external_model.videos is not None:
        return Dataset(external_model.videos, [], False, [])
    directory = str(state.dataset)
    if as_unlabelled and os.path.isdir(directory) and not (state.root or state.val_list):
        return read_video_directory(Path(directory), external_model.classes, external_model.multilabel)
    return None


def _resolve_external_recipe(
    external_model: ExternalModel, options: Options, config: Config, index: CacheIndex
) -> Recipe:
    """Return the model's stored recipe, or else the zero-shot form of the configured recipe."""
    if external_model.recipe:
        overrides = settings.read_overrides(options.config, options.assignments)
        overrides = settings.merge_settings(overrides, Options(region=options.region).to_overrides())
        recipe = settings.apply_inference_overrides(external_model.recipe, overrides)
        load_plugins(recipe)
        return recipe
    recipe = make_zero_shot_recipe(config.method)
    return pin_revisions(recipe, index, CacheRequest.from_recipe(recipe, "training").stages)


def has_clip_classifier(workdir: Workdir) -> bool:
    """Return whether the workdir has a model that reads the streams of the clip schedule."""
    with suppress(VigatError):  # there is no model, or it is unreadable and a later step fails on it
        return bool(read_model_info(workdir.model).paths)
    return False


def _resolve_workdir_recipe(
    workdir: Workdir, dataset: Dataset, config: Config, index: CacheIndex, stage: str | None, fetch_weights: bool
) -> Recipe:
    """Return the configured recipe, adapted to `dataset`. `stage` restricts `fetch_weights` to what it needs."""
    recipe = adapt_recipe(dataset, config.method)
    if recipe.events and not has_clip_classifier(workdir):
        stages = CacheRequest.for_pages(recipe.events.schedule[-1].position_counts, stage).stages
    else:
        stages = CacheRequest.from_recipe(recipe, "training", stage).stages
        if not stage:
            stages += tuple(recipe.streams)
    return keep_trained_revisions(pin_revisions(recipe, index, stages if fetch_weights else ()), workdir)


def _get_registry_purpose(
    external_model: ExternalModel | None, state: WorkdirState, recipe: Recipe, has_unsaved_settings: bool
) -> list[str] | None:
    """Return `Experiment.purpose`: None only if the command runs the experiment that the workdir saves."""
    if external_model:
        return [external_model.purpose, str(state.dataset), *map(str, recipe.frames.region or ())]
    if has_unsaved_settings:
        return [UNSAVED_SETTINGS, *sorted(list_namespaces(recipe))]
    return None


@contextmanager
def _roll_back_on_error(experiment: Experiment) -> Iterator[None]:
    """Restore the workdir's state files and its registry entry if the command fails before producing any output."""
    entry_path = locate_entry(experiment.index.store.root, experiment.workdir, experiment.purpose)
    paths = [*experiment.workdir.state_files, entry_path]
    original_contents = {path: path.read_bytes() if path.exists() else None for path in paths}
    try:
        yield
    except VigatError, CacheError:
        if experiment.stats.has_output:
            raise
        for path, content in original_contents.items():
            if content is None:
                path.unlink(missing_ok=True)
            elif not path.exists() or path.read_bytes() != content:
                write_atomically(path, content)
        raise


def _save_workdir_state(
    experiment: Experiment, saved_state: WorkdirState, full_dataset: Dataset, defines_dataset: bool
) -> None:
    """Save the state and the dataset of the workdir's own experiment. Any other saves only a moved cache's path."""
    workdir = experiment.workdir
    state = experiment.state
    protect_training_inputs(saved_state.list_files, ())
    if experiment.purpose is None:
        protect_training_inputs(state.list_files, (video.path for video in full_dataset.videos if video.path))
        if defines_dataset or not _is_same_dataset(state, saved_state) or full_dataset.has_drawn_validation:
            workdir.save_dataset(full_dataset)
        workdir.save_state(state)
    elif saved_state.dataset and not saved_state.get_cache_root(workdir).exists():
        workdir.save_state(saved_state.model_copy(update={"cache": state.cache}))


@contextmanager
def open_experiment(
    options: Options,
    stats: RunStats,
    *,
    writes: bool = True,
    saves_settings: bool = False,
    defines_dataset: bool = False,
    imports_features: bool = False,
    stage: str | None = None,
    keeps_detector: bool = False,
    external_model: ExternalModel | None = None,
    as_unlabelled: bool = False,
    workers: Workers | None = None,
) -> Iterator[Experiment]:
    """Open the experiment in `options.workdir` for the duration of one command.

    Args:
        options: The command's options. They apply to this command only, unless `saves_settings` or `defines_dataset`.
        stats: Receives the dataset's warnings, and becomes `Experiment.stats`.
        writes: Lock the workdir and open the cache for writing. --dry-run turns this off.
        saves_settings: Save the options in the workdir, for later commands.
        defines_dataset: Save the options and the list of videos. This is for the commands that take --limit:
            omitting --limit there removes an earlier limit.
        imports_features: Mark the workdir's features as imported, so that no video file is required.
        stage: Require only the pretrained weights that this extraction stage needs.
        keeps_detector: Keep the object detector in the recipe, even if it did not help on the workdir's sample.
        external_model: Open any videos under this model's recipe, and leave the workdir's own experiment unchanged.
        as_unlabelled: With `external_model`, read a dataset directory as a flat collection of videos, with no splits.
        workers: Workers that the caller shares between experiments, and closes.
    """
    workdir = Workdir(options.workdir)
    writes = writes and not options.dry_run
    _check_has_dataset(options, workdir, external_model)
    with translate_device_errors(), ExitStack() as stack:
        if writes:
            stack.enter_context(workdir.acquire_lock())

        # 1. Merge the saved state with the options.
        saved_state = workdir.load_state()
        state = apply_options(options, saved_state)
        state.imported_features |= imports_features
        if defines_dataset or external_model:
            state.limit = options.limit
        config = load_config(options, state)

        # 2. Read the dataset. The index is opened lazily, so that an invalid dataset creates no cache.
        get_index = cache(partial(open_index, workdir, state, config, create=writes))
        full_dataset = _read_external_videos(external_model, state, as_unlabelled) if external_model else None
        if full_dataset is None:
            is_known = _is_same_dataset(state, saved_state)
            # A command that must not write keeps the joined videos of an archive only while it runs.
            joined_directory = workdir.joined if writes else Path(stack.enter_context(TemporaryDirectory()))
            full_dataset = load_current_dataset(state, config, workdir, is_known, get_index, joined_directory)
        dataset = limit_dataset(full_dataset, state.limit)
        if not external_model:
            state = resolve_video_length(state, full_dataset, config)
            if config.length == "auto" and config.is_long != state.long_videos:
                config = load_config(options, state)
            dataset = replace(dataset, is_untrimmed=is_untrimmed(state, full_dataset, config))
        _log_inputs(state, config, dataset, external_model, list_all_classes=defines_dataset)
        stats.add_warnings(full_dataset.warnings, immediately=defines_dataset)
        if config.has_auto_step and state.grid_step is None and not external_model:
            if dataset.is_untrimmed:
                state.grid_step = choose_untrimmed_step(state.median_seconds)
            else:
                state.grid_step = resolve_grid_step(full_dataset.recordings, workdir, get_index())
            config = load_config(options, state)

        # 3. Resolve the recipe.
        index = get_index()
        if external_model:
            recipe = _resolve_external_recipe(external_model, options, config, index)
        else:
            recipe = _resolve_workdir_recipe(workdir, dataset, config, index, stage, fetch_weights=writes)

        # 4. Assemble the experiment.
        workers = workers or stack.enter_context(closing(Workers(options.devices, options.scheduler)))
        has_unsaved_settings = state != saved_state and not (saves_settings or defines_dataset)
        purpose = _get_registry_purpose(external_model, state, recipe, has_unsaved_settings)
        dataset = snap_to_grid(dataset, recipe)
        experiment = Experiment(options, workdir, state, config, dataset, index, workers, recipe, stats, purpose)
        if not (external_model or keeps_detector):
            experiment.apply_screening_result()

        # 5. Save what later commands need.
        if writes:
            stats.max_failed = config.dataset.max_failed
            stack.enter_context(_roll_back_on_error(experiment))
            _save_workdir_state(experiment, saved_state, full_dataset, defines_dataset)
            if external_model:
                workdir.save_search_directory(str(state.dataset))
            experiment.register_namespaces()
            if not workdir.is_sweep_run:
                experiment.links = FeatureLinks(workdir, index.store.root)
                scope = experiment.scope if purpose is None or not saved_state.dataset else None
                stack.enter_context(experiment.links.keep_current(stats, scope, dataset, experiment.layout, index))
        yield experiment
