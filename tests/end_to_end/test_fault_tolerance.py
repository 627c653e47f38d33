"""Signals, full and read-only disks, corrupt files and concurrent commands, on both cache back ends."""

import ctypes
import os
import resource
import signal
import sqlite3
import threading
from functools import partial

import pytest

from cache import CacheIndex, Record, RecordStore
from pipeline.experiment.plan import resolve_videos
from pipeline.experiment.runner import run_task
from pipeline.experiment.session import open_experiment
from pipeline.options import Options
from pipeline.run_stats import RunStats
from tests.kill_loop import BACKENDS, assert_rerun_matches_reference, has_reached_phase
from tests.support.commands import (
    ForkedCommand,
    assert_predictions_close,
    read_cached_positions,
    read_prediction_lines,
    run_command,
    run_failing_command,
)
from tests.support.faults import corrupt_records, inject_write_fault, raise_disk_full, start_blocked_command

EXIT_STATUS_BY_SIGNAL = {signal.SIGINT: 130, signal.SIGKILL: -9}
# From linux/capability.h.
CAPABILITY_VERSION_3 = 0x20080522
CAP_DAC_OVERRIDE = 1


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def job_options(backend, colour_dataset, small_config):
    """The options of `small_run` except --workdir, for each cache back end."""
    return "--dataset", colour_dataset, "--config", small_config, "--set", f"cache.backend={backend}"


@pytest.fixture
def workdir(tmp_path):
    return tmp_path / "work"


def test_run_resumes_after_signal_in_each_phase(backend, job_options, workdir, small_run):
    run = "run", *job_options
    blocked_writes = [("objects/*/*/*", 3)]
    if backend == "zarr":  # checkpoints and predictions do not depend on the back end
        blocked_writes += [("checkpoints/*/*", 2), ("predictions/val.csv", 1)]
    for pattern, first_write in blocked_writes:
        for signal_number, status in EXIT_STATUS_BY_SIGNAL.items():
            command = start_blocked_command(run, workdir, pattern, first_write)
            command.stop_with_signal(signal_number)
            command.wait_for_exit(status)
            assert read_cached_positions(workdir / "cache")
    assert has_reached_phase(workdir, "inference") == (backend == "zarr")
    assert_rerun_matches_reference(run, workdir, small_run[0])
    assert all("cache" in path.parts for path in workdir.rglob("*.vigat-partial"))


def test_full_disk_marks_no_video_as_failed(job_options, workdir, small_run):
    run = "run", *job_options
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (6000, 6000))  # too small for the index
    assert "file size limit" in run_failing_command(*run, "--workdir", workdir, prepare=limit_file_size)
    for pattern in ("detect/*/*/*", "checkpoints/*/*"):
        fill_disk = partial(inject_write_fault, pattern, 3, raise_disk_full)
        assert "Free some space" in run_failing_command(*run, "--workdir", workdir, prepare=fill_disk)
    assert not run_command("status", "--workdir", workdir, prepare=limit_file_size)["failed"]
    assert_rerun_matches_reference(run, workdir, small_run[0])


def enforce_file_permissions():
    """If this process is root on Linux, drop its capability to write to read-only files."""
    if os.geteuid() == 0:
        libc = ctypes.CDLL(None)
        header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)  # pid 0 is the calling process
        capability_sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable, for two 32-bit words
        assert libc.capget(header, capability_sets) == 0
        for index in (0, 1):  # `open` checks the effective set, and `os.access` the permitted set
            capability_sets[index] &= ~(1 << CAP_DAC_OVERRIDE)
        assert libc.capset(header, capability_sets) == 0


