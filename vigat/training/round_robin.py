"""Sampling within a size limit, such that every class is represented."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, zip_longest
from random import Random

import numpy as np


def sample_round_robin[Item: Hashable](
    groups: Iterable[Sequence[Item]], get_size: Callable[[Item], int], total_size: float, min_count: int, seed: int
) -> list[Item]:
    """Return distinct items, drawn from each of `groups` in turn, until they reach `total_size` and `min_count`."""
    rng = Random(seed)
    rounds = zip_longest(*(rng.sample(group, len(group)) for group in groups))
    items = list(dict.fromkeys(item for item in chain.from_iterable(rounds) if item is not None))
    count = int(np.cumsum(list(map(get_size, items))).searchsorted(total_size)) + 1
    return items[: max(count, min_count)]
