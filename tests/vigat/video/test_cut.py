"""The audio of cut clips, and its synchronisation with their frames."""

from fractions import Fraction

import av
import numpy as np
import pytest

from tests.support.video_files import FRAME_RATE, make_numbered_image, read_frame_numbers, write_video
from vigat.video import Clip, measure_duration
from vigat.video.joined import JOINED_SUFFIX, JoinedFile, encode_joined_files
from vigat.video.sampling import Sampler, run_in_process

FRAME_COUNT = 110
BEEP_FRAMES = (10, 90)  # the numbers of the frames at which a tone starts
BEEP_SECONDS = 0.1
CHUNK_SIZE = 1024  # samples in one input frame of the encoder


def write_beeping_video(path, codec="aac", sample_rate=8000, layout="mono", start=0, delay=0, dropout=(0, 0)):
    """Write numbered frames, and audio with a tone at each of BEEP_FRAMES.

    The audio starts at the timestamp `start`, `delay` seconds before the frames. It has no packets in `dropout`.
    """
    times = np.arange(round((delay + FRAME_COUNT / FRAME_RATE) * sample_rate)) / sample_rate - delay
    is_beep = np.any(
        [abs(times - number / FRAME_RATE - BEEP_SECONDS / 2) < BEEP_SECONDS / 2 for number in BEEP_FRAMES], 0
    )
    samples = np.tile(0.8 * is_beep * np.sin(2000 * np.pi * times), (av.AudioLayout(layout).nb_channels, 1))
    with av.open(str(path), "w") as container:
        video_stream = container.add_stream(
            "libx264", FRAME_RATE, {"preset": "superfast"}, width=64, height=48, gop_size=12
        )
        audio_stream = container.add_stream(codec, sample_rate, layout=layout)
        packets = []
        for offset in range(0, len(times), CHUNK_SIZE):
            chunk = samples[:, offset : offset + CHUNK_SIZE].astype(np.float32)
            audio_frame = av.AudioFrame.from_ndarray(chunk, "fltp", layout)
            audio_frame.sample_rate = sample_rate
            audio_frame.time_base = Fraction(1, sample_rate)
            audio_frame.pts = start * sample_rate + offset
            if not dropout[0] < times[offset] < dropout[1]:
                packets += audio_stream.encode(audio_frame)
        for number in range(FRAME_COUNT):
            frame = av.VideoFrame.from_ndarray(make_numbered_image(number))
            frame.time_base = Fraction(1, FRAME_RATE)
            frame.pts = (start + delay) * FRAME_RATE + number
            packets += video_stream.encode(frame)
        container.mux(packets + audio_stream.encode() + video_stream.encode())
    return str(path)


def cut_clip(clip, output_path):
    output_path.write_bytes(Sampler(run_in_process).cut_clip(clip, None, with_audio=True))
    return str(output_path)


def measure_beep_offsets(path):
    """Return, for each tone of a clip, the seconds from the start of its frame to its own start."""
    with av.open(path) as container:
        frames = list(container.decode(video=0))
        numbers = read_frame_numbers(np.stack([frame.to_ndarray(format="rgb24") for frame in frames]))
        frame_times = [frame.time for frame, number in zip(frames, numbers, strict=True) if number in BEEP_FRAMES]
    with av.open(path) as container:
        loud_times = np.concatenate(
            [
                frame.time + np.flatnonzero(abs(frame.to_ndarray()[0]) > 0.2) / frame.sample_rate
                for frame in container.decode(audio=0)
            ]
        )
    onsets = loud_times[np.diff(loud_times, prepend=-1) > BEEP_SECONDS]
    return [onset - time for onset, time in zip(onsets, frame_times, strict=True)]


@pytest.mark.parametrize(
    ("suffix", "options", "span", "beep_count"),
    [
        ("mp4", {}, (0.13, 0.9), 1),
        ("mp4", {"delay": 2}, (1, 2.9), 1),
        ("ts", {"start": 100}, (3.3, 4.4), 1),
        ("mkv", {"codec": "pcm_s16le", "sample_rate": 12_000, "layout": "5.1", "dropout": (1, 2)}, (0.3, 4), 2),
    ],
)
def test_cut_audio_is_in_sync_with_frames(tmp_path, suffix, options, span, beep_count):
    path = write_beeping_video(tmp_path / f"beeps.{suffix}", **options)
    cut_path = cut_clip(Clip(path, *span), tmp_path / "cut.mp4")
    assert measure_beep_offsets(cut_path) == pytest.approx([0] * beep_count, abs=0.005)
    with av.open(cut_path) as container:
        [stream] = container.streams.audio
        assert stream.duration * stream.time_base == pytest.approx(span[1] - span[0], abs=1 / FRAME_RATE)


def test_cut_across_joined_files_keeps_each_file_in_sync(tmp_path):
    paths = [
        write_beeping_video(tmp_path / "first.ts", start=50),
        str(write_video(tmp_path / "silent.mp4", 5)),
        write_beeping_video(tmp_path / "last.mp4", sample_rate=16_000),
    ]
    files = [JoinedFile(path, path, measure_duration(path), 0) for path in paths]
    joined_path = tmp_path / f"day{JOINED_SUFFIX}"
    joined_path.write_bytes(encode_joined_files(files))
    cut_path = cut_clip(Clip(str(joined_path), 3.5, 5.5), tmp_path / "cut.mp4")
    assert measure_beep_offsets(cut_path) == pytest.approx([0, 0], abs=0.005)
    assert measure_duration(cut_path) == pytest.approx(2, abs=2 / FRAME_RATE)


def test_cut_of_silent_video_has_no_audio_stream(tmp_path):
    with av.open(cut_clip(Clip(str(write_video(tmp_path / "silent.mp4", 5))), tmp_path / "cut.mp4")) as container:
        assert [stream.type for stream in container.streams] == ["video"]
