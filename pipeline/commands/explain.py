"""`explain`: the report, for a split or some ids of the workdir's dataset, or for files given by name."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.datasets import Dataset
from pipeline.experiment.detector_results import report_thresholds
from pipeline.experiment.diagnostics import describe_budget_overrun
from pipeline.experiment.recordings import get_split_recordings
from pipeline.experiment.workdir import Workdir
from pipeline.inference.dataset_job import DatasetJob, open_dataset_job
from pipeline.inference.evaluation import (
    find_scored_intervals,
    score_predictions,
    score_recordings,
    select_ground_truth,
)
from pipeline.inference.file_job import open_file_job
from pipeline.inference.job import InferenceJob, JobRequest, JobRows
from pipeline.inference.prediction_files import make_result_name
from pipeline.inference.report_progress import ResumableReportJob, delete_journal
from pipeline.options import Options
from pipeline.output import report
from pipeline.output.directory import OutputDirectory
from pipeline.output.event_tables import format_predictions
from pipeline.output.tables import format_input_count, format_table
from pipeline.run_stats import Result, RunStats
from stages.explain import ExplanationStage
from stages.infer import ModelFile
from vigat.errors import VigatError
from vigat.explain.faithfulness import summarize_trials
from vigat.inference.options import InferenceOptions
from vigat.inference.rows import PredictionRow
from vigat.models.info import ModelInfo
from vigat.temporal.events import Event


class ReportContent(NamedTuple):
    title: str
    info: ModelInfo
    rows: list[PredictionRow]
    truth: dict[str, tuple[str, ...]]  # by id, for the rows that are scored
    recording_rows: Sequence[PredictionRow] = ()  # of the recordings that those rows are spans of
    event_metrics: Mapping[str, Any] = {}  # the summary's "thresholds" and "timelines"

    @property
    def all_rows(self) -> list[PredictionRow]:
        return [*self.recording_rows, *self.rows]

    @property
    def card_rows(self) -> list[PredictionRow]:
        """All rows but those of spans, which are shown on their recordings' cards."""
        return [row for row in self.all_rows if "recording" not in row]


type ContentBuilder = Callable[[JobRows], ReportContent]  # it leaves the rows that it is given unchanged


def run_explain(
    options: Options,
    stats: RunStats,
    videos: Sequence[str],
    split: str | None,
    out: Path | None,
    faithfulness: bool,
    model: Path | None,
    labels: str | None,
    window: float | None,
    false_reject_percent: float | None,
) -> Result:
    if labels is not None and not videos:
        raise VigatError('--labels explains video files. Name them: explain VIDEO --labels "a,b".')
    workdir = Workdir(options.workdir)
    videos = list(dict.fromkeys(videos))
    dataset = _load_dataset_with_ids(videos, workdir) if videos and labels is None else None
    are_ids = dataset is not None
    if out:
        outputs = OutputDirectory(out.resolve())
    else:
        outputs = workdir.open_outputs(_name_report_directory(videos, are_ids, split, model, labels, options.region))
    report.prepare_directory(outputs)
    recordings_split = _find_recordings_split(dataset, videos) if dataset else None
    request = JobRequest(
        InferenceOptions(window=window, false_reject_percent=false_reject_percent),
        model,
        labels,
        split=recordings_split if videos else split or "val",
        videos=videos,
        explanation=ExplanationStage(outputs.directory, faithfulness),
    )
    open_job = _open_files if videos and not are_ids else _open_dataset
    with open_job(options, stats, request) as (job, build_content):
        model_digest = None if labels is not None else ModelFile.from_path(model or workdir.model).digest
        settings_key = repr((model_digest, replace(options, devices=None, scheduler=None)))
        write_partial_report = partial(_write_partial_report, outputs, stats, build_content)
        content = build_content(ResumableReportJob(job, outputs.directory, settings_key, write_partial_report).run())
    summary = _summarize_report(content, stats)
    if not (content.rows or content.recording_rows):
        return summary | {"notice": "No video could be explained, so no report was written."}
    card_rows = content.card_rows
    images = report.write_explanation_images(outputs, card_rows) if videos else []
    html_path, json_path = report.write_report(outputs, summary, content.all_rows, content.info)
    delete_journal(outputs.directory)

    lines = format_predictions({"predictions": card_rows}) if videos else []
    if summary["faithfulness"]:
        headers, *cells = report.build_faithfulness_table(summary["faithfulness"])
        lines += [format_table(cells, headers), report.format_faithfulness_caption(summary["faithfulness"])]
    elif faithfulness and content.info.segment_detector:
        lines.append("Faithfulness was not measured: --faithfulness tests a clip classifier, and this model has none.")
    elif faithfulness:
        lines.append("Faithfulness was not measured: it needs a schedule of two frames or more, and all of them.")
    lines += [f"Picture: {image}" for image in images]
    lines.append(f"Report on {len(card_rows):,} of {format_input_count(summary)}: {html_path} (and {json_path.name})")
    return {
        **summary,
        "report": str(html_path),
        "report_json": str(json_path),
        "pictures": list(map(str, images)),
        **({"predictions": card_rows} if videos else {}),
        "notice": "\n".join(lines),
    }


@contextmanager
def _open_files(
    options: Options, stats: RunStats, request: JobRequest
) -> Iterator[tuple[InferenceJob, ContentBuilder]]:
    with open_file_job(options, stats, request) as job:
        yield job, partial(_build_file_content, job)


