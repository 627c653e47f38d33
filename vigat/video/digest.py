"""A hash of a video's encoded frames, which is the same for a copy in another container or without audio."""

import xxhash
from av.bitstream import BitStreamFilterContext

from vigat.video.container import demux_packets, open_video

START_CODE = b"\0\0\1"
# By codec, the first bytes of the bitstream units that contain frame data.
# Other units, such as parameter sets, are not hashed, because muxers insert and move them.
FRAME_UNIT_HEADERS = {
    "h264": {byte for byte in range(256) if 1 <= byte & 31 <= 5},
    "hevc": set(range(64)),
    "mpeg4": {0xB6},
    "mpeg2video": set(range(0x01, 0xB0)),
}
# Bitstream filters that replace length prefixes with start codes.
ANNEX_B_FILTERS = {"h264": "h264_mp4toannexb", "hevc": "hevc_mp4toannexb"}


def compute_stream_digest(path: str) -> str:
    """Return the hexadecimal digest of the frame data in the file's main video stream, without decoding it."""
    hasher = xxhash.xxh3_128()
    with open_video(path) as (_, stream):
        codec_name = stream.codec_context.codec.canonical_name
        bitstream_filter = BitStreamFilterContext(ANNEX_B_FILTERS.get(codec_name, "null"), stream)
        for stored_packet in demux_packets(stream):
            # An edit list trims a video by flagging packets as discarded, so different trims can have equal packets.
            if stored_packet.is_discard:
                hasher.update(b"hidden")
            for packet in bitstream_filter.filter(stored_packet):
                if codec_name not in FRAME_UNIT_HEADERS:
                    hasher.update(memoryview(packet))
                    continue
                for unit in bytes(packet).split(START_CODE)[1:]:
                    if unit and unit[0] in FRAME_UNIT_HEADERS[codec_name]:
                        hasher.update(unit.rstrip(b"\0"))
    return hasher.hexdigest()
