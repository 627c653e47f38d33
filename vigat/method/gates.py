"""The paper's gates. Gate s scores a video after step s, and the video exits if the score reaches the threshold."""

import torch
from torch import Tensor, nn

from vigat.method.head import GraphBlock, build_mlp


class Gate(nn.Module):
    """One gate: a per-row MLP, a graph block over the rows, and a binary classifier."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rows = nn.Sequential(
            *(nn.Linear(width, 512), nn.BatchNorm1d(512), nn.ReLU()),
            *(nn.Linear(512, 256), nn.BatchNorm1d(256), nn.ReLU()),
        )
        self.graph = GraphBlock(256)
        self.output = build_mlp(256, 128, 1)

    def forward(self, delta: Tensor, rhos: Tensor) -> Tensor:
        """Return B logits from Z(s): the B×D global feature `delta`, and the B×s×D local features `rhos` so far."""
        z = torch.cat([delta[:, None], rhos], 1)
        nodes = self.rows(z.flatten(0, 1)).unflatten(0, z.shape[:2])
        pooled, _ = self.graph(nodes)
        return self.output(pooled)[:, 0]


class PaperGates(nn.Module):
    """A Gate and a threshold for each step of the schedule."""

    thresholds: Tensor

    def __init__(self, width: int, step_count: int) -> None:
        super().__init__()
        self.gates = nn.ModuleList(Gate(width) for _ in range(step_count))
        self.register_buffer("thresholds", torch.full((step_count,), 0.5))

    def compute_scores(self, logits: Tensor, delta: Tensor, rhos: Tensor) -> Tensor:
        """Return the latest step's B exit probabilities. `logits` is ignored: it matches ConfidenceGates' signature."""
        return self.gates[rhos.shape[1] - 1](delta, rhos).sigmoid()
