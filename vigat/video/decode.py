"""Decoding of selected frames of a video file, with seeking and frame skipping to minimize the work."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter

from vigat.errors import VideoError
from vigat.video.color import BT2020, HLG, PQ, apply_tone_mapping, convert_primaries
from vigat.video.container import decode_packets, decode_sequentially, demux_packets, open_video
from vigat.video.formats import make_corruption_error
from vigat.video.timeline import FileTimeline, SeekPoints, Size

MIN_SEEK_DISTANCE = 32  # in packets. Up to this distance, demuxing is faster than seeking
# Decoders of other codecs keep state from the first packet, such as a palette or workarounds for encoder bugs.
SELF_CONTAINED_KEYFRAME_CODECS = {"h264", "hevc", "vp8", "vp9", "av1"}


@dataclass
class PacketRun:
    """A range of consecutive packets that starts at a keyframe. All values are packet indices."""

    first: int
    last: int  # inclusive
    requested: set[int]  # the packets whose frames the caller needs


def read_images(path: str, timeline: FileTimeline, sizes: Sequence[Size], tone_map: bool) -> list[np.ndarray]:
    """Decode each frame of `timeline` to an upright (height, width, 3) uint8 RGB image of its size in `sizes`.

    `timeline` contains only the requested frames (see `select_frames`), and may repeat them. Repetitions of one size
    share an array.
    """
    requests = list(zip(timeline.frame_packets.tolist(), sizes, strict=True))
    sizes_by_packet: dict[int, set[Size]] = {}
    for packet_index, size in requests:
        sizes_by_packet.setdefault(packet_index, set()).add(size)
    reformatters = {size: VideoReformatter() for size in set(sizes)}
    row_step, column_step = timeline.axis_steps
    images = {}
    for frame in _decode_frames(path, timeline):
        convert_color = _choose_color_conversion(frame.color_trc, timeline.playback.primaries, tone_map)
        pixel_format = "rgb48le" if convert_color else "rgb24"
        packet_index = frame.pts or 0
        for size in sizes_by_packet[packet_index]:
            stored_size = size[::-1] if timeline.is_transposed else size
            image = _reformat_frame(path, frame, reformatters[size], stored_size, pixel_format).to_ndarray()
            if convert_color:
                image = convert_color(image)
            if timeline.is_transposed:
                image = image.swapaxes(0, 1)
            images[packet_index, size] = np.ascontiguousarray(image[::row_step, ::column_step])
    return [images[request] for request in requests]


def _reformat_frame(
    path: str, frame: av.VideoFrame, reformatter: VideoReformatter, size: Size, pixel_format: str
) -> av.VideoFrame:
    """Return `frame` scaled to `size` and converted to the RGB `pixel_format`."""
    is_scaled = size != (frame.width, frame.height)
    # Without FULL_CHR_H_INT, swscale gives a scaled frame chroma at half the horizontal resolution.
    interpolation = Interpolation.BICUBIC | (Interpolation.FULL_CHR_H_INT if is_scaled else 0)
    try:
        return reformatter.reformat(frame, *size, pixel_format, interpolation=interpolation, threads=1)
    except av.FFmpegError as error:
        raise VideoError(
            f"{path} has a colour space that cannot be converted to RGB ({error.strerror}). Convert it to BT.709."
        ) from error


def _choose_color_conversion(
    transfer: int, primaries: int | None, tone_map: bool
) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return the function that converts a frame's 16-bit RGB to 8-bit BT.709, or None if none is needed."""
    if transfer in (PQ, HLG):
        return partial(apply_tone_mapping, transfer=transfer, primaries=primaries or BT2020) if tone_map else None
    return partial(convert_primaries, transfer=transfer, primaries=primaries) if primaries else None


def _decode_frames(path: str, timeline: FileTimeline) -> Iterator[av.VideoFrame]:
    """Yield the frames of `timeline`, with `pts` set to the packet index.

    A run that fails with seeking and skipping is retried by sequential decoding, which either yields its frames
    again or raises VideoError.
    """
    with open_video(path, probe=timeline.needs_probe) as (container, stream):
        stream.codec_context.reorder_depth = timeline.reorder_depth
        failed_runs = yield from _decode_runs(container, stream, timeline)
    if not failed_runs:
        return
    missing_packets = {packet_index for run in failed_runs for packet_index in run.requested}
    with open_video(path) as (_, stream):
        for frame, _ in decode_sequentially(path, stream, timeline.first_keyframe_packet, failed_runs[-1].last + 1):
            if frame.pts in missing_packets:
                missing_packets.remove(frame.pts)
                yield frame
    if missing_packets:
        raise make_corruption_error(path, f"frame {min(missing_packets)} cannot be decoded")


