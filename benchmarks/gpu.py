"""Time the `fast` recipe's commands on the first GPU, beside benchmarks.peer: python -m benchmarks.gpu SCRATCH"""

import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory, TemporaryFile

import click

from benchmarks import peer
from benchmarks.clip_files import copy_clips
from benchmarks.common import KINETICS, measure_process, run_cli
from benchmarks.random_weights import write_random_weights
from pipeline import config

LABELS = ("cooking", "dancing", "swimming")
UTILIZATION_QUERY = "nvidia-smi --id=0 --query-gpu=utilization.gpu --format=csv,noheader,nounits --loop-ms=100"


def report_command(title: str, clip_count: int, run: Callable[[], dict]) -> None:
    """Print the time of `run`, and the fraction of it in which the GPU ran a kernel."""
    with TemporaryFile("w+") as samples, subprocess.Popen(UTILIZATION_QUERY.split(), stdout=samples) as monitor:
        try:
            seconds = run()["wall_seconds"]
        finally:
            monitor.terminate()
        monitor.wait()
        samples.seek(0)
        utilization = fmean(map(int, samples))
    print(
        f"{title}: {seconds:.1f} s, {clip_count / seconds:.1f} clips per second, GPU {utilization:.0f}% busy",
        flush=True,
    )


def report_commands(directory: Path, clips: Sequence[Path], clip_count: int, overrides: dict) -> None:
    """Time every command on `clip_count` clips. Training's clips are other ones than those that are classified."""
    dataset = directory / "dataset"
    for index, label in enumerate(LABELS):
        class_clips = clips[1 + index :: 1 + len(LABELS)]
        copy_clips(class_clips, clip_count // len(LABELS), dataset / "train" / label)
    new_clips = dataset / "val" / LABELS[0]
    copy_clips(clips[:: 1 + len(LABELS)], clip_count, new_clips)
    settings = [f"--set={key}={value}" for key, value in config.flatten_settings(overrides)]
    labels = ",".join(LABELS)
    commands = {
        "extract": ("extract", "--dataset", dataset, "--split", "train"),
        "train-gates": ("train-gates",),
        "infer": ("infer", "--split", "val"),
        "infer --labels": ("infer", "--dataset", new_clips, "--labels", labels),
        "predict --labels": ("predict", new_clips, "--labels", labels),
    }
    for title, arguments in commands.items():
        workdir = directory / ("labels" if "--labels" in arguments else "work")
        report_command(title, clip_count, partial(run_cli, *arguments, *settings, "--workdir", workdir, "--devices", 0))
    peer_model = overrides["backbone"]["weights"] if overrides else peer.MODEL_NAME
    peer_command = [sys.executable, "-m", "benchmarks.peer", new_clips, labels, peer_model]
    report_command("the peer", clip_count, partial(measure_process, peer_command))


@click.command(help=__doc__)
@click.argument("scratch", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option(
    "--clips", type=click.Path(exists=True, path_type=Path), default=KINETICS / "train", help="4 or more MP4s."
)
@click.option("--count", "clip_counts", type=int, multiple=True, default=(20, 2000), help="Clips for each command.")
@click.option("--random-weights", is_flag=True, help="For a machine with no network.")
def main(scratch: Path, clips: Path, clip_counts: Sequence[int], random_weights: bool) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    overrides = write_random_weights(scratch)["fast"] if random_weights else {}
    for clip_count in clip_counts:
        print(f"\n{clip_count} clips")
        with TemporaryDirectory(dir=scratch) as directory:
            report_commands(Path(directory), sorted(clips.glob("*.mp4")), clip_count, overrides)


if __name__ == "__main__":
    main()
