"""Reading of span annotations as recordings with events."""

import json
from math import inf

from pipeline.datasets import SplitInterval, read_dataset
from vigat.temporal.events import Event


def read_annotation_rows(directory, *rows, val_fraction=0.2, gaps_are_background=True):
    """Write `rows` to events.csv with a placeholder for each video, and return the dataset."""
    for row in rows:
        (directory / row.split(",")[0]).write_text("video")
    csv_path = directory / "events.csv"
    csv_path.write_text("\n".join(["path,label,start,end,split", *rows]))
    return read_dataset(str(csv_path), val_fraction=val_fraction, gaps_are_background=gaps_are_background)


def test_span_rows_become_recordings_including_empty_one(tmp_path):
    rows = "a.mp4,Sit,1,2,train", "a.mp4,fall,5,,train", "b.mp4,,,,train", "c.mp4,sit,0,3,val", "d.mp4,,,,test"
    dataset = read_annotation_rows(tmp_path, *rows)
    assert [(recording.id, recording.events, recording.split_intervals) for recording in dataset.recordings] == [
        ("a.mp4", (Event("sit", 1, 2), Event("fall", 5, inf)), (SplitInterval("train", 0, inf),)),
        ("b.mp4", (), (SplitInterval("train", 0, inf),)),
        ("c.mp4", (Event("sit", 0, 3),), (SplitInterval("val", 0, inf),)),
    ]
    assert not dataset.multilabel
    assert "b.mp4" not in {video.id for video in dataset.videos}
    assert "dataset.gaps_are_nothing=false" in str(dataset.notes)
    assert "no events (1): b.mp4" in str(dataset.notes)
    assert not read_annotation_rows(tmp_path, *rows[:2], rows[3], gaps_are_background=False).recordings


def test_clip_list_with_few_spans_has_no_recordings(tmp_path):
    assert not read_annotation_rows(tmp_path, "a.mp4,x,1,2,train", "b.mp4,y,,,train", "c.mp4,x,,,val").recordings


def test_recording_in_two_splits_divides_at_gap_midpoints(tmp_path):
    dataset = read_annotation_rows(tmp_path, "a.mp4,x,1,2,train", "a.mp4,y,4,6,val", "a.mp4,y,10,12,train")
    [recording] = dataset.recordings
    expected = SplitInterval("train", 0, 3), SplitInterval("val", 3, 8), SplitInterval("train", 8, inf)
    assert recording.split_intervals == expected
    assert recording.get_events("val") == [Event("y", 4, 6)]


def test_single_class_dataset_uses_gaps_as_negatives(tmp_path):
    rows = "a.mp4,fall,3,5,train", "a.mp4,fall,5.5,7,train", "a.mp4,fall,9,11,train"
    dataset = read_annotation_rows(tmp_path, *rows, val_fraction=0)
    assert dataset.multilabel
    assert [(video.start, video.end) for video in dataset.videos if not video.labels] == [(0, 3), (7, 9)]


def test_activitynet_segments_become_events(tmp_path):
    (tmp_path / "v_one.mp4").write_text("video")
    annotations = [{"label": "Rowing", "segment": [1.5, 9]}, {"label": "Diving", "segment": [12, 20]}]
    database = {"one": {"subset": "training", "annotations": annotations}}
    (tmp_path / "activity_net.v1-3.min.json").write_text(json.dumps({"database": database}))
    dataset = read_dataset("activitynet", tmp_path, val_fraction=0, gaps_are_background=True)
    assert dataset.recordings[0].events == (Event("Rowing", 1.5, 9), Event("Diving", 12, 20))
    assert [(video.id, video.start, video.labels) for video in dataset.videos] == [("one", None, ("Rowing", "Diving"))]
