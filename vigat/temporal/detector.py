"""The segment detector, which gives two kinds of evidence of the events on a grid of T points.

- The class probabilities of each point are a weighted sum of paths: two priors, the pyramids' point head, the kernel
  classifiers, and each stream's similarity to the class names. They are the better evidence where events are few.
- The pyramids' anchors predict whole segments. They are the better evidence where events are many, brief or adjacent.

A detector that was trained on video-level labels also keeps the instance scorer that inferred its training events.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vigat.temporal.info import SegmentDetectorInfo
from vigat.temporal.instance_scorers import INSTANCE_SCORERS, InstanceScorer, InstanceScores, score_points
from vigat.temporal.kernel import KernelClassifiers, count_views
from vigat.temporal.projection import ProjectedRows, StreamProjection, select_rows
from vigat.temporal.pyramid import ALL_MEMBERS, PyramidEnsemble, PyramidOutput, list_anchors
from vigat.temporal.sequences import compute_moving_mean
from vigat.temporal.tracks import TrackLayout

CHUNK_SIZE = 4096  # points that are computed at once, which bounds the memory for a recording of any length
CONTEXT_STRIDES = 6  # a chunk is extended on both sides by this multiple of the pyramid's largest stride
PADDING_STRIDES = 4  # zeros after the last point, in largest strides. They keep the convolutions from wrapping around
TEXT_KERNEL_SIZE = 5  # points over which the similarities to the class names are averaged
PRIOR_COUNT = 2
VIDEO_COMPONENT_COUNT = 4  # of `pool_evidence`, before those of the paths


class GridInputs(NamedTuple):
    """The detector's input at every point. Points that were not read are interpolated."""

    rows: Mapping[str, ProjectedRows]  # by stream
    spacings: Tensor  # T×streams: the distance between the read points around each point

    def select_points(self, points: slice) -> GridInputs:
        rows = {stream: select_rows(stream_rows, points) for stream, stream_rows in self.rows.items()}
        return GridInputs(rows, self.spacings[points])


class Evidence(NamedTuple):
    """The detector's output for T points and A anchors. The ensemble's members are averaged."""

    path_logits: Tensor  # T×K×paths
    boundary_logits: Tensor  # T×2
    anchor_points: Tensor  # A: the point at each anchor's centre
    segments: Tensor  # A×2: start and end, in points
    objectness: Tensor  # A logits
    class_logits: Tensor  # A×K
    instance_logits: Tensor  # T×members×G, or T×0 without an instance scorer
    activations: Tensor  # T×G, or T×0

    def select_points(self, start: int, stop: int, offset: int) -> Evidence:
        """Return the evidence for the points from `start` to `stop`, with `offset` added to its point indices."""
        anchors = (self.anchor_points >= start) & (self.anchor_points < stop)
        return Evidence(
            self.path_logits[start:stop],
            self.boundary_logits[start:stop],
            self.anchor_points[anchors] + offset,
            self.segments[anchors] + offset,
            self.objectness[anchors],
            self.class_logits[anchors],
            self.instance_logits[start:stop],
            self.activations[start:stop],
        )


def sum_text_scores(rows: Mapping[str, ProjectedRows], layout: TrackLayout) -> Tensor:
    """Return the sum of the streams' similarities to the class names (T×G), or zeros if none has a text tower."""
    components = next(iter(rows.values()))["components"]
    scores = (stream_rows["text"] for stream_rows in rows.values() if "text" in stream_rows)
    return sum(scores, components.new_zeros(len(components), layout.column_count))[:, layout.class_columns]


