"""Fitting the blend: a weighted sum of linear classifiers, priors and the graph head.

A component of the blend is an affine map from one block to class scores. It is fitted once for each cross-validation
split, and the components' weights are then fitted to those held-out scores. Shapes: N videos, G classes, C components.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from vigat.models.classifier import GRAPH_STREAMS, LinearPath
from vigat.models.info import GRAPH_SOURCE, ModelInfo
from vigat.settings import Step
from vigat.streams import STREAMS, get_block
from vigat.training.ridge import Affine, Split, compute_sample_weights, fit_ridges, mark_testable_rows

# Of a Gaussian prior on the weights of components that are scaled to unit RMS. It keeps probabilities below 1 when a
# small dataset has no held-out errors.
WEIGHT_PRIOR_STD = 3.0
# This fraction of the mean standard deviation is added to each feature's, so that scaling does not amplify noise.
STD_SMOOTHING = 0.3
MIN_STREAM_GAIN = 2.0  # nats, summed over the held-out videos: a stream that lowers the loss by less is pruned
# The same at an earlier step, for a stream that the last step prunes. Each step is another chance of a spurious gain.
MIN_EARLY_STREAM_GAIN = 6.0
MIN_LOGIT_STD = 0.25  # across videos: a pruned blend whose logits vary less has learned nothing


class WeightConstraint(NamedTuple):
    """Lower bound and L1 penalty of one component's blend weight."""

    lower_bound: float | None
    l1_penalty: float = 0  # nats per unit of weight


UNCONSTRAINED = WeightConstraint(None)
NONNEGATIVE_L1 = WeightConstraint(0, l1_penalty=2.0)  # a chance gain on a few videos gives a weight of 0


class BlendComponent(NamedTuple):
    """One source of class scores."""

    block: str  # the name of its input
    maps: list[Affine]  # one for each split, then the one that is fitted on all rows
    constraint: WeightConstraint


def _list_fit_rows(splits: Sequence[Split], row_count: int) -> list[Tensor]:
    """Return the row indices that each of a component's maps is fitted on: each split's, then all."""
    return [fit_rows for fit_rows, _ in splits] + [torch.arange(row_count)]


def compute_sample_losses(logits: Tensor, targets: Tensor, multilabel: bool) -> Tensor:
    """Return N losses from N×G logits: cross-entropy, or with `multilabel` the classes' mean binary cross-entropy."""
    if multilabel:
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(-1)
    return -(logits.log_softmax(-1) * targets).sum(-1)


def fit_blend_weights(
    scores: Tensor,
    targets: Tensor,
    multilabel: bool,
    constraints: Sequence[WeightConstraint],
    sample_weight: Tensor | float = 1,
) -> Tensor:
    """Return the C weights of N×G×C held-out `scores` that maximise the likelihood of `targets`.

    The weighted sum is therefore calibrated too.
    """
    losses_per_video = targets.shape[1] if multilabel else 1
    if not multilabel:
        scores = scores - scores.mean(1, keepdim=True)

    def compute_losses(logits: Tensor) -> Tensor:
        return losses_per_video * sample_weight * compute_sample_losses(logits, targets.double(), multilabel)

    return minimize_blend_loss(scores, constraints, compute_losses)


