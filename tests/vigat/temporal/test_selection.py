"""From ranked candidates to events, compared with implementations on sets of whole seconds."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vigat.temporal.events import MIN_FREE_FRACTION, Event, trim_to_free_time
from vigat.temporal.selection import close_gaps, group_classes, resolve_overlaps, select_events
from vigat.temporal.sequences import find_runs

DURATION = 40
GROUPS = {"a": 0, "b": 0, "c": 1}

random_events = st.builds(
    lambda label, start, duration: Event(label, start, start + duration),
    st.sampled_from("abc"),
    st.integers(0, DURATION - 10),
    st.integers(1, 10),
)


def make_mask(intervals):
    return np.array([any(start <= time < end for start, end in intervals) for time in range(DURATION)])


def trim_by_mask(event, is_occupied):
    runs = find_runs(make_mask([event[1:3]]) & ~is_occupied).tolist()
    start, end = max(runs, key=lambda run: run[1] - run[0], default=(0, 0))
    return event._replace(start=start, end=end) if end - start >= MIN_FREE_FRACTION * event.duration else None


@given(random_events, st.sets(st.integers(0, DURATION - 1), max_size=12))
def test_trimming_keeps_longest_free_part(event, occupied_times):
    occupied = [(time, time + 1) for time in sorted(occupied_times)]
    assert trim_to_free_time(event, occupied) == trim_by_mask(event, make_mask(occupied))


@given(st.lists(random_events, max_size=12))
def test_each_candidate_gets_time_that_better_ones_of_its_group_left(candidates):
    expected = []
    for candidate in candidates:
        occupied = [event[1:3] for event in expected if GROUPS[event.label] == GROUPS[candidate.label]]
        expected += filter(None, [trim_by_mask(candidate, make_mask(occupied))])
    assert resolve_overlaps(candidates, GROUPS) == expected


@given(st.lists(random_events, max_size=12), st.integers(0, 10), st.integers(0, DURATION))
def test_short_gaps_close_in_their_middle_unless_unknown(candidates, max_gap, unknown_time):
    events = sorted(resolve_overlaps(candidates, GROUPS), key=lambda event: event.start)
    closed_events = close_gaps(events, GROUPS, max_gap, [(unknown_time, unknown_time + 1)])
    assert closed_events == sorted(closed_events, key=lambda event: event.start)
    for group in (0, 1):
        original = [event for event in events if GROUPS[event.label] == group]
        closed = [event for event in closed_events if GROUPS[event.label] == group]
        assert [event.label for event in closed] == [event.label for event in original]
        for (before, after), (closed_before, closed_after) in zip(pairwise(original), pairwise(closed), strict=True):
            expected_gap = (before.end, after.start)
            if after.start - before.end <= max_gap and not before.end <= unknown_time < after.start:
                expected_gap = (sum(expected_gap) / 2,) * 2
            assert (closed_before.end, closed_after.start) == expected_gap


def test_class_is_not_extended_over_another_class_that_it_may_overlap():
    info = SimpleNamespace(tracks=[[0, 1]], is_gapless=True, typical_seconds=5)
    candidates = [Event("a", 0, 5), Event("b", 6, 12), Event("a", 7, 8), Event("a", 13, 18)]
    groups = group_classes(info, "ab", by_track=False)
    events = select_events(candidates, {"a": 0.5, "b": 0.5}, groups, info, 0.5, [])
    assert events == [Event("a", 0, 5.5), Event("b", 5.5, 12.5), Event("a", 7, 8), Event("a", 12.5, 18)]
