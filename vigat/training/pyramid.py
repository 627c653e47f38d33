"""Training the pyramid ensemble. Each member first holds out one fold, and is then trained on all of them."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from math import ceil, log2
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import tqdm

from vigat.dropout import seed_dropout
from vigat.settings import Step
from vigat.temporal.pyramid import PyramidEnsemble, PyramidOutput, list_anchors
from vigat.temporal.tracks import TrackLayout
from vigat.training.adam import Adam, compute_rate_factor
from vigat.training.crops import CropBatch, CropSampler, list_event_points
from vigat.training.point_dataset import PointDataset
from vigat.training.scalars import report_scalar
from vigat.training.threads import map_concurrently

BATCH_POINTS = 512
SMALL_BATCH_POINTS = 256  # where events are few
GROUP_COUNT = 2  # each group of members has its own thread. More would spend their time waiting for the GIL
CROP_STRIDES = 4  # a crop's length, in the pyramid's largest strides
UPDATES_PER_EVENT = 0.4  # while a fold is held out
MIN_UPDATE_COUNT = 200
SMALL_UPDATE_COUNT = 120  # where events are few, there is one update for each, from this to MIN_UPDATE_COUNT
MAX_UPDATE_COUNT = 1200
FINAL_UPDATE_FACTOR = 1.8  # times as many updates follow on all folds
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
AVERAGED_FRACTION = 1 / 8  # of the updates make up the time constant of the weights' moving average

LEVEL_COUNTS = (5, 7)  # least and most
MANY_EVENTS = 500  # from this count on, the pyramids have the larger of WIDTHS
WIDTHS = (48, 96)
DURATION_RANGE = (2.5, 7)  # in strides: the events that a level predicts. The first and last level are open-ended
CENTRE_RADIUS = 1.5  # in strides: the anchors around an event's centre that predict it
FOCAL_EXPONENT = 1.5
LABEL_SMOOTHING = 0.05
CLASS_LOSS_WEIGHT = 0.5
POINT_LOSS_WEIGHT = 0.5
BOUNDARY_LOSS_WEIGHT = 2.0
BOUNDARY_STD_FRACTION = 0.1  # of an event's duration, within BOUNDARY_STD_RANGE
BOUNDARY_STD_RANGE = (0.5, 2)  # points


class PyramidSize(NamedTuple):
    width: int
    level_count: int
    update_count: int
    batch_points: int  # for each member


def choose_pyramid_size(dataset: PointDataset, has_few_events: bool) -> PyramidSize:
    """Return a size that follows the number of events, with a level above that of the longest usual one."""
    bounds, _ = list_event_points(dataset)
    durations: np.ndarray = bounds[:, 1] - bounds[:, 0]
    longest_duration = np.percentile(durations, 95)
    level_count = ceil(log2(longest_duration / DURATION_RANGE[1])) + 2
    update_count = int(np.clip(UPDATES_PER_EVENT * len(bounds), MIN_UPDATE_COUNT, MAX_UPDATE_COUNT))
    return PyramidSize(
        WIDTHS[len(bounds) >= MANY_EVENTS],
        int(np.clip(level_count, *LEVEL_COUNTS)),
        min(update_count, max(SMALL_UPDATE_COUNT, len(bounds))) if has_few_events else update_count,
        SMALL_BATCH_POINTS if has_few_events else BATCH_POINTS,
    )


def match_anchors(centres: Tensor, strides: Tensor, event_bounds: Tensor) -> Tensor:
    """Return whether each of A anchors predicts each event (…×A×M), for `event_bounds` (…×M×2)."""
    durations = event_bounds.diff().mT
    strides = strides[:, None]
    min_duration, max_duration = DURATION_RANGE
    is_long_enough = (durations >= min_duration * strides) | (strides == 1)
    is_short_enough = (durations < max_duration * strides) | (strides == strides.max())
    radii = torch.minimum(durations / 2, CENTRE_RADIUS * strides).maximum(strides / 2)
    return is_long_enough & is_short_enough & ((centres[:, None] - event_bounds.mean(-1)[..., None, :]).abs() <= radii)


def _compute_anchor_loss(output: PyramidOutput, batch: CropBatch, layout: TrackLayout, level_count: int) -> Tensor:
    """Return the losses of the segments (DIoU), their objectness (quality focal loss) and classes, per positive."""
    centres, strides = list_anchors(batch.is_supervised.shape[2], level_count, batch.components.device)
    is_supervised = batch.is_supervised[:, :, centres.long()]
    matches = match_anchors(centres, strides, batch.event_bounds) & is_supervised[..., None]
    positives = matches.any(3).nonzero(as_tuple=True)
    matches = matches[positives]  # n×M
    event_bounds = batch.event_bounds[positives[:2]]
    shortest_events = event_bounds.diff()[..., 0].masked_fill(~matches, torch.inf).argmin(1)
    true_starts, true_ends = event_bounds.take_along_dim(shortest_events[:, None, None], 1)[:, 0].T
    starts, ends = output.segments[positives].T
    hulls = (ends.maximum(true_ends) - starts.minimum(true_starts)).clamp_min(1e-3)
    ious = (ends.minimum(true_ends) - starts.maximum(true_starts)) / hulls
    segment_loss = (1 - ious + ((starts + ends - true_starts - true_ends) / 2 / hulls).square()).sum()

    qualities = torch.zeros_like(output.objectness).index_put(positives, ious.detach().clamp(0, 1))
    focal_weights = (output.objectness.sigmoid() - qualities).abs() ** FOCAL_EXPONENT * is_supervised
    entropies = functional.binary_cross_entropy_with_logits(output.objectness, qualities, reduction="none")

    class_targets = ious.new_zeros(len(ious), layout.column_count)
    class_targets.scatter_add_(1, batch.event_columns[positives[:2]], matches.float())
    class_loss = ious.new_zeros(())
    for logits, targets in zip(
        output.class_logits[positives].split(layout.sizes, 1), class_targets.split(layout.sizes, 1), strict=True
    ):
        targets = torch.cat([targets.sum(1, keepdim=True) == 0, targets[:, 1:]], 1)  # background: no class of the track
        class_loss += functional.cross_entropy(
            logits, functional.normalize(targets, 1), reduction="sum", label_smoothing=LABEL_SMOOTHING
        )
    return (segment_loss + (focal_weights * entropies).sum() + CLASS_LOSS_WEIGHT * class_loss) / max(1, len(ious))


def _compute_point_loss(output: PyramidOutput, batch: CropBatch, layout: TrackLayout) -> Tensor:
    """Return the mean loss of each point's classes, and of its nearness to a start and to an end."""
    class_losses = -layout.compute_log_probabilities(output.point_logits).gather(3, batch.point_targets).sum(3)
    times = torch.arange(batch.is_supervised.shape[2], device=batch.components.device) + 0.5
    bounds = batch.event_bounds[:, :, None]
    stds = (BOUNDARY_STD_FRACTION * bounds.diff()).clamp(*BOUNDARY_STD_RANGE)
    nearness = (((times[:, None, None] - bounds) / stds).square().amin(3) / -2).exp()
    boundary_losses = functional.binary_cross_entropy_with_logits(output.boundary_logits, nearness, reduction="none")
    losses = POINT_LOSS_WEIGHT * class_losses + BOUNDARY_LOSS_WEIGHT * boundary_losses.mean(3)
    return (losses * batch.is_supervised).sum() / batch.is_supervised.sum().clamp_min(1)


