"""The threads of training: each tensor operation runs on one, and independent tasks run side by side.

An operation that OpenMP splits ends with a barrier, at which the threads spin. If another process has preempted one of
them, an operation of 0.1 ms waits for a scheduler time slice of several ms. Training consists of such operations.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from threading import Event, Lock
from typing import Any

import torch
from threadpoolctl import threadpool_limits

# A signal that another thread receives does not wake the main thread, which alone can run its handler.
SIGNAL_POLL_SECONDS = 0.1

_thread_count_lock = Lock()
_cancellations: ContextVar[tuple[Event, ...]] = ContextVar("cancellations", default=())  # one for each enclosing pool


def _call_in_new_thread[Value](function: Callable[[], Value]) -> Value:
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


def _get_default_thread_count() -> int:
    """Return the thread count that torch gives to a new thread, which is the one that the program last set."""
    with _thread_count_lock:
        return _call_in_new_thread(torch.get_num_threads)


def _set_local_thread_count(thread_count: int) -> int:
    """Set torch's thread count for the calling thread alone, and return its previous value."""
    with _thread_count_lock:
        previous_count = torch.get_num_threads()
        if thread_count != previous_count:
            default_count = _call_in_new_thread(torch.get_num_threads)
            torch.set_num_threads(thread_count)  # this also sets the default, which the next line restores
            _call_in_new_thread(partial(torch.set_num_threads, default_count))
    return previous_count


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Run the calling thread's torch operations, and NumPy's matrix products, on one thread until the block ends."""
    previous_count = _set_local_thread_count(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        _set_local_thread_count(previous_count)


def raise_if_cancelled() -> None:
    """Raise CancelledError in a task of `run_concurrently` whose caller was interrupted, or whose sibling failed."""
    if any(cancellation.is_set() for cancellation in _cancellations.get()):
        raise CancelledError


def run_concurrently[Value](tasks: Iterable[Callable[[], Value]]) -> list[Value]:
    """Return the results of `tasks`. They run on as many threads as torch may use, each with a thread count of 1.

    For reproducible results, a task must not draw from a global random generator. A long task should call
    `raise_if_cancelled` regularly.
    """
    cancellation = Event()

    def run_task(task: Callable[[], Value]) -> Value:
        with _cancellations.set((*_cancellations.get(), cancellation)):
            raise_if_cancelled()
            return task()

    with ThreadPoolExecutor(_get_default_thread_count(), initializer=partial(_set_local_thread_count, 1)) as executor:
        try:
            futures = [executor.submit(copy_context().run, run_task, task) for task in tasks]
            pending_futures = set(futures)
            while pending_futures:
                finished_futures, pending_futures = wait(pending_futures, SIGNAL_POLL_SECONDS, FIRST_EXCEPTION)
                for future in finished_futures:
                    future.result()  # raises the failure itself, and not a sibling's cancellation
            return [future.result() for future in futures]
        finally:
            cancellation.set()


def map_concurrently[Item, Value](function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Return `function` of each of `items`, as `run_concurrently` computes it."""
    return run_concurrently(partial(function, item) for item in items)


def run_pair_concurrently[First, Second](
    first: Callable[[], First], second: Callable[[], Second]
) -> tuple[First, Second]:
    """Return the results of two tasks of different types, as `run_concurrently` computes them."""
    results: list[Any] = run_concurrently([first, second])
    return results[0], results[1]
