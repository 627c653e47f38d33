"""Measure what feeds a GPU, with the models stubbed: python -m benchmarks.feed SCRATCH [DATASET]

It extracts the training split with a GPU's batch size, and prints the CPU time of a clip and how full the batches are.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import psutil
import torch

from benchmarks.common import KINETICS
from pipeline.api import Study
from vigat.encoders.cell_grids import LAYOUT_GRID
from vigat.encoders.detector import Detections
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.runtime import MAX_BATCH_SIZE

WARM_UP_CLIP_COUNT = 4
BOX_COUNT = 12


class StubModels:
    """A backbone and a detector whose outputs are constants. It records the number of images in each call."""

    width = 512
    kv_cache_bytes = 1
    names = ("person",)

    def __init__(self) -> None:
        self.image_counts: dict[str, list[int]] = defaultdict(list)

    def encode_frames(self, images: Sequence[np.ndarray], return_kv_cache: bool = False) -> list[tuple]:
        self.image_counts["frames"].append(len(images))
        return [(np.ones(self.width, np.float16), torch.empty(0) if return_kv_cache else None)] * len(images)

    def encode_crops(self, crops: Sequence[tuple]) -> list[np.ndarray]:
        return [np.ones(self.width, np.float16)] * len(crops)

    def encode_regions(self, frames: Sequence[tuple], registers: bool) -> list[np.ndarray]:
        return [np.ones((BOX_COUNT, self.width), np.float16)] * len(frames)

    def detect(self, images: Sequence[np.ndarray]) -> list[Detections]:
        self.image_counts["detector"].append(len(images))
        boxes = np.tile(np.array([0.3, 0.2, 0.6, 0.9], np.float32), (BOX_COUNT, 1))
        return [Detections(boxes, np.ones(BOX_COUNT, np.float32), np.zeros(BOX_COUNT, np.int16))] * len(images)


class StubLayoutEncoder:
    def encode_frames(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.ones(LAYOUT_GRID.size, np.float16)] * len(images)


def read_decoder_seconds() -> float:
    """Return the CPU time of this process's children, which are the decoders."""
    times = [child.cpu_times() for child in psutil.Process().children()]
    return sum(child_times.user + child_times.system for child_times in times)


def extract_training_split(scratch: Path, dataset: Path, limit: int | None) -> int:
    """Extract into an empty cache, and return the number of clips."""
    with TemporaryDirectory(dir=scratch) as workdir:
        study = Study(workdir, dataset=dataset, settings={"compute.batch": MAX_BATCH_SIZE})
        return study.extract("train", limit=limit)["videos"]


def main(scratch: Path, dataset: Path = KINETICS) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    models = StubModels()
    with (
        patch.multiple(Pretrained, backbone=models, detector=models, layout=StubLayoutEncoder()),
        patch("pipeline.experiment.extraction.load_pretrained_metadata"),
    ):
        extract_training_split(scratch, dataset, WARM_UP_CLIP_COUNT)
        models.image_counts.clear()
        start_seconds = np.array([read_decoder_seconds(), time.process_time()])
        clip_count = extract_training_split(scratch, dataset, None)
        cpu_seconds = [read_decoder_seconds(), time.process_time()] - start_seconds
    decoder_milliseconds, main_milliseconds = 1000 * cpu_seconds / clip_count
    print(
        f"{clip_count} clips. CPU time of a clip: decoders {decoder_milliseconds:.0f} ms, main {main_milliseconds:.1f}"
    )
    for name, counts in models.image_counts.items():
        print(f"{name}: {fmean(filter(None, counts)):.0f} images in a call, of {MAX_BATCH_SIZE} in a batch")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
