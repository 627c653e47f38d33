"""The journal and the partial reports of `explain`, with a task runner that computes nothing."""

from itertools import batched

import pytest

from pipeline.datasets import Video
from pipeline.inference import report_progress
from pipeline.inference.job import InferenceJob, VideoSet
from pipeline.inference.report_progress import JOURNAL_NAME, ResumableReportJob, delete_journal
from pipeline.run_stats import RunStats
from stages.infer import InferenceTask
from stages.layout import KeyedVideo
from tests.support.random_models import make_random_model
from vigat.inference.options import InferenceOptions
from vigat.video import Clip

IDS = [f"{index:02}.mp4" for index in range(12)]


class Interruption(Exception):
    pass


@pytest.fixture(scope="module")
def model():
    return make_random_model({"events": None})


@pytest.fixture
def run_job(model, tmp_path, monkeypatch):
    """A function that returns a job's rows, the ids that it computed, and each partial report's two counts."""
    monkeypatch.setattr(report_progress, "monotonic", lambda: 0)
    for id in IDS:
        (tmp_path / id).write_text(id)

    def run(interrupted_id=None, failing_id=None, settings_key="", label="a"):
        stats = RunStats()
        computed_ids = []
        report_counts = []

        def run_task(items, *_):
            for batch in batched([item.id for item in items], 5, strict=False):
                if interrupted_id in batch:
                    raise Interruption
                computed_ids.extend(batch)
                stats.failed |= {id: "damaged" for id in batch if id == failing_id}
                yield {f"key of {id}": {"label": id} for id in batch if id != failing_id}

        def write_partial_report(rows, pending_count):
            report_counts.append((len(rows.clips), pending_count))

        videos = [Video(id, str(tmp_path / id), "val", (label,), id) for id in IDS]
        items = {id: KeyedVideo(id, id, f"key of {id}", Clip(str(tmp_path / id)), None) for id in IDS}
        job = InferenceJob(
            model.info, stats, run_task, 1, VideoSet(videos, items, InferenceTask(model, InferenceOptions()))
        )
        rows = ResumableReportJob(job, tmp_path, settings_key, write_partial_report).run()
        return rows.clips, computed_ids, report_counts

    return run


def test_partial_reports_start_with_small_batch_and_count_failures_as_finished(run_job):
    rows, _, report_counts = run_job(failing_id=IDS[5])
    assert report_counts == [(4, 8), (8, 3)]
    assert [row["id"] for row in rows] == IDS[:5] + IDS[6:]


def test_interrupted_job_computes_only_unfinished_failed_and_modified_videos(run_job, tmp_path):
    with pytest.raises(Interruption):
        run_job(interrupted_id=IDS[9], failing_id=IDS[1])
    with (tmp_path / JOURNAL_NAME).open("a") as file:
        file.write('["an incomplete line", {"lab')
    (tmp_path / IDS[2]).write_text("other content")
    rows, computed_ids, _ = run_job()
    assert computed_ids == IDS[1:3] + IDS[9:]
    assert rows == [{"id": id, "label": id} for id in IDS]
    delete_journal(tmp_path)
    assert run_job()[1] == IDS


@pytest.mark.parametrize("change", [{"settings_key": "another model"}, {"label": "b"}])
def test_journal_is_ignored_after_change(run_job, change):
    with pytest.raises(Interruption):
        run_job(interrupted_id=IDS[9])
    assert run_job(**change)[1] == IDS
