"""Gates that need no trained network: a video exits once the margin of its top class is large enough."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vigat.models.open_set import QUANTILE_COUNT
from vigat.settings import Step

MIN_LOG_ARGUMENT = 1e-6
# For the gate features, in the order of ConfidenceGates.compute_features: log(margin × done / (1 - done)).
MARGIN_WEIGHTS = (1.0, 1.0, -1.0, 0.0, 0.0, 0.0, 0.0)


def binarize_logits(logits: Tensor, multilabel: bool) -> Tensor:
    """Return the …×G mask of predicted classes: the top one, or with `multilabel` all whose logits are positive."""
    return logits > 0 if multilabel else nn.functional.one_hot(logits.argmax(-1), logits.shape[-1]).bool()


class ConfidenceGates(nn.Module):
    """Scores a video after each step by a weighted sum of features of its logits.

    MARGIN_WEIGHTS scale the margin between the top two classes by the fraction of the schedule that is done: a margin
    that might be overturned after 2 frames of 16 is safe after 8. Training always uses those weights. The remaining
    features are for stored models whose weights were fitted by logistic regression.
    """

    thresholds: Tensor  # for each step; a video exits when its score reaches the threshold
    weights: Tensor
    # For each point of ModelInfo.gate_curve, the value of OpenSetScore.quantiles, which depends on the exit steps.
    open_set_quantiles: Tensor | None

    def __init__(self, schedule: Sequence[Step], multilabel: bool, curve_length: int = 0) -> None:
        super().__init__()
        self.multilabel = multilabel
        # If every step has the same `global` frames, no gate can save them, so they do not count as progress.
        fixed_count = schedule[0].seen if schedule[0].seen == schedule[-1].seen and len(schedule) > 1 else 0
        position_counts = [sum(step.position_counts.values()) - fixed_count for step in schedule]
        self.done_fractions = [count / position_counts[-1] for count in position_counts]
        self.register_buffer("thresholds", torch.zeros(len(schedule)))
        self.register_buffer("weights", torch.tensor(MARGIN_WEIGHTS))
        self.register_buffer("open_set_quantiles", torch.zeros(curve_length, QUANTILE_COUNT) if curve_length else None)

    def compute_features(self, logits: Tensor) -> Tensor:
        """Return the B×7 gate features of the latest step, from the B×(steps so far)×G `logits`."""
        step_index = logits.shape[1] - 1
        current = logits[:, step_index]
        previous = logits[:, max(0, step_index - 1)]
        if self.multilabel:
            margin = current.abs().amin(-1)
            confidence = nn.functional.logsigmoid(current.abs()).sum(-1).exp()
        else:
            margin = -current.topk(2).values.diff()[:, 0]
            confidence = current.softmax(-1).amax(-1)
        has_changed = (binarize_logits(current, self.multilabel) != binarize_logits(previous, self.multilabel)).any(-1)
        ones = torch.ones_like(margin)
        done = ones * self.done_fractions[step_index]
        logarithms = torch.stack([margin, done, 1 - done], -1).clamp_min(MIN_LOG_ARGUMENT).log()
        return torch.cat([logarithms, torch.stack([margin, confidence, has_changed.float(), ones], -1)], -1)

    def compute_features_by_step(self, logits: Tensor) -> Tensor:
        """Return the B×steps×7 gate features of B×steps×G `logits`."""
        return torch.stack([self.compute_features(logits[:, : index + 1]) for index in range(logits.shape[1])], 1)

    def compute_scores(self, logits: Tensor, delta: Tensor | None = None, rhos: Tensor | None = None) -> Tensor:
        """Return the latest step's B scores. `delta` and `rhos` are ignored: they match PaperGates' signature."""
        return self.compute_features(logits) @ self.weights
