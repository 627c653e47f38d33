"""Rows with no label: negative examples, unlabelled data, or errors."""

import pytest

from pipeline.output.predictions import encode_csv_header, encode_csv_rows
from tests.support.datasets import (
    SPAN_HEADER,
    get_events,
    get_splits_and_labels,
    read_recordings_sheet,
    read_sheet,
)
from vigat.errors import VigatError


def test_unlabelled_row_is_negative_in_multilabel_list(tmp_path):
    expected = {"a.mp4": ("train", "x", "y"), "b.mp4": ("train",)}
    for rows in (
        "path,label / a.mp4,x;y / b.mp4,",
        "path,label / a.mp4,x / a.mp4,y / b.mp4,",
        "path,label,split / a.mp4,x;y,train / b.mp4,,train",
    ):
        assert get_splits_and_labels(read_sheet(tmp_path, rows)) == expected
    assert get_splits_and_labels(read_sheet(tmp_path, "path,label / a.mp4,x / b.mp4,"))["b.mp4"] == ("test",)


@pytest.mark.parametrize("label", ["NA", "<NA>", "NaN", "n/a", "-", "?", "Unlabeled"])
def test_timed_row_with_missing_value_label_is_error(tmp_path, label):
    with pytest.raises(VigatError, match=r"line 3: .*times but no `label` \(.* is a missing value\)"):
        read_recordings_sheet(tmp_path, f"{SPAN_HEADER} / a.mp4,x,2,4 / a.mp4,{label},5,6 / a.mp4,y,9,12")


def test_unlabelled_spans_are_valid_in_predictions_test_and_multilabel(tmp_path):
    timeline = [{"label": None, "start": 0, "end": 4}, {"label": "x", "start": 4, "end": 6}]
    row = {"id": "a.mp4", "label": "x", "scores": {"x": 1}, "frames": [], "timeline": timeline}
    assert get_events(read_recordings_sheet(tmp_path, (encode_csv_header() + encode_csv_rows([row], {})).decode())) == {
        "a.mp4": [("x", 4, 6)]
    }
    assert (
        read_recordings_sheet(tmp_path, f"{SPAN_HEADER},split / a.mp4,x,1,2,train / b.mp4,,1,2,test").videos[-1].split
        == "test"
    )
    assert read_recordings_sheet(tmp_path, "path,start,end / a.mp4,1,2").videos[0].split == "test"
    clips = read_recordings_sheet(tmp_path, f"{SPAN_HEADER} / a.mp4,x;y,1,2 / a.mp4,,3,4", gaps_are_background=False)
    assert [(video.split, video.labels) for video in clips.videos] == [("train", ("x", "y")), ("train", ())]
