"""The files in WORKDIR/predictions, from which an interrupted `infer` resumes."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cache import compute_fingerprint
from pipeline.experiment.extraction import build_feature_request, ensure_grid_features
from pipeline.experiment.plan import find_pending_items, store_selected_positions
from pipeline.experiment.session import Experiment
from pipeline.experiment.work_estimate import report_work_estimate
from pipeline.inference.dataset_job import DatasetJob
from pipeline.inference.job import JobRows, VideoSet, drop_failures
from pipeline.output.confusion import encode_confusion_csv
from pipeline.output.predictions import encode_csv_header, encode_csv_rows, encode_rows, read_rows
from vigat.inference.rows import PredictionRow


def make_result_name(source: str, identity: object) -> str:
    """Return a file name made of the last component of `source` and a hash of `identity`."""
    stem = re.sub(r"\W+", "-", Path(source).name)[:40]
    return f"{stem}-{compute_fingerprint(identity)[:8]}"


class PredictionFiles:
    """Makes a job resumable. Create it before `run_job`, and call `finish` with the job's rows.

    It modifies the job's VideoSets: they get the rows that an earlier command stored, and an `on_rows` callback through
    which `run_job` appends each shard's rows to the file.
    """

    def __init__(self, job: DatasetJob, name: str, list_failures: bool) -> None:
        """`list_failures` also writes a row for each unreadable video."""
        self.name = name if job.request.options.gated else f"{name}-ungated"
        if job.recordings and job.request.split in ("train", "val") and not job.info.is_video_level_detector:
            ensure_grid_features(job.experiment, job.request.split)
        self._job = job
        self._clips = _RowFile(job.experiment, job.clips, self.name, list_failures)
        if job.sections:  # these rows are only appended: `finish` writes those of their recordings
            _RowFile(job.experiment, job.sections, f"{self.name}-sections", list_failures=False)
        self._recordings = job.recordings and _RowFile(
            job.experiment, job.recordings, f"{self.name}-recordings", list_failures
        )

    def finish(self, rows: JobRows) -> dict[str, str]:
        """Rewrite the files in the videos' order, and return their paths by result key."""
        score_classes = self._job.info.classes if self._job.experiment.options.class_scores else []
        if self._recordings:
            self._recordings.write_all(rows.recordings, score_classes)
        return self._clips.write_all(rows.clips, score_classes)

    def write_confusion_matrix(
        self, rows: Sequence[PredictionRow], truth: Mapping[str, Sequence[str]]
    ) -> dict[str, str]:
        """Write the matrix of the `rows` whose ids are in `truth`, if any, and return its path by result key."""
        scored_rows = [row for row in rows if row["id"] in truth]
        if not scored_rows:
            return {}
        content = encode_confusion_csv(scored_rows, truth, self._job.info.classes)
        outputs = self._job.experiment.workdir.open_outputs("predictions")
        return {"confusion_csv": str(outputs.write(f"{self.name}-confusion.csv", content))}


class _RowFile:
    """NAME.jsonl for one VideoSet. A stored row is reused if its video's key and its task's fingerprint match."""

    def __init__(self, experiment: Experiment, video_set: VideoSet, name: str, list_failures: bool) -> None:
        self._experiment = experiment
        self._video_set = video_set
        self._name = name
        self._list_failures = list_failures
        self._fingerprint = video_set.task.fingerprint
        if region := experiment.recipe.frames.region:  # it may differ from the model's
            self._fingerprint = compute_fingerprint([self._fingerprint, region])
        self._outputs = experiment.workdir.open_outputs("predictions")
        self._first_step = build_feature_request(experiment, "first step")
        self._is_started = False
        video_set.finished_rows = self._read_finished_rows()
        video_set.on_rows = self._append_rows
        video_set.frames_per_video = self._count_frames_to_decode()
        # A temporal detector's first step depends on each video's duration, so it has no estimate.
        if not experiment.recipe.events:
            report_work_estimate(experiment, [(video_set.pending_items, self._first_step)])

    def write_all(self, rows: Sequence[PredictionRow], score_classes: Sequence[str]) -> dict[str, str]:
        rows = self._prepare_rows(rows)
        truth = {video.id: video.labels for video in self._video_set.videos}
        table = encode_csv_header(score_classes) + encode_csv_rows(rows, truth, score_classes)
        return {
            "predictions": str(self._outputs.write(f"{self._name}.jsonl", encode_rows(rows))),
            "predictions_csv": str(self._outputs.write(f"{self._name}.csv", table)),
        }

    def _read_finished_rows(self) -> dict[str, PredictionRow]:
        path = self._outputs.directory / self._outputs.resolve_name(f"{self._name}.jsonl")
        rows = {row["key"]: row for row in read_rows(path) if row.get("made_by") == self._fingerprint}
        for row in rows.values():
            del row["id"]  # the video may have been renamed or copied
        return rows

    def _count_frames_to_decode(self) -> int:
        """Return `VideoSet.frames_per_video`: with all `global` rows cached, few frames are decoded."""
        if not self._video_set.task.options.gated or self._experiment.recipe.events:
            return 0
        all_global = build_feature_request(self._experiment, "all", "global")
        if find_pending_items(self._experiment, self._video_set.pending_items, all_global):
            return 0
        last_step = self._experiment.recipe.schedule[-1]
        return max([last_step.examined, *dict(last_step.other_counts).values()])

    def _append_rows(self, rows: Sequence[PredictionRow]) -> None:
        rows = self._prepare_rows(rows)
        if not self._is_started:  # these are the finished rows, which replace the file's earlier content
            self._outputs.write(f"{self._name}.jsonl", encode_rows(rows))
            self._is_started = True
            return
        self._outputs.append(f"{self._name}.jsonl", encode_rows(rows))
        options = self._video_set.task.options
        # If the first step examines objects, the index records the picks, so that `extract` skips these videos.
        if options.gated and not (options.may_give_timelines or self._experiment.recipe.events):
            positions = {row["key"]: row["frames"] for row in drop_failures(rows) if "window" not in row}
            store_selected_positions(self._experiment, self._first_step, positions)

    def _prepare_rows(self, rows: Sequence[PredictionRow]) -> list[PredictionRow]:
        """Return the rows to store, with the keys by which a later command recognises them."""
        items = self._video_set.items
        return [
            row | {"key": items[row["id"]].key, "made_by": self._fingerprint}
            if row["id"] in items and "failed" not in row
            else row
            for row in (rows if self._list_failures else drop_failures(rows))
        ]
