"""An ensemble of feature pyramids, which predict scored segments at several time scales.

The E members are computed together, by batched matrix products. Tensors are E×B×T×channels, for B sequences of T grid
points. Level l of a pyramid has an anchor for every 2**l points, and each anchor predicts one segment.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vigat.dropout import sample_dropout_mask

DILATIONS = (1, 2, 4)  # of the convolutions at the grid's own resolution
DROPOUT = 0.25
INITIAL_ANCHOR_BIAS = (-3.0, 1.5, 1.5)  # objectness logit, and the distances to the start and the end
INITIAL_BOUNDARY_BIAS = (-2.0, -2.0)
ALL_MEMBERS = slice(None)


class PyramidOutput(NamedTuple):
    """The predictions of A anchors and T points. Leading dimensions are omitted here."""

    segments: Tensor  # A×2: start and end, in points
    objectness: Tensor  # A: logits of the segment's IoU with an event
    class_logits: Tensor  # A×K: of that event's class
    point_logits: Tensor  # T×K
    boundary_logits: Tensor  # T×2: of an event's start and end at the point


def list_anchors(point_count: int, level_count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return each anchor's centre and stride, in points. `point_count` is a multiple of the largest stride."""
    strides = [2**level for level in range(level_count)]
    centres = [torch.arange(stride / 2, point_count, stride, device=device) for stride in strides]
    return torch.cat(centres), torch.cat(list(map(torch.full_like, centres, strides, strict=True)))


class EnsembleLinear(nn.Module):
    def __init__(self, member_count: int, input_width: int, output_width: int) -> None:
        super().__init__()
        bound = input_width**-0.5
        self.weight = nn.Parameter(torch.empty(member_count, input_width, output_width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(member_count, 1, output_width))

    def forward(self, inputs: Tensor, members: slice) -> Tensor:
        outputs = torch.baddbmm(self.bias[members], inputs.flatten(1, 2), self.weight[members])
        return outputs.unflatten(1, inputs.shape[1:3])


def _compute_activations(hidden: Tensor) -> Tensor:
    return functional.gelu(functional.layer_norm(hidden, hidden.shape[-1:]))


class ResidualBlock(nn.Module):
    """A convolution of 3 taps over time. It wraps around, which is faster than padding each layer."""

    def __init__(self, member_count: int, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.dilation = dilation
        self.linear = EnsembleLinear(member_count, 3 * width, width)

    def forward(self, hidden: Tensor, members: slice) -> Tensor:
        activations = _compute_activations(hidden)
        if self.training:  # whole channels are dropped, which preserves the timing of the others
            activations = activations * sample_dropout_mask(hidden[:, :, :1], DROPOUT)
        taps = [activations.roll(self.dilation, 2), activations, activations.roll(-self.dilation, 2)]
        return hidden + self.linear(torch.cat(taps, 3), members)


class PyramidEnsemble(nn.Module):
    input_scales: Tensor  # streams×C: they half-whiten the components

    def __init__(
        self, member_count: int, input_shape: tuple[int, int], width: int, level_count: int, column_count: int
    ) -> None:
        """`input_shape` is the number of streams, and C, the number of components of each."""
        super().__init__()
        stream_count, component_count = input_shape
        self.level_count = level_count
        self.column_count = column_count
        self.register_buffer("input_scales", torch.ones(input_shape))
        self.stem = EnsembleLinear(member_count, stream_count * (component_count + 1), width)
        self.trunk = nn.ModuleList(ResidualBlock(member_count, width, dilation) for dilation in DILATIONS)
        self.levels = nn.ModuleList(ResidualBlock(member_count, width) for _ in range(level_count - 1))
        self.anchor_block = ResidualBlock(member_count, width)
        self.anchor_head = EnsembleLinear(member_count, width, column_count + len(INITIAL_ANCHOR_BIAS))
        self.point_head = EnsembleLinear(member_count, width, column_count + len(INITIAL_BOUNDARY_BIAS))
        with torch.no_grad():
            self.anchor_head.bias[..., column_count:] = torch.tensor(INITIAL_ANCHOR_BIAS)
            self.point_head.bias[..., column_count:] = torch.tensor(INITIAL_BOUNDARY_BIAS)

    @property
    def max_stride(self) -> int:
        return 2 ** (self.level_count - 1)

    def scale_components(self, components: Sequence[Tensor]) -> Tensor:
        """Return T×streams×C values of unit variance, from each stream's components."""
        return torch.stack(list(components), 1) * self.input_scales

    def forward(self, components: Tensor, spacings: Tensor, members: slice = ALL_MEMBERS) -> PyramidOutput:
        """Return each member's predictions.

        `components` (E×B×T×streams×C) are from `scale_components`. `spacings` (E×B×T×streams) are the
        distances between the points that were read, from which the others were interpolated.
        """
        hidden = self.stem(torch.cat([components.flatten(3), 2 * spacings.log2()], 3), members)
        for block in self.trunk:
            hidden = block(hidden, members)
        levels = [hidden]
        for block in self.levels:
            levels.append(block(torch.maximum(*levels[-1].unflatten(2, (-1, 2)).unbind(3)), members))
        for index in reversed(range(len(levels) - 1)):  # each level gets the context of the coarser ones
            levels[index] = (levels[index].unflatten(2, (-1, 2)) + levels[index + 1][:, :, :, None] / 2).flatten(2, 3)

        anchor_features = torch.cat([self.anchor_block(level, members) for level in levels], 2)
        anchor_outputs = self.anchor_head(_compute_activations(anchor_features), members)
        class_logits, objectness, distances = anchor_outputs.split([self.column_count, 1, 2], 3)
        centres, strides = list_anchors(components.shape[2], self.level_count, components.device)
        segments = centres[:, None] + distances * torch.stack([-strides, strides], 1)
        point_logits, boundary_logits = self.point_head(_compute_activations(levels[0]), members).split(
            [self.column_count, 2], 3
        )
        return PyramidOutput(segments, objectness[..., 0], class_logits, point_logits, boundary_logits)
