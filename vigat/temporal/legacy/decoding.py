"""From the legacy detector's scores at each grid point to events."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch import Tensor

from vigat.temporal.events import Event
from vigat.temporal.grid import Grid
from vigat.temporal.viterbi import decode_viterbi

MIN_EVENT_PROBABILITY = 0.4  # at 0.5, an event whose probability is split between two classes would be lost


class PointScores(NamedTuple):
    """A detector's output for the T points of a grid.

    A track is a set of classes that never occur together. Its states are background, then each of its classes.
    """

    log_probabilities: Tensor  # T×states, with the tracks side by side
    switch_costs: Tensor  # T: the penalty for changing state at each point
    points: dict[str, np.ndarray]  # for each stream, the points at which it was computed


def _interpolate_boundary(grid: Grid, track: np.ndarray, path: np.ndarray, point: int) -> float:
    """Return the time between `point` and the one before at which their two states are equally probable."""
    if not 0 < point < grid.point_count:
        return grid.get_start_time(point)
    before, after = track[point - 1 : point + 1, path[point]] - track[point - 1 : point + 1, path[point - 1]]
    fraction = before / (before - after) if before < 0 < after else 0.5
    return round(float(point - 0.5 + fraction) * grid.step, 2)


def decode_events(
    scores: PointScores, grid: Grid, tracks: Sequence[Sequence[int]], classes: Sequence[str]
) -> list[Event]:
    """Return the events in time order. An event's probability is the mean over its points."""
    events = []
    scores_by_track = scores.log_probabilities.cpu().split([1 + len(class_indices) for class_indices in tracks], 1)
    for class_indices, track in zip(tracks, map(Tensor.numpy, scores_by_track), strict=True):
        [path] = decode_viterbi(track, np.zeros((1, 1, track.shape[1])), scores.switch_costs.cpu().numpy()[:, None])
        run_starts = np.flatnonzero(np.diff(path, prepend=-1)).tolist()
        for first, stop in pairwise([*run_starts, grid.point_count]):
            state = path[first]
            if state and (probability := float(np.exp(track[first:stop, state]).mean())) >= MIN_EVENT_PROBABILITY:
                start, end = (_interpolate_boundary(grid, track, path, point) for point in (first, stop))
                events.append(Event(classes[class_indices[state - 1]], start, end, probability))
    return sorted(events, key=lambda event: (event.start, event))
