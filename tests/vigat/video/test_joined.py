"""Consecutive files that are read as one video."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.video_files import FRAME_RATE, make_numbered_image, read_frame_numbers, write_video
from vigat.errors import VideoError
from vigat.features.pages import GridPages
from vigat.temporal.grid import Grid
from vigat.video import Clip, measure_duration, sample_frames
from vigat.video.joined import JOINED_SUFFIX, JoinedFile, encode_joined_files, split_clip
from vigat.video.source import VideoSource


@pytest.fixture(scope="module")
def joined_path(tmp_path_factory):
    """Three files of 1 s, whose frames are numbered from 0 to 74."""
    directory = tmp_path_factory.mktemp("joined")
    files = []
    for index in range(3):
        images = [make_numbered_image(index * FRAME_RATE + number) for number in range(FRAME_RATE)]
        files.append(JoinedFile(str(index), str(write_video(directory / f"{index}.mp4", images=images)), 1, index))
    path = directory / f"all{JOINED_SUFFIX}"
    path.write_bytes(encode_joined_files(files))
    return str(path)


@pytest.mark.parametrize(
    ("clip_fields", "expected_numbers"),
    [({}, [62, 12, 37]), ({"start": 0.5, "end": 2}, [43, 18, 31]), ({"start": 1, "step": 0.5}, [56, 31, 43])],
)
def test_frames_are_those_of_one_long_file(joined_path, clip_fields, expected_numbers):
    frames = sample_frames(Clip(joined_path, **clip_fields), 3, positions=[2, 0, 1])
    assert read_frame_numbers(frames.images) == expected_numbers
    assert frames.times == pytest.approx(np.array(expected_numbers) / FRAME_RATE)
    assert frames.duration == measure_duration(Clip(joined_path, **clip_fields))


def test_split_clip_gives_the_span_in_each_file(joined_path):
    spans = [(clip.path[-5:], clip.start, clip.end) for clip in split_clip(Clip(joined_path, 0.5, 2))]
    assert spans == [("0.mp4", 0.5, 1), ("1.mp4", 0, 1)]


def test_damaged_list_raises_video_error(tmp_path):
    path = tmp_path / f"damaged{JOINED_SUFFIX}"
    path.write_text("[[")
    with pytest.raises(VideoError, match="missing or damaged"):
        measure_duration(path)


@given(st.lists(st.floats(1, 50), min_size=2, max_size=6), st.sampled_from([0.5, 0.64, 1]))
def test_every_point_maps_to_a_point_of_a_file_within_one_step(durations, step):
    class JoinedSource(VideoSource):
        def list_files(self):
            return [VideoSource(Clip(str(index)), duration=duration) for index, duration in enumerate(durations)]

    grid = Grid(sum(durations), step)
    points = np.arange(grid.point_count)
    pages = GridPages(JoinedSource(Clip("joined")), grid)
    times = [
        sum(durations[: page_id[0]]) + pages.make_source(page_id).clip.start + (position + 0.5) * step
        for page_id, positions in sorted(pages.group_points(points).items())
        for position in positions
    ]
    assert times == pytest.approx(grid.get_center_times(points), abs=step + 1e-5)
