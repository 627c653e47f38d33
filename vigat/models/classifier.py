"""The classifier: the graph head, a linear path over the streams' blocks, or the sum of both.

Shapes: B videos, n positions, K object slots, W a stream's feature width, D the backbone's, G classes.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vigat.method.head import GraphBlock, Head
from vigat.method.policy import compute_cosine_wids
from vigat.models.info import ModelInfo
from vigat.streams import get_block
from vigat.streams.pooling import mean
from vigat.streams.stream import Block

type FeatureBatch = Mapping[str, Mapping[str, Tensor]]
"""By stream: B×n×W `features`, or for a stream with object slots, B×n×K×W `features` and B×n×K `scores`.

A stream whose positions may be absent has B×n `presence` too.
"""

LOCAL_STREAMS = ("objects", "mover")  # their positions are the nodes of the graph whose output is the paper's ρ
GRAPH_STREAMS = ("global", *LOCAL_STREAMS)


class StreamEncoding(NamedTuple):
    """One stream's positions, each encoded independently of the others. A field that the model does not use is None."""

    vectors: Tensor | None  # B×n×W, from the L2-normalised features: the input of the stream's blocks
    presence: Tensor | None  # B×n weights, 0 for an absent position; None: all are present
    nodes: Tensor | None  # B×n×D, the graph block's input: a frame's feature, or the paper's η of its objects
    wids: Tensor | None  # B×n×K weighted in-degrees of each position's object slots

    def map_tensors(self, function: Callable[..., Tensor], *others: StreamEncoding) -> StreamEncoding:
        """Return the result of `function` on each field that is not None, and on the same field of `others`."""
        fields = zip(self, *others, strict=True)
        return StreamEncoding(*(None if tensors[0] is None else function(*tensors) for tensors in fields))

    def select_rows(self, rows: list[int] | slice) -> StreamEncoding:
        """Return the encoding of the positions at the indices `rows`."""
        return self.map_tensors(lambda tensor: tensor[:, rows])

    def apply_masks(self, masks: Tensor) -> StreamEncoding:
        """Return B copies of one video's encoding, in which the positions that are 0 in the B×n `masks` are absent."""
        copies = self.map_tensors(lambda tensor: tensor.expand(len(masks), *tensor.shape[1:]))
        return copies._replace(presence=masks if copies.presence is None else copies.presence * masks)


class ClassifierOutput(NamedTuple):
    logits: Tensor  # B×G
    rho: Tensor  # B×D, the paper's local feature
    local_wids: Tensor  # B×(frames examined, then positions of `mover`)


def pool_blocks(block_names: Iterable[str], encodings: Mapping[str, StreamEncoding]) -> dict[str, Tensor]:
    """Return B×width values for each named block whose stream is in `encodings`, in training and inference alike."""
    blocks = {}
    for stream, block in map(get_block, block_names):
        encoding = encodings.get(stream.name)
        if encoding and encoding.vectors is not None:
            blocks[block.name] = block.pool(encoding.vectors, encoding.presence)
    return blocks


class LinearPath(nn.Module):
    """For each step, an affine map of the concatenated blocks, added to the graph head's weighted logits.

    A block is one stream pooled over time in one way. The priors from class names are linear too, so they are part of
    the same weights.
    """

    weights: Tensor  # steps×total width×G
    bias: Tensor  # steps×G
    graph_weight: Tensor  # steps
    block_means: Tensor  # steps×total width: the training means, which replace a block that has too few positions

    def __init__(self, widths: Mapping[str, int], class_count: int, step_count: int) -> None:
        super().__init__()
        self.widths = widths
        total_width = sum(widths.values())
        self.register_buffer("weights", torch.zeros(step_count, total_width, class_count))
        self.register_buffer("bias", torch.zeros(step_count, class_count))
        self.register_buffer("graph_weight", torch.zeros(step_count))
        self.register_buffer("block_means", torch.zeros(step_count, total_width))

    @property
    def weights_by_block(self) -> dict[str, Tensor]:
        """Views of `weights`, each steps×width×G."""
        return self._split_by_block(self.weights)

    @property
    def means_by_block(self) -> dict[str, Tensor]:
        """Views of `block_means`, each steps×width."""
        return self._split_by_block(self.block_means)

    def _split_by_block(self, tensor: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.widths, tensor.split(list(self.widths.values()), 1), strict=True))

    def forward(self, encodings: Mapping[str, StreamEncoding], graph_logits: Tensor, step: int) -> Tensor:
        """Return B×G logits at the step of index `step`. A block whose stream is not in `encodings` is zeros."""
        blocks = pool_blocks(self.widths, encodings)
        for name, block_mean in self.means_by_block.items():
            if name in blocks:
                stream, block = get_block(name)
                blocks[name] = blocks[name].where(mark_poolable(block, encodings[stream.name]), block_mean[step])
        frames = blocks["frames"]
        inputs = [blocks.get(name, frames.new_zeros(len(frames), width)) for name, width in self.widths.items()]
        return torch.cat(inputs, -1) @ self.weights[step] + self.bias[step] + self.graph_weight[step] * graph_logits


def mark_poolable(block: Block, encoding: StreamEncoding) -> Tensor:
    """Return B×1 booleans: whether a video has enough present positions for `block`. Else it takes the mean."""
    assert encoding.vectors is not None
    presence = torch.ones_like(encoding.vectors[..., 0]) if encoding.presence is None else encoding.presence
    return presence.count_nonzero(-1)[:, None] >= (2 if block.is_temporal else 1)


