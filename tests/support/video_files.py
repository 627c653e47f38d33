"""Small test videos in which each frame displays its own frame number, and helpers that read or corrupt them."""

from fractions import Fraction

import av
import numpy as np
import pytest

from vigat.errors import VideoError
from vigat.video import sample_frames

FRAME_RATE = 25
FRAME_NUMBER_BITS = 8
# libx264 options for a fixed pattern of B-frames, and keyframes only at the GOP size.
FIXED_GOP_OPTIONS = {"x264-params": "b-adapt=0:scenecut=0"}


def make_numbered_image(number, width=64, height=48):
    """Return a (height, width, 3) RGB image whose top half encodes `number` as binary stripes.

    The bottom-left quarter is noise shifted by `number` pixels, and the bottom-right quarter is (200, 40, 40).
    """
    image = np.zeros((height, width, 3), np.uint8)
    bits = (number >> (np.arange(width) * FRAME_NUMBER_BITS // width)) & 1
    image[: height // 2] = 255 * bits[:, None]
    texture = np.random.default_rng(0).integers(0, 256, (height - height // 2, width // 2, 3))
    image[height // 2 :, : width // 2] = np.roll(texture, number, axis=1)
    image[height // 2 :, width // 2 :] = (200, 40, 40)
    return image


def read_frame_numbers(images):
    """Return the numbers, modulo 256, that `make_numbered_image` encoded in the (n, H, W, 3) `images`."""
    height, width = images.shape[1:3]
    stripe_centers = (2 * np.arange(FRAME_NUMBER_BITS) + 1) * width // (2 * FRAME_NUMBER_BITS)
    bits = images[:, height // 4, stripe_centers, 1] > 128
    return (bits @ 2 ** np.arange(FRAME_NUMBER_BITS)).tolist()


def write_video(
    path,
    frame_count=50,
    codec="libx264",
    *,
    images=None,
    timestamps=None,
    rate=FRAME_RATE,
    options=None,
    muxer_options=None,
    configure_stream=None,
    **codec_settings,
):
    """Encode `images`, or `frame_count` numbered frames, and return `path`.

    `timestamps` are in units of 1 / `rate` seconds. `options` are the encoder's private options, and `codec_settings`
    are attributes of its context. `configure_stream` is called with the video stream before encoding starts.
    """
    images = [make_numbered_image(number) for number in range(frame_count)] if images is None else images
    with av.open(str(path), "w", options=muxer_options) as container:
        stream = container.add_stream(codec, rate, options=options)
        height, width = images[0].shape[:2]
        defaults = {"width": width, "height": height, "gop_size": 12, "thread_count": 1}
        for name, value in (defaults | codec_settings).items():
            setattr(stream.codec_context, name, value)
        if configure_stream:
            configure_stream(stream)
        for timestamp, image in zip(timestamps or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_ndarray(image).reformat(
                format=stream.codec_context.pix_fmt,
                dst_colorspace="ITU709" if codec_settings.get("colorspace") == 1 else None,
                dst_color_range=codec_settings.get("color_range"),
                threads=1,
            )
            frame.pts = timestamp
            frame.time_base = 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_solid_color_video(path, color, primaries, transfer=1):
    """Losslessly encode four frames of the RGB `color`, tagged with ITU-T H.273 `primaries` and `transfer`."""
    images = [np.full((48, 64, 3), color, np.uint8)] * 4
    color_tags = {"color_primaries": primaries, "color_trc": transfer}
    return write_video(path, images=images, options={"qp": "0"}, pix_fmt="yuv444p10le", **color_tags)


def remux_video(source_path, output_path, edit_packets=lambda packets: packets, add_cover_art=False):
    """Copy the video packets of `source_path`, transformed by `edit_packets`, and return `output_path`.

    With `add_cover_art`, the output's first stream is a single 128×128 frame.
    """
    with av.open(str(source_path)) as source, av.open(str(output_path), "w") as output:
        cover_stream = output.add_stream("mjpeg", width=128, height=128, pix_fmt="yuvj420p") if add_cover_art else None
        stream = output.add_stream_from_template(source.streams.video[0])
        if cover_stream:
            cover_frame = av.VideoFrame.from_ndarray(make_numbered_image(255, 128, 128))
            output.mux(cover_stream.encode(cover_frame) + cover_stream.encode())
        for packet in edit_packets([packet for packet in source.demux(video=0) if packet.size]):
            packet.stream = stream
            output.mux(packet)
    return output_path


def write_audio(path):
    """Write one second of silence with no video stream, and return `path`."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())
    return path


def read_packet_byte_ranges(path):
    """Return the (start, end) byte offsets of each video packet."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.pos + packet.size) for packet in container.demux(video=0) if packet.size]


def overwrite_bytes(path, byte_offset, content):
    with open(path, "r+b") as file:
        file.seek(byte_offset)
        file.write(content)


def get_sampling_error(path):
    """Return the message of the VideoError raised when only the first frame is requested, with `path` removed."""
    with pytest.raises(VideoError) as error_info:
        sample_frames(path, 1000, positions=[0])
    message = str(error_info.value)
    assert str(path) in message
    return message.replace(str(path), "")


def decode_all_frames(path):
    """Yield every frame as RGB in its stored orientation, by sequential decoding, as a reference for the sampler."""
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            yield frame.reformat(format="rgb24", interpolation="BICUBIC", threads=1).to_ndarray()
