"""Reporting of training curves while they are computed, to a listener that the caller installs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import isnan
from typing import SupportsFloat

type ScalarListener = Callable[[str, float, int], None]
"""It receives a tag such as "loss/head", the value, and the epoch or update number."""

_listener: ContextVar[ScalarListener | None] = ContextVar("scalar listener", default=None)


@contextmanager
def listen_to_scalars(listener: ScalarListener) -> Iterator[None]:
    with _listener.set(listener):
        yield


def report_scalar(tag: str, value: SupportsFloat, step: int) -> None:
    """Pass `value` to the listener, unless it is NaN. Without a listener, a tensor is not copied from its device."""
    if (listener := _listener.get()) and not isnan(number := float(value)):
        listener(tag, number, step)
