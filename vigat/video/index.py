"""Building a video file's timeline: from its packet table if that is reliable, otherwise by decoding every frame."""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import av
import numpy as np

from vigat.video.container import decode_sequentially, open_video
from vigat.video.formats import check_frame_size, check_video_length, make_corruption_error
from vigat.video.packets import FRAME_PER_PACKET_CODECS, MATROSKA, MP4, NO_TIMESTAMP, PacketTable, read_packets
from vigat.video.playback import describe_playback
from vigat.video.timeline import FileTimeline, SeekPoints, Size

MAX_REORDERING = 32  # in frames. A larger displacement means that the timestamps were reset
SQUARE_PIXEL_TOLERANCE = 0.02  # a sample aspect ratio this close to 1 results from rounding the frame size
MAX_MPEG4_PLACEHOLDER_BYTES = 8
DTS_SEEK_FORMATS = ("avi", "flv")
BYTE_SEEK_FORMATS = ("mpegts", "mpeg", "h264", "hevc", "mpegvideo", "mjpeg")
# The codecs that all major browsers play, by container format and file extension.
BROWSER_CODECS = {(MP4, ".mp4"): ("h264",), (MP4, ".m4v"): ("h264",), (MATROSKA, ".webm"): ("vp8", "vp9")}
FALLBACK_FRAME_RATE = 25  # FFmpeg's default, for a file without timing information


class _DecodeRanges(NamedTuple):
    """Three (n,) arrays of packet indices for the frames in display order, as `FileTimeline` defines them."""

    frame_packets: np.ndarray
    start_packets: np.ndarray
    end_packets: np.ndarray


def read_timeline(path: str) -> FileTimeline:
    """Return the timeline of the video file at the absolute `path`. Raises VideoError if it is unreadable."""
    table = read_packets(path)
    with open_video(path) as (container, stream):
        first_keyframe = int(table.is_keyframe.argmax())
        decoded_frames = decode_sequentially(path, stream, first_keyframe, len(table.sizes))
        first_frame, first_end_packet = next(decoded_frames, (None, 0))
        if first_frame is None:
            raise make_corruption_error(path, "no frame can be decoded")
        first_pts = int(table.pts[first_frame.pts])
        playback = describe_playback(stream, first_frame, first_pts)
        is_table_reliable = _is_packet_table_reliable(table, stream, first_frame)
        if is_table_reliable:
            ranges = _derive_ranges_from_timestamps(table, first_frame, first_keyframe)
        else:
            all_frames = chain([(first_frame, first_end_packet)], decoded_frames)
            ranges = _derive_ranges_by_decoding(table, all_frames, first_keyframe)
        times, duration = _compute_frame_times(table, ranges.frame_packets, stream)
        check_video_length(path, len(times), duration + playback.delay)
        is_transposed, axis_steps = _read_orientation(first_frame)
        width, height = _compute_square_pixel_size(stream, first_frame)
        check_frame_size(path, width, height)
        return FileTimeline(
            times=times + playback.delay,
            duration=duration + playback.delay,
            playback=playback,
            first_timestamp=0.0 if first_pts == NO_TIMESTAMP else first_pts * float(stream.time_base or 0),
            creation_time=_parse_creation_time(container.metadata.get("creation_time", "")),
            took_full_decode=not is_table_reliable,
            decode_costs=(ranges.end_packets - ranges.start_packets).astype(np.int32),
            size=(height, width) if is_transposed else (width, height),
            is_truncated=table.is_truncated,
            is_browser_playable=_is_browser_playable(path, stream, first_frame),
            frame_packets=ranges.frame_packets.astype(np.int32),
            start_packets=ranges.start_packets.astype(np.int32),
            end_packets=ranges.end_packets.astype(np.int32),
            first_keyframe_packet=int(ranges.start_packets[0]),
            seek_points=_find_seek_points(table, container.format.name),
            needs_probe=not (is_table_reliable and container.format.name in (MP4, MATROSKA)),
            reorder_depth=stream.codec_context.reorder_depth,
            can_skip_unreferenced=is_table_reliable and _has_reliable_reference_flags(stream),
            is_transposed=is_transposed,
            axis_steps=axis_steps,
        )


def _parse_creation_time(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).timestamp()
    return None


def _is_browser_playable(path: str, stream: av.VideoStream, frame: av.VideoFrame) -> bool:
    suffix = os.path.splitext(path)[1].lower()
    codec_names = BROWSER_CODECS.get((stream.container.format.name, suffix), ())
    return stream.codec_context.codec.canonical_name in codec_names and frame.format.name in ("yuv420p", "yuvj420p")


def _find_seek_points(table: PacketTable, format_name: str) -> SeekPoints:
    """Return the keyframe packets that can be identified after a seek.

    A packet is identified by a unique byte offset, since timestamps may repeat or be reset.
    """
    _, offset_indices, offset_counts = np.unique(table.byte_offsets, return_inverse=True, return_counts=True)
    is_usable = table.is_keyframe & (table.byte_offsets >= 0) & (offset_counts[offset_indices] == 1)
    if format_name in BYTE_SEEK_FORMATS:
        return SeekPoints(np.flatnonzero(is_usable), table.byte_offsets[is_usable], None)
    timestamps = table.dts if format_name in DTS_SEEK_FORMATS else table.pts
    is_usable &= (timestamps != NO_TIMESTAMP) & (format_name in (MP4, MATROSKA, *DTS_SEEK_FORMATS))
    return SeekPoints(np.flatnonzero(is_usable), table.byte_offsets[is_usable], timestamps[is_usable])


