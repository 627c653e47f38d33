"""Local and external Dask clusters. Every process is started by the test and listens on the loopback interface."""

import asyncio
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module

import psutil
import pytest

from cache import RecordStore
from pipeline.execution import cluster as cluster_module
from pipeline.execution import worker as worker_module
from pipeline.execution.cluster import LOOPBACK, build_worker_specs, choose_devices
from tests.support.commands import (
    FORKSERVER,
    TIMEOUT_SECONDS,
    ForkedCommand,
    assert_predictions_close,
    is_running,
    read_cached_positions,
    read_prediction_lines,
    run_command,
    run_failing_command,
    wait_until,
)
from tests.support.faults import block_forever
from vigat.errors import VigatError

# Workers for several GPUs are spawned and import this module, so it imports torch only inside functions.


def run_dask_program(program, arguments, prepare):
    if prepare:
        prepare()
    import_module(f"distributed.cli.dask_{program}").main(arguments)


class ExternalCluster:
    """A scheduler and its workers, as a user starts them for --scheduler. `exit_stack` kills them."""

    def __init__(self, directory, exit_stack, scheduler_has_project=True):
        self.directory = directory
        self.exit_stack = exit_stack
        self.workers = []
        scheduler_file = directory / "scheduler.json"
        arguments = "--port", 0, "--scheduler-file", scheduler_file
        self.scheduler = self._start_process("scheduler", arguments, scheduler_has_project)
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        self.address = json.loads(scheduler_file.read_text())["address"]

    def add_worker(self, prepare=None, has_project=True):
        """Start a worker that first calls `prepare`, and return its process once it has joined."""
        from distributed import Client

        options = "--nthreads", 1, "--no-nanny", "--memory-limit", 0, "--local-directory", self.directory
        self.workers.append(self._start_process("worker", (self.address, *options), has_project, prepare))
        with Client(self.address) as client:
            client.wait_for_workers(len(self.workers), timeout=TIMEOUT_SECONDS)
        return self.workers[-1]

    def _start_process(self, program, arguments, has_project, prepare=None):
        arguments = [*map(str, arguments), "--host", LOOPBACK, "--dashboard-address", f"{LOOPBACK}:0"]
        if has_project:
            process = FORKSERVER.Process(target=run_dask_program, args=(program, arguments, prepare))
            process.start()
            self.exit_stack.callback(process.join)
        else:
            command_line = [sys.executable, "-m", "dask", program, *arguments]
            process = subprocess.Popen(command_line, cwd=self.directory, env=os.environ | {"PYTHONPATH": ""})
            self.exit_stack.enter_context(process)
        self.exit_stack.callback(process.kill)
        return process


@pytest.fixture
def cluster_factory(tmp_path):
    with ExitStack() as exit_stack:
        yield partial(ExternalCluster, tmp_path, exit_stack)


