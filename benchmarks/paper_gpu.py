"""Throughput of the `paper` recipe, and memory use, on a GPU: python -m benchmarks.speed SCRATCH gpu"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import PROJECT_ROOT, run_cli
from pipeline import config
from vigat.encoders.runtime import Runtime
from vigat.encoders.timm_backbone import TimmBackbone
from vigat.video import Clip, DecoderPool, sample_frames

FRAMES_PER_CLIP = 30
CLI_WITH_8_GB_LIMIT = """
import sys, torch, cli
if torch.cuda.is_available():
    torch.cuda.set_per_process_memory_fraction(min(1.0, 8e9 / torch.cuda.get_device_properties(0).total_memory))
cli.main(sys.argv[1:])
"""


def _measure_rate(function: Callable[[], object], item_count: int) -> float:
    """Return the items a second of a `function` that processes `item_count` items, after one warm-up call."""
    function()  # also compiles the model
    start_time = time.perf_counter()
    function()
    return item_count / (time.perf_counter() - start_time)


def _decode_clips(decoders: DecoderPool, clips: Sequence[Path]) -> None:
    futures = [decoders.sample(Clip(str(clip)), FRAMES_PER_CLIP) for clip in clips]
    for future in futures:
        future.result()


def measure_gpu(
    paper_config: config.Config,
    make_recipe_options: Callable,
    make_cold_options: Callable,
    dataset: Path,
    clip_count: int = 140,
) -> Iterator[str]:
    """Yield one line of text for each measurement. The two callables are SpeedBenchmark's methods of the same names."""
    clips = sorted((dataset / "train").iterdir())[:clip_count]
    runtime = Runtime.choose(compile=torch.cuda.is_available())
    backbone = TimmBackbone(paper_config.backbone, runtime)
    images = list(sample_frames(clips[0], 4 * runtime.batch_size).images)
    boxes = np.sort(np.random.default_rng(0).random((50, 2, 2), np.float32), 1).reshape(50, 4)
    crops = [(image, box) for image in images for box in boxes][: 8 * runtime.batch_size]
    yield f"crops: {_measure_rate(lambda: backbone.encode_crops(crops), len(crops)):,.0f} per second"

    gpu_rate = _measure_rate(lambda: backbone.encode_frames(images), len(images))
    with closing(DecoderPool(os.process_cpu_count() or 1, 600)) as decoders:
        decode_rate = _measure_rate(lambda: _decode_clips(decoders, clips), FRAMES_PER_CLIP * len(clips))
    # The difference between two job sizes excludes the start-up time.
    extract = "extract", "--dataset", dataset, "--split", "train", "--stage", "global", *make_recipe_options("paper")
    small_job, large_job = (run_cli(*extract, "--limit", limit, *make_cold_options()) for limit in (1, clip_count))
    extra_frames = large_job["computed"]["global"] - small_job["computed"]["global"]
    stage_rate = extra_frames / (large_job["wall_seconds"] - small_job["wall_seconds"])
    yield (
        f"global stage: {stage_rate:,.0f} frames per second, {stage_rate / min(gpu_rate, decode_rate):.0%} of the "
        f"slower of the GPU ({gpu_rate:,.0f}) and the decoders ({decode_rate:,.0f})"
    )

    options = *make_recipe_options("fast"), "--set", "compute.batch=64"  # the batch size chosen for a GPU of 8 GB
    arguments = "run", "--dataset", dataset, "--limit", clip_count, *options, *make_cold_options()
    command_line = [sys.executable, "-c", CLI_WITH_8_GB_LIMIT, *map(str, arguments)]
    process = subprocess.run(command_line, cwd=PROJECT_ROOT, capture_output=True, text=True)
    yield f"`run` in 8 GB: {'finishes' if process.returncode == 0 else 'fails: ' + process.stderr[-500:]}"