def _plan_runs(timeline: FileTimeline) -> list[PacketRun]:
    """Merge the packet ranges that the frames of `timeline` need into disjoint runs, in file order."""
    runs: list[PacketRun] = []
    for frame_index in np.lexsort((timeline.end_packets, timeline.start_packets)):
        first = int(timeline.start_packets[frame_index])
        last = int(timeline.end_packets[frame_index])
        if not runs or first > runs[-1].last:
            runs.append(PacketRun(first, last, set()))
        runs[-1].last = max(runs[-1].last, last)
        runs[-1].requested.add(int(timeline.frame_packets[frame_index]))
    return runs


def _decode_runs(
    container: InputContainer, stream: av.VideoStream, timeline: FileTimeline
) -> Generator[av.VideoFrame, None, list[PacketRun]]:
    """Yield the frames of `timeline`, and return the runs that had a decoding error or a missing frame."""
    runs = _plan_runs(timeline)
    first_keyframe = timeline.first_keyframe_packet
    codec_name = stream.codec_context.codec.canonical_name
    if runs and runs[0].first > first_keyframe and codec_name not in SELF_CONTAINED_KEYFRAME_CODECS:
        runs.insert(0, PacketRun(first_keyframe, first_keyframe, set()))
    packets: Iterator[tuple[int, av.Packet]] = enumerate(demux_packets(stream))
    seek_points = timeline.seek_points
    failed_runs = []
    last_read_packet = 0
    for run in runs:
        missing_packets = set(run.requested)
        is_corrupt = False
        try:
            point_index = seek_points.find_preceding_point(run.first)
            if point_index >= 0 and seek_points.packet_indices[point_index] > last_read_packet + MIN_SEEK_DISTANCE:
                packets = _seek_to_point(container, stream, seek_points, point_index)
            run_packets = _iter_run_packets(stream, packets, run, timeline.can_skip_unreferenced)
            for frame, _ in decode_packets(stream, run_packets):
                is_corrupt |= frame.is_corrupt
                if frame.pts in missing_packets:
                    missing_packets.remove(frame.pts)
                    yield frame
        except av.FFmpegError:
            is_corrupt = True
        if missing_packets or is_corrupt:
            failed_runs.append(run)
        last_read_packet = run.last
    return failed_runs


def _seek_to_point(
    container: InputContainer, stream: av.VideoStream, seek_points: SeekPoints, point_index: int
) -> Iterator[tuple[int, av.Packet]]:
    """Seek to the point `point_index`, and yield (packet index, packet) from the first seek point encountered.

    That may be an earlier point than the target. Yields nothing if the seek overshoots and lands on no seek point.
    """
    target_offset = int(seek_points.byte_offsets[point_index])
    if seek_points.timestamps is None:
        container.seek(target_offset, unsupported_byte_offset=True)
    else:
        container.seek(int(seek_points.timestamps[point_index]), stream=stream)
    packets = demux_packets(stream)
    for packet in packets:
        if packet.is_keyframe:
            matching_points = np.flatnonzero(seek_points.byte_offsets == packet.pos)
            if len(matching_points):
                yield from enumerate(chain([packet], packets), int(seek_points.packet_indices[matching_points[0]]))
        if (packet.pos or 0) >= target_offset:
            return


def _iter_run_packets(
    stream: av.VideoStream, packets: Iterator[tuple[int, av.Packet]], run: PacketRun, can_skip_unreferenced: bool
) -> Iterator[tuple[int, av.Packet]]:
    """Advance `packets` to `run` and yield its packets, setting the decoder's `skip_frame` mode before each one."""
    has_started = False
    for packet_index, packet in packets:
        has_started = has_started or packet_index == run.first
        if has_started:
            is_skippable = can_skip_unreferenced and packet_index not in run.requested
            stream.codec_context.skip_frame = "NONREF" if is_skippable else "DEFAULT"
            yield packet_index, packet
        if packet_index >= run.last:
            return