def minimize_blend_loss(
    scores: Tensor, constraints: Sequence[WeightConstraint], compute_losses: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return the C weights of N×G×C `scores` that minimise the total of `compute_losses` (N×G logits to N losses).

    The constraints and the prior apply to the weights of components that are scaled to unit RMS.
    """
    rms = scores.double().square().mean((0, 1)).sqrt()
    rms[rms < 1e-6] = torch.inf  # a component that is always 0 gets a weight of 0
    scaled_scores = scores / rms
    l1_penalties = torch.tensor([constraint.l1_penalty for constraint in constraints]).double()

    def compute_loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, requires_grad=True)
        loss = compute_losses(scaled_scores @ weights).sum()
        loss = (loss + l1_penalties @ weights + (weights / WEIGHT_PRIOR_STD).square().sum() / 2) / len(scores)
        return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

    bounds = [(constraint.lower_bound, None) for constraint in constraints]
    result = minimize(compute_loss_and_gradient, np.ones(len(constraints)), jac=True, bounds=bounds)
    return (torch.tensor(result.x) / rms).float()


def _fit_ridge_component(
    block_name: str, inputs: Tensor, targets: Tensor, splits: Sequence[Split], balance: bool
) -> BlendComponent:
    _, block = get_block(block_name)
    stds = inputs.std(0, correction=0)
    scale = 1 / (stds + STD_SMOOTHING * stds.mean()) if block.needs_scaling else torch.ones(inputs.shape[1])
    ridges = fit_ridges(inputs * scale, targets, splits, balance)
    maps = [Affine(scale[:, None] * weights, bias) for weights, bias in ridges]
    return BlendComponent(block_name, maps, WeightConstraint(block.min_weight) if block.min_weight else NONNEGATIVE_L1)


def _build_prior_components(
    info: ModelInfo,
    blocks: Mapping[str, Tensor],
    targets: Tensor,
    class_vectors: Mapping[str, Tensor],
    splits: Sequence[Split],
) -> list[BlendComponent]:
    """Return the components that need no training: class frequencies, and similarity to the class names."""
    rows_by_map = _list_fit_rows(splits, len(targets))
    class_count = targets.shape[1]

    def build_constant(bias: Tensor, constraint: WeightConstraint) -> BlendComponent:
        affine = Affine(torch.zeros(info.width, class_count), bias)
        return BlendComponent("frames", [affine] * len(rows_by_map), constraint)

    # Counted over all rows: a split's own counts would reveal a held-out video's class, which its absence makes rarer.
    frequencies = (targets.sum(0) + 1) / (len(targets) + 2)
    if info.multilabel:
        components = [
            build_constant(frequencies.logit(), NONNEGATIVE_L1),
            build_constant(torch.ones(class_count), UNCONSTRAINED),
        ]
    else:
        # A ridge overfits a rare class's few videos and scores its new ones too low, whatever the sample weights.
        bias = -frequencies.log() if info.recipe.head.balance else frequencies.log()
        components = [build_constant(bias, NONNEGATIVE_L1)]
    for block_name, vectors in class_vectors.items():
        # One component has the raw similarities. The other subtracts each name's mean similarity over the dataset.
        weights = (vectors - vectors.mean(0)).T
        raw_maps = [Affine(weights, torch.zeros(class_count))] * len(rows_by_map)
        centred_maps = [Affine(weights, -blocks[block_name][rows].mean(0) @ weights) for rows in rows_by_map]
        components += [BlendComponent(block_name, maps, NONNEGATIVE_L1) for maps in (raw_maps, centred_maps)]
    return components


def _fit_centroid_component(
    block_name: str, inputs: Tensor, targets: Tensor, splits: Sequence[Split]
) -> BlendComponent:
    """Return the similarity to each class's centroid. Where classes are similar, its errors differ from a ridge's."""
    maps = []
    for rows in _list_fit_rows(splits, len(inputs)):
        input_mean = inputs[rows].mean(0)
        centroids = functional.normalize(targets[rows].T @ (inputs[rows] - input_mean)).T
        maps.append(Affine(centroids, -input_mean @ centroids))
    return BlendComponent(block_name, maps, NONNEGATIVE_L1)


def _fit_pruned_weights(
    streams: Sequence[set[str]],
    required_streams: Collection[str],
    constraints: Sequence[WeightConstraint],
    scores: Tensor,
    targets: Tensor,
    multilabel: bool,
    sample_weight: Tensor,
    late_pruned_streams: Collection[str] = (),
) -> Tensor:
    """Return C weights after backward elimination of streams. `streams` has those that each component reads.

    A redundant stream would still get some weight. So each but `global` and `required_streams` is dropped in turn,
    unless that raises the loss by MIN_STREAM_GAIN, or for `late_pruned_streams` by MIN_EARLY_STREAM_GAIN. Only
    `required_streams` keep a positive lower bound.
    """
    relaxed_constraints = [
        constraint if constraint == UNCONSTRAINED or inputs.issubset(required_streams) else NONNEGATIVE_L1
        for inputs, constraint in zip(streams, constraints, strict=True)
    ]

    def fit_streams(selected_streams: Collection[str]) -> tuple[Tensor, float]:
        indices = [index for index, inputs in enumerate(streams) if inputs.issubset(selected_streams)]
        selected_constraints = [relaxed_constraints[index] for index in indices]
        weights = torch.zeros(len(streams))
        weights[indices] = fit_blend_weights(
            scores[..., indices], targets, multilabel, selected_constraints, sample_weight
        )
        losses = sample_weight * compute_sample_losses(scores @ weights, targets, multilabel)
        return weights, float(losses.sum()) * (targets.shape[1] if multilabel else 1)

    remaining_streams = set[str]().union(*streams)
    weights, loss = fit_streams(remaining_streams)
    optional_streams = remaining_streams - {"global", *required_streams}
    for stream in sorted(optional_streams, key=lambda name: (not STREAMS[name].is_picked, name)):
        reduced_weights, reduced_loss = fit_streams(remaining_streams - {stream})
        if reduced_loss < loss + (MIN_EARLY_STREAM_GAIN if stream in late_pruned_streams else MIN_STREAM_GAIN):
            remaining_streams.remove(stream)
            weights = reduced_weights
            loss = reduced_loss
    return weights


def _fit_step_weights(
    info: ModelInfo,
    step: Step,
    components: Sequence[BlendComponent],
    scores: Tensor,
    targets: Tensor,
    sample_weight: Tensor,
    late_pruned_streams: Collection[str],
) -> Tensor:
    """Return the weights of `components` and then of the graph head, from their N×G×(C + 1) held-out `scores`."""
    constraints = [*(component.constraint for component in components), NONNEGATIVE_L1]
    streams = [{get_block(component.block)[0].name} for component in components]
    streams.append(step.position_counts.keys() & GRAPH_STREAMS)
    required_streams = {"objects"} if info.recipe.requires_objects else set()
    weights = _fit_pruned_weights(
        streams, required_streams, constraints, scores, targets, info.multilabel, sample_weight, late_pruned_streams
    )
    if (scores @ weights).std(0, correction=0).mean() >= MIN_LOGIT_STD:
        return weights
    # With very few videos no component outweighs its L1 penalty, so fall back on the lower bound of `global`.
    constraints = [
        constraint if inputs <= {"global", *required_streams} else NONNEGATIVE_L1
        for inputs, constraint in zip(streams, constraints, strict=True)
    ]
    return fit_blend_weights(scores, targets, info.multilabel, constraints, sample_weight)


def _compute_held_out_scores(component: BlendComponent, inputs: Tensor, splits: Sequence[Split]) -> Tensor:
    """Return the scores of each split's held-out rows of `inputs` under that split's map, concatenated."""
    return torch.cat([affine(inputs[rows]) for affine, (_, rows) in zip(component.maps[:-1], splits, strict=True)])


def _compute_source_fractions(sources: Sequence[str], weighted_scores: Tensor) -> dict[str, float]:
    """Return each source's fraction of the variation between videos. `sources` names each of the N×G×C scores."""
    stds = {}
    for source in dict.fromkeys(sources):
        scores = weighted_scores[..., torch.tensor([name == source for name in sources])].sum(-1)
        stds[source] = float(scores.std(0, correction=0).mean())
    total = sum(stds.values()) or 1
    return {source: round(std / total, 4) for source, std in stds.items()}


def fit_blend(
    info: ModelInfo,
    linear: LinearPath,
    step_blocks: Sequence[Mapping[str, Tensor]],
    targets: Tensor,
    class_vectors: Mapping[str, Tensor],
    splits: Sequence[Split],
    graph_logits: Tensor,
) -> tuple[Tensor, list[dict[str, float]]]:
    """Fill `linear`, and return the blend's held-out logits and, for each step, each source's fraction of them.

    `step_blocks` has each step's blocks, N×width. `class_vectors` has the class names' embeddings in a block's space,
    G×width. `graph_logits` and the returned logits are held-out rows×steps×G, in the order of `splits`.
    """
    balance = info.recipe.head.balance
    last_blocks = step_blocks[-1]
    held_out_rows = torch.cat([rows for _, rows in splits])
    is_testable = torch.cat([mark_testable_rows(targets, split) for split in splits])
    sample_weight = compute_sample_weights(targets, balance)[held_out_rows]
    sample_weight = sample_weight.where(is_testable, sample_weight.clamp_max(1))
    graph_logits = graph_logits * is_testable[:, None, None]

    shared_components = _build_prior_components(info, last_blocks, targets, class_vectors, splits)
    for name, inputs in last_blocks.items():
        if get_block(name)[1].text_backbone:
            shared_components.append(_fit_centroid_component(name, inputs, targets, splits))

    ridges_by_input: dict[Tensor, BlendComponent] = {}  # by identity: steps share the tensors of equal blocks
    step_logits = []
    source_fractions = []
    late_pruned_streams = set[str]()
    for step_index, blocks in reversed(list(enumerate(step_blocks))):
        components = [component for component in shared_components if component.block in blocks]
        for name in blocks:
            # A block that is not temporal is fitted at the last step, where its means are the least noisy.
            inputs = blocks[name] if get_block(name)[1].is_temporal else last_blocks[name]
            if (inputs == inputs[0]).all():  # such as the spread of a single frame
                continue
            if inputs not in ridges_by_input:
                ridges_by_input[inputs] = _fit_ridge_component(name, inputs, targets, splits, balance)
            components.append(ridges_by_input[inputs])
        component_scores = [
            _compute_held_out_scores(component, blocks[component.block], splits) for component in components
        ]
        scores = torch.stack([*component_scores, graph_logits[:, step_index]], -1)
        step = info.recipe.schedule[step_index]
        weights = _fit_step_weights(
            info, step, components, scores, targets[held_out_rows], sample_weight, late_pruned_streams
        )
        if blocks is last_blocks:
            weighted_blocks = (
                component.block for component, weight in zip(components, weights, strict=False) if weight
            )
            used_streams = {get_block(name)[0].name for name in weighted_blocks}.union(
                GRAPH_STREAMS if weights[-1] else ()
            )
            late_pruned_streams = step.position_counts.keys() - used_streams

        for component, weight in zip(components, weights[:-1], strict=True):
            linear.weights_by_block[component.block][step_index] += weight * component.maps[-1].weights
            linear.bias[step_index] += weight * component.maps[-1].bias
        linear.graph_weight[step_index] = weights[-1]
        for name, inputs in blocks.items():
            linear.means_by_block[name][step_index] = inputs.mean(0)
        step_logits.append(scores @ weights)
        sources = [*(component.block for component in components), GRAPH_SOURCE]
        source_fractions.append(_compute_source_fractions(sources, scores * weights))
    return torch.stack(step_logits[::-1], 1), source_fractions[::-1]
