"""The rows of a recording and of its spans, built from detections."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import config
from vigat.inference.recording_rows import build_recording_row, build_span_rows, get_row_interval
from vigat.inference.rows import get_predicted_labels
from vigat.models.info import ModelInfo
from vigat.temporal.events import Detections, Event
from vigat.temporal.info import SegmentDetectorInfo
from vigat.temporal.selection import resolve_overlaps


@pytest.fixture(scope="module")
def info():
    detector_info = SegmentDetectorInfo(
        tracks=[[0], [1], [2]], streams={}, fold_count=1, width=1, level_count=1, centre_count=1, typical_seconds=1
    )
    recipe = config.load({}).method
    return ModelInfo(
        recipe=recipe, classes=list("abc"), multilabel=False, width=0, paths=(), temporal_detector=detector_info
    )


@given(seed=st.integers(0, 10_000))
def test_timeline_covers_interval_and_matches_events(info, seed):
    rng = np.random.default_rng(seed)
    events = [Event(label, *sorted(5 + rng.choice(16, 2, replace=False)), rng.random()) for label in "abc"[: seed % 4]]
    events.sort(key=lambda event: event.start)
    candidates = [Event(label, 5, 6, 0.99) for label in "abc"]
    row = build_recording_row(Detections((2, 24), events, candidates, [(3, 5), (21, 24)], {"global": 1}), info)
    timeline = row["timeline"]
    assert get_row_interval(row) == (2, 24)
    assert all(previous["end"] == segment["start"] for previous, segment in pairwise(timeline))
    assert [(segment["start"], segment["end"]) for segment in timeline if segment.get("unknown")] == [(3, 5), (21, 24)]
    for segment in timeline:
        active_labels = {event.label for event in events if event.start <= segment["start"] < event.end}
        assert set(segment["labels"]) == active_labels
        assert (segment["label"] is None) == (not active_labels)
    assert row["label"] == (next(iter(row["scores"])) if events else None)


def test_span_scores_are_probability_times_iou(info):
    candidates = [Event("a", 0, 10, 0.9), Event("b", 2, 4, 0.5), Event("c", 16, 20, 0.1)]
    row = build_recording_row(Detections((0, 20), candidates[:1], candidates, [], {"global": 40}), info)
    span_rows = build_span_rows(row, [(2, 4), (11, 13), (16, np.inf)], info)
    assert [span_row["label"] for span_row in span_rows] == ["b", None, "c"]
    assert [span_row["unknown"] for span_row in span_rows] == [False, True, False]
    assert span_rows[0]["scores"] == pytest.approx({"a": 0.18, "b": 0.5, "c": 0})
    assert span_rows[2]["scores"]["c"] == pytest.approx(0.1)
    assert [span_row["frames_seen"] for span_row in span_rows] == [4, 4, 8]


def make_video_level_info(info, **updates):
    detector_updates = {"tracks": [[0, 1, 2]], "instance_scorer": "linear", "negative_class": "c"}
    return info.model_copy(
        update={"temporal_detector": info.segment_detector.model_copy(update=detector_updates), **updates}
    )


@given(seed=st.integers(0, 10_000), multilabel=st.booleans())
def test_span_is_the_best_candidate_of_the_label_and_an_event(info, seed, multilabel):
    rng = np.random.default_rng(seed)
    probabilities = np.sort(rng.random(6))[::-1]
    candidates = [
        Event(label, *sorted(rng.choice(20, 2, replace=False)), probability)
        for label, probability in zip(rng.permutation(list("aaabbb")).tolist(), probabilities, strict=True)
    ]
    events = sorted(resolve_overlaps(candidates[: seed % 4], dict.fromkeys("ab", 0)), key=lambda event: event.start)
    scores = dict(zip(rng.permutation(list("abc")).tolist(), (0.6, 0.3, 0.1), strict=True))
    detections = Detections((0, 20), events, candidates, [], {"global": 1}, scores)
    row = build_recording_row(detections, make_video_level_info(info, multilabel=multilabel))
    label = next(iter(scores))
    assert get_predicted_labels(row) == [label]
    assert row["scores"] == scores
    if label == "c":
        assert (row["span"], row["events"], row["unknown"]) == (None, [], False)
        return
    best_candidate = next(candidate for candidate in candidates if candidate.label == label)
    assert row["span"] == [best_candidate.start, best_candidate.end] == list(row["window"].values())
    assert row["events"].count(best_candidate._asdict()) == 1
    assert all(previous["end"] <= event["start"] for previous, event in pairwise(row["events"]))


@pytest.mark.parametrize(("may_reject", "label"), [(False, "a"), (True, None)])
def test_unknown_video_has_a_label_unless_rejection_is_requested(info, may_reject, label):
    detections = Detections((0, 20), [], [], [(0, 15)], {"global": 1}, {"a": 0.5, "b": 0.3, "c": 0.2})
    row = build_recording_row(detections, make_video_level_info(info), may_reject)
    assert (row["label"], row["unknown"], row["span"]) == (label, may_reject, None)
