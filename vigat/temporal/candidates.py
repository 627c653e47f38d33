"""From a scan's two kinds of evidence to one ranked list of candidate events."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from vigat.temporal.activations import propose_from_activations
from vigat.temporal.detector import SegmentDetector
from vigat.temporal.events import Event, Interval, trim_to_free_time
from vigat.temporal.grid import Grid
from vigat.temporal.info import SegmentDetectorInfo
from vigat.temporal.scan import Scan
from vigat.temporal.segments import MIN_SCORE, Segments, merge_votes, suppress_overlaps
from vigat.temporal.sequences import compute_moving_mean, find_runs
from vigat.temporal.viterbi import decode_viterbi

CLASS_CONTEXT_SIZE = 1025  # points whose anchors make up the context of an anchor's class
# Viterbi decodes the point probabilities once for each pair of these, in nats. The decodings vote for the segments.
SWITCH_COSTS = (1, 2, 4)
BACKGROUND_BIASES = (-3, -2, -1, -0.5, 0, 0, 0.5, 1)  # the lowest give weak events a score, for --target-recall
PERTURBATION_STD = 0.7  # of the noise that each decoding adds to the log probabilities
PERTURBATION_KERNEL_SIZE = 7  # points over which that noise is correlated
PERTURBATION_PERIOD = 509  # points after which it repeats
EXCLUDED_LOG_PROBABILITY = -1e4
SCORE_DECIMALS = 6
VIDEO_PROBABILITY_EXPONENT = 0.5  # a candidate's score is multiplied by this power of its class's video-level one


def propose_from_anchors(detector: SegmentDetector, scan: Scan, class_context_weight: float) -> Segments:
    """Return the anchors' segments after Soft-NMS, each with every class that is probable enough.

    Where a recording tends to repeat one class, `class_context_weight` favours the classes of the nearby anchors.
    """
    evidence = scan.evidence
    anchor_points = evidence.anchor_points.cpu()
    objectness = evidence.objectness.sigmoid().cpu() * torch.from_numpy(~scan.is_unknown)[anchor_points]
    segments = suppress_overlaps(
        Segments(evidence.segments.cpu().numpy(), objectness.numpy(), np.arange(len(objectness)))
    )
    class_logits = evidence.class_logits.cpu()
    weighted_logits = torch.cat([class_logits, torch.ones(len(class_logits), 1)], 1) * objectness[:, None] ** 2
    point_sums = torch.zeros(len(scan.is_unknown), weighted_logits.shape[1]).index_add(
        0, anchor_points, weighted_logits
    )
    context_sums = compute_moving_mean(point_sums, CLASS_CONTEXT_SIZE)[anchor_points[segments.labels]]
    context_logits = context_sums[:, :-1] / context_sums[:, -1:]
    logits = (class_logits[segments.labels] + class_context_weight * context_logits) / (1 + class_context_weight / 2)
    probabilities = detector.layout.compute_log_probabilities(logits).exp().numpy()[:, detector.layout.class_columns]
    scores = segments.scores[:, None] * probabilities
    indices, class_indices = np.nonzero(scores >= MIN_SCORE)
    return Segments(segments.bounds[indices], scores[indices, class_indices], class_indices)


@cache
def _build_perturbations(state_count: int) -> np.ndarray:
    """Return PERTURBATION_PERIOD×decodings×states offsets of the log probabilities. They are the same in every call."""
    biases = np.tile(BACKGROUND_BIASES, len(SWITCH_COSTS))
    noise = np.random.default_rng(0).standard_normal((PERTURBATION_PERIOD, len(biases), state_count), np.float32)
    offsets = np.sum([np.roll(noise, shift, 0) for shift in range(PERTURBATION_KERNEL_SIZE)], 0)
    offsets *= PERTURBATION_STD / PERTURBATION_KERNEL_SIZE**0.5
    offsets[:, :, 0] += biases
    return offsets


def propose_from_points(detector: SegmentDetector, scan: Scan) -> Segments:
    """Return the votes of perturbed Viterbi decodings. A vote is the segment's mean probability over their number."""
    layout = detector.layout
    log_probabilities = detector.compute_point_log_probabilities(scan.evidence).cpu().numpy()
    log_probabilities[np.ix_(scan.is_unknown, ~layout.is_background)] = EXCLUDED_LOG_PROBABILITY
    point_count = len(log_probabilities)
    switch_costs = np.tile(np.repeat(SWITCH_COSTS, len(BACKGROUND_BIASES)), (point_count, 1))
    parts = []
    for track_index, class_indices in enumerate(layout.tracks):
        track = log_probabilities[:, layout.column_tracks == track_index]
        paths = decode_viterbi(track, _build_perturbations(track.shape[1]), switch_costs)
        flat_starts = np.flatnonzero(np.diff(paths, prepend=-1))
        starts = flat_starts % point_count
        runs = np.stack([paths.flat[flat_starts], starts, starts + np.diff(flat_starts, append=paths.size)], 1)
        event_runs: np.ndarray = runs[runs[:, 0] > 0]
        runs, counts = np.unique(event_runs, axis=0, return_counts=True)
        states, starts, stops = runs.T
        prefix_sums = np.pad(np.exp(track).cumsum(0, float), ((1, 0), (0, 0)))
        probabilities = (prefix_sums[stops, states] - prefix_sums[starts, states]) / (stops - starts)
        labels = np.array(class_indices)[states - 1]
        parts.append(Segments(runs[:, 1:].astype(float), probabilities * counts / len(paths), labels))
    return Segments.concatenate(parts)


