"""An inference job: the model, the videos and the kind of output, resolved once; and the function that runs it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from pipeline.datasets import Video
from pipeline.execution.worker import ShardTask
from pipeline.experiment.detector_results import describe_unknown_footage
from pipeline.inference.archives import KeyedSection
from pipeline.inference.known_classes import require_choice_if_known
from pipeline.output.event_clocks import add_clock_fields
from pipeline.run_stats import RunStats
from stages.infer import InferenceTask
from stages.layout import KeyedVideo
from vigat.inference.options import InferenceOptions
from vigat.inference.recording_rows import build_span_rows
from vigat.inference.rows import PredictionRow, build_failure_row
from vigat.inference.sections import merge_section_rows
from vigat.models.info import ModelInfo
from vigat.temporal.thresholds import OperatingPoint

if TYPE_CHECKING:
    from stages.explain import ExplanationStage


@dataclass(frozen=True)
class JobRequest:
    """What a command was asked to predict."""

    options: InferenceOptions  # as given: `resolve_options` completes them
    model_file: Path | None = None  # --model; None: the workdir's model, unless there are `labels`
    labels: str | None = None  # --labels: class names for a zero-shot model
    split: str | None = None  # of a dataset; None: all its videos
    videos: Sequence[str] = ()  # paths for a file job; for a dataset job, ids that restrict it
    explanation: ExplanationStage | None = None


class TaskRunner(Protocol):
    """Runs a task on videos. It yields each batch's results by video key, and records failures in the RunStats."""

    def __call__(
        self, items: Sequence[KeyedVideo], task: ShardTask, title: str, /, paths: Sequence[Path], frames_per_video: int
    ) -> Iterator[dict[str, Any]]: ...


@dataclass
class VideoSet:
    """Videos that share one task."""

    videos: Sequence[Video]
    items: Mapping[str, KeyedVideo]  # by id, without the videos that are known to be unreadable
    task: InferenceTask
    finished_rows: Mapping[str, PredictionRow] = field(default_factory=dict)  # by key, from an earlier command
    on_rows: Callable[[Sequence[PredictionRow]], None] | None = None  # gets each batch's rows, failures included
    frames_per_video: int = 0  # an upper bound on the frames decoded, which sizes the shards; 0: frames.count

    @property
    def pending_items(self) -> list[KeyedVideo]:
        return [item for item in self.items.values() if item.key not in self.finished_rows]


@dataclass(kw_only=True)
class SectionSet(VideoSet):
    """The sections of joined recordings. The recordings' rows are merged from theirs."""

    sections: Mapping[str, Sequence[KeyedSection]]  # by the id of each recording

    @classmethod
    def from_sections(cls, sections: Mapping[str, Sequence[KeyedSection]], task: InferenceTask) -> Self:
        items = {item.id: item for parts in sections.values() for _, item, _ in parts}
        return cls([Video(id, None, "test", (), id) for id in items], items, task, sections=sections)


@dataclass(frozen=True)
class InferenceJob:
    info: ModelInfo
    stats: RunStats
    run_task: TaskRunner
    decode_timeout: float  # in seconds
    clips: VideoSet  # the videos that were asked for
    recordings: VideoSet | None = None  # the whole files that a split's spans are parts of
    sections: SectionSet | None = None  # of the joined recordings among `clips`, which have no items there


class JobRows(NamedTuple):
    """A job's rows in the order of its videos. An unreadable video's row has the key "failed"."""

    clips: list[PredictionRow]
    recordings: list[PredictionRow]


def resolve_options(
    request: JobRequest, videos: Sequence[Video], info: ModelInfo, is_new_input: bool, operating_point: OperatingPoint
) -> InferenceOptions:
    """Return the request's options, with "one label or a timeline" decided.

    Without --window, a long video of new input gets a timeline, and every video of a dataset gets one label. A
    segment detector gives every video a timeline.
    """
    options = replace(request.options, operating_point=info.resolve_operating_point(operating_point))
    if info.segment_detector:
        return options
    if options.window is None and not is_new_input:
        options = replace(options, window=0)
    return require_choice_if_known(options, videos, info)


