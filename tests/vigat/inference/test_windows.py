"""Splitting a long video into windows, and building its timeline from them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import config
from vigat.errors import VideoError
from vigat.inference.rows import merge_window_rows
from vigat.inference.windows import split_into_windows
from vigat.models.info import ModelInfo
from vigat.video import Clip


@pytest.fixture(scope="module")
def info():
    return ModelInfo(
        recipe=config.load({"events": None}).method, classes=list("abc"), multilabel=False, width=1, paths=()
    )


@given(duration=st.floats(0.1, 5000), longest_seconds=st.sampled_from([12, 443]))
def test_windows_tile_long_videos_at_typical_training_duration(info, duration, longest_seconds):
    info = info.model_copy(update={"typical_seconds": 10, "longest_seconds": longest_seconds})
    windows = split_into_windows(Clip("a.mp4"), duration, info)
    assert bool(windows) == (duration > 30)
    if windows:
        starts = [window.start for window in windows]
        ends = [window.end for window in windows]
        assert [*starts, pytest.approx(duration)] == [0, *ends]
        assert 8 < windows[0].end < 12


def test_explicit_window_length_splits_span(info):
    assert split_into_windows(Clip("v", 10, 14), 4, info, 2) == [Clip("v", 10, 12), Clip("v", 12, 14)]


def test_excessive_window_count_raises_video_error(info):
    with pytest.raises(VideoError, match="100,000"):
        split_into_windows(Clip("v"), 20_000, info, 0.1)


def make_window_row(scores, frames, **prediction):
    costs = {"gmacs": 10, "frames_seen": 2, "frames_examined": 1}
    return {**prediction, "unknown": not any(prediction.values()), "scores": scores, "frames": frames, **costs}


def test_merged_row_joins_equal_labels_and_ignores_unknown_windows(info):
    rows = [
        make_window_row({"b": 0.99, "a": 0.01}, [0], label=None),
        make_window_row({"a": 0.6, "b": 0.4}, [1], label="a"),
        make_window_row({"a": 0.8, "b": 0.2}, [2], label="a"),
    ]
    merged = merge_window_rows([Clip("v", start, start + 1) for start in range(3)], rows, info)
    assert [tuple(segment.values()) for segment in merged["timeline"]] == [(0, 1, None, None, True), (1, 3, "a", 0.8)]
    assert (merged["label"], merged["frames"], merged["gmacs"], merged["frames_seen"]) == ("a", [2], 30, 6)


def test_multilabel_windows_merge_regardless_of_label_order(info):
    rows = [
        make_window_row({"a": 0.9, "b": 0.8}, [], labels=["a", "b"]),
        make_window_row({"b": 0.9, "a": 0.8}, [], labels=["b", "a"]),
    ]
    merged = merge_window_rows([Clip("v", 0, 1), Clip("v", 1, 2)], rows, info.model_copy(update={"multilabel": True}))
    assert len(merged["timeline"]) == 1
