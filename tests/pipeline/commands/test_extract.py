"""`extract`: what it computes, what it reuses, and its dry runs."""

import itertools
import json
import shutil
import threading
from collections import defaultdict
from functools import partial

import pytest

from pipeline.datasets import Dataset, Video
from pipeline.execution import cluster
from pipeline.experiment import work_estimate
from pipeline.experiment.dataset import limit_dataset
from stages import throughput
from tests.support.commands import (
    ForkedCommand,
    count_cached_frames,
    read_cached_positions,
    run_command,
    run_failing_command,
)
from tests.support.faults import forbid_compute_imports
from tests.support.tiny import write_clip
from vigat.streams import STREAMS

ZERO_COUNTS = dict.fromkeys(STREAMS, 0)


def make_expected_counts(video_count):
    """Return the positions that each stream computes for `video_count` training videos under `small_config`."""
    counts_per_video = {"frames": 4, "global": 4, "detect": 2, "objects": 2}
    return ZERO_COUNTS | {stream: video_count * count for stream, count in counts_per_video.items()}


def snapshot_directory(directory):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in [directory, *directory.rglob("*")]}


@pytest.fixture
def workdir(small_workdir, dataset_copy):
    """A trained workdir whose dataset is `dataset_copy`."""
    options = "--workdir", small_workdir, "--dataset", dataset_copy
    assert run_command("extract", *options, prepare=forbid_compute_imports)["computed"] == ZERO_COUNTS
    return small_workdir


def test_only_new_content_is_extracted_and_model_becomes_stale(workdir, dataset_copy):
    extract = partial(run_command, "extract", "--workdir", workdir)
    train_directory = dataset_copy / "train"
    (train_directory / "red/red_0.mp4").rename(train_directory / "red/zz.mp4")
    (train_directory / "red/red_1.mp4").touch()
    assert extract(prepare=forbid_compute_imports)["computed"] == ZERO_COUNTS
    assert run_command("status", "--workdir", workdir)["model_state"] == "up to date"

    (train_directory / "red/zz.mp4").rename(train_directory / "blue/zz.mp4")
    assert extract(prepare=forbid_compute_imports)["computed"] == ZERO_COUNTS
    assert "another training list" in run_failing_command("infer", "--workdir", workdir)

    write_clip(train_directory / "red/red_1.mp4", ["red"], 100)
    write_clip(train_directory / "grey/new.mp4", ["red"], 101)
    assert extract()["computed"] == make_expected_counts(2)
    assert "other classes" in run_failing_command("infer", "--workdir", workdir)

    stale_model = (workdir / "model.safetensors").read_bytes()
    assert run_command("run", "--workdir", workdir)["evaluated"] == 6
    assert [path.read_bytes() for path in (workdir / "previous").glob("model-*")] == [stale_model]


def test_changed_feature_settings_add_records_and_invalidate_model(small_workdir):
    initial_positions = read_cached_positions(small_workdir / "cache")
    result = run_command("extract", "--workdir", small_workdir, "--split", "train", "--set", "detector.max_objects=3")
    assert result["computed"] == ZERO_COUNTS | {"detect": 12 * 2, "objects": 12 * 2}
    assert initial_positions.items() < read_cached_positions(small_workdir / "cache").items()
    assert "other features" in run_failing_command("infer", "--workdir", small_workdir)


def test_extracting_all_frames_serves_any_schedule(small_workdir):
    run_command("extract", "--workdir", small_workdir, "--all")
    expected_counts = ZERO_COUNTS | dict.fromkeys(["frames", "global", "detect", "objects"], 18 * 4)
    assert count_cached_frames(small_workdir / "cache") == expected_counts
    options = "--workdir", small_workdir, "--set", "schedule=[[2,2],[3,3]]"
    assert run_command("extract", *options, prepare=forbid_compute_imports)["videos"] == 18


def test_recipe_without_objects_needs_no_detector(trained_workdir):
    options = "--workdir", trained_workdir, "--recipe", "glance", "--set", "detector.weights=absent"
    assert run_command("extract", *options)["computed"]["detect"] == 0
    assert "examines no objects" in run_failing_command("extract", *options, "--stage", "detect")


