"""The graph attention block and the ViGAT head."""

import torch
from torch import Tensor, nn

from vigat.dropout import Dropout
from vigat.streams.pooling import EPSILON, mean


def compute_adjacency(affinity: Tensor, presence: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the row-normalised adjacency matrix (…×n×n) and the nodes' weighted in-degrees (…×n).

    `affinity` is …×n×n. A node's weighted in-degree (WiD) is the sum of its column, and measures its saliency.
    `presence` (…×n) weights the nodes.
    """
    edge_weights = affinity.float().square()
    if presence is not None:
        edge_weights = edge_weights * presence[..., None, :]
    adjacency = edge_weights / edge_weights.sum(-1, keepdim=True).clamp_min(EPSILON)
    masked_adjacency = adjacency if presence is None else adjacency * presence[..., None]
    return adjacency, masked_adjacency.sum(-2)


class GraphLayer(nn.Module):
    """One graph convolution, followed by layer normalisation and ReLU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width, bias=False)
        nn.init.xavier_uniform_(self.linear.weight)
        self.norm = nn.LayerNorm(width)

    def forward(self, nodes: Tensor, adjacency: Tensor) -> Tensor:
        return self.norm(adjacency.to(nodes.dtype) @ self.linear(nodes)).relu()


class GraphBlock(nn.Module):
    """The paper's graph attention block: a learned adjacency matrix, two graph convolutions and mean pooling."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.layers = nn.ModuleList([GraphLayer(width), GraphLayer(width)])

    def forward(self, nodes: Tensor, presence: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the pooled vector (…×D) and the WiDs (…×n) of `nodes` (…×n×D).

        `presence` (…×n) weights the nodes. A node with presence 0 has no effect on the result.
        """
        adjacency, wids = compute_adjacency(self.query(nodes) @ self.key(nodes).transpose(-1, -2), presence)
        for layer in self.layers:
            nodes = layer(nodes, adjacency)
        return mean(nodes, presence), wids


def build_mlp(input_width: int, hidden_width: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_width, hidden_width), nn.ReLU(), Dropout(0.5), nn.Linear(hidden_width, output_width)
    )


class Head(nn.Module):
    """The ViGAT head.

    The paper's three graph blocks share their weights, so `graph` computes all of them: δ from the frames' global
    features, η from one frame's objects, and ρ from the frames' η.
    """

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.graph = GraphBlock(width)
        self.output = build_mlp(2 * width, width, class_count)

    def forward(self, delta: Tensor, rho: Tensor) -> Tensor:
        """Return the class logits (…×G) for `delta` and `rho` (each …×D)."""
        return self.output(torch.cat([rho, delta], -1))
