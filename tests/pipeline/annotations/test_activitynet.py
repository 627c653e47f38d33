"""ActivityNet's JSON format."""

import json

import pytest

from tests.support.datasets import (
    SPAN_HEADER,
    get_events,
    load_recordings,
    read_recordings_sheet,
    write_empty_videos,
    write_files,
)
from vigat.errors import VigatError


@pytest.fixture
def root(tmp_path):
    return write_empty_videos(tmp_path)


def read_segments(root, segments, **options):
    """Write `segments`, which are (label, start, end), as the annotations of the video `a`, and read them."""
    annotations = [{"label": label, "segment": times} for label, *times in segments]
    document = {"database": {"a": {"subset": "training", "annotations": annotations}}}
    write_files(write_empty_videos(root), labels_json=json.dumps(document))
    return load_recordings(root / "labels.json", **options)


def test_json_segments_equal_csv_rows(tmp_path):
    expected = read_recordings_sheet(tmp_path, f"{SPAN_HEADER},split / a,x,1,6,train / a,y,20,25,train")
    assert read_segments(tmp_path, [("x", 1, 6), ("y", 20, 25)]) == expected


@pytest.mark.parametrize("times", [(0, 0), (57, 55), (70, 80), (float("nan"), 5)])
def test_invalid_segment_is_error_unless_clipped_or_unused(tmp_path, times):
    segments = [("x", 1, 6), ("y", 20, 25), ("y", *times)]
    with pytest.raises(VigatError, match=r"labels\.json: the span .*clip_segments=true"):
        read_segments(tmp_path, segments)
    assert get_events(read_segments(tmp_path, segments, clip_segments=True)) == {"a": [("x", 1, 6), ("y", 20, 25)]}
    assert [video.labels for video in read_segments(tmp_path, segments, gaps_are_background=False).videos] == [
        ("x", "y")
    ]


@pytest.mark.parametrize(
    ("videos", "message"),
    [
        ('"a": {"subset": "train", "annotations": [{"label": " ", "segment": [1, 2]}]}', "of a has an empty `label`"),
        ('"a": {"subset": "train", "annotations": [{"label": "x", "segment": [1]}]}', "at the video 'a'"),
        ('"a": {"subset": "train"}, "a": {"subset": "val"}', "the key a occurs twice"),
    ],
)
def test_json_errors_name_the_video(root, videos, message):
    with pytest.raises(VigatError, match=message):
        load_recordings(write_files(root, labels_json=f'{{"database": {{{videos}}}}}') / "labels.json")
