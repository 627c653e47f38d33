"""Time whole commands beside those of another checkout, such as the last release, in one run."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice, repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import cv2
import numpy as np

from benchmarks.common import PROJECT_ROOT, measure_process
from benchmarks.recordings import ROOM, list_room_recordings
from benchmarks.synthetic_recordings import (
    FRAME_RATE,
    HEIGHT,
    WIDTH,
    iter_resampled_frames,
    write_looped_recording,
    write_recording,
)

BUSY_PROCESS_COUNT = 2
PAGE_POLL_SECONDS = 0.1
NOISE_STD = 2  # in grey levels
NOISE_STRIDE = 37  # rows by which the noise pattern is shifted in each frame
SEGMENT_SECONDS = 60
CAMERA_ENCODER_OPTIONS = {"preset": "veryfast", "g": "50", "bf": "0", "sc_threshold": "0"}


class Checkouts:
    """Runs a command in the baseline and in this checkout. Each has its own workdir under `directory`."""

    def __init__(self, baseline: Path, directory: Path) -> None:
        self._roots = {"baseline": baseline, "this": PROJECT_ROOT}
        self._directory = directory

    def run_command(self, name: str, *arguments: object) -> dict:
        command = sys.executable, self._roots[name] / "cli.py", *arguments, "--workdir", self._directory / name
        return measure_process([*command, "--json"])

    def measure_first_page(self) -> float:
        """Return the seconds until `explain` has written a page. It runs in a copy of this checkout's workdir."""
        workdir = shutil.copytree(self._directory / "this", self._directory / "first-page", symlinks=True)
        command = [sys.executable, PROJECT_ROOT / "cli.py", "explain", "--workdir", workdir]
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while not (workdir / "report/index.html").exists():
                if process.poll() is not None:
                    raise RuntimeError(f"explain exited with status {process.returncode}, and wrote no page.")
                time.sleep(PAGE_POLL_SECONDS)
            process.kill()
            return time.perf_counter() - start_time

    def compare_command(self, title: str, *arguments: object) -> dict[str, dict]:
        """Print both times, and return the results by checkout."""
        results = {name: self.run_command(name, *arguments) for name in self._roots}
        baseline_seconds, seconds = (result["wall_seconds"] for result in results.values())
        print(
            f"{title}: {seconds:.1f} s, against {baseline_seconds:.1f} s: {baseline_seconds / seconds:.2f}×", flush=True
        )
        return results


@contextmanager
def run_busy_processes() -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(BUSY_PROCESS_COUNT)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def report_retraining(checkouts: Checkouts) -> None:
    alone_seconds = checkouts.compare_command("retraining", "train-gates", "--set", "seed=1")["this"]["wall_seconds"]
    with run_busy_processes():
        seconds = checkouts.run_command("this", "train-gates", "--set", "seed=2")["wall_seconds"]
    print(f"beside {BUSY_PROCESS_COUNT} busy processes: {seconds:.1f} s, {seconds / alone_seconds:.1f} times as long")


def iter_camera_frames(images: Iterable[np.ndarray], size: tuple[int, int]) -> Iterator[np.ndarray]:
    """Yield SEGMENT_SECONDS of `images` as a security camera would: at `size`, with noise and a burned-in clock."""
    width, height = size
    noise = np.random.default_rng(0).normal(0, NOISE_STD, (2 * height, width, 3)).round().astype(np.int8)
    for index, image in enumerate(islice(images, SEGMENT_SECONDS * FRAME_RATE)):
        offset = NOISE_STRIDE * index % height
        frame = cv2.add(cv2.resize(image, size), noise[offset : offset + height], dtype=cv2.CV_8U)
        clock_text = f"12:00:{index // FRAME_RATE:02}"
        yield cv2.putText(frame, clock_text, (10, height // 15), cv2.FONT_HERSHEY_SIMPLEX, height / 700, (255,) * 3)


def write_test_recordings(directory: Path, seconds: int, height: int | None) -> Mapping[str, Path]:
    """Write room's validation recordings in a loop, and a still one of their first frame. Return each one's path.

    With `height`, both are loops of SEGMENT_SECONDS, at 16:9.
    """
    room_paths = [Path(recording.path) for recording in list_room_recordings("val")]
    first_image = next(iter_resampled_frames(room_paths[0]))
    size = (height * 16 // 9, height) if height else (WIDTH, HEIGHT)
    images_by_name = {"moving": iter_resampled_frames(room_paths[0]), "still": repeat(first_image)}
    paths = {name: directory / f"{name}-{size[1]}p-{seconds}s.mp4" for name in images_by_name}
    for name, images in images_by_name.items():
        segment_path = directory / f"{name}-{size[1]}p.mp4"
        is_original = name == "moving" and not height
        if not (is_original or segment_path.exists()):
            write_recording(segment_path, [iter_camera_frames(images, size)], size, CAMERA_ENCODER_OPTIONS)
        write_looped_recording(room_paths if is_original else [segment_path], seconds, paths[name])
    return paths


@click.group(help=__doc__)
@click.argument("scratch", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.argument("baseline", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.pass_context
def main(context: click.Context, scratch: Path, baseline: Path) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    directory = Path(context.with_resource(TemporaryDirectory(dir=scratch)))
    context.obj = Checkouts(baseline, directory), directory


@main.command("clips")
@click.argument("dataset", type=click.Path(exists=True, resolve_path=True))
@click.option("--limit", type=int, help="Videos of each split.")
@click.pass_obj
def report_clips(setup: tuple[Checkouts, Path], dataset: str, limit: int | None) -> None:
    """A cold `run`, `explain`, and retraining."""
    checkouts, _ = setup
    results = checkouts.compare_command("cold run", "run", "--dataset", dataset, *(("--limit", limit) if limit else ()))
    print("top-1:", {name: round(result["top1"], 1) for name, result in results.items()})
    print(f"explain's first page: {checkouts.measure_first_page():.1f} s", flush=True)
    checkouts.compare_command("explain", "explain")
    report_retraining(checkouts)


@main.command("recordings")
@click.option("--seconds", default=3600, help="The duration of the recordings that are labelled.")
@click.option("--hd-seconds", default=300, help="That of their copies in 1080p.")
@click.pass_obj
def report_recordings(setup: tuple[Checkouts, Path], seconds: int, hd_seconds: int) -> None:
    """Retraining on room, whose features SCRATCH keeps, and `predict` on new recordings."""
    checkouts, directory = setup
    for name in ("baseline", "this"):
        checkouts.run_command(
            name, "extract", "--dataset", ROOM, "--split", "train", "--cache", directory.parent / "cache"
        )
    report_retraining(checkouts)
    for duration, height in ((seconds, None), (hd_seconds, 1080)):
        for path in write_test_recordings(directory.parent, duration, height).values():
            result = checkouts.compare_command(f"predict {path.name}", "predict", path)["this"]
            print(f"that is {duration / result['wall_seconds']:.0f} times real time")


if __name__ == "__main__":
    main()
