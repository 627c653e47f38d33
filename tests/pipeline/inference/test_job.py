from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline.datasets import Video
from pipeline.inference.job import InferenceJob, JobRequest, VideoSet, resolve_options, run_job
from pipeline.run_stats import RunStats
from stages.infer import InferenceTask, ModelFile
from stages.layout import KeyedVideo
from vigat.inference.options import InferenceOptions
from vigat.temporal.thresholds import OperatingPoint

TRAINED_MODEL_INFO = SimpleNamespace(
    default_false_reject_percent=None, segment_detector=None, resolve_operating_point=lambda requested: requested
)


@pytest.mark.parametrize(
    ("window", "is_new_input", "expected_window"),
    [(None, True, None), (None, False, 0), (5, False, 5), (0, True, 0)],
)
def test_only_new_input_gets_timelines_by_default(window, is_new_input, expected_window):
    request = JobRequest(InferenceOptions(window=window))
    assert resolve_options(request, [], TRAINED_MODEL_INFO, is_new_input, OperatingPoint()).window == expected_window


def test_run_job_orders_rows_and_skips_finished_keys():
    keys_by_id = {"finished": "key-0", "original": "key-1", "broken": "key-2", "copy": "key-1"}
    videos = [Video(id, id, "test", (), id) for id in ["finished", "original", "missing", "broken", "copy", "original"]]
    stats = RunStats()
    stats.add_videos(videos, {"missing": "no such file"})
    submitted_keys = []
    batches = []

    def run_task(items, task, title, paths, frames_per_video):
        submitted_keys.extend(item.key for item in items)
        stats.failed["broken"] = "damaged"
        yield {"key-1": {"label": "new"}}

    clips = VideoSet(
        videos,
        {id: KeyedVideo(id, id, key, None, None) for id, key in keys_by_id.items()},
        InferenceTask(ModelFile(Path("model"), "digest"), InferenceOptions()),
        finished_rows={"key-0": {"label": "stored"}},
        on_rows=lambda rows: batches.append([row["id"] for row in rows]),
    )
    rows = run_job(InferenceJob(TRAINED_MODEL_INFO, stats, run_task, 60, clips), "infer").clips
    assert [row["id"] for row in rows] == [video.id for video in videos]
    assert [row.get("failed") or row["label"] for row in rows] == [
        "stored",
        "new",
        "no such file",
        "damaged",
        "new",
        "new",
    ]
    assert set(submitted_keys) == {"key-1", "key-2"}
    assert batches == [["finished", "missing"], ["original", "broken", "copy", "original"]]
