"""Measuring a function's peak memory."""

import tracemalloc
from concurrent.futures import ProcessPoolExecutor

from tests.support.commands import FORKSERVER


def _trace_call(function, warm_up_arguments, arguments):
    function(*warm_up_arguments)
    tracemalloc.start()
    result = function(*arguments)
    return result, tracemalloc.get_traced_memory()[1]


def measure_peak_bytes(function, *arguments, warm_up_arguments):
    """Return the result of `function(*arguments)` and its peak allocation, after one call that loads lazy imports.

    It runs in a process of its own, because tracemalloc also counts the threads that other tests have left running.
    """
    with ProcessPoolExecutor(1, mp_context=FORKSERVER) as executor:
        return executor.submit(_trace_call, function, warm_up_arguments, arguments).result()
