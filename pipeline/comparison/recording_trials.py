"""Detect events for `compare`: with each workdir's model on the validation split, or with a new one for each fold."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from pipeline.annotations.names import summarize_names
from pipeline.comparison.recording_folds import assign_recording_folds, find_common_recordings
from pipeline.comparison.timeline_tables import RecordingResult
from pipeline.datasets import Recording, SplitInterval
from pipeline.datasets.checked_segments import merge_intervals
from pipeline.experiment.detector_training import load_annotated_recordings, train_detector_model
from pipeline.experiment.extraction import ensure_grid_features
from pipeline.experiment.recordings import make_item_grid, resolve_with_durations
from pipeline.experiment.session import Experiment
from pipeline.inference.dataset_job import make_dataset_job
from pipeline.inference.evaluation import find_scored_intervals, select_ground_truth
from pipeline.inference.job import JobRequest, drop_failures, run_job
from stages.layout import KeyedVideo
from stages.train_detector import detect_in_memory
from vigat.errors import VigatError
from vigat.inference.options import InferenceOptions
from vigat.inference.recording_rows import build_recording_row
from vigat.inference.rows import PredictionRow
from vigat.temporal.events import Event, Interval, clip_events
from vigat.temporal.metrics import split_recording

type MethodResults = dict[str, list[RecordingResult]]  # by method, with a result for each recording

IS_GATED_BY_METHOD = {"gated": True, "ungated": False}

log = logging.getLogger(__name__)


class RecordingTrials(NamedTuple):
    recordings: list[Recording]
    folds: list[int] | None  # of each recording
    results: list[MethodResults]  # of each experiment


class _ValidationRows(NamedTuple):
    """One experiment's inference on its validation recordings. All mappings are by recording id."""

    items: dict[str, KeyedVideo]  # without the recordings that failed, or that the model was trained on
    intervals: dict[str, list[Interval]]
    rows_by_method: dict[str, dict[str, PredictionRow]]


def join_workdir_paths(experiments: Sequence[Experiment]) -> str:
    return " and ".join(str(experiment.workdir.path) for experiment in experiments)


def _build_result(
    experiment: Experiment,
    item: KeyedVideo,
    row: PredictionRow,
    true_events: Sequence[Event],
    intervals: Sequence[Interval],
) -> RecordingResult:
    """Return the result of a recording's `row`, which is scored within `intervals`."""
    assert experiment.recipe.events
    grid = make_item_grid(item, experiment.recipe.events.step)
    events = [Event(**event) for event in row["events"]]
    candidates = [Event(**event) for event in row.get("candidates", row["events"])]
    row_counts = row.get("rows_read")  # a model of an earlier release does not count them
    fraction_read = sum(row_counts.values()) / (len(row_counts) * grid.point_count) if row_counts else None
    timelines = split_recording(true_events, events, intervals, candidates)
    return RecordingResult(timelines, grid.duration, row["gmacs"], fraction_read)


def _infer_validation_rows(experiment: Experiment) -> _ValidationRows:
    """Run the workdir's model as `infer` does. Raise VigatError if it is missing or stale."""
    rows_by_method = {}
    for method, is_gated in IS_GATED_BY_METHOD.items():
        job = make_dataset_job(experiment, JobRequest(InferenceOptions(is_gated), split="val"))
        rows = drop_failures(run_job(job, method).recordings)
        rows_by_method[method] = {row["id"]: row for row in rows}
    intervals = find_scored_intervals(job, rows, select_ground_truth(experiment, job.clips.videos, job.info))
    items = job.recordings.items if job.recordings else {}
    scored_ids = set(intervals).intersection(*rows_by_method.values())
    return _ValidationRows({id: items[id] for id in scored_ids}, intervals, rows_by_method)


def _intersect_intervals(first: Sequence[Interval], second: Sequence[Interval]) -> list[Interval]:
    parts = clip_events([Event("", *interval) for interval in first], second)
    return [(part.start, part.end) for interval_parts in parts for part in interval_parts]


def run_validation_trials(experiments: Sequence[Experiment]) -> RecordingTrials:
    """Score each experiment's saved model on the time that is in the validation split of all of them."""
    inferences = [_infer_validation_rows(experiment) for experiment in experiments]
    recordings = []
    results: list[MethodResults] = [{method: [] for method in IS_GATED_BY_METHOD} for _ in experiments]
    for recording, items in find_common_recordings(experiments, [inference.items for inference in inferences]):
        interval_lists = [inference.intervals[item.id] for inference, item in zip(inferences, items, strict=True)]
        if not (intervals := reduce(_intersect_intervals, interval_lists)):
            continue
        recordings.append(recording)
        for experiment, inference, item, method_results in zip(experiments, inferences, items, results, strict=True):
            for method, rows in inference.rows_by_method.items():
                method_results[method].append(
                    _build_result(experiment, item, rows[item.id], recording.events, intervals)
                )
    if not recordings:
        raise VigatError(
            f"{join_workdir_paths(experiments)}: compare found no readable validation recording in common that no "
            "model was trained on. Give --folds N to cross-validate over all labelled recordings."
        )
    return RecordingTrials(recordings, None, results)


