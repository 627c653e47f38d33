"""Fitting the linear scorer to video-level labels, by a smooth maximum over each video's points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vigat.temporal.instance_scorers import LinearScorer, compute_changes, compute_levels
from vigat.training.bags import EXCLUDED_LOGIT, Bags
from vigat.training.round_robin import sample_round_robin

MAX_LOGITS = 2_000_000  # points × classes of the videos that are fitted
CHUNK_POINTS = 8192
ITERATION_COUNT = 40
L2_PENALTY = 0.1
BIAS_PENALTY = 0.01
TEXT_WEIGHT = 0.5  # of the similarities to the class names, at unit variance


class LinearInputs(NamedTuple):
    """The streams, by index, that a linear scorer weighs."""

    levels: Sequence[int]  # by their features at a point
    changes: Sequence[int] = ()  # by the difference between their features after and before it

    def build_inputs(self, components: Tensor) -> Tensor:
        """Return T×width inputs, from a video's T×streams×C `components`."""
        levels = compute_levels(components[:, list(self.levels)].flatten(1))
        return torch.cat([levels, compute_changes(components[:, list(self.changes)].flatten(1))], 1)


def _sample_videos(bags: Bags) -> list[int]:
    """Return the indices of as many videos as MAX_LOGITS allows, from each class in turn, in the order of length."""
    classes = bags.targets.argmax(1).numpy()
    class_count = bags.targets.shape[1]
    groups = [np.flatnonzero(classes == class_index).tolist() for class_index in range(class_count)]
    indices = sample_round_robin(groups, bags.lengths.__getitem__, MAX_LOGITS / class_count, 2 * class_count, seed=0)
    return sorted(indices, key=bags.lengths.__getitem__)


def _pad_chunks(bags: Bags, streams: LinearInputs) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Return the video indices (B), inputs (B×T×width) and fixed logits (B×T×1×G) of chunks of similar lengths."""
    indices = np.array(_sample_videos(bags))
    chunk_numbers = np.cumsum(np.array(bags.lengths)[indices]) // CHUNK_POINTS
    chunks = []
    for chunk in np.split(indices, np.flatnonzero(np.diff(chunk_numbers)) + 1):
        inputs = [streams.build_inputs(bags.components[index]) for index in chunk.tolist()]
        fixed_logits = [
            compute_levels(bags.text_scores[index]) * TEXT_WEIGHT / bags.text_std for index in chunk.tolist()
        ]
        padded_logits = pad_sequence(fixed_logits, True, EXCLUDED_LOGIT)[:, :, None]
        chunks.append((torch.from_numpy(chunk), pad_sequence(inputs, True), padded_logits))
    return chunks


def fit_linear_scorer(bags: Bags, streams: LinearInputs) -> LinearScorer:
    """Return a scorer that weighs only `streams`. Each member is fitted without its fold."""
    member_count = bags.fold_count
    _, stream_count, component_count = bags.components[0].shape
    class_count = bags.targets.shape[1]
    chunks = _pad_chunks(bags, streams)
    input_scale = component_count**-0.5
    # The last column is shared by all classes, so that what their events have in common is learned from all videos.
    weights = torch.zeros(chunks[0][1].shape[2], member_count, class_count + 1, requires_grad=True)
    bias = torch.zeros(member_count, class_count, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, bias], max_iter=ITERATION_COUNT, line_search_fn="strong_wolfe")

    def combine_weights() -> Tensor:
        return (weights[..., :-1] + weights[..., -1:]) * input_scale

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        total = (L2_PENALTY * weights.square().sum() + BIAS_PENALTY * bias.square().sum()) / 2
        total.backward()
        for indices, inputs, fixed_logits in chunks:
            logits = (inputs @ combine_weights().flatten(1)).unflatten(2, bias.shape) + fixed_logits
            video_logits = functional.pad(logits.logsumexp(1) + bias, (0, 1), value=bags.nothing_logit)
            losses = -(video_logits.log_softmax(2) * bags.distributions[indices, None]).sum(2)
            loss = (losses * bags.training_weights[indices]).sum()
            loss.backward()
            total = total.detach() + loss.detach()
        return total

    optimizer.step(compute_loss)
    scorer = LinearScorer(member_count, stream_count, class_count).eval().requires_grad_(False)
    fitted_weights = combine_weights().detach().transpose(0, 1).unflatten(1, (-1, component_count))
    weights_by_layer = fitted_weights.split([len(streams.levels), len(streams.changes)], 1)
    for layer, indices, layer_weights in zip((scorer.levels, scorer.changes), streams, weights_by_layer, strict=True):
        layer.weight.zero_().unflatten(1, (stream_count, component_count))[:, list(indices)] = layer_weights
    scorer.levels.bias.copy_(bias.detach()[:, None])
    scorer.text_weights.fill_(TEXT_WEIGHT / bags.text_std)
    _fit_activations(scorer, bags)
    return scorer


def _fit_activations(scorer: LinearScorer, bags: Bags) -> None:
    """Set the scorer's `background_logits` and `peak_height` from held-out logits."""
    logits = [scores.logits[:, 0] for scores in bags.iter_scores(scorer)]
    medians = torch.stack([values.median(0).values for values in logits])
    is_reference = (bags.targets == 0) | (bags.targets > 0).all(0)  # a class that every video has refers to those
    scorer.background_logits.copy_(medians.masked_fill(~is_reference, torch.nan).nanmedian(0).values)
    heights = torch.stack([values.amax(0) for values in logits]) - scorer.background_logits
    scorer.peak_height.copy_(heights[bags.targets > 0].median().clamp_min(1e-3))