def test_read_only_cache_serves_reads_and_reports_writes(job_options, workdir, small_run, tmp_path):
    cache = tmp_path / "first/cache"
    run_command("extract", *job_options, "--workdir", cache.parent)
    paths = [cache, *cache.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    initial_positions = read_cached_positions(cache)
    run_command("run", *job_options, "--workdir", workdir, "--cache", cache, prepare=enforce_file_permissions)
    assert read_prediction_lines(workdir) == read_prediction_lines(small_run[0])

    stderr = run_failing_command("extract", "--all", "--workdir", workdir, prepare=enforce_file_permissions)
    assert str(cache) in stderr
    assert "Make it writable" in stderr
    assert read_cached_positions(cache) == initial_positions
    assert not run_command("status", "--workdir", workdir)["failed"]
    for path in paths:
        path.chmod(path.stat().st_mode | 0o200)


def test_locked_workdir_rejects_writer_and_allows_status(job_options, workdir):
    lock_holder = start_blocked_command(("run", *job_options), workdir, "objects/*/*/*", 5)
    try:
        stderr = run_failing_command("train-head", "--workdir", workdir)
        assert "`run --dataset" in stderr
        assert f"process {lock_holder.process.pid}" in stderr
        assert 0 < run_command("status", "--workdir", workdir)["splits"]["train"]["objects"] < 5
    finally:
        lock_holder.stop_with_signal()


def test_concurrent_experiments_share_cache(job_options, small_run, tmp_path):
    options = *job_options, "--cache", tmp_path / "cache"
    other_command = ForkedCommand("extract", *options, "--workdir", tmp_path / "other", "--set", "schedule=[[3,3]]")
    run_command("run", *options, "--workdir", tmp_path / "work")
    other_command.wait_for_exit()
    assert_predictions_close(read_prediction_lines(tmp_path / "work"), read_prediction_lines(small_run[0]))
    for name in ("work", "other"):
        assert not any(run_command("extract", "--workdir", tmp_path / name)["computed"].values())


def test_corrupt_records_are_detected_and_recomputed(job_options, workdir, small_run):
    run_command("extract", *job_options, "--workdir", workdir)
    assert run_command("verify", "--workdir", workdir)["checked"] == 4 * 18
    corrupt_paths = corrupt_records(workdir / "cache", "detect")
    assert sorted(run_command("verify", "--workdir", workdir, status=1)["damaged"]) == list(map(str, corrupt_paths))
    assert run_command("extract", "--workdir", workdir)["computed"]["detect"] == 12 * 2 + 6

    corrupt_records(workdir / "cache", "objects")  # without `verify`, reading a record detects it
    assert run_command("run", "--workdir", workdir)["computed"]["objects"] == small_run[1]["computed"]["objects"]
    assert read_prediction_lines(workdir) == read_prediction_lines(small_run[0])


def test_record_with_fewer_positions_than_indexed_is_completed(small_workdir, small_run):
    """Another experiment leaves such a record if it is killed just after it replaces a corrupt one."""
    store = RecordStore(small_workdir / "cache", "zarr")
    namespace, key = next(
        (namespace, key)
        for (namespace, key), positions in read_cached_positions(store.root).items()
        if namespace.stage == "objects" and len(positions) == 2
    )
    record = store.read_record(namespace, key)
    os.remove(dict(store.iter_record_files(namespace))[key])
    first_position = record.positions[:1]
    store.add_record(namespace, key, Record(first_position, record.select_rows(first_position), record.metadata))
    (small_workdir / "model.safetensors").unlink()
    assert run_command("run", "--workdir", small_workdir)["computed"]["objects"] == 1
    assert read_prediction_lines(small_workdir) == read_prediction_lines(small_run[0])


def test_status_reports_corrupt_model(small_workdir):
    (small_workdir / "model.safetensors").write_text("damaged")
    assert "is damaged" in run_command("status", "--workdir", small_workdir)["model_state"]


def inject_index_error(error_code):
    def raise_error(*_):
        error = sqlite3.OperationalError("injected error")
        error.sqlite_errorcode = error_code
        raise error

    CacheIndex.get_entries = raise_error


@pytest.mark.parametrize(
    ("error_code", "remedy"),
    [(sqlite3.SQLITE_BUSY, "Wait for"), (sqlite3.SQLITE_IOERR_READ, "its health"), (sqlite3.SQLITE_FULL, "Free some")],
)
def test_index_error_reports_specific_remedy(small_workdir, error_code, remedy):
    stderr = run_failing_command("status", "--workdir", small_workdir, prepare=partial(inject_index_error, error_code))
    assert remedy in stderr
    assert "Delete" not in stderr


# These are module-level because Dask pickles a task, even for a worker in the same process.
RELEASE_EVENT = threading.Event()
FINISHED_SHARDS = []


def fail_or_block(failing_id, sources, extractor):
    if sources[0].id == failing_id:
        raise_disk_full()
    FINISHED_SHARDS.append(RELEASE_EVENT.wait(20))
    return {}


def test_task_error_closes_worker_without_waiting(small_workdir):
    options = Options(small_workdir, devices="cpu")
    with pytest.raises(OSError, match="No space"), open_experiment(options, RunStats()) as experiment:
        items = list(resolve_videos(experiment, experiment.dataset.videos).items.values())
        (worker,) = experiment.workers.client.cluster.workers.values()
        list(run_task(experiment, items, partial(fail_or_block, items[0].id), "work"))
    try:
        assert worker.status.name == "closed"
        assert not FINISHED_SHARDS
    finally:
        RELEASE_EVENT.set()
