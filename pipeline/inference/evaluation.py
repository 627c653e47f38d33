"""Scoring a job's rows, and writing the events that it found."""

from collections.abc import Mapping, Sequence

from pipeline.annotations.names import summarize_names
from pipeline.datasets import Video
from pipeline.datasets.checked_segments import merge_intervals
from pipeline.experiment import diagnostics
from pipeline.experiment.detector_results import report_thresholds
from pipeline.experiment.recordings import get_split_recordings
from pipeline.experiment.session import Experiment
from pipeline.experiment.training_list import find_trained_videos
from pipeline.inference.dataset_job import DatasetJob
from pipeline.inference.job import JobRows, drop_failures
from pipeline.inference.prediction_files import PredictionFiles
from pipeline.output.agreement import Annotation
from pipeline.output.clips import ClipDirectory
from pipeline.output.events import group_events_by_recording, write_detections, write_events
from pipeline.output.predictions import count_predictions
from pipeline.output.scoring import (
    describe_encoders,
    evaluate_rows,
    evaluate_rows_by_class,
    evaluate_rows_by_gate,
)
from pipeline.output.summary import list_event_classes, write_summary
from pipeline.run_stats import Result, RunStats
from vigat.inference.rows import PredictionRow
from vigat.models.info import ModelInfo
from vigat.temporal.events import Event, Interval
from vigat.temporal.metrics import score_timelines, split_recording


def select_ground_truth(experiment: Experiment, videos: Sequence[Video], info: ModelInfo) -> dict[str, tuple[str, ...]]:
    """Return the labels, by id, of the videos that the model was not trained on. A training split keeps them all."""
    labelled = [video for video in videos if video.is_labelled]
    warnings = [*diagnostics.describe_model_problems(info)]
    if labelled and info.training_stamp and not (info.trained_videos or info.trained_spans) and info.is_trained_locally:
        warnings.append("This model does not record its training videos, so any in this dataset inflate the metrics.")
    has_spans = bool(experiment.dataset.recordings) or any(video.start or video.end for video in labelled)
    if has_spans and info.trained_videos and "trained_spans" not in info.model_fields_set:
        warnings.append("This model does not record its training times, so any overlap with them inflates the metrics.")
    trained_ids = dict.fromkeys(find_trained_videos(experiment, labelled, info))
    if trained_ids and all(video.split == "train" for video in videos):
        warnings.append(f"The model was trained on {len(trained_ids):,} of these videos, so the metrics are inflated.")
        trained_ids = {}
    warnings += summarize_names("Videos that the model was trained on, labelled but not scored", trained_ids)
    experiment.stats.add_warnings(warnings)
    return {video.id: video.labels for video in labelled if video.id not in trained_ids}


def score_predictions(
    stats: RunStats,
    rows: Sequence[PredictionRow],
    truth: Mapping[str, Sequence[str]],
    info: ModelInfo,
    gated: bool = True,
) -> Result:
    """Return the metrics and costs of `rows`, overall, by class and by gate, under their --json keys."""
    class_metrics = evaluate_rows_by_class(rows, truth, info)
    noun = "spans" if stats.recordings else "videos"
    event_classes = list_event_classes(info) if stats.recordings else info.classes
    class_rows = [row for row in class_metrics.get("by_class", []) if row["videos"] or row["class"] in event_classes]
    stats.add_warnings(diagnostics.describe_class_coverage(class_rows, info.classes, noun=noun))
    return {
        **evaluate_rows(rows, truth, info),
        **class_metrics,
        "exits": evaluate_rows_by_gate(rows, truth, info) if gated and not info.segment_detector else [],
        **describe_encoders(info.recipe),
    }


def build_inference_result(
    job: DatasetJob, rows: JobRows, files: PredictionFiles, clip_directory: ClipDirectory | None
) -> Result:
    """Finish the job's files, and return the result of `infer`. `clip_directory` is that of --cut."""
    paths = files.finish(rows)
    clip_rows = drop_failures(rows.clips)
    recording_rows = drop_failures(rows.recordings)
    gated = job.request.options.gated
    truth = select_ground_truth(job.experiment, job.clips.videos, job.info)
    if gated:
        job.stats.add_warnings(diagnostics.describe_budget_overrun(clip_rows, job.info))
    return {
        **score_recordings(job, recording_rows, truth),
        **_write_event_files(job, clip_rows, recording_rows, truth, files.name, clip_directory),
        **score_predictions(job.stats, clip_rows, truth, job.info, gated),
        "totals": count_predictions(recording_rows or clip_rows),
        "listed": len(job.clips.videos),
        "unknown": sum(row["unknown"] for row in clip_rows),
        **paths,
        **files.write_confusion_matrix(clip_rows, truth),
        **job.stats.build_summary(),
    }