class Standardise(nn.Module):
    """L2-normalises features, subtracts their training mean and rescales them, so that the head needs few epochs."""

    centre: Tensor
    axes: Tensor | None  # D×head_width: they project the features for a narrow head

    def __init__(self, width: int, head_width: int | None = None) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("axes", torch.eye(width, head_width) if head_width else None)

    def forward(self, features: Tensor) -> Tensor:
        nodes = functional.normalize(features, dim=-1) - self.centre
        if self.axes is not None:
            nodes = nodes @ self.axes
        return nodes * nodes.shape[-1] ** 0.5


class Classifier(nn.Module):
    """Encodes each stream's positions, then classifies the encodings. Each step can thus reuse the earlier ones'."""

    def __init__(self, info: ModelInfo) -> None:
        super().__init__()
        recipe = info.recipe
        class_count = len(info.classes)
        self.weighs_by_confidence = recipe.objects.weigh_by_confidence
        self.head = Head(info.graph_width, class_count) if "graph" in info.paths else None
        self.linear = LinearPath(info.blocks, class_count, len(recipe.schedule)) if "linear" in info.paths else None
        self.frame_input = Standardise(info.width, info.head_width) if recipe.head.blend else nn.Identity()
        self.object_input = Standardise(info.width, info.head_width) if recipe.head.blend else nn.Identity()
        self.bfloat16_graph: GraphBlock | None = None  # a copy of head.graph; see Model.prepare_for_inference

    def compute_presence(self, scores: Tensor) -> Tensor:
        """Return each object slot's weight from its detection score. An empty slot has a score of 0."""
        return scores if self.weighs_by_confidence else (scores > 0).float()

    def encode_vectors(
        self, features: Tensor, scores: Tensor | None = None, presence: Tensor | None = None
    ) -> StreamEncoding:
        """Return only `vectors` and `presence`. A position with slots is their mean, and is present if any slot is."""
        vectors = functional.normalize(features, dim=-1)
        if scores is None:
            return StreamEncoding(vectors, presence, None, None)
        return StreamEncoding(mean(vectors, self.compute_presence(scores)), (scores > 0).any(-1).float(), None, None)

    def encode_stream(
        self,
        stream: str,
        features: Tensor,
        scores: Tensor | None = None,
        presence: Tensor | None = None,
        allow_bfloat16: bool = False,
    ) -> StreamEncoding:
        """Encode one entry of a FeatureBatch. With `allow_bfloat16`, objects use `bfloat16_graph` if it is set."""
        if self.linear:
            encoding = self.encode_vectors(features, scores, presence)
        else:
            encoding = StreamEncoding(None, presence if scores is None else (scores > 0).any(-1).float(), None, None)
        if stream == "global" and self.head:
            return encoding._replace(nodes=self.frame_input(features))
        if stream == "mover" and self.head:  # as a frame whose only object is the mover
            eta, _ = self.head.graph(self.frame_input(features)[..., None, :])
            return encoding._replace(nodes=eta, presence=torch.ones_like(eta[..., 0]) if presence is None else presence)
        if stream != "objects" or scores is None:
            return encoding
        slot_weights = self.compute_presence(scores)
        if not self.head:
            return encoding._replace(wids=compute_cosine_wids(features, slot_weights))
        if allow_bfloat16 and self.bfloat16_graph:
            eta, wids = self.bfloat16_graph(features.bfloat16(), slot_weights)
            return encoding._replace(nodes=eta.float(), wids=wids)
        eta, wids = self.head.graph(self.object_input(features), slot_weights)
        return encoding._replace(nodes=eta, wids=wids)

    def encode_batch(self, batch: FeatureBatch) -> dict[str, StreamEncoding]:
        return {stream: self.encode_stream(stream, **arrays, allow_bfloat16=False) for stream, arrays in batch.items()}

    def aggregate_positions(self, encoding: StreamEncoding) -> tuple[Tensor, Tensor]:
        """Return the graph block's B×D output over the positions, and their B×n WiDs.

        The output is the paper's δ for frames and its ρ for objects. Without a graph head it is zeros.
        """
        if self.head:
            return self.head.graph(encoding.nodes, encoding.presence)
        assert encoding.vectors is not None
        return torch.zeros_like(encoding.vectors[:, 0]), compute_cosine_wids(encoding.vectors, encoding.presence)

    def classify_encodings(
        self, encodings: Mapping[str, StreamEncoding], step: int, delta: Tensor | None = None
    ) -> ClassifierOutput:
        """Classify at the step of index `step`. `delta` is the aggregate of `global`, if it is already computed."""
        if delta is None:
            delta, _ = self.aggregate_positions(encodings["global"])
        rho = torch.zeros_like(delta)
        local_wids = delta[:, :0]
        if local_encodings := [encodings[stream] for stream in LOCAL_STREAMS if stream in encodings]:
            first, *others = (encoding._replace(wids=None) for encoding in local_encodings)
            rho, local_wids = self.aggregate_positions(first.map_tensors(lambda *parts: torch.cat(parts, 1), *others))
        logits = self.head(delta, rho) if self.head else delta.new_zeros(())
        if self.linear:
            logits = self.linear(encodings, logits, step)
        return ClassifierOutput(logits, rho, local_wids)

    def forward(self, batch: FeatureBatch, step: int) -> Tensor:
        return self.classify_encodings(self.encode_batch(batch), step).logits
