"""Which of a video's P sampled positions a schedule step uses."""

from functools import cache


@cache
def _order_coarse_to_fine(count: int) -> tuple[int, ...]:
    """Return all `count` positions, ordered so that every prefix is spread evenly over the video."""
    bits = (count - 1).bit_length() + 1
    # Reversing a counter's bits halves the gaps in turn. Starting a third of the way in keeps the first
    # frames clear of the titles and fades at either end.
    fractions = (int(f"{number:0{bits}b}"[::-1], 2) / 2**bits + 1 / 3 for number in range(2**bits))
    return tuple(dict.fromkeys(int(fraction % 1 * count) for fraction in fractions))


def select_spaced_positions(count: int, seen: int) -> list[int]:
    """Return `seen` evenly spread positions out of `count`, in time order. Each set contains all smaller ones."""
    return sorted(_order_coarse_to_fine(count)[:seen])
