"""Dropout with a random generator for each thread, so that networks that are trained concurrently are reproducible."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

_generator: ContextVar[torch.Generator | None] = ContextVar("dropout generator", default=None)


@contextmanager
def seed_dropout(seed: int) -> Iterator[None]:
    """Draw this thread's dropout masks from a generator with `seed`, in place of the global one."""
    with _generator.set(torch.Generator().manual_seed(seed)):
        yield


def sample_dropout_mask(values: Tensor, probability: float) -> Tensor:
    """Return a tensor like `values` with a mean of 1, whose elements are 0 with `probability`."""
    is_kept = torch.rand(values.shape, generator=_generator.get()) >= probability
    return is_kept.to(values) / (1 - probability)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return input * sample_dropout_mask(input, self.p) if self.training else input
