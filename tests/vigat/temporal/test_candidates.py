"""Conversion of segments on a grid to events in seconds."""

from types import SimpleNamespace

import numpy as np

from vigat.temporal.candidates import convert_to_events, list_unknown_intervals
from vigat.temporal.events import Event
from vigat.temporal.grid import Grid
from vigat.temporal.segments import Segments


def test_events_meet_unknown_interval_and_end_of_file_exactly():
    """In floating point, 3 and 7 steps of 0.1 s are not 0.3 and 0.7 s."""
    grid = Grid(1.0004, 0.1)
    scan = SimpleNamespace(first_point=1, is_unknown=np.isin(np.arange(1, grid.point_count), range(3, 7)))
    segments = Segments(np.array([[0.0, 2], [2, 6], [6, 9]]), np.array([0.5, 0.9, 0.7]), np.array([0, 0, 1]))
    assert list_unknown_intervals(scan, grid) == [(0.3, 0.7)]
    assert convert_to_events(segments, scan, grid, "ab") == [Event("b", 0.7, 1.0004, 0.7), Event("a", 0.1, 0.3, 0.5)]
