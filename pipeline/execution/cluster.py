"""Run tasks on Dask: on a local cluster with one worker per GPU, or on an existing cluster."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pipeline.execution import worker
from pipeline.execution.worker import ShardReport, ShardTask, WorkerConfig
from stages.layout import KeyedVideo
from vigat.encoders.pretrained import Pretrained
from vigat.errors import VigatError

LOOPBACK = "127.0.0.1"
GPU_THREAD_COUNT = 3  # concurrent tasks per GPU: while one computes, the others decode and write
MAX_CPU_THREAD_COUNT = 8
CONNECT_TIMEOUT_SECONDS = 15

log = logging.getLogger(__name__)


def choose_devices(requested: str | None) -> list[str]:
    """Return the torch device names for --devices: 'cpu', 'mps', or comma-separated CUDA indices.

    If `requested` is None, return all CUDA devices, or else the default device.
    """
    import torch

    from vigat.encoders.runtime import OLD_DRIVER_MESSAGE, get_default_device

    gpu_indices = [str(index) for index in range(torch.cuda.device_count())]
    if requested is None:
        requested = ",".join(gpu_indices) or get_default_device()
    names = list(dict.fromkeys(name.strip().lower().removeprefix("cuda:") for name in requested.split(",")))
    if names == ["cpu"] or (names == ["mps"] and get_default_device() == "mps"):
        log.info(f"device:    {names[0]}")
        return names
    if gpu_indices and not torch.cuda.is_available():
        raise VigatError(OLD_DRIVER_MESSAGE)
    if not set(names) <= set(gpu_indices):
        raise VigatError(
            f"--devices {requested}: this machine offers {', '.join(gpu_indices) or 'no GPU'}. "
            "Give GPU indices, such as 0,1, or use --devices cpu."
        )
    devices = [f"cuda:{name}" for name in names]
    log.info(f"device:    {', '.join(devices)}")
    return devices


def build_worker_specs(devices: Sequence[str], core_count: int, tls_options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `SpecCluster` worker specification of each device.

    A single device gets a worker in this process, which avoids a process start, a second import and orphans. Several
    GPUs get one process each, connected with `tls_options`.
    """
    from distributed import Nanny, Worker

    # With a memory limit, Dask would pause and kill workers. The shard size bounds their memory instead.
    common_options = {"memory_limit": 0, "dashboard_address": f"{LOOPBACK}:0"}
    if len(devices) == 1:
        # torch crashes if several threads use MPS.
        thread_count = {"cpu": min(core_count, MAX_CPU_THREAD_COUNT), "mps": 1}.get(devices[0], GPU_THREAD_COUNT)
        options = {**common_options, "nthreads": thread_count, "protocol": "inproc"}
        return {devices[0]: {"cls": Worker, "options": options}}
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    specs = {}
    for device in devices:
        gpu_index = int(device.removeprefix("cuda:"))
        gpu_id = visible_devices.split(",")[gpu_index] if visible_devices else str(gpu_index)
        options = {
            **common_options,
            **tls_options,
            "nthreads": GPU_THREAD_COUNT,
            "env": {"CUDA_VISIBLE_DEVICES": gpu_id},
            "silence_logs": logging.CRITICAL,  # otherwise it logs a traceback when the command is killed
        }
        specs[device] = {"cls": Nanny, "options": options}
    return specs


async def _report_worker_loss(client: Any, event: tuple[float, dict[str, Any]]) -> None:
    """Warn if the scheduler `event` removes the last worker. The progress bar would stall with no explanation."""
    _, message = event
    if message.get("action") == "remove-worker" and not await client.scheduler.ncores():
        log.warning(
            f"\nThe last Dask worker disconnected: waiting for a worker to join {client.scheduler.address}. "
            "Start one, or press Ctrl-C: finished work is kept."
        )


