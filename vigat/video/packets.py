"""Reading a file's packet table without decoding, and detecting truncation and corruption.

A file that is truncated only slightly is accepted and flagged. Any other loss of data raises VideoError.
"""

import os
import re
import struct
import threading
from array import array
from dataclasses import dataclass, replace

import av
import av.logging
import numpy as np
from av.container import InputContainer

from vigat.errors import VideoError
from vigat.video.container import demux_packets, open_video
from vigat.video.formats import check_frame_size, check_video_length, make_corruption_error

NO_TIMESTAMP = -(2**63)
MATROSKA = "matroska,webm"  # FFmpeg's demuxer name
MP4 = "mov,mp4,m4a,3gp,3g2,mj2"  # FFmpeg's demuxer name
# Codecs with one frame per packet, whose packets never start with 16 zero bytes.
FRAME_PER_PACKET_CODECS = {"h264", "hevc", "vp8", "vp9", "av1", "mpeg1video", "mpeg2video", "mpeg4"}
VP8_SHOW_FRAME_BIT = 0x10
TS_SYNC_BYTE = b"G"  # starts each transport stream packet of 188 or 204 bytes
ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")  # the header object's GUID
MATROSKA_SEGMENT = bytes.fromhex("18538067")  # the element's ID
MATROSKA_TRUNCATION_MESSAGE = "File ended prematurely"
REJECTED_SIZE_PATTERN = re.compile(r"(?:Picture|Frame) size (\d+)x(\d+)")
# The fraction of its declared bytes or frames that a file must contain. An interrupted recording has more.
MIN_COMPLETE_FRACTION = 0.95

_LOG_SETTINGS_LOCK = threading.Lock()  # FFmpeg's log settings are global to the process


@dataclass(frozen=True)
class PacketTable:
    """The packets of a video stream in file order. Each array has the shape (packet_count,)."""

    pts: np.ndarray  # presentation timestamps in the stream's time base, or NO_TIMESTAMP
    dts: np.ndarray  # decoding timestamps, in the same form
    byte_offsets: np.ndarray  # -1 if unknown
    durations: np.ndarray  # in the stream's time base, or 0 if unknown
    sizes: np.ndarray  # in bytes
    is_keyframe: np.ndarray
    is_displayed: np.ndarray
    is_truncated: bool  # a small part of the file's end is missing


def _build_packet_table(path: str, container: InputContainer, stream: av.VideoStream) -> PacketTable:
    codec_name = stream.codec_context.codec.canonical_name
    format_name = container.format.name
    is_truncated = _detect_truncation(path, format_name)
    check_video_length(path, len(stream.index_entries))
    values = array("q")
    corrupt_packet_number = 0  # one-based. Only the last packet is allowed to be corrupt
    for packet_number, packet in enumerate(demux_packets(stream), 1):
        check_video_length(path, packet_number)
        if corrupt_packet_number:
            raise make_corruption_error(path, f"frame {corrupt_packet_number} is incomplete")
        # In a transport stream, a packet is also flagged as corrupt where two complete recordings were concatenated.
        if packet.is_corrupt and format_name != "mpegts":
            corrupt_packet_number = packet_number
        prefix = bytes(memoryview(packet)[:16])
        if prefix == bytes(16) and codec_name in FRAME_PER_PACKET_CODECS:
            raise make_corruption_error(path, f"frame {packet_number} is all zeros")
        is_hidden = packet.is_discard or (codec_name == "vp8" and not prefix[0] & VP8_SHOW_FRAME_BIT)
        byte_offset = -1 if packet.pos is None else packet.pos
        values.extend(NO_TIMESTAMP if timestamp is None else timestamp for timestamp in (packet.pts, packet.dts))
        values.extend((byte_offset, packet.duration or 0, packet.size, packet.is_keyframe, not is_hidden))
    rows = np.asarray(values).reshape(-1, 7)
    if corrupt_packet_number or (is_truncated and format_name == "mpegts"):  # the last packet is a partial frame
        rows = rows[:-1]
        is_truncated = True
    if format_name in (MP4, "avi") and len(rows) < len(stream.index_entries):
        declared_frame_count = sum(entry.size > 0 for entry in stream.index_entries)
        is_truncated |= _is_slightly_truncated(path, len(rows), declared_frame_count, "frames")
    if not len(rows):
        raise VideoError(f"{path} contains no frames. Download or copy it again.")
    pts, dts, byte_offsets, durations, sizes, is_keyframe, is_displayed = rows.T
    return PacketTable(pts, dts, byte_offsets, durations, sizes, is_keyframe > 0, is_displayed > 0, is_truncated)


