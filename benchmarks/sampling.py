"""Time frame sampling beside torchcodec and decord: one thread each, at full resolution, including opening the file.

Neither is a dependency: `pip install --no-deps torchcodec decord`, with FFmpeg's shared libraries installed.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np

from benchmarks.common import DATA_DIRECTORY
from vigat.video.sampling import Frames, Sampler, SamplingOptions, run_in_process

REPEAT_COUNT = 3
MAX_PIXEL_DIFFERENCE = 0.1  # the mean absolute difference of a frame from torchcodec's, out of 255
LONG_VIDEOS = ("test_video.mp4", "one-by-one-person-detection.mp4", "test_video_30s.mp4")


def sample_uncached(path: Path, frame_count: int, nearby: bool = False) -> Frames:
    """Sample as `sample_frames` does, without the timeline cached by an earlier call."""
    return Sampler(run_in_process).read_frames(path, frame_count, None, SamplingOptions(nearby=nearby))


def read_with_torchcodec(path: Path, indices: list[int]) -> np.ndarray:
    from torchcodec.decoders import VideoDecoder

    return VideoDecoder(path, dimension_order="NHWC", num_ffmpeg_threads=1).get_frames_at(indices).data.numpy()


def read_with_decord(path: Path, indices: list[int]) -> np.ndarray:
    from decord import VideoReader

    return VideoReader(str(path), num_threads=1).get_batch(indices).asnumpy()


def write_short_clip(source_path: Path, output_path: Path) -> Path:
    """Encode the first 10 s of `source_path` at 720p, with x264's default settings."""
    with av.open(source_path) as source, av.open(output_path, "w") as container:
        stream = container.add_stream("libx264", 30, width=1280, height=720)
        stream.thread_type = "FRAME"
        for frame in islice(source.decode(video=0), 300):
            frame.pict_type = av.video.frame.PictureType.NONE  # otherwise the source's frame types are copied
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return output_path


def measure_min_seconds(function: Callable[[], object], clock: Callable[[], float]) -> float:
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = clock()
        function()
        durations.append(clock() - start_time)
    return min(durations)


def compare_decoders(path: Path, frame_count: int, modes: list[str], clock: Callable[[], float]) -> list[dict]:
    """Return one row for each of `modes` ("exact", "nearby"), with the faster of the other decoders as its baseline."""
    exact_frames = sample_uncached(path, frame_count)
    indices = exact_frames.indices.tolist()
    baseline_seconds = {
        name: measure_min_seconds(partial(read_frames, path, indices), clock)
        for name, read_frames in (("torchcodec", read_with_torchcodec), ("decord", read_with_decord))
    }
    pairs = zip(exact_frames.images, read_with_torchcodec(path, indices), strict=True)
    difference = max(np.abs(actual.astype(np.int16) - expected).mean() for actual, expected in pairs)
    if difference > MAX_PIXEL_DIFFERENCE:
        raise RuntimeError(f"A frame of {path} differs from torchcodec's by {difference:.2f} on average.")
    baseline = min(baseline_seconds, key=baseline_seconds.__getitem__)
    video_description = f"{exact_frames.duration:.0f} s at {exact_frames.images.shape[1]}p"
    return [
        {
            "task": f"{frame_count} {mode} frames of {video_description}, beside {baseline}",
            "seconds": measure_min_seconds(partial(sample_uncached, path, frame_count, mode == "nearby"), clock),
            "baseline_seconds": baseline_seconds[baseline],
        }
        for mode in modes
    ]


def measure_sampling(clock: Callable[[], float] = time.perf_counter) -> list[dict]:
    directory = DATA_DIRECTORY / "long"
    with tempfile.TemporaryDirectory() as scratch:
        short_clip = write_short_clip(directory / LONG_VIDEOS[0], Path(scratch) / "short.mp4")
        rows = compare_decoders(short_clip, 30, ["exact"], clock)
    for name in LONG_VIDEOS:
        rows += compare_decoders(directory / name, 16, ["exact", "nearby"], clock)
    return rows


if __name__ == "__main__":
    for row in measure_sampling():
        speedup = row["baseline_seconds"] / row["seconds"]
        print(f"{row['task']}: {row['seconds']:.3f} s against {row['baseline_seconds']:.3f} s, {speedup:.2f}×")