def _is_packet_table_reliable(table: PacketTable, stream: av.VideoStream, first_frame: av.VideoFrame) -> bool:
    """Return whether each displayed packet decodes to exactly one frame, and timestamps give the display order."""
    context = stream.codec_context
    format_name = stream.container.format.name
    codec_name = context.codec.canonical_name
    timestamps = table.pts[table.is_displayed]
    if codec_name not in FRAME_PER_PACKET_CODECS and not context.codec.intra_only:
        return False
    if not _is_nearly_sorted(timestamps) or len(np.unique(timestamps)) < len(timestamps):
        return False
    # A placeholder packet decodes to no frame, or to a frame from another packet.
    if codec_name == "mpeg4" and table.sizes.min() <= MAX_MPEG4_PLACEHOLDER_BYTES:
        return False
    if codec_name == "h264" and first_frame.interlaced_frame:  # a packet may contain a single field
        return False
    if context.has_b_frames and format_name not in ("mpeg", "mpegts"):
        # Other containers do not store the display order, and a file remuxed from one has monotonic timestamps.
        return format_name in (MP4, MATROSKA, "flv") and bool((np.diff(timestamps) < 0).any())
    return True


def _is_nearly_sorted(timestamps: np.ndarray) -> bool:
    """Return whether all `timestamps` are present, and sorting moves none by more than MAX_REORDERING."""
    displacements = np.argsort(timestamps, kind="stable") - np.arange(len(timestamps))
    return NO_TIMESTAMP not in timestamps and int(np.abs(displacements).max()) <= MAX_REORDERING


def _derive_ranges_from_timestamps(
    table: PacketTable, first_frame: av.VideoFrame, first_keyframe: int
) -> _DecodeRanges:
    """Return the decode ranges of a reliable `table`. Packets that precede `first_frame` produce no frame."""
    display_order = np.argsort(table.pts, kind="stable")
    keyframe_packets: np.ndarray = np.where(table.is_keyframe[display_order], display_order, first_keyframe)
    start_packets = np.maximum.accumulate(keyframe_packets)
    has_frame = (
        table.is_displayed[display_order]
        & (table.pts[display_order] >= table.pts[first_frame.pts])
        & (display_order >= first_keyframe)
    )
    frame_packets = display_order[has_frame]
    return _DecodeRanges(frame_packets, start_packets[has_frame], frame_packets)


def _derive_ranges_by_decoding(
    table: PacketTable, decoded_frames: Iterable[tuple[av.VideoFrame, int]], first_keyframe: int
) -> _DecodeRanges:
    """Return the decode ranges observed in `decoded_frames`, the complete output of `decode_sequentially`."""
    rows = [(frame.pts, end_packet, frame.key_frame) for frame, end_packet in decoded_frames]
    frame_packets, end_packets, is_keyframe = np.array(rows).T
    is_keyframe[0] = True  # decoding started here, whatever the decoder reports
    is_entry_point = is_keyframe & table.is_keyframe[frame_packets]
    start_packets = np.maximum.accumulate(np.where(is_entry_point, frame_packets, first_keyframe))
    return _DecodeRanges(frame_packets, start_packets, end_packets)


def _compute_frame_times(
    table: PacketTable, frame_packets: np.ndarray, stream: av.VideoStream
) -> tuple[np.ndarray, float]:
    """Return the (n,) start times of the frames and the end time of the last, in seconds from the first frame.

    A constant frame rate is assumed if timestamps are missing or reset, or at least half of them are duplicates.
    """
    timestamps = table.pts[frame_packets]
    frame_count = len(timestamps)
    time_base = float(stream.time_base or 0)
    nominal_period = 1 / float(stream.guessed_rate or FALLBACK_FRAME_RATE)
    if not _is_nearly_sorted(timestamps) or 2 * len(np.unique(timestamps)) <= frame_count:
        return np.arange(frame_count) * nominal_period, frame_count * nominal_period
    times = (np.sort(timestamps) - timestamps.min()) * time_base
    median_period = np.median(np.diff(times)) if frame_count > 1 else nominal_period
    last_packet_duration = int(table.durations[frame_packets[-1]])
    last_frame_duration = max(last_packet_duration, 0) * time_base or median_period
    return times, float(times[-1] + last_frame_duration)


def _read_orientation(frame: av.VideoFrame) -> tuple[bool, tuple[int, int]]:
    """Return the `is_transposed` and `axis_steps` closest to the frame's display matrix, which may also mirror."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    # The matrix maps (x, y) to (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
    is_transposed = abs(b) > abs(a)
    vertical_scale, horizontal_scale = (b, c) if is_transposed else (d, a)
    return is_transposed, (-1 if vertical_scale < 0 else 1, -1 if horizontal_scale < 0 else 1)


def _compute_square_pixel_size(stream: av.VideoStream, frame: av.VideoFrame) -> Size:
    """Return the frame's size after scaling its width by the sample aspect ratio."""
    aspect_ratio = float(stream.sample_aspect_ratio or 1)
    if abs(aspect_ratio - 1) < SQUARE_PIXEL_TOLERANCE:
        return frame.width, frame.height
    return max(1, round(frame.width * aspect_ratio)), frame.height


def _has_reliable_reference_flags(stream: av.VideoStream) -> bool:
    """Return whether no frame of `stream` depends on a frame that is flagged as non-reference."""
    context = stream.codec_context
    if context.name == "hevc":
        # HEVC's flag applies only within a temporal layer. Byte 21 of the hvcC box has the layer count.
        hvcc = context.extradata or b""
        return len(hvcc) > 21 and hvcc[0] == 1 and (hvcc[21] >> 3) & 7 == 1
    return context.name == "h264"
