"""The alternative that a user would choose: transformers' X-CLIP, as documented, on 8 evenly spaced frames.

python -m benchmarks.peer DIRECTORY "a,b,c" [MODEL] prints each file's label as JSON. On a GPU, it runs in bfloat16
batches behind a DataLoader with a worker for each core.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import XCLIPModel, XCLIPProcessor

MODEL_NAME = "microsoft/xclip-base-patch32"
FRAME_COUNT = 8
GPU_BATCH_SIZE = 16  # videos


def read_frames(path: Path) -> list[np.ndarray]:
    frames = []
    with av.open(str(path)) as container:
        total_count = container.streams.video[0].frames
        requested_indices = ((np.arange(FRAME_COUNT) + 0.5) * total_count / FRAME_COUNT).astype(int).tolist()
        for index, frame in enumerate(container.decode(video=0)):
            frames += [frame.to_ndarray(format="rgb24") for _ in range(requested_indices.count(index))]
            if index == requested_indices[-1]:
                break
    return frames


def load_batch(processor: XCLIPProcessor, paths: list[Path]) -> torch.Tensor:
    return torch.cat([processor(images=read_frames(path), return_tensors="pt")["pixel_values"] for path in paths])


@torch.no_grad()
def main(directory: Path, labels: list[str], model_name: str = MODEL_NAME) -> None:
    has_gpu = torch.cuda.is_available()
    device, dtype = ("cuda", torch.bfloat16) if has_gpu else ("cpu", torch.float32)
    processor = XCLIPProcessor.from_pretrained(model_name)
    model = XCLIPModel.from_pretrained(model_name).to(device, dtype)
    text_inputs = processor(text=labels, return_tensors="pt", padding=True).to(device)
    paths = sorted(directory.iterdir())
    gpu_options = {"batch_size": GPU_BATCH_SIZE, "num_workers": os.process_cpu_count(), "pin_memory": True}
    predictions = []
    for pixels in DataLoader(paths, collate_fn=partial(load_batch, processor), **(gpu_options if has_gpu else {})):
        logits = model(**text_inputs, pixel_values=pixels.to(device, dtype, non_blocking=True)).logits_per_video
        predictions += [labels[index] for index in logits.argmax(1).tolist()]
    print(json.dumps({"labels": {path.name: label for path, label in zip(paths, predictions, strict=True)}}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2].split(","), *sys.argv[3:])
