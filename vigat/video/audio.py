"""Decoding of a time span of a file's audio, aligned by its timestamps. It runs in a decoder process."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard

from vigat.video.container import open_video

SAMPLE_FORMAT = "fltp"
SAMPLE_RATES = (8_000, 11_025, 16_000, 22_050, 32_000, 44_100, 48_000)  # that AAC and all players support
PREROLL_SECONDS = 2  # decoded before a span, since a seek is inexact and a decoder needs earlier packets
MAX_DRIFT_SECONDS = 0.02  # a smaller difference between a timestamp and the sample count is rounding or jitter


class AudioFormat(NamedTuple):
    sample_rate: int
    channel_count: int  # 1 or 2

    @property
    def layout(self) -> str:
        return "mono" if self.channel_count == 1 else "stereo"


def _select_audio_stream(container: InputContainer) -> av.AudioStream | None:
    """Return the audio stream that a player would choose, or None if there is none that FFmpeg can decode."""
    stream = container.streams.best("audio")
    return stream if isinstance(stream, av.AudioStream) and stream.codec_context else None


def choose_audio_format(path: str) -> AudioFormat | None:
    """Return the output format that is nearest to that of the file's audio, or None if the file has no audio."""
    with open_video(path) as (container, _):
        stream = _select_audio_stream(container)
        context = stream.codec_context if stream else None
        if not (context and context.sample_rate and context.channels):
            return None
        sample_rate = next((rate for rate in SAMPLE_RATES if rate >= context.sample_rate), SAMPLE_RATES[-1])
        return AudioFormat(sample_rate, min(context.channels, 2))


def _decode_frames(path: str, start: float, end: float) -> Iterator[av.AudioFrame]:
    """Yield the audio frames from before the timestamp `start` to `end`, in seconds. Corrupt packets are skipped."""
    with open_video(path) as (container, _), suppress(av.FFmpegError):
        stream = _select_audio_stream(container)
        if not stream:
            return
        stream.discard = Discard.default
        seek_target = round((start - PREROLL_SECONDS) * av.time_base)
        if seek_target > (container.start_time or 0):
            with suppress(av.FFmpegError):  # a file that cannot seek is read from its start
                container.seek(seek_target)
        for packet in container.demux(stream):
            with suppress(av.FFmpegError):
                for frame in packet.decode():
                    if frame.time is not None and frame.time >= end:
                        return
                    yield frame


def _resample_frames(frames: Iterator[av.AudioFrame], audio_format: AudioFormat) -> Iterator[av.AudioFrame]:
    """Yield `frames` in `audio_format`. Their own format may change within a file, as in a broadcast."""
    for _, run in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        resampler = av.AudioResampler(SAMPLE_FORMAT, audio_format.layout, audio_format.sample_rate)
        with suppress(av.FFmpegError):  # the channel layout cannot be mixed down
            for frame in chain(run, [None]):
                yield from resampler.resample(frame)


def _iter_silence(sample_count: int, audio_format: AudioFormat) -> Iterator[np.ndarray]:
    sample_rate, channel_count = audio_format
    for offset in range(0, sample_count, sample_rate):
        yield np.zeros((channel_count, min(sample_rate, sample_count - offset)), np.float32)


def read_samples(path: str, start: float, sample_count: int, audio_format: AudioFormat) -> Iterator[np.ndarray]:
    """Yield channels×n float32 chunks with exactly `sample_count` samples, from the stored timestamp `start` seconds.

    Time for which the file has no decodable audio is silent.
    """
    sample_rate = audio_format.sample_rate
    frames = _decode_frames(path, start, start + sample_count / sample_rate)
    output_count = 0
    next_index = None  # of the sample after the previous frame, counted from `start`
    for frame in _resample_frames(frames, audio_format):
        index = (next_index or 0) if frame.time is None else round((frame.time - start) * sample_rate)
        if next_index is not None and abs(index - next_index) <= MAX_DRIFT_SECONDS * sample_rate:
            index = next_index
        next_index = index + frame.samples
        first_index = min(max(index, output_count), sample_count)
        stop_index = min(next_index, sample_count)
        if stop_index > first_index:
            yield from _iter_silence(first_index - output_count, audio_format)
            yield np.nan_to_num(frame.to_ndarray()[:, first_index - index : stop_index - index], posinf=1, neginf=-1)
            output_count = stop_index
    yield from _iter_silence(sample_count - output_count, audio_format)
