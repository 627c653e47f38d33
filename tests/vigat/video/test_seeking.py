"""Seeking to a window near the end of a long file."""

import pytest

from tests.support.video_files import read_frame_numbers, write_video
from vigat.video import Clip, decode, sample_frames


@pytest.mark.slow
@pytest.mark.parametrize(("name", "codec"), [("long.ts", "libx264"), ("long.avi", "mpeg4"), ("long.mp4", "libx264")])
def test_late_window_is_decoded_without_earlier_packets(tmp_path, monkeypatch, name, codec):
    path = str(write_video(tmp_path / name, 1000, codec))
    sample_frames(path, 1)  # builds the packet index, which reads the whole file
    demux_packets = decode.demux_packets
    packet_count = 0

    def count_packets(stream):
        nonlocal packet_count
        for packet in demux_packets(stream):
            packet_count += 1
            yield packet

    monkeypatch.setattr(decode, "demux_packets", count_packets)
    assert read_frame_numbers(sample_frames(Clip(path, 38, 38.04), 1).images) == [950 % 256]
    assert 0 < packet_count < 150
