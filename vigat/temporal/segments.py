"""Scored segments on a grid, and the suppression and merging of those that overlap."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

MIN_SCORE = 0.005  # a segment with a lower score is no candidate
BLOCK_SIZE = 512  # points whose segments are compared at once, since that takes quadratic time
BLOCK_MARGIN = 128  # points on each side of a block whose segments also take part
MAX_BLOCK_SEGMENTS = 1500
SOFT_NMS_SIGMA = 0.3  # a segment's score decays by exp(-IoU² / this) for each better one
VOTING_IOU = 0.6  # segments that overlap a selected one by more refine its boundaries
SUPPORT_IOUS = (0.2, 0.8)  # between these, a segment's support for another rises from none to all of its score


class Segments(NamedTuple):
    bounds: np.ndarray  # n×2: start and end, in points
    scores: np.ndarray  # n
    labels: np.ndarray  # n integers, such as class indices

    @classmethod
    def concatenate(cls, parts: Iterable[Segments]) -> Segments:
        empty = cls(np.empty((0, 2)), np.empty(0), np.empty(0, int))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def select(self, indices: np.ndarray) -> Segments:
        return Segments(self.bounds[indices], self.scores[indices], self.labels[indices])


def compute_iou_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the n×m IoUs of the intervals `first` (n×2) and `second` (m×2), which must not be empty."""
    first_starts, first_ends = first.T[..., None]
    second_starts, second_ends = second.T
    intersections = np.minimum(first_ends, second_ends) - np.maximum(first_starts, second_starts)
    hulls = np.maximum(first_ends, second_ends) - np.minimum(first_starts, second_starts)
    return intersections.clip(0) / hulls


def _reduce_by_block(segments: Segments, reduce_block: Callable[[Segments], Segments]) -> Segments:
    """Apply `reduce_block` to each block of the grid. A segment belongs to the block that has its centre."""
    segments = segments.select(np.argsort(segments.bounds.mean(1), kind="stable"))
    centres = segments.bounds.mean(1)
    results = []
    for block in np.unique(centres // BLOCK_SIZE):
        limits = [block * BLOCK_SIZE - BLOCK_MARGIN, (block + 1) * BLOCK_SIZE + BLOCK_MARGIN]
        nearby = segments.select(np.arange(*centres.searchsorted(limits)))
        nearby = nearby.select(np.argsort(-nearby.scores, kind="stable")[:MAX_BLOCK_SEGMENTS])
        reduced = reduce_block(nearby)
        # The labels are indices of the selected segments. Their own centres decide, since voting moves the results'.
        reduced = reduced.select(nearby.bounds[reduced.labels].mean(1) // BLOCK_SIZE == block)
        results.append(reduced._replace(labels=nearby.labels[reduced.labels]))
    return Segments.concatenate(results)


def _build_selection(segments: Segments, indices: list[int], scores: list[float], votes: np.ndarray) -> Segments:
    """Return the segments at `indices` with `scores`, and with the mean boundaries under `votes` (selected×n)."""
    bounds = votes @ segments.bounds / votes.sum(1, keepdims=True)
    return Segments(bounds, np.array(scores), np.array(indices, int))


def _suppress_block(segments: Segments) -> Segments:
    bounds = segments.bounds.astype(np.float32)
    ious = compute_iou_matrix(bounds, bounds)
    remaining_scores = segments.scores.copy()
    indices = []
    scores = []
    while remaining_scores[best := int(remaining_scores.argmax())] >= MIN_SCORE:
        indices.append(best)
        scores.append(remaining_scores[best])
        remaining_scores *= np.exp(ious[best] ** 2 / -SOFT_NMS_SIGMA)
        remaining_scores[best] = 0
    votes = (ious[indices] > VOTING_IOU) * ious[indices] * segments.scores**2
    return _build_selection(segments, indices, scores, votes)


def suppress_overlaps(segments: Segments) -> Segments:
    """Return the result of Soft-NMS with boundary voting. Labels are ignored, and kept."""
    is_usable = (segments.scores >= MIN_SCORE) & (segments.bounds[:, 1] > segments.bounds[:, 0] + 0.01)
    return _reduce_by_block(segments.select(is_usable), _suppress_block)


def _merge_block(segments: Segments) -> Segments:
    ious = compute_iou_matrix(segments.bounds, segments.bounds)
    min_iou, max_iou = SUPPORT_IOUS
    supports = ((ious - min_iou) / (max_iou - min_iou)).clip(0, 1)
    weights = segments.scores.copy()
    indices: list[int] = []
    scores: list[float] = []
    votes: list[np.ndarray] = []
    while True:
        totals = supports @ weights * (weights > 0)
        best = int(totals.argmax())
        if totals[best] < MIN_SCORE:
            return _build_selection(segments, indices, scores, np.array(votes).reshape(len(indices), len(weights)))
        indices.append(best)
        scores.append(min(totals[best], 1))
        votes.append(weights * (ious[best] > VOTING_IOU))
        weights = weights * (1 - supports[best])


def merge_votes(segments: Segments) -> Segments:
    """Merge the segments of each label that agree. Their scores are votes, so those add up.

    The segment with the most support is selected first, and uses up the votes that supported it.
    """
    return Segments.concatenate(
        _reduce_by_block(segments.select(segments.labels == label), _merge_block)
        for label in np.unique(segments.labels)
    )
