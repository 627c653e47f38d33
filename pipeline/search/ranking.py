"""Ranking of the indexed moments against a query vector."""

from typing import NamedTuple

import numpy as np

from pipeline.search.index import SearchIndex

CHUNK_ROWS = 8192  # float16 rows converted at a time, so that their float32 copy fits in the CPU cache
# A neighbouring moment is merged into a hit if its score is below the peak by at most this fraction of
# (peak - median score).
MERGE_TOLERANCE = 0.25


class Hit(NamedTuple):
    """A run of consecutive moments of one video that match the query. `start` and `end` are in seconds."""

    id: str
    start: float
    end: float
    score: float
    video_index: int
    moment_index: int  # of the highest-scoring moment, in `SearchIndex.moments`


def compute_query_similarities(vectors: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Return the n dot products of the n×D `vectors` with the D-dimensional `query`, in float32."""
    chunks = np.split(vectors, range(CHUNK_ROWS, len(vectors), CHUNK_ROWS))
    return np.concatenate([chunk.astype(np.float32) @ query for chunk in chunks])


def select_top_hits(index: SearchIndex, scores: np.ndarray, max_hits: int) -> list[Hit]:
    """Return the best hits by greedy non-maximum suppression over `scores`, which has one value for each moment.

    A hit grows from its peak over the neighbours within MERGE_TOLERANCE. Further neighbours are suppressed for as
    long as their scores do not rise again, so that one long event yields one hit.
    """
    video_ids = list(index.keys)
    median_score = np.median(scores)
    is_available = np.ones(len(scores), bool)
    hits: list[Hit] = []
    for peak_index in map(int, np.argsort(-scores, kind="stable")):
        if len(hits) == max_hits:
            break
        if not is_available[peak_index]:
            continue
        video_index = int(np.searchsorted(index.offsets, peak_index, "right")) - 1
        video_range = range(*index.offsets[video_index : video_index + 2])
        min_score = scores[peak_index] - MERGE_TOLERANCE * max(0, scores[peak_index] - median_score)
        first_merged, first_suppressed = _extend_hit(scores, is_available, video_range, peak_index, min_score, -1)
        last_merged, last_suppressed = _extend_hit(scores, is_available, video_range, peak_index, min_score, 1)
        is_available[first_suppressed : last_suppressed + 1] = False
        start = round(float(index.moments.times[first_merged, 0]), 2)
        end = round(float(index.moments.times[last_merged, 1]), 2)
        hits.append(Hit(video_ids[video_index], start, end, float(scores[peak_index]), video_index, peak_index))
    return hits


def _extend_hit(
    scores: np.ndarray, is_available: np.ndarray, video_range: range, peak_index: int, min_score: float, step: int
) -> tuple[int, int]:
    """Return the indices of the farthest merged moment and the farthest suppressed one, in direction `step` (±1)."""

    def is_candidate(moment_index: int) -> bool:
        return moment_index in video_range and is_available[moment_index]

    merged_index = peak_index
    while is_candidate(merged_index + step) and scores[merged_index + step] >= min_score:
        merged_index += step
    suppressed_index = merged_index
    while is_candidate(suppressed_index + step) and scores[suppressed_index + step] <= scores[suppressed_index]:
        suppressed_index += step
    return merged_index, suppressed_index
