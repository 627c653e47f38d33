"""The detector of release 0.2.0, which classifies each of T grid points. See TrackLayout for its K columns."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from vigat.streams import STREAMS
from vigat.temporal.info import LegacyDetectorInfo
from vigat.temporal.sequences import compute_moving_mean
from vigat.temporal.tracks import TrackLayout

COMPONENT_COUNT = 48  # principal components per stream, which are the networks' only input
HIDDEN_WIDTH = 64
DILATIONS = (1, 2, 4, 8, 16)
RECEPTIVE_RADIUS = 1 + sum(DILATIONS)  # grid points on each side that affect a network's output
SMOOTHING_KERNEL_SIZES = (1, 5, 13)  # grid points over which the linear scores are averaged
SCENE_KERNEL_SIZE = 257  # grid points over which appearance is averaged to estimate the static scene
CUT_KERNEL_SIZE = 5  # grid points over which the change in appearance is averaged to detect a cut
BASE_SWITCH_COST = 3.0  # Viterbi penalty for a change of label, in nats
# Scales the log-odds of a change of label. It exceeds 1 because adjacent points repeat the same class evidence.
CUT_WEIGHT = 2.0

type ProjectedFeatures = Mapping[str, Tensor]
"""For each stream, a row per grid point: COMPONENT_COUNT principal components, K ridge scores and, if the stream's
backbone has a text tower, K similarities to the class names."""


def _subtract_scene_mean(stream: str, components: Tensor) -> Tensor:
    """Subtract the moving mean from an appearance stream, so that the networks cannot overfit to the static scene."""
    if not STREAMS[stream].blocks[0].text_backbone:
        return components
    return components - compute_moving_mean(components, SCENE_KERNEL_SIZE)


def build_network_inputs(projected: ProjectedFeatures) -> Tensor:
    """Return the input of `TemporalConvNet`: T×streams×COMPONENT_COUNT."""
    components = [_subtract_scene_mean(stream, rows[:, :COMPONENT_COUNT]) for stream, rows in projected.items()]
    return torch.stack(components, 1)


def compute_cut_features(projected: ProjectedFeatures) -> Tensor:
    """Return two indicators of a cut (T×2).

    They are the distance of the global features from those of the previous point, and that distance minus its local
    mean.
    """
    components = projected["global"][:, :COMPONENT_COUNT]
    distances = functional.pad(components.diff(dim=0).norm(dim=1, keepdim=True), (0, 0, 1, 0))
    return torch.cat([distances, distances - compute_moving_mean(distances, CUT_KERNEL_SIZE)], 1)


class TemporalConvNet(nn.Module):
    """Residual dilated convolutions over time, on the streams in `stream_indices`."""

    def __init__(self, stream_indices: list[int], column_count: int) -> None:
        super().__init__()
        self.stream_indices = stream_indices
        self.first = nn.Conv1d(len(stream_indices) * COMPONENT_COUNT, HIDDEN_WIDTH, 3, padding=1)
        self.layers = nn.ModuleList(
            nn.Conv1d(HIDDEN_WIDTH, HIDDEN_WIDTH, 3, padding=dilation, dilation=dilation) for dilation in DILATIONS
        )
        self.last = nn.Conv1d(HIDDEN_WIDTH, column_count, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits (B×T×K) for `inputs` (B×T×streams×COMPONENT_COUNT)."""
        hidden = self.first(inputs[:, :, self.stream_indices].flatten(2).transpose(1, 2))
        for layer in self.layers:
            hidden = hidden + layer(hidden.relu())
        return self.last(hidden.relu()).transpose(1, 2)


class StreamProjection(nn.Module):
    """An affine map from one stream's L2-normalised features to its rows of `ProjectedFeatures`."""

    weights: Tensor
    bias: Tensor

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(input_width, output_width))
        self.register_buffer("bias", torch.zeros(output_width))

    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(features.float(), dim=-1) @ self.weights + self.bias


class LegacyDetector(nn.Module):
    """A weighted sum of paths, where a path is one source of T×K logits.

    The paths are two constant priors, an ensemble of networks for each view, and each stream's linear scores at each
    of SMOOTHING_KERNEL_SIZES. A view is one stream or all of them, and its ensemble has a member for each fold.
    """

    weights: Tensor  # one per path
    priors: Tensor  # 2×K: the log count of each column in training, and an indicator of the background columns
    # Two coefficients and an intercept, which map `compute_cut_features` to the log-odds of a change of label,
    # relative to its base rate.
    cuts: Tensor

    def __init__(self, info: LegacyDetectorInfo) -> None:
        super().__init__()
        self.layout = TrackLayout(info.tracks)
        column_count = self.layout.column_count
        score_set_counts = {stream: 1 + (stream in info.text_streams) for stream in info.widths}
        self.projections = nn.ModuleDict(
            {
                stream: StreamProjection(width, COMPONENT_COUNT + score_set_counts[stream] * column_count)
                for stream, width in info.widths.items()
            }
        )
        stream_indices = list(range(len(info.widths)))
        views = [[index] for index in stream_indices]
        if len(stream_indices) > 1:
            views.append(stream_indices)
        self.views = nn.ModuleList(
            nn.ModuleList(TemporalConvNet(view, column_count) for _ in range(info.ensemble_size)) for view in views
        )
        self.register_buffer("cuts", torch.zeros(3))
        self.register_buffer("priors", torch.zeros(2, column_count))
        path_count = len(self.priors) + len(views) + len(SMOOTHING_KERNEL_SIZES) * sum(score_set_counts.values())
        self.register_buffer("weights", torch.zeros(path_count))

    def iter_path_logits(self, projected: ProjectedFeatures) -> Iterator[Tensor]:
        """Yield the logits (T×K) of each path, in the order of `weights`. An ensemble averages its members."""
        inputs = build_network_inputs(projected)
        point_count = len(inputs)
        yield from (prior.expand(point_count, -1) for prior in self.priors)
        padded_indices = torch.arange(-RECEPTIVE_RADIUS, point_count + RECEPTIVE_RADIUS, device=inputs.device)
        padded_inputs = inputs[padded_indices.clamp(0, point_count - 1)][None]
        for members in self.views:
            assert isinstance(members, nn.ModuleList)
            yield torch.cat([member(padded_inputs) for member in members]).mean(0)[RECEPTIVE_RADIUS:-RECEPTIVE_RADIUS]
        for rows in projected.values():
            for scores in rows[:, COMPONENT_COUNT:].split(self.layout.column_count, 1):
                yield from (compute_moving_mean(scores, kernel_size) for kernel_size in SMOOTHING_KERNEL_SIZES)

    def compute_switch_costs(self, projected: ProjectedFeatures) -> Tensor:
        """Return the Viterbi penalty (T, in nats) for a label that differs from the previous point's.

        In a model trained on edited video, it falls to 0 at a cut.
        """
        change_log_odds = compute_cut_features(projected) @ self.cuts[:2] + self.cuts[2]
        return (BASE_SWITCH_COST - CUT_WEIGHT * change_log_odds).clamp_min(0)

    def forward(self, projected: ProjectedFeatures) -> Tensor:
        """Return the log probabilities (T×K)."""
        logits = torch.zeros((), device=self.weights.device)
        for weight, path_logits in zip(self.weights, self.iter_path_logits(projected), strict=True):
            logits = logits + weight * path_logits
        return self.layout.compute_log_probabilities(logits)