def run_job(job: InferenceJob, title: str) -> JobRows:
    """Predict every video that has no finished row. `title` labels the progress bar."""
    rows = JobRows(_predict_set(job, job.clips, title), _predict_set(job, job.recordings, title))
    if job.sections:
        merged_rows = _merge_sections(job, drop_failures(_predict_set(job, job.sections, title)))
        rows_by_id = {row["id"]: row for row in (*rows.clips, *merged_rows)}
        rows.clips[:] = [rows_by_id[video.id] for video in job.clips.videos if video.id in rows_by_id]
    for video_set, set_rows in zip((job.clips, job.recordings), rows, strict=True):
        paths = {video.id: video.path for video in video_set.videos} if video_set else {}
        for row in set_rows:
            add_clock_fields(row, paths[row["id"]] or "")
    job.stats.add_warnings(describe_unknown_footage([*rows.clips, *rows.recordings]))
    if job.recordings and job.info.segment_detector:
        rows_by_id = {row["id"]: row for row in (*rows.clips, *_derive_span_rows(job, rows.recordings))}
        rows.clips[:] = [rows_by_id[video.id] for video in job.clips.videos]
    return rows


def _predict_set(job: InferenceJob, video_set: VideoSet | None, title: str) -> list[PredictionRow]:
    if not video_set:
        return []
    task = video_set.task
    collector = _RowCollector(video_set, job.stats)
    collector.add_results(video_set.finished_rows)
    for results in job.run_task(video_set.pending_items, task, title, task.paths, video_set.frames_per_video):
        collector.add_results(results)
    return collector.list_rows()


def _merge_sections(job: InferenceJob, section_rows: Sequence[PredictionRow]) -> Iterator[PredictionRow]:
    """Yield the row of each joined recording. All files of a failed section fail, and with all sections, the row."""
    assert job.sections
    failed = job.stats.failed
    rows_by_id = {row["id"]: row for row in section_rows}
    for id, parts in job.sections.sections.items():
        failed |= {file_id: failed[item.id] for _, item, ids in parts if item.id in failed for file_id in ids}
        rows = [rows_by_id.get(part.item.id) for part in parts]
        if any(rows):
            row = merge_section_rows([part.section for part in parts], rows, job.info)
            row.pop("key", None)
            row.pop("made_by", None)
            row.pop("id", None)
            yield {"id": id, **row}
        else:
            yield build_failure_row(id, failed[id])


def _derive_span_rows(job: InferenceJob, recording_rows: Sequence[PredictionRow]) -> Iterator[PredictionRow]:
    """Yield the row of each video of `job.clips` that is a span of one of the recordings. It fails with its file."""
    assert job.recordings
    spans_by_path = defaultdict(list)
    for video in job.clips.videos:
        spans_by_path[video.path].append(video)
    for recording, row in zip(job.recordings.videos, recording_rows, strict=True):
        spans = spans_by_path[recording.path] if recording.path else []
        if "failed" in row:
            job.stats.failed |= {span.id: row["failed"] for span in spans}
            yield from (build_failure_row(span.id, row["failed"]) for span in spans)
        else:
            span_rows = build_span_rows(row, [(span.start or 0, span.end or inf) for span in spans], job.info)
            for span, span_row in zip(spans, span_rows, strict=True):
                yield {"id": span.id, **span_row}


def drop_failures(rows: Sequence[PredictionRow]) -> list[PredictionRow]:
    return [row for row in rows if "failed" not in row]


class _RowCollector:
    """Turns results by key into rows by video. Copies of one video share a key, and so a result."""

    def __init__(self, video_set: VideoSet, stats: RunStats) -> None:
        self._video_set = video_set
        self._stats = stats
        self._rows: dict[int, PredictionRow] = {}  # by the video's index in the set
        self._failure_count = 0  # of the RunStats, at the last call of `add_results`
        self._indices_by_id: dict[str, list[int]] = {}
        for index, video in enumerate(video_set.videos):
            self._indices_by_id.setdefault(video.id, []).append(index)
        self._ids_by_key: dict[str, list[str]] = {}
        for id, item in video_set.items.items():
            self._ids_by_key.setdefault(item.key, []).append(id)

    def add_results(self, results: Mapping[str, PredictionRow]) -> None:
        """Add the rows of `results`, and of the failures that the RunStats gained since the last call."""
        rows: list[PredictionRow] = [
            {"id": id, **row} for key, row in results.items() for id in self._ids_by_key.get(key, ())
        ]
        new_rows = {index: row for row in rows for index in self._indices_by_id[row["id"]]}
        new_failures = islice(reversed(self._stats.failed.items()), len(self._stats.failed) - self._failure_count)
        self._failure_count = len(self._stats.failed)
        for id, reason in new_failures:
            for index in self._indices_by_id.get(id, ()):
                if index not in self._rows:
                    new_rows.setdefault(index, build_failure_row(id, reason))
        self._rows |= new_rows
        if self._video_set.on_rows:
            self._video_set.on_rows([new_rows[index] for index in sorted(new_rows)])

    def list_rows(self) -> list[PredictionRow]:
        return [self._rows[index] for index in sorted(self._rows)]