class Workers:
    """The Dask workers of one command. They start on first use, so a command with no work starts no cluster.

    `devices` and `scheduler` are the values of --devices and --scheduler.
    """

    def __init__(self, devices: str | None, scheduler: str | None) -> None:
        self._requested_devices = devices
        self._scheduler_address = scheduler
        self._exit_stack = ExitStack()
        self._original_torch_thread_count = 0

    @cached_property
    def devices(self) -> list[str]:
        return choose_devices(self._requested_devices)

    @cached_property
    def _core_count(self) -> int:
        from dask.system import CPU_COUNT

        return CPU_COUNT

    def restore_torch_threads(self) -> None:
        """Reset torch's thread count to its value at the first call. Call this before training.

        An in-process worker lowers the count, which changes both speed and floating-point rounding.
        """
        import torch

        self._original_torch_thread_count = self._original_torch_thread_count or torch.get_num_threads()
        torch.set_num_threads(self._original_torch_thread_count)

    @cached_property
    def client(self) -> Any:
        return self._connect_to_scheduler() if self._scheduler_address else self._start_local_cluster()

    def _connect_to_scheduler(self) -> Any:
        """Return a client of the existing cluster, after checking that it has a worker and can import this package."""
        from distributed import Client

        address = self._scheduler_address
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it logs tracebacks on disconnection
        try:
            client = self._exit_stack.enter_context(Client(address, timeout=CONNECT_TIMEOUT_SECONDS))
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise VigatError(
                f"--scheduler {address}: {error} Check the address, and start the scheduler and its workers first."
            ) from error
        try:
            # The scheduler unpickles the tasks, as the workers do.
            client.run_on_scheduler(worker.check_paths_visible, [])
            client.run(worker.check_paths_visible, [])
        except Exception as error:  # a failed import on a worker has no more specific type
            raise VigatError(
                f"--scheduler {address}: {error}. Install the same gated-vigat for the scheduler and "
                "for every worker, or add this checkout to their PYTHONPATH."
            ) from error
        client.subscribe_topic("all", partial(_report_worker_loss, client))
        return client

    def _start_local_cluster(self) -> Any:
        """Start a scheduler and one worker per device, and return their client."""
        import dask
        from distributed import Client, Scheduler, SpecCluster

        from pipeline.execution.security import LocalSecurity

        self.restore_torch_threads()  # records the thread count before a worker changes it
        dask_settings: dict[str, Any] = {
            "distributed.scheduler.worker-ttl": None,  # loading a model can block a worker's heartbeat for minutes
            "distributed.worker.profile.enabled": False,
            # Nothing reads these monitors, and at their default rates they take the GIL 100 times a second.
            "distributed.admin.tick.interval": "1s",
            "distributed.admin.system-monitor.interval": "1 minute",
            "distributed.worker.memory.monitor-interval": "1 minute",
            "distributed.scheduler.http.routes": [],  # the HTTP pages expose the logs
            "distributed.worker.http.routes": [],
            "distributed.nanny.pre-spawn-environ": {},  # its thread limits would leak here and slow training
        }
        self._exit_stack.enter_context(dask.config.set(dask_settings))
        # Dask executes any task sent to its ports, and every local user can connect to the loopback interface.
        security = LocalSecurity.temporary() if len(self.devices) > 1 else None
        tls_options = {"host": LOOPBACK, "protocol": "tls", "security": security}
        listen_options = {**tls_options, "port": 0} if security else {"protocol": "inproc"}
        scheduler_spec = {"cls": Scheduler, "options": {**listen_options, "dashboard_address": f"{LOOPBACK}:0"}}
        cluster = SpecCluster(
            build_worker_specs(self.devices, self._core_count, tls_options),
            scheduler_spec,
            security=security,
            silence_logs=logging.CRITICAL,
        )
        self._exit_stack.enter_context(cluster)
        if len(self.devices) == 1:
            # Do not join the worker's threads: after an error they can run for minutes, and cannot be cancelled. They
            # get no more tasks, and end with their shard or with the process. That is safe: records are written
            # atomically.
            self._exit_stack.callback(cluster.sync, cluster.workers[self.devices[0]].close, executor_wait=False)
        return self._exit_stack.enter_context(Client(cluster, set_as_default=False))

    @property
    def thread_count(self) -> int:
        """The number of tasks that all workers together can run concurrently."""
        return max(1, sum(self.client.nthreads().values()))

    @property
    def process_count(self) -> int:
        """The number of workers. Reading it starts no local cluster."""
        return len(self.client.nthreads() if self._scheduler_address else self.devices)

    def check_paths_visible(self, paths: Sequence[Path]) -> None:
        """Raise VigatError if one of `paths` does not exist on a worker of an existing cluster."""
        if self._scheduler_address:
            self.client.run(worker.check_paths_visible, paths)

    def call_with_models[Value](
        self, config: WorkerConfig, function: Callable[[Pretrained], Value], address: str | None = None
    ) -> Value:
        """Call `function` with the pretrained models on one worker, by preference `address`, and return its result."""
        placement = {"workers": [address], "allow_other_workers": True} if address else {}
        task = partial(worker.run_on_models, self._assign_resources(config), function)
        return self.client.submit(task, pure=False, **placement).result()

    def run_shards(
        self, config: WorkerConfig, task: ShardTask, shards: Sequence[Sequence[KeyedVideo]]
    ) -> Iterator[tuple[Sequence[KeyedVideo], ShardReport]]:
        """Run `task` on every shard, and yield (shard, report) pairs in order of completion.

        When a worker dies, Dask fails all of its tasks. Their videos are therefore retried at the end, one at a time,
        and only a video that kills a worker in isolation is reported as failed.
        """
        from distributed import KilledWorker, as_completed

        config = replace(self._assign_resources(config), task_count=len(shards))
        queued_shards = deque(shards)
        running_shards: dict[Any, Sequence[KeyedVideo]] = {}  # by future
        completed_futures = as_completed(loop=self.client.loop)
        items_to_retry: list[KeyedVideo] = []
        while queued_shards or running_shards or items_to_retry:
            is_isolated_retry = not (queued_shards or running_shards)
            if is_isolated_retry:
                queued_shards.append([items_to_retry.pop()])
            free_slot_count = 2 * self.thread_count - len(running_shards)
            for _ in range(min(len(queued_shards), free_slot_count)):
                shard = queued_shards.popleft()
                future = self.client.submit(partial(worker.run_shard, config, task, shard), pure=False)
                running_shards[future] = shard
                completed_futures.add(future)
            future = next(completed_futures)
            shard = running_shards.pop(future)
            try:
                report = future.result()
            except KilledWorker:
                if not is_isolated_retry:
                    items_to_retry += shard
                    continue
                reason = "Workers died each time they processed this video. Check their memory, and run again."
                report = ShardReport(failed={shard[0].key: reason})
            except CancelledError as error:
                raise VigatError(
                    "The connection to the Dask scheduler was lost. Restart the scheduler, then run the same command: "
                    "finished work is kept."
                ) from error
            yield shard, report

    def close(self) -> None:
        self._exit_stack.close()

    def _assign_resources(self, config: WorkerConfig) -> WorkerConfig:
        """Return `config` with a local worker's device and core count. An existing cluster's workers choose theirs."""
        if self._scheduler_address:
            return config
        device = self.devices[0] if len(self.devices) == 1 else None
        return replace(config, device=device, core_count=max(1, self._core_count // len(self.devices)))
