"""Export of a time span of a video as an MP4 file. It is re-encoded, so that it can start on any frame."""

import heapq
import io
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from math import inf
from operator import itemgetter
from typing import Any

import av
import numpy as np

from vigat.video.audio import SAMPLE_FORMAT, AudioFormat, choose_audio_format, read_samples
from vigat.video.decoding_pass import read_images
from vigat.video.sampling import CutPart
from vigat.video.timeline import FileTimeline, Size

TIME_BASE = Fraction(1, 90_000)
MAX_BATCH_BYTES = 256 << 20  # of decoded RGB frames in memory at a time
MAX_FRAME_RATE = 240
SINGLE_FRAME_RATE = 25  # the frame rate declared for an output of one frame
BT601 = 6  # the ITU-T H.273 code of the matrix that the conversion from RGB uses
X264_OPTIONS = {"preset": "veryfast", "crf": "20"}


type TimedPackets = tuple[float, list[av.Packet]]  # the input's time in seconds, and the encoder's output for it


def encode_mp4(_path: str, parts: Sequence[CutPart], size: Size, with_audio: bool) -> bytes:
    """Return an H.264 MP4 file of `parts`, one after another. The decoder pool's errors name `_path`.

    With `with_audio`, their audio is included as AAC. Each part's audio is aligned with its own frames.
    """
    width, height = (max(2, side - side % 2) for side in size)  # 4:2:0 chroma subsampling needs even dimensions
    boundaries = np.cumsum([0, *(part.end - part.timeline.times[0] for part in parts)])
    timestamps = _compute_timestamps(parts, boundaries)
    audio_format = None
    if with_audio and all(isinstance(part.timeline, FileTimeline) for part in parts):
        audio_format = next(filter(None, (choose_audio_format(part.path) for part in parts)), None)
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        frame_rate = _estimate_frame_rate(timestamps)
        stream: Any = container.add_stream("libx264", frame_rate, dict(X264_OPTIONS), width=width, height=height)
        stream.codec_context.time_base = TIME_BASE
        stream.codec_context.colorspace = BT601
        encoders = [_encode_video(stream, _read_images(parts, (width, height)), timestamps)]
        if audio_format:
            audio_stream = container.add_stream("aac", audio_format.sample_rate, layout=audio_format.layout)
            encoders.append(_encode_audio(audio_stream, _read_audio(parts, boundaries, audio_format), audio_format))
        for _, packets in heapq.merge(*encoders, key=itemgetter(0)):
            container.mux(packets)
    return buffer.getvalue()


def _compute_timestamps(parts: Sequence[CutPart], boundaries: np.ndarray) -> np.ndarray:
    """Return the frames' output times, in units of TIME_BASE. Part i lasts from boundary i to i + 1, in seconds."""
    times = [
        part.timeline.times - part.timeline.times[0] + offset for part, offset in zip(parts, boundaries, strict=False)
    ]
    timestamps = np.round(np.concatenate(times) / float(TIME_BASE)).astype(int)
    frame_indices = np.arange(len(timestamps))
    # The muxer needs strictly increasing timestamps.
    return np.maximum.accumulate(timestamps - frame_indices) + frame_indices


def _read_images(parts: Sequence[CutPart], size: Size) -> Iterator[np.ndarray]:
    batch_size = max(1, MAX_BATCH_BYTES // (3 * size[0] * size[1]))
    for path, timeline, _ in parts:
        frame_count = len(timeline.times)
        for indices in np.split(np.arange(frame_count), range(batch_size, frame_count, batch_size)):
            yield from read_images(path, timeline.select_frames(indices), [size] * len(indices), tone_map=True)


def _read_audio(parts: Sequence[CutPart], boundaries: np.ndarray, audio_format: AudioFormat) -> Iterator[np.ndarray]:
    sample_counts = np.diff(np.round(boundaries * audio_format.sample_rate)).astype(int).tolist()
    for (path, timeline, _), sample_count in zip(parts, sample_counts, strict=True):
        start_timestamp = float(timeline.times[0]) - timeline.playback.delay + timeline.first_timestamp
        yield from read_samples(path, start_timestamp, sample_count, audio_format)


def _encode_video(
    stream: av.VideoStream, images: Iterable[np.ndarray], timestamps: np.ndarray
) -> Iterator[TimedPackets]:
    for image, timestamp in zip(images, timestamps.tolist(), strict=True):
        frame = av.VideoFrame.from_ndarray(image)
        frame.pts = timestamp
        frame.time_base = TIME_BASE
        yield float(timestamp * TIME_BASE), stream.encode(frame)
    yield inf, stream.encode()


def _encode_audio(
    stream: av.AudioStream, chunks: Iterable[np.ndarray], audio_format: AudioFormat
) -> Iterator[TimedPackets]:
    sample_index = 0
    for chunk in chunks:
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(chunk), SAMPLE_FORMAT, audio_format.layout)
        frame.sample_rate = audio_format.sample_rate
        frame.pts = sample_index
        frame.time_base = Fraction(1, audio_format.sample_rate)
        yield sample_index / audio_format.sample_rate, stream.encode(frame)
        sample_index += frame.samples
    yield inf, stream.encode()


def _estimate_frame_rate(timestamps: np.ndarray) -> Fraction:
    """Return the frame rate from the median interval of `timestamps`, which are in units of TIME_BASE."""
    if len(timestamps) < 2:
        return Fraction(SINGLE_FRAME_RATE)
    frame_period = max(float(np.median(np.diff(timestamps))) * TIME_BASE, 1 / MAX_FRAME_RATE)
    return Fraction(1 / frame_period).limit_denominator(1001)
