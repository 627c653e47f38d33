"""Time each stage of the `paper` recipe beside its baseline: python -m benchmarks.speed SCRATCH [GROUP…]

Our times are those of whole commands, including start-up. Baselines are timed on a few videos with their models
already loaded, and extrapolated. Both run on the machine's default device.
"""

import csv
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from tempfile import mkdtemp
from typing import NamedTuple

import click
import numpy as np
import torch

import vigat
from benchmarks import baselines, paper_gpu, sampling
from benchmarks.common import KINETICS, PROJECT_ROOT, read_predictions, run_cli
from benchmarks.random_weights import write_random_weights
from pipeline import config
from pipeline.output.tables import format_table
from vigat.encoders.runtime import get_fastest_dtype
from vigat.method.gates import PaperGates

DEVICE = torch.device(baselines.DEVICE)
PAPER_MEAN_EXAMINED_FRAMES = 7  # as the paper reports for MiniKinetics
VIT_GMACS = 16.46  # of one pass of ViT-B/16, as counted in tests/vigat/encoders/test_timm_backbone.py
FEATURE_WIDTH = 768
FRAMES_PER_VIDEO = 30
BATCH_SIZE = 64
GATE_EPOCHS = 40
FEATURE_CLIP_COUNTS = (3, 15)
SYNTHETIC_VIDEO_COUNT = 512


class Timing(NamedTuple):
    task: str
    seconds: float
    baseline_seconds: float
    utilisation: float | None = None  # the fraction of the peak matrix-product rate

    def format_cells(self) -> list[str | None]:
        times = [f"{seconds:,.{0 if seconds >= 100 else 2}f}" for seconds in (self.seconds, self.baseline_seconds)]
        utilisation = f"{self.utilisation:.0%}" if self.utilisation else None
        return [self.task, *times, f"{self.baseline_seconds / self.seconds:.1f}×", utilisation]


def measure_seconds_per_item(function: Callable, items: Sequence) -> float:
    """Return the mean time of `function(item)`, excluding the first item, which warms it up."""
    function(items[0])
    start_time = time.perf_counter()
    for item in items[1:]:
        function(item)
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start_time) / (len(items) - 1)


def measure_peak_gmacs(dtype: torch.dtype) -> float:
    """Return the GMACs a second of the fastest of several large matrix products."""
    size = 8192 if DEVICE.type == "cuda" else 2048
    matrices = list(torch.randn(2, size, size).to(DEVICE, dtype))
    if DEVICE.type == "cpu" and torch.backends.mkldnn.is_available():  # torch's default float32 is slower on AMD
        matrices = [matrix.to_mkldnn() for matrix in matrices]
    seconds = min(measure_seconds_per_item(lambda _: torch.nn.functional.linear(*matrices), range(4)) for _ in range(8))
    return size**3 / 1e9 / seconds


def write_synthetic_features(directory: Path) -> list[str]:
    """Write 2.4 GB of random features with the paper's shapes, in the authors' layout, and return the video ids."""
    video_ids = [f"video{index}" for index in range(SYNTHETIC_VIDEO_COUNT)]
    if (directory / "list.csv").exists():
        return video_ids
    rng = np.random.default_rng(0)
    shapes = {
        "vit_global": (FRAMES_PER_VIDEO, FEATURE_WIDTH),
        "vit_local": (FRAMES_PER_VIDEO, baselines.BOX_COUNT, FEATURE_WIDTH),
    }
    for kind, shape in shapes.items():
        (directory / kind).mkdir(parents=True, exist_ok=True)
        noise = rng.standard_normal(shape, np.float32)
        for video_id in video_ids:
            np.save(directory / kind / f"{video_id}.npy", noise + rng.standard_normal(FEATURE_WIDTH, np.float32))
    rows = [(video_id, index % 200, "train") for index, video_id in enumerate(video_ids)]
    with (directory / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "label", "split"), *rows, ("absent", 0, "val")])
    return video_ids


