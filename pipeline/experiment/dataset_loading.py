"""Read an experiment's dataset, falling back to the workdir's stored copy for any part that is unavailable."""

import logging
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter
from pathlib import Path

from cache import CacheIndex, compute_fingerprint
from pipeline.annotations.context import AnnotationOptions
from pipeline.archives.annotations import join_annotated_files
from pipeline.config import Config, load
from pipeline.datasets import Dataset, DatasetNotFoundError, Video, read_dataset
from pipeline.datasets.spans import fit_spans_to_durations
from pipeline.experiment.dataset import limit_dataset
from pipeline.experiment.durations import measure_durations
from pipeline.experiment.feature_catalog import FeatureCatalog
from pipeline.experiment.file_joiner import FileJoiner
from pipeline.experiment.previous_splits import match_previous_splits
from pipeline.experiment.workdir import Workdir, WorkdirState
from vigat.errors import VigatError
from vigat.video.joined import is_joined, read_joined_files

log = logging.getLogger(__name__)


def load_current_dataset(
    state: WorkdirState,
    config: Config,
    workdir: Workdir,
    is_known: bool,
    get_index: Callable[[], CacheIndex],
    joined_directory: Path,
) -> Dataset:
    """Read `state.dataset`. `is_known` means that it is the dataset which the workdir has stored."""
    if config.imported_streams:
        return load_imported_dataset(state, config, workdir, is_known, get_index, FeatureCatalog.load(workdir, config))
    load_stored_dataset = cache(workdir.load_dataset)
    joiner = None
    if config.dataset.join_files == "all" and not state.imported_features:
        directory = joined_directory / compute_fingerprint(state.dataset) / "annotated"
        joiner = FileJoiner(directory, get_index, config.compute.decode_timeout, config.frames.player_clock)
    read = partial(_read_with_fallback, state, config, workdir, is_known, get_index, load_stored_dataset, joiner=joiner)
    has_legacy_model = is_known and workdir.has_legacy_model(state.overrides)
    if not (has_legacy_model and (stored_dataset := load_stored_dataset())):
        return read(is_legacy=False)
    # A model of 0.2.0 or earlier stays valid for as long as its lists are unchanged.
    error = None
    try:
        dataset = read(is_legacy=False)
        if _has_same_annotations(dataset, stored_dataset):
            return dataset
    except VigatError as read_error:
        error = read_error
    legacy_dataset = read(is_legacy=True)
    if _has_same_annotations(legacy_dataset, stored_dataset):
        consequence = f"fail with: {error}" if error else "read other spans, classes or groups from it."
        warning = (
            f"{state.dataset} is read as it was by the earlier release that trained this model. "
            f"A new --workdir would {consequence}"
        )
        return replace(legacy_dataset, warnings=[*legacy_dataset.warnings, warning])
    if error:
        raise error
    return dataset


def load_imported_dataset(
    state: WorkdirState,
    config: Config,
    workdir: Workdir,
    is_known: bool,
    get_index: Callable[[], CacheIndex],
    catalog: FeatureCatalog,
) -> Dataset:
    """Read `state.dataset`, and validate its spans against the lengths in `catalog`. It needs no video file."""
    dataset = _read_with_fallback(state, config, workdir, is_known, get_index, workdir.load_dataset, False, catalog)
    return fit_spans_to_durations(dataset, catalog.get_durations(dataset.videos), config.dataset.clip_segments)


def _has_same_annotations(first: Dataset, second: Dataset) -> bool:
    get_video_fields = attrgetter("id", "split", "labels", "group", "start", "end")
    get_recording_fields = attrgetter("id", "events", "split_intervals")
    if set(map(get_video_fields, first.videos)) != set(map(get_video_fields, second.videos)):
        return False
    return set(map(get_recording_fields, first.recordings)) == set(map(get_recording_fields, second.recordings))


