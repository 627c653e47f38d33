"""Timelines of files with irregular or wrong timestamps and frame counts."""

import pytest

from tests.support.video_files import (
    FIXED_GOP_OPTIONS,
    make_numbered_image,
    overwrite_bytes,
    read_frame_numbers,
    remux_video,
    write_video,
)
from vigat.video import sample_frames


@pytest.mark.parametrize("file_name", ["variable.mp4", "variable.mkv"])
def test_variable_frame_rate_with_offset_is_sampled_by_time(tmp_path, file_name):
    timestamps = [*range(500, 520), *range(520, 600, 20), 599]
    path = write_video(tmp_path / file_name, len(timestamps), timestamps=timestamps, max_b_frames=0)
    frames = sample_frames(path, 5)
    assert read_frame_numbers(frames.images) == [10, 20, 21, 22, 23]
    assert frames.times == pytest.approx([0.4, 0.8, 1.6, 2.4, 3.2])


def test_display_order_is_recovered_without_valid_pts(tmp_path):
    def assign_sequential_timestamps(packets):
        for packet_index, packet in enumerate(packets):
            packet.pts = packet.dts = packet_index * packet.duration
        return packets

    source_path = write_video(tmp_path / "source.mp4", options=FIXED_GOP_OPTIONS)
    path = remux_video(source_path, tmp_path / "sequential.mp4", assign_sequential_timestamps)
    assert read_frame_numbers(sample_frames(path, 50).images) == list(range(50))


@pytest.mark.parametrize("file_name", ["trimmed.ts", "trimmed.mkv"])
def test_packets_before_first_keyframe_are_skipped(tmp_path, file_name):
    source_path = write_video(tmp_path / "source.ts", options=FIXED_GOP_OPTIONS)
    path = remux_video(source_path, tmp_path / file_name, lambda packets: packets[5:])
    assert read_frame_numbers(sample_frames(path, 38).images) == list(range(12, 50))


def test_concatenated_recordings_use_first_frame_size(tmp_path):
    small_path = write_video(tmp_path / "small.ts", 50)
    large_images = [make_numbered_image(number, 128, 96) for number in range(50, 100)]
    large_path = write_video(tmp_path / "large.ts", images=large_images)
    path = tmp_path / "concatenated.ts"
    path.write_bytes(small_path.read_bytes() + large_path.read_bytes())
    for positions in ([0, 1, 2, 3], [3]):
        images = sample_frames(path, 4, positions=positions).images
        assert images.shape[1:] == (48, 64, 3)
        assert read_frame_numbers(images) == [12 + 25 * position for position in positions]


@pytest.mark.parametrize("declared_frame_count", [0, 7, 5000])
def test_wrong_declared_frame_count_is_ignored(tmp_path, declared_frame_count):
    path = write_video(tmp_path / "video.avi", codec="mpeg4")
    content = path.read_bytes()
    for field_offset in (content.index(b"avih") + 24, content.index(b"strh") + 40):
        assert content[field_offset] == 50
        overwrite_bytes(path, field_offset, declared_frame_count.to_bytes(4, "little"))
    assert read_frame_numbers(sample_frames(path, 2).images) == [12, 37]
