"""Opening, demuxing and decoding a video file with PyAV. FFmpeg errors caused by the file become VideoError."""

import errno
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import cast

import av
from av.container import InputContainer
from av.stream import Discard, Disposition

from vigat.errors import VideoError
from vigat.video.formats import ALLOWED_CONTAINERS, MAX_PIXELS, check_frame_size, make_corruption_error

# FFmpeg reports invalid data under many errno values, but these always mean an operating system failure.
SYSTEM_ERRNOS = {errno.EMFILE, errno.ENFILE, errno.ESTALE, errno.ENOSPC, errno.ETIMEDOUT}
PIXEL_LIMIT_OPTIONS = {"max_pixels": str(2 * MAX_PIXELS)}  # doubled, because decoders include their padding
STREAM_PROBE_PACKET_COUNT = 300  # packets read to distinguish a video stream from a still image
JPEG_SIGNATURE = b"\xff\xd8\xff"
EBML_SIGNATURE = b"\x1a\x45\xdf\xa3"  # Matroska and WebM
PLAYLIST_MARKERS = (b"#extm3u", b"ffconcat", b"<mpd", b"[playlist]", b"<asx", b"v=0")  # in lower case


def _get_forced_format(path: str) -> str | None:
    """Return "mjpeg" for a raw MJPEG stream, which FFmpeg detects as a still image if its frames are large."""
    if not path.lower().endswith((".mjpeg", ".mjpg")):
        return None
    with open(path, "rb") as file:
        return "mjpeg" if file.read(len(JPEG_SIGNATURE)) == JPEG_SIGNATURE else None


def _open_container(path: str, probe: bool) -> InputContainer:
    container_options = {"format_whitelist": ALLOWED_CONTAINERS, "protocol_whitelist": "file"}
    options = PIXEL_LIMIT_OPTIONS | ({} if probe else {"skip_frame": "all", "probesize": "32"})
    return av.open(path, format=_get_forced_format(path), options=options, container_options=container_options)


@contextmanager
def open_video(path: str, probe: bool = True) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Yield the container at the absolute `path` and its main video stream, configured to decode on one thread.

    If `probe` is False, FFmpeg decodes no frames while opening, so the stream's parameters come from the header alone.
    """
    container = None
    try:
        container = _open_container(path, probe)
        with container:
            stream = _select_main_stream(path, container)
            stream.codec_context.options = dict(PIXEL_LIMIT_OPTIONS)
            stream.codec_context.thread_count = 1
            yield container, stream
    except av.FFmpegError as error:
        if error.errno in SYSTEM_ERRNOS:
            raise OSError(error.errno, error.strerror, path) from error
        if container is None:
            raise _diagnose_open_failure(path) from error
        raise make_corruption_error(path, str(error.strerror)) from error


def _select_main_stream(path: str, container: InputContainer) -> av.VideoStream:
    """Return the video stream to decode, and make the demuxer discard all other streams."""
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams:
        cause = "contains only audio" if container.streams.audio else "contains no video stream"
        raise VideoError(f"{path} {cause}. Download it again with its video stream.")
    decodable_streams = [stream for stream in streams if stream.codec_context]
    if not decodable_streams:
        raise VideoError(f"{path} uses a codec that FFmpeg cannot decode. Convert it to H.264.")
    if len(decodable_streams) == 1:
        main_stream = decodable_streams[0]
    else:
        main_stream = container.streams.video[_find_largest_multiframe_stream(path, decodable_streams)]
    check_frame_size(path, main_stream.codec_context.width, main_stream.codec_context.height)
    for stream in container.streams:
        if stream is not main_stream:
            stream.discard = Discard.all
    return main_stream


def _find_largest_multiframe_stream(path: str, candidates: list[av.VideoStream]) -> int:
    """Return the index, among the file's video streams, of the largest of `candidates` with more than one frame.

    Cover art does not always have the `attached_pic` disposition, but it has only one frame.
    """
    candidate_indices = {candidate.index for candidate in candidates}
    with _open_container(path, probe=True) as container:
        streams = list(container.streams.video)
        packets = islice(container.demux(*streams), STREAM_PROBE_PACKET_COUNT)
        packet_counts = Counter(packet.stream_index for packet in packets if packet.size)
        best_stream = max(
            (stream for stream in streams if stream.index in candidate_indices),
            key=lambda stream: (packet_counts[stream.index] > 1, _count_pixels(stream)),
        )
        return streams.index(best_stream)


def _count_pixels(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height


def has_video_content(path: str) -> bool:
    """Return whether the file is a video, judged by its content and not by its extension."""
    with suppress(VideoError, OSError), open_video(path, probe=False) as (container, _):
        return container.format.name != "mjpeg"  # FFmpeg can detect any document with embedded JPEGs as MJPEG
    return False


def _diagnose_open_failure(path: str) -> VideoError:
    """Return the error for a file that FFmpeg cannot open, with the cause inferred from its first bytes."""
    with open(path, "rb") as file:
        header = file.read(1024)
    lowercase_header = header.lower()
    if any(marker in lowercase_header for marker in PLAYLIST_MARKERS):
        return VideoError(f"{path} is a playlist that refers to other files. Supply the video file itself.")
    if lowercase_header[4:8] == b"ftyp" or lowercase_header[8:12] == b"avi " or header.startswith(EBML_SIGNATURE):
        return make_corruption_error(path, "its header or index is incomplete")
    return VideoError(f"{path} is not a video in a supported format. Download it again, or convert it to MP4.")


def demux_packets(stream: av.VideoStream) -> Iterator[av.Packet]:
    """Return the packets of `stream` from the current file position, except empty ones, which flush the decoder."""
    return (packet for packet in cast(InputContainer, stream.container).demux(stream) if packet.size)


def decode_packets(
    stream: av.VideoStream, packets: Iterable[tuple[int, av.Packet]]
) -> Iterator[tuple[av.VideoFrame, int]]:
    """Decode (packet index, packet) pairs. Yield each frame with the index of the packet after which it was output.

    A frame's `pts` is set to the index of the packet that contained it, since the file's timestamps may be wrong.
    """
    context = stream.codec_context
    context.flush_buffers()
    packet_index = 0
    for packet_index, packet in packets:
        packet.pts = packet_index
        yield from ((frame, packet_index) for frame in context.decode(packet))
    yield from ((frame, packet_index) for frame in context.decode(None))


def decode_sequentially(
    path: str, stream: av.VideoStream, start_packet: int, stop_packet: int | None = None
) -> Iterator[tuple[av.VideoFrame, int]]:
    """Decode packets `start_packet` to `stop_packet` (exclusive) of a newly opened file, without seeking or skipping.

    Yields the same pairs as `decode_packets`, and raises VideoError at a corrupt frame.
    """
    packets = islice(enumerate(demux_packets(stream)), start_packet, stop_packet)
    for frame, packet_index in decode_packets(stream, packets):
        if frame.is_corrupt:
            raise make_corruption_error(path, f"frame {frame.pts} cannot be decoded")
        yield frame, packet_index
