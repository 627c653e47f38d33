"""A conventional implementation of each stage, in plain float32 PyTorch. Models are loaded before timing starts."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import normalize, resize, to_tensor

from vigat.encoders.runtime import get_default_device
from vigat.encoders.timm_backbone import load_timm_model
from vigat.encoders.weights import locate_weights
from vigat.method.gates import PaperGates
from vigat.method.head import Head
from vigat.method.policy import select_frames
from vigat.settings import Recipe

DEVICE = get_default_device()
BOX_COUNT = 50
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]


def decode_frames(path: Path, frame_count: int) -> list[Image.Image]:
    """Decode the whole video, and return `frame_count` evenly spaced frames."""
    with av.open(str(path)) as container:
        container.streams.video[0].thread_type = "AUTO"
        frames = list(container.decode(video=0))
    return [frames[int((position + 0.5) * len(frames) / frame_count)].to_image() for position in range(frame_count)]


class ImageEncoder:
    """The recipe's ViT, with timm's preprocessing."""

    def __init__(self, recipe: Recipe) -> None:
        self.vit = load_timm_model(recipe.backbone).eval().to(DEVICE)
        self.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.vit))

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image]) -> Tensor:
        return self.vit(torch.stack([self.transform(image) for image in images]).to(DEVICE)).cpu()


class ObjectEncoder:
    """DETR at full resolution, then one backbone pass for each of the BOX_COUNT most confident boxes."""

    def __init__(self, recipe: Recipe, image_encoder: ImageEncoder) -> None:
        from transformers import DetrForObjectDetection

        weights_directory = locate_weights(recipe.detector)[0].parent
        self.detr = DetrForObjectDetection.from_pretrained(weights_directory).eval().to(DEVICE)
        self.image_encoder = image_encoder

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> Tensor:
        pixels = normalize(to_tensor(resize(image, 800, max_size=1333)), IMAGENET_MEAN, IMAGENET_STD)
        detections = self.detr(pixel_values=pixels[None].to(DEVICE))
        top_indices = detections.logits[0].softmax(-1)[:, :-1].amax(-1).topk(BOX_COUNT).indices
        boxes = detections.pred_boxes[0, top_indices].cpu().numpy() * np.tile(image.size, 2)
        crops = [
            image.crop((x - width / 2, y - height / 2, x + width / 2 + 1, y + height / 2 + 1))
            for x, y, width, height in boxes
        ]
        return self.image_encoder([crop.resize((224, 224)) for crop in crops])


def load_batch(directory: Path, video_ids: Sequence[str]) -> list[Tensor]:
    """Return frame features B×P×D and object features B×P×K×D from .npy files in the authors' layout."""
    return [
        torch.from_numpy(np.stack([np.load(directory / kind / f"{video_id}.npy") for video_id in video_ids])).to(DEVICE)
        for kind in ("vit_global", "vit_local")
    ]


def run_head(head: Head, frames: Tensor, objects: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the logits B×C, and the paper's global and local video representations delta and rho, each B×D."""
    delta = head.graph(frames)[0]
    rho = head.graph(head.graph(objects)[0])[0]
    return head(delta, rho), delta, rho


def train_head_on_batch(head: Head, optimiser: torch.optim.Optimizer, batch: list[Tensor], labels: Tensor) -> None:
    optimiser.zero_grad()
    nn.functional.cross_entropy(run_head(head, *batch)[0], labels).backward()
    optimiser.step()


def _iter_gate_inputs(
    head: Head, frames: Tensor, objects: Tensor, schedule: Sequence[int]
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the logits, delta and the rhos so far (B×steps×D) at each step, rerunning the whole head every time."""
    selected_positions = select_frames(frames, head.graph(frames)[1], schedule[-1])
    video_indices = torch.arange(len(frames))[:, None]
    rhos = []
    for frame_count in schedule:
        with torch.no_grad():
            logits, delta, rho = run_head(head, frames, objects[video_indices, selected_positions[:, :frame_count]])
        rhos.append(rho)
        yield logits, delta, torch.stack(rhos, 1)


def train_gates_on_batch(
    head: Head,
    gates: PaperGates,
    optimiser: torch.optim.Optimizer,
    batch: list[Tensor],
    labels: Tensor,
    schedule: Sequence[int],
) -> None:
    optimiser.zero_grad()
    for gate, (logits, delta, rhos) in zip(gates.gates, _iter_gate_inputs(head, *batch, schedule), strict=True):
        should_open = nn.functional.cross_entropy(logits, labels, reduction="none") < 1e-6
        nn.functional.binary_cross_entropy_with_logits(gate(delta, rhos), should_open.float()).backward()
    optimiser.step()


@torch.no_grad()
def compute_exit_step(head: Head, gates: PaperGates, video: list[Tensor], schedule: Sequence[int]) -> int:
    """Run gated inference on a batch of one video, and return the step at which it exits."""
    for step, (logits, delta, rhos) in enumerate(_iter_gate_inputs(head, *video, schedule)):
        if gates.compute_scores(logits, delta, rhos) >= gates.thresholds[step]:
            break
    return step
