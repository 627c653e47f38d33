"""Folding batch norms into convolutions, which saves one pass over the activations for each."""

from itertools import pairwise
from typing import Any

from torch import nn

DEFAULT_EPSILON = 1e-5  # transformers' frozen batch norm has no attribute for it


def fold_batch_norms(network: nn.Module) -> None:
    """Fold each batch norm into the convolution declared just before it, in place. In a ResNet, that is its input.

    torch.fx could do this for any network, but its tracing patches every module, and so breaks other threads' models.
    """
    layers: list[tuple[str, Any]] = [
        (name, layer) for name, layer in network.named_modules() if not [*layer.children()]
    ]
    for (_, convolution), (norm_name, norm) in pairwise(layers):
        # Frozen batch norms are classes of transformers and torchvision. timm's BatchNormAct2d also has an activation.
        if type(convolution) is nn.Conv2d and type(norm).__name__.endswith("BatchNorm2d"):
            statistics = norm.running_mean, norm.running_var, getattr(norm, "eps", DEFAULT_EPSILON)
            convolution.weight, convolution.bias = nn.utils.fuse_conv_bn_weights(
                convolution.weight, convolution.bias, *statistics, norm.weight, norm.bias
            )
            network.set_submodule(norm_name, nn.Identity())