@pytest.fixture
def workdir(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def job_options(colour_dataset, small_config, workdir):
    return "--dataset", colour_dataset, "--config", small_config, "--workdir", workdir


def block_on_third_record(marker_path):
    add_record = RecordStore.add_record
    call_numbers = itertools.count(1)

    def add_or_block(*arguments, **options):
        if next(call_numbers) >= 3:
            block_forever(marker_path)
        return add_record(*arguments, **options)

    RecordStore.add_record = add_or_block


def hide_paths(fragment):
    exists = os.path.exists
    os.path.exists = lambda path: fragment not in str(path) and exists(path)


def shorten_connect_timeout():
    cluster_module.CONNECT_TIMEOUT_SECONDS = 2


def test_killed_worker_does_not_change_predictions(cluster_factory, job_options, workdir, small_run, tmp_path):
    marker_path = tmp_path / "blocked"
    cluster = cluster_factory()
    cluster.add_worker()
    blocked_worker = cluster.add_worker(partial(block_on_third_record, marker_path))
    command = ForkedCommand("run", *job_options, "--scheduler", cluster.address, "--json")
    command.wait_until(marker_path.exists)
    blocked_worker.kill()
    assert not json.loads(command.wait_for_exit().stdout)["failed"]
    assert_predictions_close(read_prediction_lines(workdir), read_prediction_lines(small_run[0]))


def test_lost_last_worker_is_reported_and_replaceable(cluster_factory, job_options, tmp_path):
    marker_path = tmp_path / "blocked"
    cluster = cluster_factory()
    cluster.add_worker(partial(block_on_third_record, marker_path))
    command = ForkedCommand("extract", *job_options, "--limit", 3, "--scheduler", cluster.address, "--json")
    command.wait_until(marker_path.exists)
    cluster.workers.pop().kill()
    command.wait_until(lambda: "waiting for a worker" in command.stderr)
    cluster.add_worker()
    assert json.loads(command.wait_for_exit().stdout)["failed"] == []


def test_plugins_run_on_external_workers(cluster_factory, job_options, workdir):
    cluster = cluster_factory()
    cluster.add_worker()
    overrides = (
        "--set=policy=tests.support.plugins:score_last_frames_first",
        "--set=own_streams.tint=tests.support.plugins:TintStream",
        "--set=schedule=[{global: 4, tint: 2, objects: 2}]",
    )
    assert run_command("run", *job_options, *overrides, "--scheduler", cluster.address)["computed"]["tint"] >= 12 * 2
    assert {tuple(json.loads(line)["frames"]) for line in read_prediction_lines(workdir)} == {(3, 2)}


def test_worker_without_shared_files_fails_before_any_work(cluster_factory, job_options, colour_dataset, workdir):
    cluster = cluster_factory()
    extract = "extract", *job_options, "--limit", 2
    cluster.add_worker(partial(hide_paths, ".mp4"))
    assert f"cannot see {colour_dataset}" in run_failing_command(*extract, "--scheduler", cluster.address)
    cluster.workers.pop().kill()
    cluster.add_worker(partial(hide_paths, "gated-vigat-cache"))
    assert f"cannot see {workdir}/cache" in run_failing_command(*extract, "--scheduler", cluster.address)
    assert not read_cached_positions(workdir / "cache")
    assert not run_command(*extract)["failed"]


@pytest.mark.parametrize("program", ["scheduler", "worker"])
def test_missing_installation_on_cluster_is_reported(cluster_factory, job_options, program):
    if subprocess.run([sys.executable, "-I", "-c", "import stages"], capture_output=True).returncode == 0:
        pytest.skip("the project is installed, so every process can import it")
    cluster = cluster_factory(scheduler_has_project=program != "scheduler")
    cluster.add_worker(has_project=program != "worker")
    stderr = run_failing_command("extract", *job_options, "--scheduler", cluster.address)
    assert "Install the same gated-vigat" in stderr


def test_killed_scheduler_ends_command(cluster_factory, job_options, tmp_path):
    marker_path = tmp_path / "blocked"
    cluster = cluster_factory()
    cluster.add_worker(partial(block_on_third_record, marker_path))
    command = ForkedCommand("extract", *job_options, "--scheduler", cluster.address, prepare=shorten_connect_timeout)
    command.wait_until(marker_path.exists)
    cluster.scheduler.kill()
    assert "finished work is kept" in command.wait_for_exit(1).stderr


def test_unreachable_scheduler_address_is_reported(job_options):
    with socket.socket() as unused_socket:  # reserves a port on which nothing listens
        unused_socket.bind((LOOPBACK, 0))
        address = f"{LOOPBACK}:{unused_socket.getsockname()[1]}"
        stderr = run_failing_command("extract", *job_options, "--scheduler", address, prepare=shorten_connect_timeout)
    assert f"--scheduler {address}" in stderr


def test_devices_are_validated_against_visible_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert choose_devices(None) == ["cuda:0", "cuda:1", "cuda:2"]
    assert choose_devices("2, CUDA:0,2") == ["cuda:2", "cuda:0"]
    assert choose_devices("cpu") == ["cpu"]
    with pytest.raises(VigatError, match="offers 0, 1, 2"):
        choose_devices("0,3")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    specs = build_worker_specs(["cuda:2", "cuda:0"], 8, {}).values()
    assert [spec["options"]["env"] for spec in specs] == [{"CUDA_VISIBLE_DEVICES": gpu_id} for gpu_id in "20"]


def simulate_gpus(run_shard):
    """Report three GPUs, with the ids that a batch system might assign, and replace the work on each shard."""
    import torch

    os.environ["CUDA_VISIBLE_DEVICES"] = "94,95,96"
    torch.cuda.device_count = lambda: 3
    torch.cuda.is_available = lambda: True
    worker_module.run_shard = run_shard


def record_gpu_and_block(directory, *_):
    block_forever(directory / f"gpu-{os.environ['CUDA_VISIBLE_DEVICES']}-{os.getpid()}")


def accepts_plain_connection(port):
    """Return whether a port of the command under test completes Dask's handshake without the TLS key."""
    from distributed.comm import connect

    async def connect_and_close():
        connection = await connect(f"tcp://{LOOPBACK}:{port}", timeout=0.5)
        await connection.close()

    with suppress(OSError):
        asyncio.run(asyncio.wait_for(connect_and_close(), 1))
        return True
    return False


@pytest.mark.parametrize(
    ("devices", "expected_gpu_ids", "signal_number", "status"),
    [("0,2", ["94", "96"], signal.SIGKILL, -9), ("1,2", ["95", "96"], signal.SIGINT, 130), ("cpu", None, 9, -9)],
)
def test_local_workers_are_private_and_exit_with_command(
    job_options, tmp_path, devices, expected_gpu_ids, signal_number, status
):
    prepare = partial(simulate_gpus, partial(record_gpu_and_block, tmp_path))
    command = ForkedCommand("extract", *job_options, "--devices", devices, prepare=prepare)
    try:
        command.wait_until(lambda: len(list(tmp_path.glob("gpu-*"))) == len(devices.split(",")))
        gpu_ids, worker_pids = zip(*sorted(path.name.split("-")[1:] for path in tmp_path.glob("gpu-*")), strict=True)
        processes = [psutil.Process(pid) for pid in {command.process.pid, *map(int, worker_pids)}]
        listening_addresses = [
            connection.laddr
            for process in processes
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        open_addresses = [address for address in listening_addresses if accepts_plain_connection(address.port)]
    finally:
        command.stop_with_signal(signal_number)
    command.wait_for_exit(status)
    assert {address.ip for address in listening_addresses} == {LOOPBACK}
    assert open_addresses == []
    assert not any(map(is_running, processes))
    assert expected_gpu_ids is None or list(gpu_ids) == expected_gpu_ids


def crash_on_video(video_id, worker_config, task, items):
    from pipeline.execution.worker import ShardReport

    if any(item.id == video_id for item in items):
        os._exit(1)
    time.sleep(0.2)  # so that other shards are running on the worker when it crashes
    return ShardReport()


def simulate_crashing_workers(video_id):
    import dask

    dask.config.set({"distributed.scheduler.allowed-failures": 0})
    simulate_gpus(partial(crash_on_video, video_id))


def test_worker_crash_fails_one_video_and_is_not_cached(job_options, workdir):
    video_id = "val/green/green_4.mp4"
    arguments = "extract", *job_options, "--devices", "0,1", "--split", "val"
    result = run_command(*arguments, prepare=partial(simulate_crashing_workers, video_id))
    assert [failure["id"] for failure in result["failed"]] == [video_id]
    assert not run_command("status", "--workdir", workdir)["failed"]


def mark_head_training(marker_path):
    """Make this worker create `marker_path` when it starts to train a head."""
    module = import_module("stages.train_head")
    train_head = module.train_head

    def mark_and_train(*arguments):
        marker_path.touch()
        return train_head(*arguments)

    module.train_head = mark_and_train


def test_sweep_trains_its_heads_on_the_workers(cluster_factory, small_workdir, tmp_path):
    cluster = cluster_factory()
    marker_paths = [tmp_path / "first", tmp_path / "second"]
    for marker_path in marker_paths:
        cluster.add_worker(partial(mark_head_training, marker_path))
    result = run_command("sweep", "--grid", "seed=1,2", "--scheduler", cluster.address, "--workdir", small_workdir)
    assert [run["trained"] for run in result["runs"]] == [["head", "gates"]] * 2
    assert any(path.exists() for path in marker_paths)  # a worker that finishes early may get both
    assert result["rows"][0]["mean"]["top1"] == 100
