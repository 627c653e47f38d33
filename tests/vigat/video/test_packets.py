"""Detection of truncated and corrupt files, before any frame is requested."""

import os

import numpy as np
import pytest

from tests.support.video_files import (
    FRAME_RATE,
    get_sampling_error,
    overwrite_bytes,
    read_frame_numbers,
    read_packet_byte_ranges,
    write_video,
)
from vigat.video import measure_duration, sample_frames

FASTSTART = {"muxer_options": {"movflags": "faststart"}}
# Arguments of `write_video`, by file name.
ENCODINGS = {
    "index_last.mp4": {},
    "index_first.mp4": FASTSTART,
    "clip.mkv": {},
    "clip.avi": {"codec": "mpeg4"},
    "clip.flv": {},
    "clip.wmv": {"codec": "wmv2"},
    "clip.gif": {"codec": "gif", "pix_fmt": "rgb8"},
}
# Formats that remain readable if the recorder is interrupted.
RECORDER_ENCODINGS = {
    "clip.webm": {"codec": "libvpx-vp9", "options": {"cpu-used": "8"}},
    "live.webm": {"codec": "libvpx", "muxer_options": {"live": "1"}},
    "clip.mkv": {},
    "clip.ts": {},
    "clip.m2ts": {},
    "clip.flv": {},
    "fragmented.mp4": {"muxer_options": {"movflags": "frag_keyframe+empty_moov+skip_trailer"}},
    "index_first.mp4": FASTSTART,
}


def get_video_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name.startswith("vigat.video")]


@pytest.mark.parametrize("file_name", ENCODINGS)
def test_truncated_file_fails_even_for_first_frame(tmp_path, file_name):
    path = write_video(tmp_path / file_name, **ENCODINGS[file_name])
    file_size = path.stat().st_size
    for remaining_fraction in (0.8, 0.5):
        os.truncate(path, int(file_size * remaining_fraction))
        assert "truncated or damaged" in get_sampling_error(path), remaining_fraction


@pytest.mark.parametrize("file_name", ["index_first.mp4", "clip.mkv", "clip.avi"])
def test_truncation_at_packet_boundary_is_detected(tmp_path, file_name):
    path = write_video(tmp_path / file_name, **ENCODINGS[file_name])
    os.truncate(path, read_packet_byte_ranges(path)[30][1])
    for _ in range(2):  # by default, FFmpeg's log suppresses a repeated message
        assert "truncated or damaged" in get_sampling_error(path)


@pytest.mark.parametrize("file_name", ["index_first.mp4", "clip.mkv", "clip.avi"])
def test_zero_filled_region_is_detected(tmp_path, file_name):
    path = write_video(tmp_path / file_name, **ENCODINGS[file_name])
    packet_offsets = [start for start, _ in read_packet_byte_ranges(path)]
    overwrite_bytes(path, packet_offsets[20], bytes(packet_offsets[30] - packet_offsets[20]))
    assert "truncated or damaged" in get_sampling_error(path)


@pytest.mark.slow
@pytest.mark.parametrize("file_name", RECORDER_ENCODINGS)
def test_slightly_truncated_recording_is_read_with_warning(tmp_path, caplog, file_name):
    path = write_video(tmp_path / file_name, 200, **RECORDER_ENCODINGS[file_name])
    assert measure_duration(path) == pytest.approx(8)
    assert not get_video_warnings(caplog)
    file_size = path.stat().st_size
    for missing_byte_count in (100, 501):
        caplog.clear()
        os.truncate(path, file_size - missing_byte_count)
        frames = sample_frames(path, 400)
        assert read_frame_numbers(frames.images) == np.round(FRAME_RATE * frames.times).tolist()
        assert 7.5 < frames.duration < 8.1
        [warning] = get_video_warnings(caplog)
        assert file_name in warning
        assert f"{frames.duration:.1f} s" in warning
