"""The paper's frame selection policy, which prefers frames that are salient and dissimilar to each other."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vigat import plugins
from vigat.errors import VigatError
from vigat.method.head import compute_adjacency
from vigat.settings import PluginSettings, Step
from vigat.streams.pooling import EPSILON
from vigat.streams.positions import select_spaced_positions


def _normalize_min_max(values: Tensor) -> Tensor:
    minimum, maximum = values.aminmax(dim=-1, keepdim=True)
    return (values - minimum) / (maximum - minimum).clamp_min(EPSILON)


def compute_cosine_matrix(features: Tensor) -> Tensor:
    """Return the pairwise cosine similarities (…×n×n) of `features` (…×n×D)."""
    # float64 keeps rounding errors from breaking ties, so every device and batch size selects the same frames.
    unit_vectors = functional.normalize(features.double(), dim=-1)
    return (unit_vectors @ unit_vectors.transpose(-1, -2)).float()


def compute_cosine_wids(features: Tensor, presence: Tensor | None = None) -> Tensor:
    """Return the WiDs (…×n) of `features` (…×n×D), with cosine similarity in place of a learned affinity."""
    return compute_adjacency(compute_cosine_matrix(features), presence)[1]


def select_frames(features: Tensor, wids: Tensor, count: int, preselected: Tensor | None = None) -> Tensor:
    """Return the indices (B×count) of frames in selection order, given `features` (B×n×D) and `wids` (B×n).

    Each iteration selects the frame of highest utility, then multiplies every utility by the cosine distance to that
    frame. The result starts with `preselected` (B×k), the indices that an earlier step selected.
    """
    distances = (1 - compute_cosine_matrix(features)) / 2
    batch_indices = torch.arange(len(features), device=features.device)
    utility = _normalize_min_max(wids)
    is_selected = torch.zeros_like(wids, dtype=torch.bool)
    selected = batch_indices.new_zeros((len(features), count))
    for rank in range(count):
        if preselected is not None and rank < preselected.shape[1]:
            selected[:, rank] = preselected[:, rank]
        else:
            selected[:, rank] = utility.masked_fill(is_selected, -1).argmax(-1)
        is_selected[batch_indices, selected[:, rank]] = True
        utility = _normalize_min_max(utility * distances[batch_indices, selected[:, rank]])
    return selected


def select_frames_with_plugin(
    policy: PluginSettings, features: Tensor, wids: Tensor, count: int, preselected: Tensor | None = None
) -> Tensor:
    """Like `select_frames`, but in descending order of the scores (B×n) that `policy(features, wids)` returns."""
    score_frames = plugins.load_plugin(policy.name, policy.code)
    scores = torch.as_tensor(score_frames(features, wids), device=features.device).double()
    if scores.shape != wids.shape or not scores.isfinite().all():
        problem = "NaN or infinity" if scores.shape == wids.shape else f"shape {tuple(scores.shape)}"
        raise VigatError(
            f"Policy {policy.name} returned {problem}. It must return a finite number for each frame of each video, "
            f"with shape {tuple(wids.shape)}."
        )
    if preselected is None:
        preselected = scores[:, :0].long()
    remaining = scores.scatter(1, preselected, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return torch.cat([preselected, remaining], 1)[:, :count]


def select_positions(
    features: Tensor,
    wids: Tensor,
    seen_positions: Sequence[int],
    count: int,
    examined_positions: Tensor,
    policy: PluginSettings | None = None,
) -> Tensor:
    """Like `select_frames`, but return positions among the clip's P sampled frames (B×count) in place of indices.

    `features` and `wids` have a row for each of the ascending `seen_positions`. The result starts with
    `examined_positions` (B×k).
    """
    positions = torch.tensor(seen_positions, device=features.device)
    preselected = torch.searchsorted(positions, examined_positions.contiguous())
    select_indices = partial(select_frames_with_plugin, policy) if policy else select_frames
    return positions[select_indices(features, wids, count, preselected)]


def plan_examined_positions(
    features: np.ndarray, schedule: Sequence[Step], frame_count: int, policy: PluginSettings | None = None
) -> list[int]:
    """Return the positions of one video whose objects `schedule` examines under cosine saliency, in selection order.

    `features` (n×D) holds the global features that the last step sees, out of `frame_count` sampled frames.
    """
    all_features = torch.from_numpy(features).float()[None]
    all_positions = select_spaced_positions(frame_count, len(features))
    examined_positions = torch.zeros((1, 0), dtype=torch.long)
    for step in schedule:
        if step.examined == examined_positions.shape[1]:
            continue
        seen_positions = select_spaced_positions(frame_count, step.seen)
        seen_features = all_features[:, [all_positions.index(position) for position in seen_positions]]
        wids = compute_cosine_wids(seen_features)
        examined_positions = select_positions(
            seen_features, wids, seen_positions, step.examined, examined_positions, policy
        )
    return examined_positions[0].tolist()
