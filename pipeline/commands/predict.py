"""`predict`: a few videos, with no cache and no cluster."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.inference.file_job import open_file_job
from pipeline.inference.job import InferenceJob, JobRequest, drop_failures, run_job
from pipeline.options import Options
from pipeline.output.clips import open_clip_directory
from pipeline.output.directory import OutputDirectory
from pipeline.output.events import EVENTS_CSV_NAME, group_events_by_recording, write_events
from pipeline.output.predictions import encode_csv_header, encode_csv_rows
from pipeline.output.summary import ETHOGRAM_NAME, SUMMARY_CSV_NAME, list_event_classes, write_summary
from pipeline.run_stats import Result, RunStats
from stages.explain import ExplanationStage
from vigat.errors import VigatError
from vigat.inference.options import InferenceOptions
from vigat.inference.rows import PredictionRow


class CsvWriter:
    """Appends each batch's rows to the file of --csv, so that an interruption keeps them."""

    def __init__(self, path: Path, job: InferenceJob, with_class_scores: bool) -> None:
        self._path = path
        self._job = job
        self._score_classes = job.info.classes if with_class_scores else []
        self._outputs = OutputDirectory(path.parent)
        self._row_count = 0

    def append_rows(self, rows: Sequence[PredictionRow]) -> None:
        if not rows:
            return
        if not self._row_count:
            self._outputs.write(self._path.name, encode_csv_header(self._score_classes))
        self._outputs.append(self._path.name, encode_csv_rows(rows, {}, self._score_classes))
        self._row_count += len(rows)
        video_count = len(self._job.clips.videos)
        self._job.stats.interrupt_message = (
            f"{self._path} holds the first {self._row_count:,} of {video_count:,} videos."
        )


def run_predict(
    options: Options,
    stats: RunStats,
    videos: Sequence[str],
    model: Path | None,
    labels: str | None,
    csv: Path | None,
    events: Path | None,
    cut: Path | None,
    window: float | None,
    false_reject_percent: float | None,
) -> Result:
    inference_options = InferenceOptions(window=window, false_reject_percent=false_reject_percent)
    if options.class_scores and not csv:
        raise VigatError("--class-scores adds columns to the file of --csv. Give --csv FILE too, or use --json.")
    if csv:
        OutputDirectory(csv.parent).check_names([csv.name])
    if events:
        OutputDirectory(events).check_names([EVENTS_CSV_NAME, SUMMARY_CSV_NAME, ETHOGRAM_NAME])
    clip_directory = open_clip_directory(cut, options.cut_classes)
    request = JobRequest(inference_options, model, labels, videos=videos, explanation=ExplanationStage())
    with open_file_job(options, stats, request) as job:
        classes = list_event_classes(job.info)
        if clip_directory:
            clip_directory.check_labels(classes)
        if csv:
            job.clips.on_rows = CsvWriter(csv, job, options.class_scores).append_rows
        rows = drop_failures(run_job(job, "predict").clips)
        recordings = group_events_by_recording(rows, {video.id: video.path for video in job.clips.videos})
        paths: Result = {}
        if events:
            outputs = OutputDirectory(events)
            paths = write_events(outputs, recordings) | write_summary(outputs, recordings, classes, {})
        if clip_directory:
            clips = clip_directory.cut_events(
                recordings, job.decode_timeout, stats, job.info.recipe.frames.player_clock
            )
            paths["clips"] = list(clips.values())
    if (events or cut) and not recordings:
        stats.add_warnings(["No video is long enough for a timeline, so there are no events to write. See --window."])
    summary = {key: value for key, value in stats.build_summary().items() if key != "computed"}
    return {"predictions": rows, **paths, **summary}
