"""Resizing, cropping and normalisation of decoded frames, on the model's device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def _copy_to_device(image: np.ndarray, device: torch.device) -> Tensor:
    """Return an H×W×3 `image` as a 1×3×H×W tensor on `device`."""
    return torch.from_numpy(image)[None].to(device, non_blocking=True).permute(0, 3, 1, 2)


def _resize_tensor(images: Tensor, size: Sequence[int], mode: str) -> Tensor:
    """Return uint8 B×3×H×W `images` resized with antialiasing. Only the CPU has a uint8 kernel for that."""
    if images.device.type == "cpu":
        return functional.interpolate(images, tuple(size), mode=mode, antialias=True)
    return functional.interpolate(images.float(), tuple(size), mode=mode, antialias=True).clamp(0, 255).round().byte()


def resize_frames(images: Sequence[np.ndarray], size: Sequence[int], mode: str, device: torch.device) -> Tensor:
    """Return H×W×3 `images` as one uint8 B×3×height×width tensor, where `size` is (height, width).

    The aspect ratio is not preserved, because a centre crop would cut off boxes. `mode` is the interpolation mode.
    """
    resize_device = device if device.type == "cuda" else torch.device("cpu")  # MPS has no antialiased resize
    return torch.cat([_resize_tensor(_copy_to_device(image, resize_device), size, mode) for image in images]).to(device)


def crop_frames(crops: Sequence[tuple[np.ndarray, np.ndarray]], size: Sequence[int], device: torch.device) -> Tensor:
    """Return (H×W×3 image, box) pairs as one float B×3×height×width tensor with values from 0 to 255.

    A box is (left, top, right, bottom), as fractions of the image. `size` is (height, width).
    """
    from torchvision.ops import roi_align  # the import takes a second, and most predictions need no crop

    # Consecutive crops of one image are grouped, so that it is copied to the device once.
    groups: list[tuple[np.ndarray, list[np.ndarray]]] = []
    for image, box in crops:
        if not groups or groups[-1][0] is not image:
            groups.append((image, []))
        height, width = image.shape[:2]
        groups[-1][1].append(box * np.array([width, height, width, height]))
    return torch.cat(
        [
            roi_align(
                _copy_to_device(image, device).float(),
                [torch.as_tensor(np.stack(boxes), dtype=torch.float32, device=device)],
                tuple(size),
                aligned=True,
            )
            for image, boxes in groups
        ]
    )


class Normalise(torch.nn.Module):
    """Standardises B×3×H×W pixels from 0 to 255, given each channel's `mean` and `std` on a scale of 0 to 1.

    The constants are not buffers, so that they stay exact in float32 when a model is cast to half precision.
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], device: torch.device) -> None:
        super().__init__()
        self.mean = 255 * torch.tensor(mean, device=device).view(3, 1, 1)
        self.std = 255 * torch.tensor(std, device=device).view(3, 1, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean).div_(self.std)
