"""Time a MODEL of clips on few clips, on many, and on camera formats, through the CLI and the Python API."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click

import vigat
from benchmarks.clip_files import copy_clips, transcode_clips
from benchmarks.common import KINETICS, measure_process, run_cli
from vigat.models.info import read_model_info

CAMERA_FORMATS = [(encoder, height) for height in (1080, 2160) for encoder in ("libx264", "libx265")]
CAMERA_CLIP_COUNT = 4
CAMERA_CLIP_SECONDS = 3
MAX_PEER_CLIP_COUNT = 100  # its time is in proportion to the count, and is about a second a clip on 2 cores


def report_directory(title: str, directory: Path, model: Path) -> None:
    paths = sorted(directory.iterdir())
    times = {}
    if len(paths) <= MAX_PEER_CLIP_COUNT:
        labels = ",".join(read_model_info(model).classes)
        times["the peer"] = measure_process([sys.executable, "-m", "benchmarks.peer", directory, labels])[
            "wall_seconds"
        ]
    times["predict"] = run_cli("predict", directory, "--model", model)["wall_seconds"]
    with vigat.Recognizer.load(model).warm_up() as recognizer:
        start_time = time.perf_counter()
        assert not any("failed" in row for row in recognizer.predict_many(paths))
        times["predict_many, warmed up"] = time.perf_counter() - start_time
    print(f"{title}:", "; ".join(f"{name} {seconds:.1f} s" for name, seconds in times.items()), flush=True)


@click.command(help=__doc__)
@click.argument("scratch", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.argument("model", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--count", "clip_counts", type=int, multiple=True, default=(20, 2000), help="Clips in a directory.")
def main(scratch: Path, model: Path, clip_counts: Sequence[int]) -> None:
    clips = sorted((KINETICS / "val").iterdir())
    for encoder, height in CAMERA_FORMATS:
        directory = scratch / f"{encoder}-{height}"
        transcode_clips(clips[:CAMERA_CLIP_COUNT], directory, encoder, height, CAMERA_CLIP_SECONDS)
        report_directory(f"{encoder}, {height}p", directory, model)
    for clip_count in clip_counts:
        with TemporaryDirectory(dir=scratch) as parent:
            copy_clips(clips, clip_count, Path(parent, "clips"))
            report_directory(f"{clip_count} clips", Path(parent, "clips"), model)


if __name__ == "__main__":
    main()
