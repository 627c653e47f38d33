"""The training videos of multiple-instance learning. Each is a bag of T points with labels for the whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from vigat.temporal.instance_scorers import InstanceScorer, InstanceScores, score_points
from vigat.training.ridge import compute_sample_weights

EXCLUDED_LOGIT = -1e4


@dataclass(frozen=True)
class Bags:
    """N videos, G classes and E folds."""

    components: Sequence[Tensor]  # for each video, T×streams×C at unit variance
    text_scores: Sequence[Tensor]  # for each video, T×G similarities to the class names, or zeros
    targets: Tensor  # N×G: 1 if the video has an event of the class, and otherwise 0
    folds: Tensor  # N
    motion_streams: Sequence[int] = ()  # indices; the other streams describe appearance
    required_streams: Sequence[int] = ()  # indices of the streams that the detector needs, whatever the scorer weighs

    @property
    def stream_count(self) -> int:
        return self.components[0].shape[1]

    @cached_property
    def lengths(self) -> list[int]:
        return list(map(len, self.components))

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @cached_property
    def text_std(self) -> float:
        return float(torch.cat(list(self.text_scores)).std(correction=0)) or 1

    @cached_property
    def distributions(self) -> Tensor:
        """N×(G + 1) targets that sum to 1. The last column is for the videos in which nothing happens."""
        return functional.normalize(torch.cat([self.targets, self.targets.sum(1, keepdim=True) == 0], 1), 1)

    @property
    def nothing_logit(self) -> float:
        """The logit of the last column of `distributions`. It is excluded if no video has that target."""
        return 0 if self.distributions[:, -1].any() else EXCLUDED_LOGIT

    @cached_property
    def training_weights(self) -> Tensor:
        """N×E: each video's weight for each member, which balances the classes. It is 0 in the member's own fold."""
        is_held_out = (self.folds[:, None] == torch.arange(self.fold_count)) & (self.fold_count > 1)
        return compute_sample_weights(self.targets, balance=True)[:, None] * ~is_held_out

    def remove_class(self, class_index: int) -> Self:
        """Return a copy in which nothing happens in the videos of that class."""
        return replace(self, targets=self.targets.index_fill(1, torch.tensor(class_index), 0))

    def select_streams(self, streams: Sequence[int]) -> Self:
        """Return a copy with only those components. Its `motion_streams` and `required_streams` are empty."""
        selected = [components[:, list(streams)] for components in self.components]
        return replace(self, components=selected, motion_streams=(), required_streams=())

    def iter_scores(self, scorer: InstanceScorer, holds_out: bool = True) -> Iterator[InstanceScores]:
        """Yield each video's scores, from the member that held it out or else from all members."""
        for components, text_scores, fold in zip(self.components, self.text_scores, self.folds.tolist(), strict=True):
            yield score_points(scorer, components, text_scores, fold if holds_out else None)
