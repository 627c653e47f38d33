"""The choice of frames for a clip, and the validation of paths and arguments."""

import os
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.memory import measure_peak_bytes
from tests.support.video_files import (
    FIXED_GOP_OPTIONS,
    FRAME_RATE,
    get_sampling_error,
    read_frame_numbers,
    remux_video,
    write_video,
)
from vigat.errors import VideoError
from vigat.video import Clip, measure_duration, sample_frames
from vigat.video.index import read_timeline
from vigat.video.sampling import Sampler, SamplingOptions, run_in_process


@pytest.fixture(scope="module")
def short_video(tmp_path_factory):
    """4 seconds: 100 frames, with a keyframe every 12."""
    return str(write_video(tmp_path_factory.mktemp("video") / "short.mp4", 100, options=FIXED_GOP_OPTIONS))


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """50 seconds: 250 frames, with a keyframe every 12."""
    return write_video(tmp_path_factory.mktemp("video") / "long.mp4", 250, rate=5, options=FIXED_GOP_OPTIONS)


@pytest.mark.slow
@settings(max_examples=25)
@given(count=st.integers(1, 130), data=st.data(), nearby=st.booleans())
def test_sampled_frame_is_independent_of_other_positions(long_video, count, data, nearby):
    positions = data.draw(st.lists(st.integers(0, count - 1), max_size=5))
    all_frames = sample_frames(long_video, count, max_side=32, nearby=nearby)
    selected_frames = sample_frames(long_video, count, positions=positions, max_side=32, nearby=nearby)
    assert np.array_equal(selected_frames.images, all_frames.images[positions])
    assert read_frame_numbers(all_frames.images) == all_frames.indices.tolist()
    assert all_frames.times == pytest.approx(all_frames.indices / 5)
    if nearby:
        midpoints = (np.arange(count) + 0.5) * 250 / count
        assert (np.abs(all_frames.indices + 0.5 - midpoints) <= 125 / count + 0.5).all()
    else:
        assert all_frames.indices.tolist() == [(2 * position + 1) * 250 // (2 * count) for position in range(count)]


def test_nearby_selects_keyframes_only_in_long_videos(short_video, long_video):
    assert sample_frames(long_video, 4, nearby=True).indices.tolist() == [36, 96, 156, 216]
    assert sample_frames(short_video, 4, nearby=True).indices.tolist() == [12, 37, 62, 87]


@pytest.mark.parametrize(("nearby_side", "expected_indices"), [(48, [12, 36, 60, 84]), (49, [12, 37, 62, 87])])
def test_nearby_selects_keyframes_in_short_high_resolution_videos(short_video, nearby_side, expected_indices):
    options = SamplingOptions(nearby=True, nearby_side=nearby_side)
    assert Sampler(run_in_process).read_frames(short_video, 4, None, options).indices.tolist() == expected_indices


def test_nearby_burst_does_not_start_before_keyframe(short_video):
    timeline = read_timeline(short_video)
    indices = np.array([0, 36, 42, 96, 99])
    centered_bursts = timeline.choose_burst_indices(indices, 0, 4, 2 / FRAME_RATE, nearby=False).tolist()
    nearby_bursts = timeline.choose_burst_indices(indices, 0, 4, 2 / FRAME_RATE, nearby=True).tolist()
    assert centered_bursts == [[0, 2, 4], [34, 36, 38], [40, 42, 44], [94, 96, 98], [95, 97, 99]]
    assert nearby_bursts == [[0, 2, 4], [36, 38, 40], *centered_bursts[2:]]


@pytest.mark.parametrize(
    ("span", "expected_indices", "expected_duration"),
    [
        ((1, 3), [37, 62], 2),
        ((None, 2), [12, 37], 2),
        ((2, 4.5), [62, 87], 2),
        ((1, 2, True), [31, 43], 1),
        ((100, 103, True), [25, 75], 4),
    ],
)
def test_span_determines_frames_and_duration(short_video, span, expected_indices, expected_duration):
    clip = Clip(short_video, *span)
    frames = sample_frames(clip, 2)
    assert read_frame_numbers(frames.images) == expected_indices
    assert frames.times == pytest.approx(np.array(expected_indices) / FRAME_RATE)
    assert frames.duration == measure_duration(clip) == pytest.approx(expected_duration)


@pytest.mark.parametrize("span", [(4, 5), (-1, 2), (2, 1), (3, 60), (9, 10, True), (float("nan"), 2)])
def test_span_outside_video_raises_video_error(short_video, span):
    with pytest.raises(VideoError, match="lasts 4 s and has no span"):
        sample_frames(Clip(short_video, *span), 2)


@pytest.mark.parametrize("arguments", [{"positions": [-1]}, {"positions": [4]}, {"max_side": 0}])
def test_invalid_arguments_raise_value_error(short_video, arguments):
    with pytest.raises(ValueError, match="must"):
        sample_frames(short_video, 4, **arguments)


def test_video_with_too_few_frames_repeats_them(tmp_path):
    assert sample_frames(write_video(tmp_path / "one.mp4", 1), 3).indices.tolist() == [0, 0, 0]
    assert read_frame_numbers(sample_frames(write_video(tmp_path / "two.mp4", 2), 4).images) == [0, 0, 1, 1]


def test_black_video_is_sampled_evenly(tmp_path):
    frames = sample_frames(write_video(tmp_path / "black.mp4", images=[np.zeros((48, 64, 3), np.uint8)] * 50), 2)
    assert frames.indices.tolist() == [12, 37]
    assert frames.images.max() == 0


def test_replaced_file_invalidates_cached_timeline(tmp_path):
    assert measure_duration(write_video(tmp_path / "video.mp4", 25)) == pytest.approx(1)
    assert measure_duration(write_video(tmp_path / "video.mp4", 50)) == pytest.approx(2)


@pytest.mark.parametrize("file_name", ["-dash.mp4", "pipe:0.mp4", "50%d #1?.mp4", "видео.txt"])
def test_file_name_is_not_interpreted_by_ffmpeg(short_video, tmp_path, monkeypatch, file_name):
    shutil.copy(short_video, tmp_path / file_name)
    monkeypatch.chdir(tmp_path)
    assert read_frame_numbers(sample_frames(file_name, 2).images) == [25, 75]


def test_invalid_path_error_names_cause(tmp_path):
    (tmp_path / "zero_bytes.mp4").touch()
    os.mkfifo(tmp_path / "pipe.mp4")
    (tmp_path / "loop.mp4").symlink_to("loop.mp4")
    assert "missing" in get_sampling_error(tmp_path / "absent.mp4")
    assert "empty" in get_sampling_error(tmp_path / "zero_bytes.mp4")
    assert "empty" in get_sampling_error(tmp_path / "pipe.mp4")
    assert "symbolic links" in get_sampling_error(tmp_path / "loop.mp4")


@pytest.mark.slow
def test_two_hour_video_needs_little_memory(tmp_path):
    def loop_packets(packets):
        for frame_index in range(7200):
            packet = packets[frame_index % 100]
            packet.pts = packet.dts = frame_index * packet.duration
            yield packet

    source_path = write_video(tmp_path / "source.mp4", 100, rate=1, max_b_frames=0)
    path = remux_video(source_path, tmp_path / "two_hours.mp4", loop_packets)
    frames, peak_bytes = measure_peak_bytes(sample_frames, path, 16, warm_up_arguments=(source_path, 1))
    assert frames.duration == pytest.approx(7200)
    assert read_frame_numbers(frames.images) == [(225 + 450 * position) % 100 for position in range(16)]
    assert peak_bytes < 2e6  # decoding all frames would take 66 MB
