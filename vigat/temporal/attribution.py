"""The evidence for a detected event: integrated gradients, by stream, grid point and cell of the frame."""

from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vigat.temporal.detector import Evidence, GridInputs, SegmentDetector
from vigat.temporal.events import Event
from vigat.temporal.grid import Grid
from vigat.temporal.projection import StreamProjection
from vigat.temporal.scan import Scan
from vigat.temporal.segments import compute_iou_matrix

# Gradients are averaged over this many inputs between the training mean and the event. The gradient at the event alone
# has an arbitrary sign, since a Gaussian kernel peaks there.
INTEGRATION_STEP_COUNT = 2


class EventAttribution(NamedTuple):
    """How much each input at the n grid points of `event` raised its log-odds, compared with the training mean."""

    event: Event
    points: np.ndarray  # n grid points
    by_point: dict[str, np.ndarray]  # n, for each stream
    by_cell: dict[str, np.ndarray]  # n×rows×columns, for each stream that keeps the spatial layout


def _compute_log_odds(detector: SegmentDetector, logits: Tensor, column: int) -> Tensor:
    """Return the log-odds of `column` against the other columns of its track, for `logits` (…×K)."""
    layout = detector.layout
    rivals = np.setdiff1d(np.flatnonzero(layout.column_tracks == layout.column_tracks[column]), column).tolist()
    return logits[..., column] - logits[..., rivals].logsumexp(-1)


def _find_anchor(evidence: Evidence, points: slice) -> int:
    """Return the index of the anchor that best predicts the segment `points`."""
    ious = compute_iou_matrix(np.array([[points.start, points.stop]]), evidence.segments.detach().cpu().numpy())[0]
    return int((ious * evidence.objectness.detach().sigmoid().cpu().numpy()).argmax())


def _score_segment(
    detector: SegmentDetector, evidence: Evidence, points: slice, anchor: int, column: int, point_weight: float
) -> Tensor:
    """Return the score of the class `column` over `points`, from both kinds of evidence as the detector weighs them."""
    point_score = _compute_log_odds(detector, evidence.path_logits[points] @ detector.path_weights, column).mean()
    if detector.instance_scorer:  # which replaces the point probabilities
        point_score = evidence.activations[points, detector.layout.column_classes[column]].mean()
    anchor_score = evidence.objectness[anchor] + _compute_log_odds(detector, evidence.class_logits[anchor], column)
    return anchor_score.lerp(point_score, point_weight)


def _split_by_cell(
    projection: StreamProjection, components: Tensor, gradients: Tensor, cell_grid: tuple[int, int, int]
) -> np.ndarray:
    """Return n×rows×columns attributions. The axes are orthonormal, so they map both factors back to features."""
    axes = projection.axes[: prod(cell_grid)]
    return ((components @ axes.T) * (gradients @ axes.T)).unflatten(1, cell_grid).sum(3).cpu().numpy()


@torch.inference_mode(False)
@torch.enable_grad()
def attribute_event(
    detector: SegmentDetector, scan: Scan, event: Event, class_index: int, grid: Grid, point_weight: float
) -> EventAttribution:
    """Return the attributions of an `event` that was found in `scan`."""
    event_points = grid.find_points(event.start, event.end)
    start = max(0, event_points.start - scan.first_point)
    stop = min(event_points.stop - scan.first_point, len(scan.is_unknown))
    first = max(0, start - detector.context_size)
    first -= first % detector.pyramids.max_stride
    inputs = scan.inputs.select_points(slice(first, stop + detector.context_size))
    rows = {
        stream: {
            key: values.clone().requires_grad_() for key, values in stream_rows.items() if key in ("components", "text")
        }
        for stream, stream_rows in inputs.rows.items()
    }
    points = slice(start - first, stop - first)
    column = int(detector.layout.class_columns[class_index])
    spacings = inputs.spacings.clone()
    anchor = _find_anchor(detector(GridInputs(rows, spacings)), points)
    for step in range(INTEGRATION_STEP_COUNT):
        scale = (step + 0.5) / INTEGRATION_STEP_COUNT
        scaled_rows = {stream: {key: scale * values for key, values in rows[stream].items()} for stream in rows}
        evidence = detector(GridInputs(scaled_rows, spacings))
        score = _score_segment(detector, evidence, points, anchor, column, point_weight)
        (score / (scale * INTEGRATION_STEP_COUNT)).backward()  # the division undoes the chain rule's factor `scale`

    by_point = {}
    by_cell = {}
    for stream, stream_rows in rows.items():
        factors = [
            (values.detach()[points], values.grad[points]) for values in stream_rows.values() if values.grad is not None
        ]
        by_point[stream] = (
            torch.stack([(values * gradients).sum(1) for values, gradients in factors]).sum(0).cpu().numpy()
        )
        projection = detector.projections[stream]
        assert isinstance(projection, StreamProjection)
        if projection.cell_grid:
            by_cell[stream] = _split_by_cell(projection, *factors[0], projection.cell_grid)
    return EventAttribution(event, np.arange(start, stop) + scan.first_point, by_point, by_cell)