class SpeedBenchmark:
    """Each `measure_*` method is one GROUP. It returns its timings, or prints results that have no baseline."""

    def __init__(self, scratch: Path, random_weights: bool) -> None:
        self.scratch = scratch
        self.temporary_directory = Path(mkdtemp(prefix="cold-", dir=scratch))
        self.weight_overrides = write_random_weights(scratch) if random_weights else {}
        self.clips = sorted((KINETICS / "val").iterdir())
        self.peak_gmacs = measure_peak_gmacs(get_fastest_dtype(DEVICE))

    def list_overrides(self, recipe: str) -> list[str]:
        """Return the KEY=VALUE settings that select `recipe` with DETR."""
        selection = {"recipe": recipe, "detector": {"name": "detr"}}
        overrides = config.merge_settings(selection, self.weight_overrides.get(recipe, {}))
        return [f"{key}={value}" for key, value in config.flatten_settings(overrides)]

    def make_recipe_options(self, recipe: str) -> list[str]:
        return [f"--set={override}" for override in self.list_overrides(recipe)]

    def make_cold_options(self) -> tuple[object, ...]:
        """Return the options of a new workdir with an empty cache."""
        return "--workdir", mkdtemp(dir=self.temporary_directory)

    @cached_property
    def paper_config(self) -> config.Config:
        return config.load(config.read_overrides(None, self.list_overrides("paper")))

    @cached_property
    def baseline_encoder(self) -> baselines.ImageEncoder:
        return baselines.ImageEncoder(self.paper_config)

    @cached_property
    def baseline_clip_seconds(self) -> float:
        def extract_clip(clip: Path) -> None:
            features = self.baseline_encoder(baselines.decode_frames(clip, FRAMES_PER_VIDEO))
            np.save(self.temporary_directory / "clip.npy", features)

        return measure_seconds_per_item(extract_clip, self.clips[:3])

    def measure_features(self) -> Iterator[Timing]:
        for clip_count in FEATURE_CLIP_COUNTS:
            scope = "--dataset", KINETICS, "--split", "train", "--limit", clip_count, "--stage", "global"
            result = run_cli("extract", *scope, *self.make_recipe_options("paper"), *self.make_cold_options())
            seconds = result["wall_seconds"]
            utilisation = clip_count * FRAMES_PER_VIDEO * VIT_GMACS / seconds / self.peak_gmacs
            task = f"global features, {clip_count} clips"
            yield Timing(task, seconds, clip_count * self.baseline_clip_seconds, utilisation)

    def measure_objects(self) -> Iterator[Timing]:
        scope = "--dataset", KINETICS, "--split", "train", "--limit", 1, "--stage", "objects"
        overrides = "--set", "frames.count=8", "--set", "schedule=[[8,8]]", *self.make_recipe_options("paper")
        result = run_cli("extract", *scope, *overrides, *self.make_cold_options())
        frame_count = result["computed"]["objects"]
        seconds = result["wall_seconds"]
        utilisation = frame_count * baselines.BOX_COUNT * VIT_GMACS / seconds / self.peak_gmacs
        object_encoder = baselines.ObjectEncoder(self.paper_config, self.baseline_encoder)
        frame_seconds = measure_seconds_per_item(object_encoder, baselines.decode_frames(self.clips[0], 3))
        task = f"detector and {baselines.BOX_COUNT} crops, {frame_count} frames"
        yield Timing(task, seconds, frame_count * frame_seconds, utilisation)

    def measure_training(self) -> Iterator[Timing]:
        directory = self.scratch / "features"
        video_ids = write_synthetic_features(directory)
        video_count = len(video_ids)
        options = self.make_cold_options()
        run_cli("import", "--features", directory, "--dataset", directory / "list.csv", *options)
        head_result = run_cli("train-head", "--set", "head.epochs=1", *options)
        model_path = Path(head_result["model"])
        model = vigat.Model.load(model_path).to(DEVICE)
        head = model.classifier.head
        schedule = [step.examined for step in model.info.recipe.schedule]
        labels = torch.arange(BATCH_SIZE, device=DEVICE)

        def estimate_epoch_seconds(train_on_batch: Callable) -> float:
            id_batches = np.reshape(video_ids[: 3 * BATCH_SIZE], (3, BATCH_SIZE))
            seconds = measure_seconds_per_item(
                lambda ids: train_on_batch(baselines.load_batch(directory, ids)), id_batches
            )
            return seconds * video_count / BATCH_SIZE

        head_optimiser = torch.optim.Adam(head.parameters())
        seconds = estimate_epoch_seconds(
            lambda batch: baselines.train_head_on_batch(head, head_optimiser, batch, labels)
        )
        yield Timing(f"a head epoch, {video_count:,} videos", head_result["wall_seconds"], seconds)

        gates = PaperGates(FEATURE_WIDTH, len(schedule)).to(DEVICE)
        gate_optimiser = torch.optim.Adam(gates.parameters())
        seconds = GATE_EPOCHS * estimate_epoch_seconds(
            lambda batch: baselines.train_gates_on_batch(head, gates, gate_optimiser, batch, labels, schedule)
        )
        gates_result = run_cli("train-gates", *options)
        yield Timing(f"{GATE_EPOCHS} epochs of gates, {video_count:,} videos", gates_result["wall_seconds"], seconds)

        # Gates trained on noise never open, so force open the one nearest to the paper's mean.
        model = vigat.Model.load(model_path).to(DEVICE)
        model.gates.thresholds[np.searchsorted(schedule, PAPER_MEAN_EXAMINED_FRAMES)] = 0
        model_path.write_bytes(model.to_bytes())
        infer_result = run_cli("infer", "--split", "train", *options)
        baseline_exit_steps = []

        def infer_video(video_id: str) -> None:
            video = baselines.load_batch(directory, [video_id])
            baseline_exit_steps.append(baselines.compute_exit_step(model.classifier.head, model.gates, video, schedule))

        seconds = video_count * measure_seconds_per_item(infer_video, video_ids[:100])
        mean_exit_step = fmean(row["exit_step"] for row in read_predictions(infer_result))
        if mean_exit_step != fmean(baseline_exit_steps):
            raise RuntimeError(
                f"The mean exit step is {mean_exit_step} for `infer` and {fmean(baseline_exit_steps)} for the "
                "baseline, so their times are not comparable."
            )
        yield Timing(f"infer from a warm cache, {video_count:,} videos", infer_result["wall_seconds"], seconds)

    def measure_gpu(self) -> list[Timing]:
        if DEVICE.type == "cuda":
            print(
                *paper_gpu.measure_gpu(self.paper_config, self.make_recipe_options, self.make_cold_options, KINETICS),
                sep="\n",
            )
        return []

    def measure_sampling(self) -> list[Timing]:
        return [Timing(**row) for row in sampling.measure_sampling()]

    def measure_scale(self) -> list[Timing]:
        # In a new process, because a command's peak memory starts from that of its parent.
        subprocess.run([sys.executable, "-m", "benchmarks.scale"], cwd=PROJECT_ROOT, check=True)
        return []


GROUPS = {
    "features": SpeedBenchmark.measure_features,
    "objects": SpeedBenchmark.measure_objects,
    "training": SpeedBenchmark.measure_training,
    "gpu": SpeedBenchmark.measure_gpu,
    "sampling": SpeedBenchmark.measure_sampling,
    "scale": SpeedBenchmark.measure_scale,
}


@click.command(help=__doc__)
@click.argument("scratch", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option("--random-weights", is_flag=True, help="For a machine with no network.")
def main(scratch: Path, groups: Sequence[str], random_weights: bool) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    benchmark = SpeedBenchmark(scratch, random_weights)
    print(f"{DEVICE}, {torch.get_num_threads()} threads. Peak rate: {benchmark.peak_gmacs:,.0f} GMAC/s.", flush=True)
    rows = []
    try:
        for group in groups or GROUPS:
            for timing in GROUPS[group](benchmark):
                rows.append(timing.format_cells())
    finally:
        shutil.rmtree(benchmark.temporary_directory)
        print(format_table(rows, ["task", "ours, s", "baseline, s", "ratio", "of the peak rate"], "github"))


if __name__ == "__main__":
    main()
