"""Train the segment detector of an experiment on recordings or untrimmed videos. An up-to-date model is reused."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from pipeline.datasets import Recording
from pipeline.experiment import staleness
from pipeline.experiment.extraction import (
    ensure_grid_features,
    ensure_untrimmed_features,
    get_split_videos,
    load_pretrained_metadata,
)
from pipeline.experiment.recordings import make_item_grid, resolve_with_durations
from pipeline.experiment.session import Experiment
from pipeline.experiment.trainability import check_event_count, check_readable_labels
from pipeline.experiment.training_jobs import run_training_job
from pipeline.experiment.training_list import (
    DetectorTrainingSet,
    build_detector_metadata,
    exclude_failed_videos,
    merge_groups_of_copies,
    select_detector_training_set,
)
from pipeline.experiment.untrimmed import GridVideo
from stages.layout import CacheLayout
from vigat.models.info import ModelInfo, read_model_info
from vigat.streams.stream import Arrays
from vigat.temporal.events import clip_events
from vigat.temporal.grid import Grid

if TYPE_CHECKING:
    from vigat.models.model import Model
    from vigat.training.point_labels import AnnotatedRecording

log = logging.getLogger(__name__)


def load_annotated_recordings(
    experiment: Experiment, recordings: Iterable[Recording], splits: Sequence[str] = ("train",)
) -> dict[str, AnnotatedRecording]:
    """Return, by id, the readable `recordings` with their intervals and events in `splits`, within the file."""
    from stages.train_detector import read_grid_rows
    from vigat.training.point_labels import AnnotatedRecording

    assert experiment.recipe.events
    recordings = [recording for recording in recordings if recording.id not in experiment.stats.failed]
    items = resolve_with_durations(experiment, [recording.to_video() for recording in recordings]).items
    annotated_recordings = {}
    for recording in recordings:
        item = items[recording.id]
        grid = make_item_grid(item, experiment.recipe.events.step)
        listed_intervals = sorted(interval for split in splits for interval in recording.get_intervals(split))
        intervals = [(start, min(end, grid.duration)) for start, end in listed_intervals if start < grid.duration]
        events = [event for events in clip_events(recording.events, intervals) for event in events]
        read_rows = partial(read_grid_rows, experiment.layout, item.list_pages(grid))
        annotated_recordings[recording.id] = AnnotatedRecording(grid, events, intervals, recording.group, read_rows)
    return annotated_recordings


def _read_span_rows(layout: CacheLayout, video: GridVideo, stream: str) -> Arrays:
    """Return the arrays of `stream` at the grid points of `video`."""
    from stages.train_detector import read_grid_rows

    arrays = read_grid_rows(layout, video.list_pages(), stream)
    return {name: values[video.page_rows] for name, values in arrays.items()}


def load_labelled_video(
    experiment: Experiment, video: GridVideo, labels: tuple[str, ...], group: str
) -> AnnotatedRecording:
    """Return an untrimmed video as a recording with `labels` and no events. A span is a recording of its own."""
    from vigat.training.point_labels import AnnotatedRecording

    grid = video.grid
    if len(video.points) < grid.point_count:
        grid = Grid(len(video.points) * grid.step, grid.step)
    read_rows = partial(_read_span_rows, experiment.layout, video)
    return AnnotatedRecording(grid, [], [(0, grid.duration)], group, read_rows, labels)


def train_detector_model(experiment: Experiment, recordings: Sequence[AnnotatedRecording]) -> Model:
    """Return a model with a segment detector that is trained on `recordings`. It is not saved."""
    from stages.train_detector import train_detector

    dataset = experiment.dataset
    if dataset.is_untrimmed:
        check_readable_labels(experiment, [recording.labels or () for recording in recordings])
    else:
        check_event_count(experiment, sum(len(recording.events) for recording in recordings))
    metadata = load_pretrained_metadata(experiment)
    job = partial(train_detector, experiment.recipe, dataset.classes, dataset.multilabel, recordings, metadata)
    model = run_training_job(experiment, job)
    return model.copy_with_info(has_negatives=any(recording.labels == () for recording in recordings))


def _extract_training_split(experiment: Experiment) -> dict[str, GridVideo]:
    """Extract the training split's grids. Return its readable untrimmed videos by id: none, if it has recordings."""
    videos = get_split_videos(experiment, "train")
    if experiment.dataset.recordings:
        experiment.stats.add_videos(videos, {})
        ensure_grid_features(experiment, "train")
        return {}
    grid_videos = ensure_untrimmed_features(experiment, videos, "training")
    exclude_failed_videos(experiment, videos, grid_videos)
    return grid_videos


def _load_training_set(
    experiment: Experiment, training_set: DetectorTrainingSet, grid_videos: Mapping[str, GridVideo]
) -> list[AnnotatedRecording]:
    if experiment.dataset.recordings:
        recordings = (recording for recording, _ in training_set.recordings)
        return list(load_annotated_recordings(experiment, recordings).values())
    return [
        load_labelled_video(experiment, grid_videos[video.item.id], video.labels, group)
        for video, group in zip(training_set.videos, merge_groups_of_copies(training_set.videos), strict=True)
    ]


def update_detector_model(experiment: Experiment) -> tuple[ModelInfo, Model | None]:
    """Return the header of an up-to-date model, and that model if it is new and must be saved."""
    path = experiment.workdir.model
    grid_videos = _extract_training_split(experiment)
    training_set = select_detector_training_set(experiment)
    experiment.stats.add_warnings(training_set.warnings)
    stamp = staleness.compute_detector_stamp(experiment, training_set)
    info = read_model_info(path) if path.exists() else None
    stale_parts = staleness.list_stale_parts(info, stamp) if info else []
    if info and not stale_parts:
        log.info(f"{path} is up to date.")
        return info, None

    from stages.train_detector import apply_gate_settings
    from vigat.models.model import Model

    if info and info.segment_detector and stale_parts == ["gates"]:
        model = apply_gate_settings(Model.load(path), experiment.recipe)
    else:
        if stale_parts:
            log.info(f"The model was trained on {staleness.describe_stale_parts(stale_parts)}: training it again.")
        model = train_detector_model(experiment, _load_training_set(experiment, training_set, grid_videos))
    metadata = build_detector_metadata(experiment, training_set, model.info.classes)
    model = model.copy_with_info(training_stamp=stamp, **metadata)
    return model.info, model
