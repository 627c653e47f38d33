"""Training of several models at once, one on each Dask worker."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from pipeline.execution.cluster import Workers
from pipeline.execution.worker import WorkerConfig
from vigat.encoders.pretrained import Pretrained
from vigat.errors import VigatError
from vigat.training.scalars import listen_to_scalars, report_scalar

if TYPE_CHECKING:
    import torch

type TrainingJob[Value] = Callable[[torch.device], Value]
"""A picklable function that trains on the given device, and returns tensors on the CPU."""
type Scalar = tuple[str, float, int]  # the arguments of `report_scalar`

_worker_lock = threading.Lock()  # one job in each process, because training seeds torch's global generator


def _run_on_worker[Value](job: TrainingJob[Value], pretrained: Pretrained) -> tuple[Value, list[Scalar]]:
    from vigat.encoders.runtime import get_head_device

    scalars: list[Scalar] = []
    with _worker_lock, listen_to_scalars(lambda tag, value, step: scalars.append((tag, value, step))):
        return job(get_head_device(pretrained.runtime.device)), scalars


class TrainingPool:
    """Runs a function on a thread for each worker.

    A thread holds a common lock except while it waits in `run_job`, so the function need not be thread-safe.
    """

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._idle_addresses = list(workers.client.nthreads())
        self._lock = threading.Lock()

    def call_for_each[Item](self, function: Callable[[Item], None], items: Iterable[Item]) -> None:
        def call_with_lock(item: Item) -> None:
            with self._lock:
                function(item)

        with ThreadPoolExecutor(len(self._idle_addresses)) as executor:
            list(executor.map(call_with_lock, items))

    def run_job[Value](self, config: WorkerConfig, job: TrainingJob[Value]) -> Value:
        """Return the result of `job` from an idle worker. Call this only from the function of `call_for_each`."""
        from distributed import KilledWorker

        address = self._idle_addresses.pop()
        self._lock.release()
        try:
            value, scalars = self._workers.call_with_models(config, partial(_run_on_worker, job), address)
        except (KilledWorker, CancelledError) as error:
            raise VigatError(
                "A Dask worker or the scheduler stopped during training. Check their memory and logs, and run again."
            ) from error
        finally:
            self._lock.acquire()
            self._idle_addresses.append(address)
        for scalar in scalars:
            report_scalar(*scalar)
        return value
