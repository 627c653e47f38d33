"""Scorers of a grid's T points that are trained on video-level labels, by multiple-instance learning.

Each has E members, one for each held-out fold. Inputs are E×B×T×streams×C scaled components of B videos, and
E×B×T×G similarities to the G class names.
"""

from collections.abc import Iterable
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vigat.temporal.info import COMPONENT_COUNT
from vigat.temporal.pyramid import EnsembleLinear

CHANGE_OFFSETS = (2, 3, 4, 5)  # in points
CLASSIFIER_WIDTH = 64
ATTENTION_WIDTH = 32
ATTENTION_DILATION = 2
DROPOUT = 0.5
TOP_FRACTION = 1 / 7  # of a video's points make up its score for a class


class InstanceScores(NamedTuple):
    """Both are E×B×T×G from a scorer. For one video, the logits are T×E×G and the activations T×G."""

    logits: Tensor  # `pool_logits` turns them into the video's
    activations: Tensor  # about 0 in the background, and about 1 at the peak of a typical event


def _shift_points(values: Tensor, offsets: Iterable[int]) -> list[Tensor]:
    """Return `values` (…×T×channels) at each of `offsets` from each point. The first and last point are repeated."""
    indices = torch.arange(values.shape[-2], device=values.device)
    return [values.index_select(-2, (indices + offset).clamp(0, len(indices) - 1)) for offset in offsets]


def compute_levels(values: Tensor) -> Tensor:
    """Return the mean of `values` (…×T×channels) over each point and its two neighbours."""
    return torch.stack(_shift_points(values, (-1, 0, 1))).mean(0)


def compute_changes(values: Tensor) -> Tensor:
    """Return the mean of `values` (…×T×channels) shortly after each point, minus that shortly before it."""
    after = _shift_points(values, CHANGE_OFFSETS)
    before = _shift_points(values, (-offset for offset in CHANGE_OFFSETS))
    return (torch.stack(after) - torch.stack(before)).mean(0)


class LinearScorer(nn.Module):
    """A linear classifier whose best point decides. It needs few videos, if nothing but the event tells the class."""

    name = "linear"
    text_weights: Tensor  # E×1×1×1
    background_logits: Tensor  # G: each class's median in the videos of other classes
    peak_height: Tensor  # the median, over the videos, of their class's highest logit above the background

    def __init__(self, member_count: int, stream_count: int, class_count: int) -> None:
        super().__init__()
        self.levels = EnsembleLinear(member_count, stream_count * COMPONENT_COUNT, class_count)
        self.changes = EnsembleLinear(member_count, stream_count * COMPONENT_COUNT, class_count)
        self.register_buffer("text_weights", torch.zeros(member_count, 1, 1, 1))
        self.register_buffer("background_logits", torch.zeros(class_count))
        self.register_buffer("peak_height", torch.ones(()))

    def forward(self, components: Tensor, text_scores: Tensor, members: slice) -> InstanceScores:
        inputs = components.flatten(3)
        logits = compute_levels(self.levels(inputs, members) + self.text_weights[members] * text_scores)
        logits = logits + compute_changes(self.changes(inputs, members))
        return InstanceScores(logits, ((logits - self.background_logits) / self.peak_height).clamp_min(0))

    @staticmethod
    def pool_logits(logits: Tensor) -> Tensor:
        """Return a video's G logits, from T×E×G. A maximum does not dilute a brief event in a long video."""
        return logits.amax(0).mean(0)


class AttentionScorer(nn.Module):
    """A classifier of points, and for each stream a network that tells events from their surroundings.

    The networks are trained to agree, which an event's surroundings seldom make them do in both appearance and motion.
    So it also finds events whose scene tells the class, but it needs many videos.
    """

    name = "attention"

    def __init__(self, member_count: int, stream_count: int, class_count: int) -> None:
        super().__init__()
        self.embedding = EnsembleLinear(member_count, stream_count * COMPONENT_COUNT, CLASSIFIER_WIDTH)
        self.classifier = EnsembleLinear(member_count, 3 * CLASSIFIER_WIDTH, class_count + 1)
        self.stream_embeddings = nn.ModuleList(
            EnsembleLinear(member_count, COMPONENT_COUNT, ATTENTION_WIDTH) for _ in range(stream_count)
        )
        self.stream_heads = nn.ModuleList(
            EnsembleLinear(member_count, 3 * ATTENTION_WIDTH, 1) for _ in range(stream_count)
        )

    def compute_heads(self, components: Tensor, members: slice) -> tuple[Tensor, Tensor]:
        """Return the logits (…×T×(G + 1), with the background last), and each stream's attention (…×T×streams)."""
        attention_logits = [
            self._run_head(head, embedding(values, members), members, ATTENTION_DILATION)
            for embedding, head, values in zip(
                self.stream_embeddings, self.stream_heads, components.unbind(3), strict=True
            )
        ]
        logits = self._run_head(self.classifier, self.embedding(components.flatten(3), members), members, 1)
        return logits, torch.cat(attention_logits, 3).sigmoid()

    def _run_head(self, head: nn.Module, hidden: Tensor, members: slice, dilation: int) -> Tensor:
        activations = functional.gelu(hidden)
        if self.training:  # twice as fast as `functional.dropout` on a CPU
            activations = activations * (torch.rand_like(activations) > DROPOUT) / (1 - DROPOUT)
        return head(torch.cat(_shift_points(activations, (-dilation, 0, dilation)), 3), members)

    def forward(self, components: Tensor, text_scores: Tensor, members: slice) -> InstanceScores:
        logits, stream_attention = self.compute_heads(components, members)
        attention = stream_attention.mean(3, keepdim=True)
        return InstanceScores(logits[..., :-1] * attention, logits.softmax(3)[..., :-1] * attention)

    @staticmethod
    def pool_logits(logits: Tensor) -> Tensor:
        """Return a video's G logits, from T×E×G."""
        return logits.topk(ceil(TOP_FRACTION * len(logits)), 0).values.mean((0, 1))


type InstanceScorer = LinearScorer | AttentionScorer

INSTANCE_SCORERS: dict[str, type[InstanceScorer]] = {
    LinearScorer.name: LinearScorer,
    AttentionScorer.name: AttentionScorer,
}


def score_points(scorer: InstanceScorer, components: Tensor, text_scores: Tensor, fold: int | None) -> InstanceScores:
    """Return one video's scores from all members, or from the one that held out `fold`.

    The members' logits stay apart. If one peaks at an event's start and another at its end, their mean would be flat.
    """
    members = slice(None) if fold is None else slice(fold, fold + 1)
    member_count = len(next(scorer.parameters())[members])
    scores = scorer(components.expand(member_count, 1, -1, -1, -1), text_scores, members)
    return InstanceScores(scores.logits[:, 0].transpose(0, 1), scores.activations[:, 0].mean(0))