def _read_with_fallback(
    state: WorkdirState,
    config: Config,
    workdir: Workdir,
    is_known: bool,
    get_index: Callable[[], CacheIndex],
    load_stored_dataset: Callable[[], Dataset | None],
    is_legacy: bool,
    catalog: FeatureCatalog | None = None,
    joiner: FileJoiner | None = None,
) -> Dataset:
    """Read the lists and directories that are available, and take the rest from the workdir's stored dataset."""
    assert state.dataset
    has_files = not state.imported_features and not catalog

    def get_durations(paths: Collection[str]) -> dict[str, float]:
        if catalog or not paths:
            return {}
        timeout = config.compute.decode_timeout
        return measure_durations(get_index(), paths, timeout, player_clock=config.frames.player_clock).seconds

    def get_previous_paths() -> dict[str, str]:
        if catalog:
            return catalog.get_placeholder_paths()
        return _get_paths_by_name(load_stored_dataset() if is_known else None)

    def get_previous_splits(videos: Sequence[Video]) -> dict[str, str]:
        previous_config = _load_stored_config(workdir)
        if previous_config.dataset.val_share != config.dataset.val_share:
            return {}
        previous_dataset = load_stored_dataset()
        if not previous_dataset:
            return {}
        if not (workdir.model.exists() or any(video.split == "val" for video in previous_dataset.videos)):
            return {}
        return match_previous_splits(get_index(), videos, previous_dataset)

    read = partial(
        read_dataset,
        state.dataset,
        state.root,
        state.train_list,
        state.val_list,
        val_fraction=config.dataset.val_share,
        class_level=config.dataset.class_level,
        merge_spellings=config.dataset.any_spelling,
        gaps_are_background=config.dataset.gaps_are_nothing and bool(config.events and (has_files or catalog)),
        drop_background_labels=config.dataset.background_is_nothing,
        checked_labels=config.dataset.checked_labels or (),
        clip_segments=config.dataset.clip_segments,
        annotations=AnnotationOptions(**config.annotations.model_dump()),
        is_legacy=is_legacy,
        get_previous_splits=get_previous_splits,
        get_previous_paths=get_previous_paths,
        measure_durations=get_durations,
        join_files=partial(join_annotated_files, joiner, config.dataset.checked_labels or ()) if joiner else None,
    )
    are_files_available = True
    try:
        dataset = read(require_files=has_files)
    except DatasetNotFoundError:
        if not (is_known and (stored_dataset := load_stored_dataset())):
            raise
        if not (listed_dataset := _read_without_files(read, state, stored_dataset)):
            log.info("The dataset is unavailable: continuing with its stored list of videos and the cache.")
            return stored_dataset
        log.info("The video files are unavailable: continuing with their list and the cache.")
        dataset = listed_dataset
        are_files_available = False
    if dataset.spans and has_files and not is_legacy:
        paths = {span.path for span in dataset.spans}
        paths &= {video.path for video in limit_dataset(dataset, state.limit).videos}
        dataset = fit_spans_to_durations(dataset, get_durations(paths), config.dataset.clip_segments)
    is_complete = are_files_available and {video.split for video in dataset.videos} >= {"train", "val"}
    if is_known and not (is_complete or os.path.isfile(state.dataset)) and (stored_dataset := load_stored_dataset()):
        return _restore_absent_splits(dataset, stored_dataset)
    return dataset


def _read_without_files(read: Callable[..., Dataset], state: WorkdirState, stored_dataset: Dataset) -> Dataset | None:
    """Return the dataset from its list files alone, or None if those are unavailable too."""
    if not all(path.exists() for path in (state.train_list, state.val_list) if path):
        return None
    try:
        dataset = read(require_files=False)
    except DatasetNotFoundError:
        return None
    is_missing_class_names = all(map(str.isdecimal, dataset.classes)) and not all(
        map(str.isdecimal, stored_dataset.classes)
    )
    return None if is_missing_class_names else dataset  # classInd.txt was in the video directory


def _restore_absent_splits(dataset: Dataset, stored_dataset: Dataset) -> Dataset:
    """Add the stored videos of each split whose files are all missing, which is assumed to be archived."""
    splits = {video.split for video in dataset.videos}
    listed_ids = {video.id for video in dataset.videos}
    absent_videos = [
        video
        for video in stored_dataset.videos
        if video.split not in splits and video.id not in listed_ids and _is_file_missing(video)
    ]
    if not absent_videos:
        return dataset
    log.info("A split is unavailable: continuing with its stored list of videos and the cache.")
    classes = dataset.classes if "train" in splits else stored_dataset.classes
    return replace(dataset, videos=dataset.videos + absent_videos, classes=classes)


def _load_stored_config(workdir: Workdir) -> Config:
    state = workdir.load_state()
    return load(state.overrides, bool(state.long_videos), defaults_file=workdir.defaults_file)


def _get_paths_by_name(dataset: Dataset | None) -> dict[str, str]:
    """Return the file that each listed name resolved to."""
    if not dataset:
        return {}
    paths = {recording.id: recording.path for recording in dataset.recordings if recording.path}
    paths |= {video.listed_name: video.path for video in dataset.videos if video.path}
    for path in set(filter(is_joined, paths.values())):
        with suppress(VigatError):
            paths |= {file.name: file.path for file in read_joined_files(path)}
    return paths


def _is_file_missing(video: Video) -> bool:
    return not (video.path and os.path.exists(video.path))
