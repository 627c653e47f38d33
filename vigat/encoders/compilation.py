"""torch.compile with a fallback to eager execution that holds in every thread and task.

torch's `suppress_errors` is a context variable, which a Dask task does not inherit, and it logs a traceback.
"""

import logging
import textwrap
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import Any

import torch

from vigat.encoders.device_errors import OUT_OF_MEMORY, classify_device_error

_FAILURE_LOCK = Lock()  # not an attribute, so that a Runtime can be pickled

log = logging.getLogger(__name__)


class Compiler:
    """Compiles functions until the first failure, after which all of them run eagerly."""

    def __init__(self) -> None:
        self.has_failed = False

    def compile_with_fallback[**Parameters, Result](
        self, function: Callable[Parameters, Result]
    ) -> Callable[Parameters, Result]:
        """Return a wrapper that compiles `function` on its first call. Out-of-memory errors reach the caller."""
        get_compiled = cache(lambda: torch.compile(function))

        def run_function(*args: Any, **kwargs: Any) -> Result:
            if self.has_failed:
                return function(*args, **kwargs)
            try:
                return get_compiled()(*args, **kwargs)
            except Exception as error:  # Dynamo, Inductor, Triton and the C compiler share no base class
                if classify_device_error(error) is OUT_OF_MEMORY:
                    raise
                reason = str(error).strip().partition("\n\n")[0] or type(error).__name__
            # If this raises too, the compiler did not cause the error.
            result = function(*args, **kwargs)
            self._record_failure(reason)
            return result

        return run_function

    def _record_failure(self, reason: str) -> None:
        with _FAILURE_LOCK:
            if not self.has_failed:
                self.has_failed = True
                log.warning(f"torch.compile failed ({textwrap.shorten(reason, 120)}), so the backbone runs uncompiled.")