def _find_trained_paths(job: DatasetJob, truth: Mapping[str, Sequence[str]]) -> set[str | None]:
    """Return the files of the spans that are not in `truth`, and those without spans that the model was trained on."""
    spans = job.clips.videos
    trained_paths = {span.path for span in spans if span.is_labelled and span.id not in truth}
    if job.recordings and any(span.split != "train" for span in spans):
        span_paths = {span.path for span in spans}
        empty_files = [video for video in job.recordings.videos if video.path not in span_paths]
        trained_ids = set(find_trained_videos(job.experiment, empty_files, job.info))
        trained_paths |= {video.path for video in empty_files if video.id in trained_ids}
    return trained_paths


def find_scored_intervals(
    job: DatasetJob, rows: Sequence[PredictionRow], truth: Mapping[str, Sequence[str]]
) -> dict[str, list[Interval]]:
    """Return, by id, the annotated intervals of the recordings whose spans are all in `truth`.

    The model may have been trained on the other recordings.
    """
    split = job.request.split
    if not rows:
        return {}
    trained_paths = _find_trained_paths(job, truth)
    rows_by_id = {row["id"]: row for row in rows}
    intervals = {}
    for recording in get_split_recordings(job.experiment, split):
        row = rows_by_id.get(recording.id)
        if row and recording.path not in trained_paths and (duration := row["timeline"][-1]["end"]):
            all_intervals = merge_intervals((start, end) for _, start, end in recording.split_intervals)
            split_intervals = recording.get_intervals(split) if split else all_intervals
            intervals[recording.id] = [(start, min(end, duration)) for start, end in split_intervals]
    return intervals


def score_recordings(job: DatasetJob, rows: Sequence[PredictionRow], truth: Mapping[str, Sequence[str]]) -> Result:
    """Return the model's "thresholds", and the "timelines" metrics of `rows` within `find_scored_intervals`."""
    intervals_by_id = find_scored_intervals(job, rows, truth)
    rows_by_id = {row["id"]: row for row in rows}
    timelines = []
    for recording in job.experiment.dataset.recordings:
        if intervals := intervals_by_id.get(recording.id):
            row = rows_by_id[recording.id]
            events = [Event(**event) for event in row["events"]]
            candidates = [Event(**event) for event in row.get("candidates", row["events"])]
            timelines += split_recording(recording.events, events, intervals, candidates)
    result = report_thresholds(job.stats, job.info, job.clips.task.options.operating_point)
    if not timelines:
        return result
    return result | {"timelines": score_timelines(timelines, list_event_classes(job.info))}


def _write_event_files(
    job: DatasetJob,
    clip_rows: Sequence[PredictionRow],
    recording_rows: Sequence[PredictionRow],
    truth: Mapping[str, Sequence[str]],
    name: str,
    clip_directory: ClipDirectory | None,
) -> Result:
    """Write the events of every row with a timeline or a span. A recording's own row replaces those of its spans."""
    paths = {video.id: video.path for video in job.recordings.videos} if job.recordings else {}
    recording_paths = set(paths.values())
    clip_paths = {video.id: video.path for video in job.clips.videos if video.path not in recording_paths}
    rows = [*recording_rows, *(row for row in clip_rows if row["id"] in clip_paths)]
    events = group_events_by_recording(rows, paths | clip_paths)
    outputs = job.experiment.workdir.open_outputs(f"predictions/{name}-events")
    result = write_events(outputs, events) | write_detections(outputs, rows)
    scored_intervals = find_scored_intervals(job, recording_rows, truth)
    annotations = {
        recording.path or recording.id: Annotation(recording.events, intervals)
        for recording in job.experiment.dataset.recordings
        if (intervals := scored_intervals.get(recording.id))
    }
    result |= write_summary(outputs, events, list_event_classes(job.info), annotations)
    if clip_directory:
        player_clock = job.experiment.recipe.frames.player_clock
        result["clips"] = list(clip_directory.cut_events(events, job.decode_timeout, job.stats, player_clock).values())
    return result
