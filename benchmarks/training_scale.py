"""Time training of `fast` on synthetic features with its real shapes: python -m benchmarks.training_scale [VIDEOS…]

The head trains for one epoch: its time is proportional to the epoch count, and its memory does not depend on it.
"""

import sys

import numpy as np
import torch

from benchmarks.common import measure_process
from pipeline import config
from pipeline.execution.allocator import tune_allocator
from stages.examples import MAX_CACHED_BYTES
from stages.pretrained_metadata import PretrainedMetadata
from stages.train_gates import train_gates
from stages.train_head import train_head
from vigat.streams import STREAMS
from vigat.streams.costs import Costs
from vigat.streams.positions import select_spaced_positions
from vigat.training.examples import Examples, StreamRows

CLASS_COUNT = 200
BACKBONE_WIDTH = 512
MOTION_WIDTH = 1181
NOISE_SAMPLE_COUNT = 1009  # coprime with CLASS_COUNT, so that a noise sample does not identify a class


def train_synthetic_model(video_count: int) -> None:
    tune_allocator()
    recipe = config.load({"head": {"epochs": 1}}).method
    rng = np.random.default_rng(0)
    position_counts = recipe.schedule[-1].position_counts
    object_count = recipe.detector.max_objects
    widths = {stream: MOTION_WIDTH if STREAMS[stream].is_motion else BACKBONE_WIDTH for stream in position_counts}
    class_centres = {
        width: 0.12 * rng.standard_normal((CLASS_COUNT, width), np.float32) for width in (BACKBONE_WIDTH, MOTION_WIDTH)
    }
    noise = {}
    for stream, width in widths.items():
        row_shape = (object_count, width) if stream == "objects" else (width,)
        noise[stream] = rng.standard_normal((NOISE_SAMPLE_COUNT, position_counts[stream], *row_shape), np.float32)
    simulated_cache = np.ones(MAX_CACHED_BYTES, np.uint8)  # the memory that an ExampleReader would use

    def read_example(video_index: int) -> dict[str, StreamRows]:
        video_offset = np.random.default_rng(video_index).standard_normal(MOTION_WIDTH, np.float32)
        example = {}
        for stream, width in widths.items():
            centre = class_centres[width][video_index % CLASS_COUNT] + video_offset[:width]
            arrays = {"features": centre + noise[stream][video_index % NOISE_SAMPLE_COUNT]}
            if stream == "objects":
                arrays["scores"] = np.ones((1, object_count), np.float32)
            example[stream] = StreamRows(select_spaced_positions(recipe.frames.count, position_counts[stream]), arrays)
        return example

    video_indices = np.arange(video_count)
    targets = np.eye(CLASS_COUNT, dtype=bool)[video_indices % CLASS_COUNT]
    examples = Examples(recipe, read_example, video_indices, targets, video_indices.astype(str), torch.device("cpu"))
    costs = Costs(4.2, 15.6, 0, dict.fromkeys(position_counts, 0.02))
    metadata = PretrainedMetadata(costs, [], {"frames": class_centres[BACKBONE_WIDTH]})
    model, held_out = train_head(examples, list(map(str, range(CLASS_COUNT))), False, metadata)
    train_gates(model, examples, held_out)
    del simulated_cache


if __name__ == "__main__":
    for video_count in map(int, sys.argv[1:] or (20_000, 80_000)):
        script = f"from benchmarks.training_scale import train_synthetic_model; train_synthetic_model({video_count})"
        result = measure_process([sys.executable, "-c", script])
        print(
            f"{video_count:,} videos: {result['wall_seconds']:.0f} s, {result['peak_bytes'] / 1e9:.1f} GB", flush=True
        )