def propose_from_instances(detector: SegmentDetector, scan: Scan) -> Segments:
    """Return the segments in which the instance scorer finds a class active."""
    return propose_from_activations(scan.evidence.activations.cpu().numpy() * ~scan.is_unknown[:, None])


def fuse_proposals(from_points: Segments, from_anchors: Segments, point_weight: float) -> Segments:
    if not point_weight:
        return from_anchors
    weighted_parts = [(from_points, point_weight), (from_anchors, 1 - point_weight)]
    return merge_votes(
        Segments.concatenate(part._replace(scores=part.scores * weight) for part, weight in weighted_parts if weight)
    )


def list_unknown_intervals(scan: Scan, grid: Grid) -> list[Interval]:
    runs = (find_runs(scan.is_unknown) + scan.first_point).tolist()
    return [(grid.get_start_time(start), grid.get_start_time(stop)) for start, stop in runs]


def convert_to_probabilities(scores: np.ndarray, platt_scaling: tuple[float, float]) -> np.ndarray:
    """Return the probability that a candidate matches an event, for each of `scores`. Their order is kept."""
    slope, intercept = platt_scaling
    odds = np.exp(intercept) * scores.round(SCORE_DECIMALS) ** slope
    return (odds / (1 + odds)).round(SCORE_DECIMALS)


def convert_to_events(segments: Segments, scan: Scan, grid: Grid, classes: Sequence[str]) -> list[Event]:
    """Return `segments` in seconds and outside the unknown intervals, most probable first."""
    bounds = ((segments.bounds + scan.first_point) * grid.step).round(3)
    # The grid's last point extends to the end of the recording.
    is_at_end = segments.bounds + scan.first_point > grid.point_count - 1e-3
    bounds = np.where(is_at_end, grid.duration, bounds.clip(0, grid.duration))
    rows = zip(segments.labels.tolist(), bounds.tolist(), segments.scores.round(SCORE_DECIMALS).tolist(), strict=True)
    unknown_intervals = list_unknown_intervals(scan, grid)
    events = (
        trim_to_free_time(Event(classes[label], start, end, score), unknown_intervals)
        for label, (start, end), score in rows
    )
    return sorted(filter(None, events), key=lambda event: -event.probability)


def list_candidates(
    detector: SegmentDetector, info: SegmentDetectorInfo, scan: Scan, grid: Grid, classes: Sequence[str]
) -> list[Event]:
    """Return every candidate event of `scan`, most probable first."""
    propose = propose_from_instances if info.has_video_labels else propose_from_points
    from_points = Segments.concatenate([propose(detector, scan)] if info.point_weight > 0 else [])
    from_anchors = Segments.concatenate(
        [propose_from_anchors(detector, scan, info.class_context_weight)] if info.point_weight < 1 else []
    )
    segments = fuse_proposals(from_points, from_anchors, info.point_weight)
    if scan.video_probabilities is not None:
        class_weights = scan.video_probabilities**VIDEO_PROBABILITY_EXPONENT * ~detector.is_negative_class.cpu().numpy()
        scores = segments.scores * class_weights[segments.labels]
        segments = segments._replace(scores=scores).select(scores >= MIN_SCORE * class_weights.max())
    if info.platt_scaling:
        segments = segments._replace(scores=convert_to_probabilities(segments.scores.astype(float), info.platt_scaling))
    return convert_to_events(segments, scan, grid, classes)
