"""Format detection, the choice of the main video stream, and the rejection of other files."""

import io
import socket
import struct

import av
import pytest
from PIL import Image

from tests.support.video_files import (
    get_sampling_error,
    make_numbered_image,
    read_frame_numbers,
    remux_video,
    write_audio,
    write_video,
)
from vigat.video import sample_frames


def test_non_video_file_error_names_cause(tmp_path):
    (tmp_path / "page.mp4").write_text("<html>Not found</html>")
    (tmp_path / "notes.txt").write_text("FFmpeg's tty demuxer would render this text as video.\n" * 500)
    Image.fromarray(make_numbered_image(0)).save(tmp_path / "photo.jpg")
    for file_name in ("page.mp4", "notes.txt", "photo.jpg"):
        assert "not a video" in get_sampling_error(tmp_path / file_name)
    assert "only audio" in get_sampling_error(write_audio(tmp_path / "audio.mp4"))


@pytest.mark.parametrize("file_name", ["playlist.mp4", "playlist.m3u8"])
def test_playlist_is_rejected_without_opening_entries(tmp_path, file_name):
    write_video(tmp_path / "segment.ts")
    hls_template = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/segment.ts"
        playlists = [
            hls_template.format("segment.ts"),
            hls_template.format(url),
            "ffconcat version 1.0\nfile segment.ts\n",
        ]
        for playlist in playlists:
            (tmp_path / file_name).write_text(playlist)
            assert "playlist" in get_sampling_error(tmp_path / file_name)
        with pytest.raises(BlockingIOError):  # no connection is pending
            server.accept()


def test_cover_art_stream_is_ignored(tmp_path):
    path = remux_video(write_video(tmp_path / "source.mp4"), tmp_path / "cover.mkv", add_cover_art=True)
    assert read_frame_numbers(sample_frames(path, 2).images) == [12, 37]


@pytest.mark.parametrize("suffix", ["mkv", "mov", "avi"])
def test_mjpeg_main_stream_is_preferred_to_smaller_preview(tmp_path, suffix):
    path = tmp_path / f"two_streams.{suffix}"
    with av.open(str(path), "w") as container:
        preview_stream = container.add_stream("libx264", 25, {"bf": "0"}, width=32, height=24)
        main_stream = container.add_stream("mjpeg", 25, width=128, height=96, pix_fmt="yuvj420p")
        for number in range(20):
            for stream in (preview_stream, main_stream):
                image = make_numbered_image(number, stream.codec_context.width, stream.codec_context.height)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        container.mux(preview_stream.encode() + main_stream.encode())
    images = sample_frames(path, 2).images
    assert images.shape[1:3] == (96, 128)
    assert read_frame_numbers(images) == [5, 15]


def test_non_utf8_metadata_is_tolerated(tmp_path):
    path = write_video(
        tmp_path / "tagged.mkv", configure_stream=lambda stream: stream.container.metadata.update(title="caf?!")
    )
    path.write_bytes(path.read_bytes().replace(b"caf?!", b"caf\xe9\xff"))
    assert read_frame_numbers(sample_frames(path, 2).images) == [12, 37]


def test_raw_mjpeg_with_large_frames_is_read(tmp_path):
    jpeg = io.BytesIO()
    Image.new("L", (1920, 1080)).save(jpeg, "JPEG")
    path = tmp_path / "camera.mjpeg"
    path.write_bytes(3 * jpeg.getvalue())
    assert sample_frames(path, 3).indices.tolist() == [0, 1, 2]


def test_dahua_recording_is_read(tmp_path):
    """The file follows FFmpeg's dhav demuxer: each H.264 frame has a header, and a trailer with the total length."""
    header_extension = bytes([0x80, 0, 64 // 8, 48 // 8, 0x81, 0, 0x08, 25])  # frame size, codec and frame rate
    source_path = write_video(tmp_path / "raw.h264", options={"bf": "0"})
    path = tmp_path / "camera.dav"
    with av.open(str(source_path)) as source, path.open("wb") as file:
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            length = 24 + len(header_extension) + packet.size + 8
            frame_type = 0xFD if packet.is_keyframe else 0xFC
            date = 24 << 26 | 1 << 22 | 1 << 17 | number // 25
            fields = (b"DHAV", frame_type, number, length, date, 40 * number, len(header_extension))
            file.write(struct.pack("<4sBxxxIIIHBx", *fields) + header_extension)
            file.write(bytes(packet) + b"dhav" + struct.pack("<I", length))
    assert set(read_frame_numbers(sample_frames(path, 200).images)) >= set(range(49))
