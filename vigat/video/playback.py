"""Detection of what a player applies to a file's stored frames: a start delay, and wide-gamut colour primaries."""

from collections.abc import Iterator
from itertools import dropwhile

import av

from vigat.video.color import BT2020, HLG, PQ, TO_BT709
from vigat.video.container import decode_packets, demux_packets, open_video
from vigat.video.formats import make_corruption_error
from vigat.video.packets import MATROSKA, MP4, NO_TIMESTAMP
from vigat.video.timeline import Playback

MIN_DELAY_SECONDS = 0.1  # audio priming and frame reordering give most files a smaller delay, which is ignored
MAX_STREAMING_DELAY_SECONDS = 60  # in STREAMING_FORMATS, a longer delay is a timestamp discontinuity
STREAMING_FORMATS = ("mpegts", "mpeg", "flv", "asf", "ogg")


def describe_playback(stream: av.VideoStream, first_frame: av.VideoFrame, timestamp: int) -> Playback:
    """Return a file's playback from its first frame, whose packet has the presentation time `timestamp`."""
    primaries = first_frame.color_primaries
    # Tone mapping already converts the primaries of BT.2020 HDR.
    is_bt2020_hdr = primaries == BT2020 and first_frame.color_trc in (PQ, HLG)
    needs_conversion = primaries in TO_BT709 and not is_bt2020_hdr
    return Playback(_compute_delay(stream, timestamp), int(primaries) if needs_conversion else None)


def _compute_delay(stream: av.VideoStream, timestamp: int) -> float:
    """Return the seconds from the container's start time, where a player's clock is 0, to `timestamp`."""
    container = stream.container
    assert isinstance(container, av.container.InputContainer)
    if timestamp == NO_TIMESTAMP or container.start_time is None or stream.time_base is None:
        return 0.0
    delay = round(float(timestamp * stream.time_base) - container.start_time / av.time_base, 6)
    format_name = container.format.name
    is_reliable = format_name in (MP4, MATROSKA) or (
        format_name in STREAMING_FORMATS and delay <= MAX_STREAMING_DELAY_SECONDS
    )
    return delay if is_reliable and delay >= MIN_DELAY_SECONDS else 0.0


def read_playback(path: str) -> Playback:
    """Return the same playback as `index.read_timeline`, but decode only the first frame."""
    timestamps: list[int] = []
    with open_video(path) as (_, stream):

        def enumerate_packets() -> Iterator[tuple[int, av.Packet]]:
            packets = dropwhile(lambda packet: not packet.is_keyframe, demux_packets(stream))
            for packet_index, packet in enumerate(packets):
                timestamps.append(NO_TIMESTAMP if packet.pts is None else packet.pts)
                yield packet_index, packet

        for frame, _ in decode_packets(stream, enumerate_packets()):
            return describe_playback(stream, frame, timestamps[frame.pts or 0])
    raise make_corruption_error(path, "no frame can be decoded")
