"""A convolutional network's feature map, averaged on a coarse grid, so that it keeps where things are in the frame."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vigat.encoders import weights
from vigat.encoders.batch_norms import fold_batch_norms
from vigat.encoders.catalogue import RESNET18
from vigat.encoders.cell_grids import LAYOUT_GRID
from vigat.encoders.pixels import Normalise, resize_frames
from vigat.encoders.resnet import IMAGENET_NORMALIZATION, TruncatedResNet18
from vigat.encoders.runtime import Runtime, get_head_device
from vigat.settings import LayoutSettings

INPUT_SIZE = (168, 224)  # height and width
STAGE_INDEX = -2  # a ResNet's third stage, of stride 16. The last one describes classes more than shapes
# In grey levels. The first two are typical of ImageNet's images.
TARGET_MEAN = 114
TARGET_STD = 57
MIN_STD = 4  # amplifying a frame with less contrast would show only noise


def standardize_frames(images: Tensor) -> Tensor:
    """Return B×3×H×W `images`, from 0 to 255, with the brightness and contrast of each one fixed.

    A frame's channels share one mean and one standard deviation, so that colours keep their differences.
    """
    images = images.float()
    deviations = images - images.mean((1, 2, 3), keepdim=True)
    stds = deviations.square().mean((1, 2, 3), keepdim=True).sqrt()
    return deviations.mul_(TARGET_STD / stds.clamp_min(MIN_STD)).add_(TARGET_MEAN).clamp_(0, 255)


def pool_cells(feature_maps: Tensor) -> Tensor:
    """Return the signed square roots of B×C×h×w `feature_maps`' means on LAYOUT_GRID, flattened in its order.

    Channels are pooled too, if the network has another number of them, so that the width is the same for any network.
    """
    # MPS has no adaptive pooling between sizes that do not divide.
    feature_maps = feature_maps.to(get_head_device(feature_maps.device), torch.float32)
    cells = functional.adaptive_avg_pool2d(feature_maps, (LAYOUT_GRID.rows, LAYOUT_GRID.columns))
    cells = functional.adaptive_avg_pool1d(cells.flatten(2).mT, LAYOUT_GRID.channels).flatten(1)
    return cells.sign() * cells.abs().sqrt()


def load_truncated_network(settings: LayoutSettings) -> tuple[nn.Module, Mapping[str, Sequence[float]]]:
    """Return the network up to STAGE_INDEX, whose output is a list of one feature map, and its "mean" and "std"."""
    path, _ = weights.locate_weights(settings)
    network: nn.Module
    if f"timm/{settings.name}" == RESNET18 and path.suffix == ".safetensors":
        network = TruncatedResNet18(path).eval()
        fold_batch_norms(network)
        return network, IMAGENET_NORMALIZATION

    import timm

    overlay = {"file": str(path), "custom_load": False}
    network = timm.create_model(
        settings.name, pretrained=True, pretrained_cfg_overlay=overlay, features_only=True, out_indices=(STAGE_INDEX,)
    ).eval()
    if timm.models.is_model_in_modules(settings.name, ["resnet"]):
        fold_batch_norms(network)
    return network, timm.data.resolve_model_data_config(network)


class LayoutEncoder:
    """Computes the rows of the `layout` stream."""

    def __init__(self, settings: LayoutSettings, runtime: Runtime) -> None:
        self.name = settings.name
        self.runtime = runtime
        with weights.translate_load_errors(settings):
            self.model, config = load_truncated_network(settings)
            self.normalise = Normalise(config["mean"], config["std"], runtime.device)
            runtime.prepare(self.model)
            self.model.to(memory_format=torch.channels_last)

    def encode_pixels(self, images: Tensor) -> Tensor:
        """Return B×LAYOUT_GRID.size float32 features of B×3×H×W `images`, which have values from 0 to 255."""
        inputs = self.normalise(standardize_frames(images))
        [feature_maps] = self.model(inputs.to(self.runtime.dtype, memory_format=torch.channels_last))
        return pool_cells(feature_maps)

    def encode_frames(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return a float16 feature vector for each H×W×3 image."""

        def encode_batch(batch: Sequence[np.ndarray]) -> np.ndarray:
            features = self.encode_pixels(resize_frames(batch, INPUT_SIZE, "bilinear", self.runtime.device))
            return self.runtime.export_features(features, f"Layout network {self.name}")

        return self.runtime.map_batches(encode_batch, images)

    def count_frame_gmacs(self) -> float:
        from vigat.encoders.macs import count_gmacs

        return count_gmacs(lambda: self.encode_frames([np.zeros((*INPUT_SIZE, 3), np.uint8)]))
