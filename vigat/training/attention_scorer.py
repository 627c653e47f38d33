"""Training the attention scorer on video-level labels. A batch has E×B videos, each resampled to T points."""

from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import trange

from vigat.temporal.instance_scorers import TOP_FRACTION, AttentionScorer
from vigat.temporal.pyramid import ALL_MEMBERS
from vigat.training.adam import INITIAL_RATE_FACTOR, Adam, compute_rate_factor
from vigat.training.bags import Bags
from vigat.training.scalars import report_scalar

BATCH_SIZE = 8  # videos for each member
MAX_BAG_POINTS = 128
MIN_BAG_POINTS = 8
MAX_LOG_SPEED = 0.6
UPDATES_PER_VIDEO = 12
UPDATE_COUNTS = (400, 5000)  # least and most
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
POINT_NOISE_STD = 0.6
VIDEO_NOISE_STD = 0.5
SPARSITY_WEIGHT = 0.8
BACKGROUND_WEIGHT = 0.2  # of the attention's distance from the classifier's probability of any event
AGREEMENT_WEIGHT = 16  # of the variance of the streams' attention


def _sample_batch(bags: Bags, point_count: int, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return noisy components (E×B×T×streams×C) and the indices of their videos (E×B).

    A video is subsampled evenly. One that has too few points is played at a random speed, and repeated.
    """
    indices = torch.multinomial(bags.training_weights.T.sqrt(), BATCH_SIZE, replacement=True)
    videos = []
    for index in indices.flatten().tolist():
        length = bags.lengths[index]
        phase, log_speed = torch.rand(2).tolist()
        stride = max(length / point_count, np.exp((2 * log_speed - 1) * MAX_LOG_SPEED))
        videos.append(bags.components[index][((np.arange(point_count) + phase) * stride % length).astype(int)])
    components = torch.stack(videos).unflatten(0, indices.shape)
    noise_start = int(torch.randint(len(noise) - components.numel(), ()))
    components += noise[noise_start : noise_start + components.numel()].view_as(components)
    return components.add_(VIDEO_NOISE_STD * torch.randn_like(components[:, :, :1])), indices


def _compute_video_loss(logits: Tensor, distributions: Tensor) -> Tensor:
    video_logits = logits.topk(ceil(TOP_FRACTION * logits.shape[2]), 2, sorted=False).values.mean(2)
    return functional.cross_entropy(video_logits.flatten(0, 1), distributions.flatten(0, 1))


def _compute_loss(logits: Tensor, stream_attention: Tensor, distributions: Tensor) -> Tensor:
    """Every video has background among its points, but only one in which nothing happens has it under the attention."""
    attention = stream_attention.mean(3, keepdim=True)
    with_background = functional.normalize(functional.pad(distributions[..., :-1].ceil(), (0, 1), value=1), 1, 2)
    event_probabilities = 1 - logits.detach().softmax(3)[..., -1:]
    return (
        _compute_video_loss(logits, with_background)
        + _compute_video_loss(logits * attention, distributions)
        + SPARSITY_WEIGHT * attention.mean()
        + BACKGROUND_WEIGHT * (stream_attention - event_probabilities).abs().mean()
        + AGREEMENT_WEIGHT * (stream_attention - attention).square().mean()
    )


def train_attention_scorer(bags: Bags, device: torch.device) -> AttentionScorer:
    """Return a scorer, on the CPU, that is trained on `device`. Each member is trained without its fold."""
    scorer = AttentionScorer(bags.fold_count, bags.stream_count, bags.targets.shape[1]).to(device)
    point_count = int(np.clip(np.median(bags.lengths), MIN_BAG_POINTS, MAX_BAG_POINTS))
    update_count = int(np.clip(UPDATES_PER_VIDEO * len(bags.lengths), *UPDATE_COUNTS))
    # Slicing the noise from a table is much faster than drawing it.
    noise = POINT_NOISE_STD * torch.randn(
        4 * bags.fold_count * BATCH_SIZE * point_count * bags.components[0][0].numel()
    )
    optimizer = Adam(scorer.parameters(), WEIGHT_DECAY)
    for update_index in trange(update_count, desc="locating events", unit="update", delay=1, mininterval=1):
        components, indices = _sample_batch(bags, point_count, noise)
        logits, stream_attention = scorer.compute_heads(components.to(device), ALL_MEMBERS)
        loss = _compute_loss(logits, stream_attention, bags.distributions[indices].to(device))
        loss.backward()
        report_scalar("loss/attention scorer", loss.detach(), update_index + 1)
        optimizer.update_parameters(
            LEARNING_RATE * compute_rate_factor(update_index, update_count, INITIAL_RATE_FACTOR)
        )
    return scorer.cpu().eval().requires_grad_(False)
