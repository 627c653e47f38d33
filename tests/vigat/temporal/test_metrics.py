"""Interval overlap, temporal detection metrics, and how their cost scales with the number of events."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.datasets import read_dataset
from vigat.temporal.events import Event, find_overlaps
from vigat.temporal.metrics import TimelinePair, mark_events, score_timelines, split_recording

interval_lists = st.lists(st.tuples(st.integers(0, 20), st.integers(1, 8)).map(lambda pair: (pair[0], sum(pair))))
event_lists = st.lists(
    st.builds(
        lambda label, start, length, probability: Event(label, start, start + length, probability),
        st.sampled_from("ab"),
        st.integers(0, 20),
        st.integers(1, 8),
        st.sampled_from([0.2, 0.5, 0.9]),
    )
)


def count_profile_events(function):
    """Return the number of Python and C function calls and returns while `function` runs."""
    profile_events = []
    sys.setprofile(lambda *_: profile_events.append(None))
    try:
        function()
    finally:
        sys.setprofile(None)
    return len(profile_events)


@given(interval_lists, interval_lists)
def test_find_overlaps_matches_brute_force(queries, targets):
    expected = [
        [index for index, target in enumerate(targets) if max(query[0], target[0]) < min(query[1], target[1])]
        for query in queries
    ]
    assert find_overlaps(queries, targets) == expected


@given(event_lists, event_lists)
def test_marks_match_dense_greedy_matching_and_metrics(true_events, predictions):
    true_marks = [False] * len(true_events)
    predicted_marks = [False] * len(predictions)
    for index, (label, start, end, _) in sorted(enumerate(predictions), key=lambda pair: -pair[1].probability):
        ious = [
            (min(end, event.end) - max(start, event.start)) / np.ptp([start, end, event.start, event.end])
            if event.label == label and not is_matched
            else 0
            for event, is_matched in zip(true_events, true_marks, strict=True)
        ]
        if max(ious, default=0) >= 0.25:
            true_marks[np.argmax(ious)] = predicted_marks[index] = True
    assert mark_events(true_events, predictions) == (true_marks, predicted_marks)
    metrics = score_timelines([TimelinePair(true_events, predictions, 30)], "ab")
    assert metrics["misses"] == true_marks.count(False)
    assert metrics["false_alarms"] == predicted_marks.count(False)


def test_candidates_determine_only_map():
    true_events = [Event("a", 0, 10), Event("a", 20, 30)]
    candidates = [Event("a", 0, 10, 0.9), Event("a", 12, 18, 0.2), Event("a", 20, 30, 0.1), Event("a", 50, 60, 0.5)]
    metrics = score_timelines(split_recording(true_events, candidates[:1], [(0, 40)], candidates), "a")
    assert metrics["map"] == metrics["map_by_iou"]["0.5"] == pytest.approx(50 + 50 * 2 / 3)
    assert metrics["by_class"][0]["map"] == metrics["map"]
    assert (metrics["found"], metrics["misses"], metrics["false_alarms"]) == (1, 1, 0)


def test_timeline_metrics_match_worked_example():
    true_events = [Event("a", 0, 10), Event("a", 20, 30), Event("b", 40, 50)]
    predictions = [Event("a", 1, 10, 0.9), Event("a", 0, 9, 0.8), Event("a", 26, 30, 0.7), Event("b", 60, 69, 0.9)]
    metrics = score_timelines([TimelinePair(true_events, predictions, 1800)], ["a", "b", "c"])
    assert (metrics["f1_25"], metrics["f1_50"]) == pytest.approx((400 / 7, 200 / 7))
    assert (metrics["misses"], metrics["false_alarms_per_hour"], metrics["boundary_error"]) == (1, 4, 0.5)
    assert metrics["map_by_iou"]["0.3"] == pytest.approx((50 + 50 * 2 / 3) / 2)
    assert metrics["map_by_iou"]["0.5"] == 25
    assert metrics["gaps_called_events"] == pytest.approx(100 * 9 / 1770)
    assert [row["f1_25"] for row in metrics["by_class"]] == [80, 0, None]


@pytest.mark.slow
@pytest.mark.parametrize("labels", ["a", "ab"])
def test_reading_and_scoring_cost_is_linear_in_event_count(tmp_path, labels):
    def read_and_score(event_count):
        rows = [f"day.mp4,{labels[index % len(labels)]},{4 * index},{4 * index + 2}" for index in range(event_count)]
        csv_path = tmp_path / "events.csv"
        csv_path.write_text("\n".join(["path,label,start,end", *rows]))
        dataset = read_dataset(str(csv_path), val_fraction=0.2, gaps_are_background=True, require_files=False)
        [recording] = dataset.recordings
        assert len(recording.get_events("train")) == 0.8 * event_count
        timeline = TimelinePair(recording.events, recording.events, 4 * event_count)
        assert score_timelines([timeline], labels)["f1_50"] == 100

    read_and_score(10)  # excludes imports and cache initialisation from the counts
    assert count_profile_events(lambda: read_and_score(1000)) < 12 * count_profile_events(lambda: read_and_score(100))
