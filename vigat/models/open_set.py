"""The open-set score, which is low for a video that shows none of the model's classes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

QUANTILE_COUNT = 201


def compute_centred_max_logit(logits: Tensor) -> Tensor:
    return logits.amax(-1) - logits.mean(-1)


def compute_prototype_similarity(logits: Tensor, mean_frames: Tensor, prototypes: Tensor) -> Tensor:
    """Return the dot product of each normalised mean frame (…×D) with the G×D prototype of its top class."""
    return (functional.normalize(mean_frames, dim=-1) * prototypes[logits.argmax(-1)]).sum(-1)


class OpenSetScore(nn.Module):
    """The centred top logit, plus the mean frame's similarity to the top class's training videos and name.

    The softmax probability is not enough: with few classes, any video is confidently one of them. With
    `pools_classes`, the score is instead the log-sum-exp of the similarities to all classes.
    """

    logit_weight: Tensor
    prototypes: Tensor
    quantiles: Tensor  # of the scores of held-out videos of known classes, at their exit steps

    def __init__(self, width: int, class_count: int, pools_classes: bool = False) -> None:
        super().__init__()
        self.pools_classes = pools_classes
        self.register_buffer("logit_weight", torch.ones(()))
        self.register_buffer("prototypes", torch.zeros(class_count, width))
        self.register_buffer("quantiles", torch.zeros(QUANTILE_COUNT))

    def forward(self, logits: Tensor, mean_frames: Tensor) -> Tensor:
        """Return B scores from B×G `logits` and B×D `mean_frames`."""
        if self.pools_classes:  # the log-odds that any of the classes matches
            return (functional.normalize(mean_frames, dim=-1) @ self.prototypes.T).logsumexp(-1)
        similarity = compute_prototype_similarity(logits, mean_frames, self.prototypes)
        return self.logit_weight * compute_centred_max_logit(logits) + similarity

    def compute_threshold(self, false_reject_fraction: float) -> float:
        """Return the score below which `false_reject_fraction` of the held-out videos of known classes fell."""
        return float(self.quantiles.quantile(false_reject_fraction))
