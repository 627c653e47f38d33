"""Time `infer` and `predict` beside benchmarks.peer, in one run: python -m benchmarks.labelling SCRATCH"""

import sys
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import numpy as np
import torch

import vigat
from benchmarks.clip_files import transcode_clips
from benchmarks.common import KINETICS, make_workdir_options, measure_process, read_predictions, run_cli
from benchmarks.speed import measure_peak_gmacs, measure_seconds_per_item
from pipeline.datasets import read_dataset
from vigat.encoders.burst import BURST
from vigat.encoders.motion import describe_burst
from vigat.video import sample_frames

HD_SECONDS = 10


def report_directory_labelling(directory: Path, true_labels: Mapping[str, str], model_path: str, scratch: Path) -> None:
    """Time whole processes that label `directory`, with the weights downloaded and the cache empty."""
    class_names = ",".join(sorted(set(true_labels.values())))
    peer = measure_process([sys.executable, "-m", "benchmarks.peer", directory, class_names])
    top1 = 100 * fmean(label == true_labels[name] for name, label in peer["labels"].items())
    print(f"{directory.name}, {len(peer['labels'])} clips. The peer: {peer['wall_seconds']:.1f} s, top-1 {top1:.1f}")
    for options in (("--model", model_path), ("--labels", class_names, "--unknown", 0)):
        with TemporaryDirectory(dir=scratch) as workdir:
            infer_result = run_cli("infer", "--dataset", directory, *options, "--workdir", workdir)
            infer_result["predictions"] = read_predictions(infer_result)
        for command, result in (("infer", infer_result), ("predict", run_cli("predict", directory, *options))):
            top1 = 100 * fmean(row["label"] == true_labels[Path(row["id"]).name] for row in result["predictions"])
            seconds = result["wall_seconds"]
            speedup = peer["wall_seconds"] / seconds
            print(
                f"  {command} {options[0]}: {seconds:.1f} s, {speedup:.1f} times as fast, top-1 {top1:.1f}", flush=True
            )


def report_latency(clips: list[Path], model_path: str) -> None:
    """Time one video through `predict` and through a warm Recognizer, and the backbone on one core."""
    import_seconds = median(measure_process([sys.executable, "-c", "import torch"])["wall_seconds"] for _ in range(5))
    for options in (("--model", model_path), ("--labels", "cooking,dancing,playing football")):
        seconds = median(run_cli("predict", clip, *options)["wall_seconds"] for clip in clips[:7])
        print(f"predict {options[0]} on one file: {seconds:.2f} s")
    print(f"importing torch: {import_seconds:.2f} s")
    with vigat.Recognizer.load(model_path).warm_up() as recognizer:
        latencies = []
        for clip in clips[:1] + clips:
            start_time = time.perf_counter()
            recognizer.predict(clip.read_bytes())
            latencies.append(time.perf_counter() - start_time)
        first, second = latencies[:2]
        print(f"Recognizer, warmed up: first call {first:.3f} s, again {second:.3f}, mean {fmean(latencies):.3f}")
        backbone = recognizer.pretrained.backbone
        images = list(sample_frames(clips[0], 32).images)
        torch.set_num_threads(1)  # as for a shard on a worker
        batch_seconds = min(measure_seconds_per_item(backbone.encode_frames, [images] * 3) for _ in range(3))
        peak_gmacs = measure_peak_gmacs(recognizer.pretrained.runtime.dtype)
    frame_seconds = batch_seconds / len(images)
    utilisation = backbone.pass_gmacs() / frame_seconds / peak_gmacs
    print(
        f"backbone on one core: {1000 * frame_seconds:.1f} ms per frame, {utilisation:.0%} of {peak_gmacs:.0f} GMAC/s"
    )


def report_motion_speed(clips: list[Path]) -> None:
    import cv2
    from threadpoolctl import threadpool_limits

    cv2.setNumThreads(1)
    bursts = []
    for clip in clips:
        frames = sample_frames(clip, 150, positions=[74, 75, 76])
        bursts.append((np.stack([cv2.resize(image, (BURST.side,) * 2) for image in frames.images]), frames.times))
    with threadpool_limits(1):
        burst_seconds = min(measure_seconds_per_item(lambda burst: describe_burst(*burst), bursts) for _ in range(3))
    print(f"a burst of motion on one core: {1000 * burst_seconds:.1f} ms")


def main(scratch: Path) -> None:
    val_clips = sorted((KINETICS / "val").iterdir())
    videos = read_dataset(str(KINETICS), val_fraction=0).videos
    true_labels = {Path(video.path).name: video.labels[0] for video in videos}
    model_path = run_cli("run", "--dataset", KINETICS, *make_workdir_options(scratch, "kinetics20-fast"))["model"]
    for directory in (KINETICS / "val", transcode_clips(val_clips, scratch / "720p", "libx264", 720, HD_SECONDS)):
        report_directory_labelling(directory, true_labels, model_path, scratch)
    report_latency(val_clips, model_path)
    report_motion_speed(val_clips[:30])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