def compute_input_scales(components: Tensor) -> Tensor:
    """Return C half-whitening scales, which raise the minor `components` (n×C) but do not fully amplify their noise."""
    stds = components.std(0, correction=0).clamp_min(1e-3)
    return (stds * stds.mean()).rsqrt()


def _train_members(
    pyramids: PyramidEnsemble,
    members: slice,
    sampler: CropSampler,
    layout: TrackLayout,
    update_count: int,
    tag: str | None,
) -> None:
    """Train a copy of the `members` of `pyramids`, and write their averaged weights back.

    `tag` names the loss curve. Without one, neither the loss nor the progress is reported.
    """
    group = deepcopy(pyramids)
    parameters = list(group.parameters())
    for parameter in parameters:
        parameter.data = parameter.data[members].clone()
    group.to(sampler.device).train().requires_grad_()
    averages = [parameter.detach().clone() for parameter in parameters]
    update_averages = get_ema_multi_avg_fn(max(0, 1 - 1 / (AVERAGED_FRACTION * update_count)))
    optimizer = Adam(parameters, WEIGHT_DECAY)
    max_gradient_norm = len(group.stem.weight) ** -0.5
    show_progress = partial(tqdm, desc="temporal detector", unit="update", delay=1, mininterval=1)
    for update_index in show_progress(range(update_count)) if tag else range(update_count):
        batch = sampler.sample_batch()
        output = group(batch.components, batch.spacings)
        loss = _compute_anchor_loss(output, batch, layout, group.level_count)
        loss = loss + _compute_point_loss(output, batch, layout)
        loss.backward()
        if tag:
            report_scalar(tag, loss.detach(), update_index + 1)
        torch.nn.utils.clip_grad_norm_(parameters, max_gradient_norm, foreach=True)
        optimizer.update_parameters(LEARNING_RATE * compute_rate_factor(update_index, update_count))
        update_averages(averages, parameters, 0)
    for parameter, average in zip(pyramids.parameters(), averages, strict=True):
        parameter.data[members] = average.cpu()


def train_pyramids(
    pyramids: PyramidEnsemble,
    dataset: PointDataset,
    components: Sequence[Tensor],
    schedule: Sequence[Step],
    size: PyramidSize,
    seed: int,
    device: torch.device,
    holds_out: bool,
) -> None:
    """Train `pyramids`, which are on the CPU, in place on `device`, with each stream's `components` (N×C).

    With `holds_out`, each member is trained without its fold. Otherwise there are FINAL_UPDATE_FACTOR times as many
    updates. On a CPU, groups of members are trained concurrently.
    """
    crop_length = CROP_STRIDES * pyramids.max_stride
    crop_shape = (size.batch_points // crop_length, crop_length)
    update_count = size.update_count if holds_out else round(FINAL_UPDATE_FACTOR * size.update_count)
    scaled_components = pyramids.scale_components(components).to(device)
    group_size = ceil(dataset.fold_count / GROUP_COUNT) if device.type == "cpu" else dataset.fold_count
    tag = "loss/detector folds" if holds_out else "loss/detector"

    def train_group(first_member: int) -> None:
        members = slice(first_member, first_member + group_size)
        group_seed = int(np.random.default_rng([seed, first_member, holds_out]).integers(2**62))
        sampler = CropSampler(dataset, scaled_components, schedule, crop_shape, group_seed, holds_out, members)
        with seed_dropout(group_seed + 1):
            _train_members(pyramids, members, sampler, dataset.layout, update_count, None if first_member else tag)

    pyramids.requires_grad_(False)
    map_concurrently(train_group, range(0, dataset.fold_count, group_size))
