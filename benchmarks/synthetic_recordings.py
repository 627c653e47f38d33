"""Recordings made by concatenating clips, so that the true event times are known exactly."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice, product
from pathlib import Path

import av
import numpy as np

from benchmarks.common import KINETICS, WORKOUT
from pipeline.datasets import read_dataset

FRAME_RATE = 25
WIDTH = 320
HEIGHT = 240
ENCODER_OPTIONS = {"preset": "veryfast", "g": "50"}
CLIPS_PER_RECORDING = 15
BACKGROUND_PROBABILITY = 0.7  # that a background segment separates two clips of different classes
BACKGROUND_SECONDS_RANGE = (2, 8)
FAULT_SECONDS = 20
FROZEN_FRAME_INDEX = 400


def iter_resampled_frames(path: str | Path) -> Iterator[np.ndarray]:
    """Yield a video's frames as HEIGHT×WIDTH×3 arrays, repeated or dropped to give FRAME_RATE."""
    with av.open(str(path)) as container:
        output_count = 0
        for frame in container.decode(video=0):
            while frame.time * FRAME_RATE >= output_count - 0.5:
                output_count += 1
                yield frame.to_ndarray(format="rgb24", width=WIDTH, height=HEIGHT)


def write_recording(
    path: Path,
    segments: Iterable[Iterable[np.ndarray]],
    size: tuple[int, int] = (WIDTH, HEIGHT),
    encoder_options: dict[str, str] = ENCODER_OPTIONS,
) -> list[tuple[float, float]]:
    """Encode the segments' frames as one video, and return each segment's start and end in seconds."""
    frame_count = 0
    intervals = []
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, encoder_options, width=size[0], height=size[1])
        for segment in segments:
            start_frame = frame_count
            for image in segment:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
                frame_count += 1
            intervals.append((start_frame / FRAME_RATE, frame_count / FRAME_RATE))
        container.mux(stream.encode())
    return intervals


def write_joined_workouts(directory: Path) -> Path:
    """Write recordings of workout10's clips, with kinetics20's of the same split as background. Return their CSV."""
    csv_path = directory / "events.csv"
    if csv_path.exists():
        return csv_path
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    workout_videos = read_dataset(str(WORKOUT), val_fraction=0).videos
    kinetics_videos = read_dataset(str(KINETICS), val_fraction=0).videos
    rows = []
    for split in ("train", "val"):
        clips = [video for video in workout_videos if video.split == split]
        unrelated_paths = [
            video.path for video in kinetics_videos if video.split == split and video.labels != ("doing aerobics",)
        ]
        clip_indices_by_recording = np.array_split(rng.permutation(len(clips)), round(len(clips) / CLIPS_PER_RECORDING))
        background_paths = iter(np.resize(rng.permutation(unrelated_paths), len(clips)))
        for recording_index, clip_indices in enumerate(clip_indices_by_recording):
            labels = []  # empty for background
            segments = []
            for clip in (clips[index] for index in clip_indices):
                if not labels or labels[-1] in clip.labels or rng.random() < BACKGROUND_PROBABILITY:
                    frame_count = int(FRAME_RATE * rng.uniform(*BACKGROUND_SECONDS_RANGE))
                    labels.append("")
                    segments.append(islice(iter_resampled_frames(next(background_paths)), frame_count))
                labels.append(clip.labels[0])
                segments.append(iter_resampled_frames(clip.path))
            name = f"{split}{recording_index}.mp4"
            intervals = write_recording(directory / name, segments)
            rows += [
                (name, label, *interval, split) for label, interval in zip(labels, intervals, strict=True) if label
            ]
    with csv_path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "start", "end", "split"), *rows])
    return csv_path


def write_faulty_recordings(directory: Path, live_path: str) -> Path:
    """Write what a failing camera gives, and return `directory`. The frozen image is from the video `live_path`."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    frame_indices = range(FAULT_SECONDS * FRAME_RATE)
    colours = np.array(list(product((255, 0), repeat=3)), np.uint8)
    bars = np.tile(colours.repeat(WIDTH // len(colours), 0), (HEIGHT, 1, 1))
    frozen_image = next(islice(iter_resampled_frames(live_path), FROZEN_FRAME_INDEX, None))
    images_by_name = {
        "black": (np.zeros_like(bars) for _ in frame_indices),
        "test pattern": (np.roll(bars, index, 1) for index in frame_indices),
        "noise": (rng.integers(0, 256, bars.shape, np.uint8) for _ in frame_indices),
        "frozen": (frozen_image for _ in frame_indices),
    }
    for name, images in images_by_name.items():
        write_recording(directory / f"{name}.mp4", [images])
    return directory


def write_looped_recording(paths: Sequence[Path], duration: float, output_path: Path) -> None:
    """Remux `paths` in a loop, up to the first keyframe after `duration` seconds. They must share encoder settings."""
    with av.open(str(paths[0])) as template, av.open(str(output_path), "w") as container:
        stream = container.add_stream_from_template(template.streams.video[0])
        timestamp_offset = 0
        for path in cycle(paths):
            with av.open(str(path)) as source:
                for packet in source.demux(video=0):
                    if not packet.size:
                        continue
                    if packet.is_keyframe and (timestamp_offset + packet.pts) * packet.time_base >= duration:
                        return
                    packet.pts += timestamp_offset
                    packet.dts += timestamp_offset
                    packet.stream = stream
                    container.mux(packet)
                timestamp_offset += source.streams.video[0].duration
