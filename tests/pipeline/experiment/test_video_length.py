"""Which datasets are untrimmed, and which part of its file's grid an untrimmed video covers."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import config
from pipeline.datasets import Dataset, Recording, Video
from pipeline.experiment import video_length
from pipeline.experiment.grid_step import choose_untrimmed_step
from pipeline.experiment.untrimmed import GridVideo, find_video_interval
from pipeline.experiment.workdir import WorkdirState
from pipeline.migrations import FIRST_RELEASE_FILE
from stages.layout import KeyedVideo
from vigat.settings import PAGE_SIZE
from vigat.temporal.grid import Grid
from vigat.video import Clip

DATASET = Dataset([], ["a", "b"], False, [])


def resolve_length(overrides, median_seconds, dataset=DATASET, defaults_file=None):
    """Return whether a dataset that was measured earlier is untrimmed, and its settings."""
    state = WorkdirState(dataset="videos", median_seconds=median_seconds, long_videos=False)
    state = video_length.resolve_video_length(state, dataset, config.load(overrides, defaults_file=defaults_file))
    settings = config.load(overrides, state.long_videos, defaults_file=defaults_file)
    return video_length.is_untrimmed(state, dataset, settings), settings


@pytest.mark.parametrize(
    ("overrides", "median_seconds", "expected", "frame_count"),
    [
        ({}, 10, False, 8),
        ({}, 16, True, 8),
        ({"recipe": "glance"}, 16, True, 8),
        ({"length": "short"}, 100, False, 8),
        ({"length": "long"}, 10, True, 8),
        ({"dataset": {"long_seconds": 30}}, 20, False, 8),
        ({"recipe": "paper"}, 50, False, 30),
        ({"recipe": "paper"}, 70, False, 120),
    ],
)
def test_length_follows_median_duration_and_recipe(overrides, median_seconds, expected, frame_count):
    is_untrimmed, settings = resolve_length(overrides, median_seconds)
    assert (is_untrimmed, settings.frames.count) == (expected, frame_count)


@pytest.mark.parametrize("recipe", ["fast", "accurate"])
def test_long_videos_stay_clips_under_earlier_defaults(recipe):
    is_untrimmed, settings = resolve_length({"recipe": recipe}, 100, defaults_file=FIRST_RELEASE_FILE)
    assert (is_untrimmed, settings.frames.count) == (False, 64)
    assert not resolve_length({"recipe": recipe}, 50, defaults_file=FIRST_RELEASE_FILE)[1].is_long


def test_recordings_with_long_events_keep_their_schedule():
    is_untrimmed, settings = resolve_length({}, 100, replace(DATASET, recordings=[Recording("a", None, "a", (), ())]))
    assert not is_untrimmed
    assert settings.events == config.load({}).events != config.load({}, long_videos=True).events


@pytest.mark.parametrize(("median_seconds", "step"), [(None, 1), (300, 1), (301, 2)])
def test_untrimmed_step(median_seconds, step):
    assert choose_untrimmed_step(median_seconds) == step


@given(start=st.floats(0, 299), seconds=st.floats(0.01, 400), step=st.sampled_from([0.64, 1, 2]))
def test_page_rows_select_the_points_of_a_span(start, seconds, step):
    interval = find_video_interval(Video("a", "a.mp4", "train", (), "a", start, start + seconds), 300)
    video = GridVideo(KeyedVideo("a", "a", "0" * 32, Clip("a.mp4"), None), Grid(300, step), interval)
    pages = video.list_pages()
    points = [round(page.clip.start / step) + row for page in pages for row in range(page.point_count)]
    assert points[video.page_rows] == list(video.points)
    assert len(points) < len(video.points) + 2 * PAGE_SIZE


@pytest.mark.parametrize(("file_seconds", "expected"), [(31, (0, 31)), (200, (100, 130))])
def test_kinetics_span_applies_only_to_an_uncut_file(file_seconds, expected):
    video = Video("a", "a.mp4", "train", (), "a", 100, 130, maybe_cut=True)
    assert find_video_interval(video, file_seconds) == expected