def _is_slightly_truncated(path: str, actual_size: int, declared_size: float, unit: str) -> bool:
    """Return whether `actual_size` is below `declared_size`. Raises VideoError below MIN_COMPLETE_FRACTION of it."""
    if actual_size < MIN_COMPLETE_FRACTION * declared_size:
        raise make_corruption_error(path, f"it contains {actual_size:,} of its {declared_size:,.0f} {unit}")
    return actual_size < declared_size


def _detect_truncation(path: str, format_name: str) -> bool:
    """Return whether the file is slightly truncated, for formats that declare their size or have a detectable end.

    Raises VideoError if more is missing. Declared frame counts and durations are too often wrong to be used here.
    """
    with open(path, "rb") as file:
        header = file.read(4096)
        file_size = file.seek(0, os.SEEK_END)
        file.seek(max(0, file_size - 204))
        tail = file.read()
    if format_name == "mpegts":
        return TS_SYNC_BYTE not in (tail[-188:][:1], tail[:1])
    if format_name == "gif" and b"\0;" not in tail[-16:]:
        raise make_corruption_error(path, "the GIF trailer is missing")
    return _is_slightly_truncated(path, file_size, _parse_declared_size(header, format_name), "bytes")


def _parse_declared_size(header: bytes, format_name: str) -> float:
    """Return the size in bytes that the file's `header` declares, or 0 if it declares none."""
    if format_name == "avi":
        size_field = header[4:8]
        was_written_to_pipe = size_field == b"\xff" * 4
        return 0 if was_written_to_pipe else int.from_bytes(size_field, "little")
    if format_name == "asf":
        return int.from_bytes(header.partition(ASF_FILE_PROPERTIES)[2][24:32], "little")
    if format_name == "flv":
        size_field = header.partition(b"\x08filesize\0")[2][:8]
        return struct.unpack(">d", size_field)[0] if len(size_field) == 8 else 0
    if format_name == MATROSKA:
        size_field = header.partition(MATROSKA_SEGMENT)[2][:8]
        return _parse_ebml_size(size_field) if size_field else 0
    return 0


def _parse_ebml_size(size_field: bytes) -> int:
    """Parse an EBML variable-length integer, whose leading zero bits give its length.

    Returns 0 for the value "unknown" (all ones), which a live recording has.
    """
    byte_count = 9 - size_field[0].bit_length()
    all_ones = (1 << 7 * byte_count) - 1
    size = int.from_bytes(size_field[:byte_count]) & all_ones
    return 0 if size == all_ones else size


def read_packets(path: str) -> PacketTable:
    """Return the packet table of the file's main video stream.

    FFmpeg's log is captured, because it is the only report of two errors: the Matroska demuxer skipping a corrupt
    region, and a decoder rejecting the frame size.
    """
    with _LOG_SETTINGS_LOCK, av.logging.Capture() as log_entries:
        previous_level = av.logging.get_level()
        previous_skip_repeated = av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            with open_video(path) as (container, stream):
                if not stream.codec_context.width:
                    log_text = "".join(message for _, _, message in log_entries)
                    for width, height in REJECTED_SIZE_PATTERN.findall(log_text):
                        check_frame_size(path, int(width), int(height))
                table = _build_packet_table(path, container, stream)
        finally:
            av.logging.set_level(previous_level)
            av.logging.set_skip_repeated(previous_skip_repeated)
    matroska_errors = [message.strip() for _, logger_name, message in log_entries if logger_name == MATROSKA]
    for message in matroska_errors:
        if not message.startswith(MATROSKA_TRUNCATION_MESSAGE):
            raise make_corruption_error(path, message)
    return replace(table, is_truncated=table.is_truncated or bool(matroska_errors))