def test_stage_loads_only_required_weights(colour_dataset, tiny_config, tmp_path):
    extract = "extract", "--dataset", colour_dataset, "--limit", 1, "--config", tiny_config, "--workdir", tmp_path
    without_detector = "--recipe", "paper", "--set", "detector.weights=absent"
    assert run_command(*extract, *without_detector, "--stage", "global")["computed"]["global"] == 2 * 30
    assert run_command(*extract, "--set", "backbone.weights=absent", "--stage", "frames")["failed"] == []


def test_limit_selects_same_classes_in_every_split():
    videos = [
        Video(f"{split}{index}", "present", split, (label,), "")
        for split, labels in (("train", "ccabab"), ("val", "bcca"))
        for index, label in enumerate(labels)
    ]
    selected = limit_dataset(Dataset(videos, list("abc"), False, []), 2).videos
    assert [video.id for video in selected] == ["train2", "train3", "val0", "val3"]


def test_dry_run_matches_real_work_and_writes_nothing(workdir, dataset_copy, small_config, tmp_path):
    write_clip(dataset_copy / "train/red/new.mp4", ["red"], 100)
    (workdir / "cache/index.sqlite").unlink()
    initial_files = snapshot_directory(tmp_path)
    run_command("status", "--workdir", workdir)
    run_command("run", "--workdir", workdir, "--dry-run", prepare=forbid_compute_imports)
    extract = "extract", "--dataset", dataset_copy, "--config", small_config, "--workdir", tmp_path / "new"
    plan = run_command(*extract, "--dry-run", prepare=forbid_compute_imports)["plan"]
    assert snapshot_directory(tmp_path) == initial_files

    assert run_command(*extract)["computed"] == {stream: plan[stream] for stream in STREAMS}
    assert sum(path.stat().st_size for path in (tmp_path / "new/cache").glob("*/*/*/*")) < plan["bytes"]


def time_every_job_with_fake_clock():
    """Measure the throughput of any job, with a clock on which every stream takes one second a batch."""
    thread_clocks = defaultdict(itertools.count)
    work_estimate.MIN_PASSES_TO_TIME = 1
    work_estimate.MIN_PASSES_TO_TIME_DRY_RUN = 1
    throughput.count_videos_to_fill_batch = lambda _: 1
    throughput.perf_counter = lambda: next(thread_clocks[threading.get_ident()])
    cluster.MAX_CPU_THREAD_COUNT = 1


def test_long_job_reports_time_estimate(colour_dataset, small_config, tmp_path):
    inputs = "--dataset", colour_dataset, "--config", small_config, "--split", "train"
    extract = "extract", *inputs, "--workdir", tmp_path / "new"
    # One second a video for `frames` and for `global`, and one a selected position for `detect` and for `objects`.
    expected_seconds = 12 * (2 + 2 * 2)
    initial_files = snapshot_directory(tmp_path)
    dry_run = ForkedCommand(*extract, "--dry-run", "--json", prepare=time_every_job_with_fake_clock).wait_for_exit()
    assert json.loads(dry_run.stdout)["plan"]["seconds"] == expected_seconds
    assert "about 72 seconds" in dry_run.stderr
    assert snapshot_directory(tmp_path) == initial_files

    result = run_command(*extract, prepare=time_every_job_with_fake_clock)
    assert result["plan"]["seconds"] == expected_seconds
    assert result["computed"] == make_expected_counts(12)


def test_dry_run_plans_when_timing_fails(colour_dataset, small_config, tmp_path):
    inputs = "--dataset", colour_dataset, "--config", small_config, "--set", f"backbone.weights={small_config}"
    arguments = "run", *inputs, "--workdir", tmp_path / "new", "--dry-run", "--json"
    dry_run = ForkedCommand(*arguments, prepare=time_every_job_with_fake_clock).wait_for_exit()
    assert json.loads(dry_run.stdout)["plan"]["seconds"] is None
    assert "does not load as test_vit" in dry_run.stderr


def report_one_free_kilobyte():
    usage = shutil.disk_usage(".")._replace(free=1000)
    shutil.disk_usage = lambda _: usage
    forbid_compute_imports()


def test_insufficient_disk_space_fails_before_any_work(workdir, dataset_copy):
    write_clip(dataset_copy / "val/red/new.mp4", ["red"], 100)
    for command in ("extract", "infer"):
        assert "has 1.00kB free" in run_failing_command(command, "--workdir", workdir, prepare=report_one_free_kilobyte)
