"""The folds of recordings, and the table of their pooled metrics."""

from collections import Counter
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.comparison.recording_folds import assign_recording_folds
from pipeline.comparison.timeline_tables import RecordingResult, build_timeline_table
from pipeline.datasets import Recording, SplitInterval
from vigat.temporal.events import Event
from vigat.temporal.metrics import TimelinePair


def build_recording(group, labels):
    events = tuple(Event(label, index, index + 1) for index, label in enumerate(labels))
    return Recording(group, None, group, events, (SplitInterval("train", 0, inf),))


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from("uvwxyz"), st.text("ab", max_size=4)), min_size=1), st.integers(2, 4))
def test_groups_stay_whole_and_fill_every_fold(groups_and_labels, fold_count):
    recordings = [build_recording(*pair) for pair in groups_and_labels]
    folds = assign_recording_folds(recordings, fold_count, seed=0)
    groups = [recording.group for recording in recordings]
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert set(folds) == set(range(min(fold_count, len(set(groups)))))


def test_rare_class_and_empty_recordings_are_spread():
    label_lists = ["aaaaab"] * 4 + ["aaaaaaaa"] * 4 + [""] * 8
    recordings = [build_recording(str(index), labels) for index, labels in enumerate(label_lists)]
    folds = assign_recording_folds(recordings, 4, seed=0)
    assert sorted(folds[:4]) == [0, 1, 2, 3]
    assert set(Counter(folds[8:]).values()) == {2}


@pytest.mark.parametrize("group_count", [2, 8])
def test_table_pools_recordings_and_pairs_differences(group_count):
    events = [Event("a", 0, 10), Event("a", 20, 30)]
    complete = [RecordingResult([TimelinePair(events, events, 60)], 60, 8, 1)] * 8
    partial = [RecordingResult([TimelinePair(events, events[: index % 2], 60)], 60, 2, 0.25) for index in range(8)]
    groups = [str(index % group_count) for index in range(8)]
    row, reference_row = build_timeline_table({"gated": partial, "ungated": complete}, "ungated", groups, ["a"])
    assert (row["accuracy"], row["difference"], reference_row["difference"]) == (40, -60, 0)
    assert (row["gmacs_per_minute"], row["fraction_read"]) == (2, 0.25)
    if group_count == 2:
        assert not any([row["interval"], row["difference_interval"], *row["intervals"].values()])
    else:
        assert row["interval"][0] < 40 < row["interval"][1]
        assert row["difference_interval"] == pytest.approx([bound - 100 for bound in row["interval"]])
        assert all(row["intervals"].values())