def _extract_all_recordings(experiment: Experiment) -> dict[str, KeyedVideo]:
    """Extract the grids of the labelled recordings of every split, and return the readable ones' items by id."""
    recordings = experiment.dataset.recordings
    for split in sorted({interval.split for recording in recordings for interval in recording.split_intervals}):
        ensure_grid_features(experiment, split)
    items = resolve_with_durations(experiment, [recording.to_video() for recording in recordings]).items
    return {id: item for id, item in items.items() if id not in experiment.stats.failed}


def _copy_annotations(source: Recording, target: Recording) -> Recording:
    """Return `target` with the group and the events of `source`, and all its annotated time in the training split."""
    intervals = merge_intervals((start, end) for _, start, end in source.split_intervals)
    split_intervals = tuple(SplitInterval("train", *interval) for interval in intervals)
    return source._replace(id=target.id, path=target.path, split_intervals=split_intervals)


def _cross_validate(
    experiment: Experiment, recordings: Sequence[Recording], items: Sequence[KeyedVideo], folds: Sequence[int]
) -> MethodResults:
    """Detect the events of each of `recordings` with a model that is trained on the other folds.

    The gate and the thresholds are calibrated on inner folds, never on the test fold. `items` are the experiment's own.
    """
    own_recordings = {recording.id: recording for recording in experiment.dataset.recordings}
    targets = [
        _copy_annotations(source, own_recordings[item.id]) for source, item in zip(recordings, items, strict=True)
    ]
    annotated_recordings = list(load_annotated_recordings(experiment, targets).values())
    classes = set(experiment.dataset.classes)
    results: dict[str, dict[int, RecordingResult]] = {method: {} for method in IS_GATED_BY_METHOD}
    for fold in sorted(set(folds)):
        log.info(f"{experiment.workdir.path.name}: fold {fold + 1} of {len(set(folds))}")
        training_recordings = [
            recording._replace(events=[event for event in recording.events if event.label in classes])
            for recording, recording_fold in zip(annotated_recordings, folds, strict=True)
            if recording_fold != fold
        ]
        model = train_detector_model(experiment, training_recordings)
        for index, recording in enumerate(annotated_recordings):
            if folds[index] != fold:
                continue
            for method, is_gated in IS_GATED_BY_METHOD.items():
                options = InferenceOptions(is_gated, operating_point=experiment.options.operating_point)
                row = build_recording_row(detect_in_memory(model, recording, options), model.info)
                results[method][index] = _build_result(
                    experiment, items[index], row, recording.events, recording.training_intervals
                )
    return {method: [by_index[index] for index in sorted(by_index)] for method, by_index in results.items()}


def _check_folds(experiments: Sequence[Experiment], recordings: Sequence[Recording], folds: Sequence[int]) -> None:
    """Raise VigatError if a fold would leave under two training events, and warn of classes that are in one fold."""
    classes = experiments[0].dataset.classes
    event_folds = [
        (event.label, fold)
        for recording, fold in zip(recordings, folds, strict=True)
        for event in recording.events
        if event.label in classes
    ]
    if min((sum(other != fold for _, other in event_folds) for fold in set(folds)), default=0) < 2:
        raise VigatError(
            f"{join_workdir_paths(experiments)}: --folds keeps each recording and each `group` in one fold, and that "
            "leaves a fold with under two events to train on. Annotate events in more recordings or groups, or omit "
            "--folds."
        )
    fold_counts = Counter(label for label, _ in set(event_folds))
    message = "Classes with events in only one fold, which no model can find when that fold is held out"
    experiments[0].stats.add_warnings(summarize_names(message, [name for name in classes if fold_counts[name] == 1]))


def run_fold_trials(experiments: Sequence[Experiment], fold_count: int) -> RecordingTrials:
    """Cross-validate each experiment's settings on the same folds of their common recordings."""
    common_recordings = find_common_recordings(experiments, list(map(_extract_all_recordings, experiments)))
    recordings = [common.recording for common in common_recordings]
    folds = assign_recording_folds(recordings, fold_count, experiments[0].recipe.seed) if recordings else []
    _check_folds(experiments, recordings, folds)
    results = [
        _cross_validate(experiment, recordings, [common.items[index] for common in common_recordings], folds)
        for index, experiment in enumerate(experiments)
    ]
    return RecordingTrials(recordings, folds, results)
