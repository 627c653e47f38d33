"""What `explain` writes while it runs: a journal from which it resumes, and reports on the videos finished so far."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from cache import compute_fingerprint
from cache.hashing import read_stat_signature
from pipeline.execution.worker import ShardTask
from pipeline.inference.job import InferenceJob, JobRows, VideoSet, drop_failures, run_job
from pipeline.output.predictions import encode_rows, read_rows
from pipeline.run_stats import RunStats
from stages.infer import ROWS_VERSION
from stages.layout import KeyedVideo
from vigat import __version__
from vigat.inference.rows import PredictionRow

JOURNAL_NAME = "frames/.gated-vigat-unfinished.jsonl"  # beside the images that its rows name, and deleted with them
FIRST_BATCH_SIZE = 4  # videos that are explained before all others, since a full batch takes half a minute on a CPU
MAX_WRITING_FRACTION = 0.03  # of the elapsed time, for writing partial reports

log = logging.getLogger(__name__)

type PartialReportWriter = Callable[[JobRows, int], Path | None]
"""Gets the finished rows and the number of pending videos. Returns the page's path, or None if it wrote none."""


def delete_journal(directory: Path) -> None:
    """Delete the journal of the report in `directory`. Call this once the whole report is written."""
    (directory / JOURNAL_NAME).unlink(missing_ok=True)


class ResumableReportJob:
    """Runs the job of `explain`, without the videos that an interrupted command finished.

    A journal's row is reused if the model's metadata, the task, `settings_key`, the video's file and its labels are
    the same. `settings_key` must identify the model's weights and any other option that changes the rows.
    """

    def __init__(
        self, job: InferenceJob, directory: Path, settings_key: str, write_partial_report: PartialReportWriter
    ) -> None:
        self._job = job
        self._journal_path = directory / JOURNAL_NAME
        self._job_key = compute_fingerprint([__version__, ROWS_VERSION, job.info.model_dump_json(), settings_key])
        self._write_partial_report = write_partial_report
        self._rows = JobRows([], [])
        self._pending_count = 0
        self._next_write_time = monotonic()
        self._has_logged_path = False

    def run(self) -> JobRows:
        """Return the job's rows without failures."""
        job = self._job
        job.stats.interrupt_message = RunStats.interrupt_message
        entries: list[Any] = read_rows(self._journal_path)
        stored_rows = dict(entries)
        for video_set, rows in zip((job.clips, job.recordings), self._rows, strict=True):
            if video_set:
                row_keys = self._compute_row_keys(video_set)
                video_set.finished_rows = {
                    video_set.items[id].key: stored_rows[key] for id, key in row_keys.items() if key in stored_rows
                }
                new_keys = {id: key for id, key in row_keys.items() if key not in stored_rows}
                video_set.on_rows = partial(self._add_rows, rows, new_keys)
                self._pending_count += len(new_keys)
                if video_set.finished_rows:
                    log.info(
                        f"resumed:   {len(row_keys) - len(new_keys):,} of {len(row_keys):,} were explained earlier"
                    )
        return JobRows(*map(drop_failures, run_job(replace(job, run_task=self._run_task), "explain")))

    def _compute_row_keys(self, video_set: VideoSet) -> dict[str, str]:
        """Return the journal's key of each readable video, by id."""
        task = video_set.task
        task_key = [self._job_key, repr(task.options), task.explanation and task.explanation.faithfulness]
        labels_by_id = {video.id: video.labels for video in video_set.videos}
        row_keys = {}
        for id, item in video_set.items.items():
            file_key = item.clip and [Path(item.clip.path).absolute().as_uri(), read_stat_signature(item.clip.path)]
            row_keys[id] = compute_fingerprint([task_key, item.key, file_key, labels_by_id[id]])
        return row_keys

    def _run_task(
        self, items: Sequence[KeyedVideo], task: ShardTask, title: str, /, paths: Sequence[Path], frames_per_video: int
    ) -> Iterator[dict[str, Any]]:
        """The job's TaskRunner, with a small first batch."""
        if len(items) > 2 * FIRST_BATCH_SIZE:
            yield from self._job.run_task(items[:FIRST_BATCH_SIZE], task, "first page", paths, frames_per_video)
            first_keys = {item.key for item in items[:FIRST_BATCH_SIZE]}  # copies of a video share its key and its row
            items = [item for item in items if item.key not in first_keys]
        yield from self._job.run_task(items, task, title, paths, frames_per_video)

    def _add_rows(self, set_rows: list[PredictionRow], new_keys: dict[str, str], rows: Sequence[PredictionRow]) -> None:
        """Record a batch's `rows`. `new_keys` has the keys that the journal lacks, by id, and loses those of `rows`."""
        entries: list[Any] = []
        for row in rows:
            if key := new_keys.pop(row["id"], None):
                self._pending_count -= 1
                if "failed" not in row:
                    entries.append((key, {name: value for name, value in row.items() if name != "id"}))
        set_rows += drop_failures(rows)
        if not (entries and self._pending_count):
            return
        self._journal_path.parent.mkdir(parents=True, exist_ok=True)
        with self._journal_path.open("ab") as file:
            file.write(b"\n" + encode_rows(entries))  # the newline ends any line that a killed command left incomplete
        start_time = monotonic()
        if start_time < self._next_write_time:
            return
        path = self._write_partial_report(self._rows, self._pending_count)
        self._next_write_time = start_time + (monotonic() - start_time) / MAX_WRITING_FRACTION
        if path and not self._has_logged_path:
            log.info(f"\nThe first explanations can be read now, while the rest are computed: {path}")
            self._has_logged_path = True
