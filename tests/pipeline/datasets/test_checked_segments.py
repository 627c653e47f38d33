"""Partly annotated recordings, whose list marks the segments that were checked for events."""

from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.datasets import Recording, SplitInterval, Video
from pipeline.datasets.checked_segments import restrict_to_segments
from pipeline.experiment.workdir import Workdir
from tests.support.datasets import SPAN_HEADER, get_events, has_message, read_recordings_sheet
from vigat.errors import VigatError
from vigat.temporal.events import Event

intervals = st.tuples(st.integers(0, 20), st.integers(1, 8)).map(lambda pair: (pair[0], sum(pair)))


def read_rows(directory, rows, header=SPAN_HEADER, **options):
    return read_recordings_sheet(directory, f"{header} / {rows}", **{"checked_labels": ["checked"]} | options)


def get_intervals(dataset):
    return {recording.id: list(recording.split_intervals) for recording in dataset.recordings}


@pytest.mark.parametrize("label", ["checked", "Checked", "[CHECKED]", "_checked_", "checked segment", "checked_range"])
def test_intervals_are_checked_segments_and_events(tmp_path, label):
    rows = f"a.mp4,{label},0,10 / a.mp4,x,2,4 / a.mp4,y,9,12 / a.mp4,y,20,25 / a.mp4,{label},40, / b.mp4,x,1,2"
    dataset = read_rows(tmp_path, f"{rows} / c.mp4,{label},5,15")
    assert get_intervals(dataset) == {
        "a.mp4": [("train", 0, 12), ("train", 20, 25), ("train", 40, inf)],
        "b.mp4": [("train", 0, inf)],
        "c.mp4": [("train", 5, 15)],
    }
    assert [event[:3] for event in dataset.recordings[0].get_events("train")] == get_events(dataset)["a.mp4"]
    assert (dataset.classes, dataset.multilabel, len(dataset.videos)) == (["x", "y"], False, 4)
    assert has_message(dataset, f"`{label}` mark the segments", "dataset.checked_labels=null")
    assert has_message(dataset, "partly annotated (2): a.mp4, c.mp4")


def test_checked_row_without_times_equals_fully_annotated_file(tmp_path):
    expected = read_rows(tmp_path, "a.mp4,x,2,4 / b.mp4,,,")
    dataset = read_rows(tmp_path, "a.mp4,checked,, / a.mp4,x,2,4 / b.mp4,checked,,")
    assert (dataset.videos, dataset.recordings) == (expected.videos, expected.recordings)


def test_negative_clips_lie_within_checked_segments(tmp_path):
    rows = "a.mp4,checked,10,30 / a.mp4,x,15,20 / a.mp4,x,40,45 / a.mp4,none,50,55 / b.mp4,,, / b.mp4,checked,5,9"
    negatives = [video for video in read_rows(tmp_path, rows).videos if not video.labels]
    assert [(video.listed_name, *video.interval) for video in negatives] == [
        ("a.mp4", 10, 15),
        ("a.mp4", 20, 30),
        ("a.mp4", 50, 55),
        ("b.mp4", 5, 9),
    ]


def test_checked_is_class_in_clip_list_or_if_not_reserved(tmp_path):
    rows = "a.mp4,checked,0,10 / a.mp4,x,2,4"
    assert read_rows(tmp_path, rows, checked_labels=()).classes == ["checked", "x"]
    assert read_rows(tmp_path, "a.mp4,checked,, / b.mp4,x,,").classes == ["checked", "x"]
    spans_only = read_rows(tmp_path, rows, gaps_are_background=False)
    assert spans_only.classes == ["x"]
    assert has_message(spans_only, "`checked`", "ignored")


def test_checked_segments_follow_listed_splits(tmp_path):
    header = f"{SPAN_HEADER},split"
    rows = (
        "a.mp4,checked,0,10,train / a.mp4,x,2,4,train / a.mp4,checked,30,40,val / b.mp4,checked,0,9, / b.mp4,y,1,2,val"
    )
    assert get_intervals(read_rows(tmp_path, f"{rows} / c.mp4,checked,3,8,test", header)) == {
        "a.mp4": [("train", 0, 10), ("val", 30, 40)],
        "b.mp4": [("val", 0, 9)],
        "c.mp4": [("test", 3, 8)],
    }
    with pytest.raises(VigatError, match=r"a\.mp4 from 0 s is in val, but its events are in train"):
        read_rows(tmp_path, "a.mp4,checked,0,10,val / a.mp4,x,2,4,train", header)


def test_checked_segment_keeps_own_split_when_far_from_its_events(tmp_path):
    rows = "a.mp4,checked,0,30,train / a.mp4,x,2,4,train / a.mp4,checked,30,60,val / a.mp4,x,32,34,val"
    dataset = read_rows(tmp_path, rows, f"{SPAN_HEADER},split")
    assert get_intervals(dataset) == {"a.mp4": [("train", 0, 30), ("val", 30, 60)]}


def test_drawn_validation_keeps_partly_annotated_recordings_whole(tmp_path):
    rows = [f"{name}.mp4,checked,0,20 / {name}.mp4,checked,30,50" for name in "abcdef"]
    rows += [f"{name}.mp4,x,2,4" for name in "abc"]
    dataset = read_rows(tmp_path, " / ".join(rows), val_fraction=0.34)
    validation = [recording for recording in dataset.recordings if recording.is_in_split("val")]
    assert [len(recording.events) for recording in validation] == [1, 0]
    assert all(recording.get_intervals("val") == [(0, 20), (30, 50)] for recording in validation)
    assert has_message(dataset, "1 of 3 spans are held out")
    workdir = Workdir(tmp_path)
    workdir.save_dataset(dataset)
    assert workdir.load_dataset().recordings == dataset.recordings


def test_checked_segment_past_end_of_file_is_rejected_or_clipped(tmp_path):
    rows = "a.mp4,x,2,4 / a.mp4,checked,0,10 / a.mp4,checked,70,80"
    with pytest.raises(VigatError, match=r"4.*from 70 to 80 s lies past the end"):
        read_rows(tmp_path, rows)
    dataset = read_rows(tmp_path, rows, clip_segments=True)
    assert get_intervals(dataset) == {"a.mp4": [("train", 0, 10)]}
    assert max(video.end for video in dataset.videos) == 10


@given(st.lists(intervals, min_size=1, max_size=4), st.lists(intervals, max_size=4), st.integers(1, 25))
def test_restricted_intervals_match_brute_force(checked_intervals, event_intervals, boundary):
    events = tuple(Event("x", *interval) for interval in event_intervals)
    partition = SplitInterval("train", 0, boundary), SplitInterval("val", boundary, inf)
    segments = [Video("a", None, "train", (), "a", *interval) for interval in checked_intervals]
    recording = restrict_to_segments(Recording("a", None, "a", events, partition), segments)
    seconds = {second for interval in checked_intervals + event_intervals for second in range(*interval)}
    expected = [(second, "train" if second < boundary else "val") for second in sorted(seconds)]
    assert [
        (second, split) for split, *interval in recording.split_intervals for second in range(*interval)
    ] == expected
