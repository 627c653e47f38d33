"""The limits on frame size and video length."""

import pytest
from PIL import Image

from tests.support.video_files import (
    get_sampling_error,
    remux_video,
    write_video,
)
from vigat.video import formats


def test_frame_size_error_reports_dimensions(tmp_path):
    path = tmp_path / "oversized.y4m"
    path.write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1 C420jpeg\nFRAME\n")
    assert "16000×16000, which exceeds the limit" in get_sampling_error(path)


def test_duration_over_limit_is_rejected(tmp_path):
    assert "24 hours" in get_sampling_error(write_video(tmp_path / "long.mkv", 3, rate=1, timestamps=[0, 1, 90_000]))


def test_frame_count_over_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_FRAMES", 10)
    assert "10 frames" in get_sampling_error(write_video(tmp_path / "long.ts", 11))


@pytest.mark.slow
def test_oversized_frames_are_not_reported_as_corruption(tmp_path):
    frame_directory = tmp_path / "frames"
    frame_directory.mkdir()
    Image.new("L", (16000, 9000)).save(frame_directory / "1.jpg")
    Image.new("1", (20000, 10000)).save(frame_directory / "0.png")
    mjpeg_path = tmp_path / "oversized.mjpeg"
    mjpeg_path.write_bytes(2 * (frame_directory / "1.jpg").read_bytes())
    remuxed_paths = [remux_video(mjpeg_path, mjpeg_path.with_suffix(suffix)) for suffix in (".avi", ".mov", ".mkv")]
    for path in (mjpeg_path, *remuxed_paths, frame_directory):
        assert "exceeds the limit of 67,108,864 pixels. Scale it down" in get_sampling_error(path)