class SegmentDetector(nn.Module):
    priors: Tensor  # PRIOR_COUNT×K: the log count of each column in training, and an indicator of the background
    path_weights: Tensor
    instance_scorer: InstanceScorer | None
    video_weights: Tensor  # with an instance scorer: of the components of `pool_evidence`
    is_negative_class: Tensor  # with an instance scorer: G

    def __init__(self, info: SegmentDetectorInfo) -> None:
        super().__init__()
        self.layout = TrackLayout(info.tracks)
        column_count = self.layout.column_count
        stream_count = len(info.streams)
        input_shape = (stream_count, info.component_count)
        self.projections = nn.ModuleDict(
            {
                name: StreamProjection(name, stream, column_count, info.component_count)
                for name, stream in info.streams.items()
            }
        )
        self.kernels = KernelClassifiers(input_shape, info.centre_count, column_count)
        self.pyramids = PyramidEnsemble(info.fold_count, input_shape, info.width, info.level_count, column_count)
        text_stream_count = sum(stream.has_text for stream in info.streams.values())
        path_count = PRIOR_COUNT + 1 + count_views(stream_count) + text_stream_count
        self.register_buffer("priors", torch.zeros(PRIOR_COUNT, column_count))
        self.register_buffer("path_weights", torch.ones(path_count))
        self.instance_scorer = None
        if info.instance_scorer:
            class_count = len(self.layout.class_columns)
            self.instance_scorer = INSTANCE_SCORERS[info.instance_scorer](info.fold_count, stream_count, class_count)
            self.register_buffer("video_weights", torch.zeros(VIDEO_COMPONENT_COUNT + path_count - PRIOR_COUNT))
            self.register_buffer("is_negative_class", torch.zeros(class_count, dtype=torch.bool))

    @property
    def context_size(self) -> int:
        """The number of points on each side of a point that noticeably affect its evidence."""
        return CONTEXT_STRIDES * self.pyramids.max_stride

    def compute_point_log_probabilities(self, evidence: Evidence) -> Tensor:
        """Return T×K log probabilities."""
        return self.layout.compute_log_probabilities(evidence.path_logits @ self.path_weights)

    def forward(self, inputs: GridInputs, folds: Tensor | None = None) -> Evidence:
        """Return the evidence. With `folds` (T), each point's comes from the parts that were trained without it."""
        point_count = len(inputs.spacings)
        boundaries = {*range(0, point_count, CHUNK_SIZE), point_count}
        if folds is not None:
            boundaries.update((folds.diff().nonzero()[:, 0] + 1).tolist())
        chunks = []
        for start, stop in pairwise(sorted(boundaries)):
            first = max(0, start - self.context_size)
            first -= first % self.pyramids.max_stride  # so that the anchors do not depend on the chunks
            chunk_inputs = inputs.select_points(slice(first, stop + self.context_size))
            evidence = self._compute_chunk(chunk_inputs, None if folds is None else int(folds[start]))
            chunks.append(evidence.select_points(start - first, stop - first, first))
        return Evidence(*map(torch.cat, zip(*chunks, strict=True)))

    def _compute_chunk(self, inputs: GridInputs, fold: int | None) -> Evidence:
        point_count = len(inputs.spacings)
        components = [inputs.rows[stream]["components"] for stream in self.projections]
        scaled_components = self.pyramids.scale_components(components)
        output = self._run_pyramids(scaled_components, inputs.spacings, fold)
        text_scores = [inputs.rows[stream]["text"] for stream in self.projections if "text" in inputs.rows[stream]]
        paths = [
            *(prior.expand(point_count, -1) for prior in self.priors),
            output.point_logits[:point_count],
            *self.kernels(components, fold),
            *(compute_moving_mean(scores, TEXT_KERNEL_SIZE) for scores in text_scores),
        ]
        centres, strides = list_anchors(len(output.point_logits), self.pyramids.level_count, self.priors.device)
        is_inside = centres - strides / 2 < point_count
        return Evidence(
            torch.stack(paths, 2),
            output.boundary_logits[:point_count],
            centres[is_inside].long().clamp_max(point_count - 1),
            output.segments[is_inside].clamp(0, point_count),
            output.objectness[is_inside],
            output.class_logits[is_inside],
            *self._score_instances(scaled_components, inputs, fold),
        )

    def _score_instances(self, components: Tensor, inputs: GridInputs, fold: int | None) -> InstanceScores:
        if not self.instance_scorer:
            return InstanceScores(components[:, 0, :0], components[:, 0, :0])
        scores = score_points(self.instance_scorer, components, sum_text_scores(inputs.rows, self.layout), fold)
        return scores._replace(activations=scores.activations * ~self.is_negative_class)

    def _run_pyramids(self, components: Tensor, spacings: Tensor, fold: int | None) -> PyramidOutput:
        """Return the mean output of all members, or that of the member which held out `fold`."""
        max_stride = self.pyramids.max_stride
        padding = PADDING_STRIDES * max_stride + -len(components) % max_stride
        members = ALL_MEMBERS if fold is None else slice(fold, fold + 1)
        member_count = len(self.pyramids.stem.weight[members])
        components = functional.pad(components, (0, 0, 0, 0, 0, padding)).expand(member_count, 1, -1, -1, -1)
        spacings = functional.pad(spacings, (0, 0, 0, padding), value=1).expand(member_count, 1, -1, -1)
        return PyramidOutput(*(values.mean(0)[0] for values in self.pyramids(components, spacings, members)))