@contextmanager
def _open_dataset(
    options: Options, stats: RunStats, request: JobRequest
) -> Iterator[tuple[InferenceJob, ContentBuilder]]:
    with open_dataset_job(options, stats, request) as job:
        assert request.explanation and request.explanation.report_directory
        # The workers are asked whether they see this directory.
        request.explanation.report_directory.mkdir(parents=True, exist_ok=True)
        yield job, partial(_build_dataset_content, job, select_ground_truth(job.experiment, job.clips.videos, job.info))


def _build_file_content(job: InferenceJob, rows: JobRows) -> ReportContent:
    videos = job.clips.videos
    title = Path(videos[0].id).name if len(videos) == 1 else f"{len(videos):,} videos"
    thresholds = report_thresholds(job.stats, job.info, job.clips.task.options.operating_point)
    return ReportContent(title, job.info, [row | {"truth": []} for row in rows.clips], {}, event_metrics=thresholds)


def _build_dataset_content(job: DatasetJob, truth: dict[str, tuple[str, ...]], job_rows: JobRows) -> ReportContent:
    rows: list[PredictionRow] = [
        row | {"truth": list(truth.get(row["id"], ())), "is_negative": truth.get(row["id"]) == ()}
        for row in job_rows.clips
    ]
    recording_rows = [row.copy() for row in job_rows.recordings]
    _link_spans_to_recordings(job, rows)
    _add_true_events(job, recording_rows, truth)
    title = f"{Path(job.experiment.scope).name}, {'chosen videos' if job.request.videos else job.request.split}"
    return ReportContent(title, job.info, rows, truth, recording_rows, score_recordings(job, recording_rows, truth))


def _write_partial_report(
    outputs: OutputDirectory, stats: RunStats, build_content: ContentBuilder, rows: JobRows, pending_count: int
) -> Path | None:
    """Write the report on the finished `rows`, if any has a card, and return the page's path."""
    content = build_content(rows)
    if not content.card_rows:
        return None
    # Warnings about these rows alone, such as classes with no video, are not true of the whole report.
    summary = _summarize_report(content, replace(stats, warnings=[]))
    summary |= {"warnings": stats.warnings, "pending": pending_count}
    html_path, _ = report.write_report(outputs, summary, content.all_rows, content.info)
    return html_path


def _link_spans_to_recordings(job: DatasetJob, rows: Sequence[PredictionRow]) -> None:
    """Give the row of each span of the job's recordings the id of its "recording"."""
    recordings = job.recordings.videos if job.recordings else ()
    recording_ids = {recording.path or recording.id: recording.id for recording in recordings}
    files_by_id = {video.id: video.path or video.listed_name for video in job.clips.videos}
    for row in rows:
        if recording_id := recording_ids.get(files_by_id[row["id"]]):
            row["recording"] = recording_id


def _add_true_events(
    job: DatasetJob, recording_rows: Sequence[PredictionRow], truth: Mapping[str, Sequence[str]]
) -> None:
    """Give each recording's row the events that are annotated in the job's split and, if it is scored, its marks."""
    intervals_by_id = find_scored_intervals(job, recording_rows, truth)
    split = job.request.split
    recordings = {recording.id: recording for recording in get_split_recordings(job.experiment, split)}
    for row in recording_rows:
        duration = row["timeline"][-1]["end"] or 0
        row["truth"] = []
        recording = recordings[row["id"]]
        if intervals := intervals_by_id.get(row["id"]):
            marks: Any = report.mark_recording(recording.events, [Event(**event) for event in row["events"]], intervals)
            row.update(marks)
        else:
            row["true_events"] = [event.clip_to(0, duration)._asdict() for event in recording.get_events(str(split))]


def _load_dataset_with_ids(names: Sequence[str], workdir: Workdir) -> Dataset | None:
    """Return the workdir's dataset if `names` are ids of its videos or of its recordings, and not paths."""
    dataset = None if any(Path(name).exists() for name in names) else workdir.load_dataset()
    if dataset and any(set(names) <= {video.id for video in videos} for videos in (dataset.videos, dataset.recordings)):
        return dataset
    return None


def _find_recordings_split(dataset: Dataset, ids: Sequence[str]) -> str | None:
    """Return the split in which to score the recordings `ids`, or None if those are the ids of clips or spans."""
    recordings = [recording for recording in dataset.recordings if recording.id in ids]
    if len(recordings) < len(ids):
        return None
    for split in ("val", "test", "train"):
        if all(recording.is_in_split(split) for recording in recordings):
            return split
    raise VigatError(f"The recordings {', '.join(ids)} are in different splits. Explain each split's separately.")


def _name_report_directory(
    videos: Sequence[str],
    are_ids: bool,
    split: str | None,
    model: Path | None,
    labels: str | None,
    region: Sequence[float] | None,
) -> str:
    """Return the default directory within the workdir. Each choice of videos, model and region has its own."""
    parts = []
    if are_ids:
        parts.append("chosen")
    elif videos:
        parts.append(make_result_name(videos[0], [sorted(map(os.path.abspath, videos)), labels]))
    elif split not in (None, "val"):
        parts.append(str(split))
    if model:
        parts.append(make_result_name(model.stem, ModelFile.from_path(model).digest))
    if region:
        parts.append(make_result_name("region", region))
    return f"report/{'-'.join(parts)}"


def _summarize_report(content: ReportContent, stats: RunStats) -> Result:
    """Return the report's metrics. The rows' faithfulness trials are removed from them, and averaged."""
    if content.truth:
        stats.add_warnings(describe_budget_overrun(content.rows, content.info))
    trials = [video_trials for row in content.rows if (video_trials := row.pop("trials", None))]
    return {
        "title": content.title,
        **content.event_metrics,
        **score_predictions(stats, content.rows, content.truth, content.info),
        "faithfulness": {"videos": len(trials), "measures": summarize_trials(trials)} if trials else None,
        **stats.build_summary(),
    }
