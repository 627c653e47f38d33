"""Searching a long video for its event with a model of trimmed clips. See docs/no-labels.md#long-videos."""

from collections.abc import Mapping, Sequence
from itertools import batched
from math import sqrt
from typing import NamedTuple

import numpy as np

from vigat.errors import VideoError
from vigat.features.batching import choose_clip_batch_size, iter_grid_rows
from vigat.features.extractor import FeatureExtractor
from vigat.inference.decision import ClassifiedSegment, SegmentScorer, select_deciding_segment
from vigat.inference.recording import measure_file_duration
from vigat.inference.rows import PredictionRow
from vigat.inference.windows import choose_search_step, get_span_start, is_zero_shot
from vigat.models.info import ModelInfo
from vigat.models.loop import LoopResult, run_loop
from vigat.settings import PAGE_SIZE, Step
from vigat.temporal.grid import Grid
from vigat.video import Clip
from vigat.video.source import VideoSource
from vigat.video.timeline import find_nearest_grid_points


class SearchPass(NamedTuple):
    """One pass over the whole video, and what the best segment must satisfy to end the search after it."""

    spacing: int  # between the scored frames, in grid points
    min_quantile: float  # of known videos' open-set scores
    requires_gate: bool  # the segment's last gate must have opened


# A sparser pass may have missed a better event, so it requires more. The last pass always ends the search.
SEARCH_PASSES = (SearchPass(8, 0.5, True), SearchPass(4, 0.05, False), SearchPass(2, 0, False))
MULTILABEL_SEGMENT_FACTOR = 3  # each label needs a segment of its own
ZERO_SHOT_SEGMENT_POINTS = 5  # a trained model's segments are as long as its typical training video


def count_segment_points(info: ModelInfo) -> int:
    assert info.typical_seconds
    return ZERO_SHOT_SEGMENT_POINTS if is_zero_shot(info) else round(info.typical_seconds / choose_search_step(info))


def select_segments(
    relevances: Mapping[int, float], previous: Sequence[range], points: range, size: int, count: int
) -> list[range]:
    """Return up to `count` ranges of `size` of `points`, centred on the most relevant points that no range covers.

    `relevances` is by point, and `previous` has the ranges that were selected earlier.
    """
    covered_points = {point for segment in previous for point in segment}
    segments: list[range] = []
    for point in sorted(relevances, key=lambda point: -relevances[point]):
        if len(segments) < count and point not in covered_points:
            first = max(points.start, min(point - size // 2, points.stop - size))
            segments.append(range(first, min(first + size, points.stop)))
            covered_points.update(segments[-1])
    return segments


class VideoSearch:
    """Scores single frames in passes of increasing density, and classifies the segments around the best as clips.

    Segments take their frames from the same grid as the passes, so no row is computed twice.
    """

    def __init__(
        self, scorer: SegmentScorer, extractor: FeatureExtractor, source: VideoSource, duration: float, gated: bool
    ) -> None:
        """`source` is a file, or a span of one, of `duration` seconds. Raises VideoError if it cannot be read."""
        self._scorer = scorer
        self._model = scorer.model
        self._extractor = extractor
        self._source = source
        self._gated = gated
        self._start = get_span_start(source.clip, duration)
        self._end = self._start + duration
        self._grid = Grid(measure_file_duration(extractor, source, duration), choose_search_step(self._model.info))
        self._points = self._grid.find_points(self._start, self._end)
        self._relevances: dict[int, float] = {}  # by point
        self._ranges: list[range] = []
        self._results: dict[Clip, LoopResult] = {}
        self._segments: list[ClassifiedSegment] = []

    def build_row(self) -> PredictionRow:
        """Run the search, and return the video's row without its id. Raises VideoError if it cannot be read."""
        try:
            for search_pass in SEARCH_PASSES:
                self._score_frames(search_pass.spacing)
                self._classify_best_segments()
                if self._is_confident(search_pass):
                    break
        finally:
            pages = (self._grid.make_page_clip(self._source.clip.path, page) for page in self._grid.pages)
            self._extractor.release_sources(map(self._source.select_part, pages))
        decision_row = self._scorer.build_decision_row(self._segments)
        return decision_row | self._compute_costs() | {"interval": [self._start, self._end]}

    def _score_frames(self, spacing: int) -> None:
        points = np.setdiff1d(self._grid.select_points(PAGE_SIZE // spacing, self._points), list(self._relevances))
        pages = iter_grid_rows(self._extractor, self._source, self._grid, {"global": points}, keep_rows=True)
        relevances = [value for _, rows in pages for value in self._scorer.score_frames(rows["features"]).tolist()]
        self._relevances |= zip(points.tolist(), relevances, strict=True)

    def _classify_best_segments(self) -> None:
        info = self._model.info
        count = max(1, round(sqrt(len(self._points) / PAGE_SIZE)))  # a longer video has more false peaks
        if info.multilabel:
            count *= MULTILABEL_SEGMENT_FACTOR
        ranges = select_segments(self._relevances, self._ranges, self._points, count_segment_points(info), count)
        self._ranges += ranges
        schedule = None if self._gated else info.recipe.training_schedule
        for batch in batched(ranges, choose_clip_batch_size(self._extractor.pretrained), strict=False):
            sources = [self._source.select_part(self._make_clip(points)) for points in batch]
            results = run_loop(self._model, self._extractor, sources, schedule=schedule)
            self._extractor.release_sources(sources, keep_rows=True)
            for source in sources:
                if source not in results:
                    raise VideoError(self._extractor.failure_reasons[source])
                self._results[source.clip] = results[source]
                self._segments.append(self._scorer.score_segment(source.clip, results[source]))

    def _make_clip(self, points: range) -> Clip:
        start = max(self._start, self._grid.get_start_time(points.start))
        end = min(self._end, self._grid.get_start_time(points.stop))
        return Clip(self._source.clip.path, start, end, snap=self._grid.step)

    def _is_confident(self, search_pass: SearchPass) -> bool:
        """Return whether the best segment ends the search. With several labels it never does: others may remain."""
        best = select_deciding_segment(self._segments)
        if not (self._gated and best.has_event) or self._model.info.multilabel:
            return False
        assert self._model.open_set_score
        gate = best.row["gates"][-1]
        if search_pass.requires_gate and gate["score"] < gate["threshold"]:
            return False
        return best.open_set_score >= self._model.open_set_score.compute_threshold(search_pass.min_quantile)

    def _compute_costs(self) -> PredictionRow:
        """Return the cost of the whole search. A grid point counts once for each stream that read it."""
        info = self._model.info
        grid = self._grid
        points_by_stream = {"global": set(self._relevances)}
        for clip, result in self._results.items():
            points = find_nearest_grid_points(
                clip.start or 0, clip.end or 0, info.recipe.frames.count, grid.duration, grid.step
            )
            for stream, positions in result.positions.items():
                points_by_stream.setdefault(stream, set()).update(points[positions].tolist())
        step = Step.from_counts({stream: len(points) for stream, points in points_by_stream.items()})
        object_count = sum(result.object_count for result in self._results.values())
        return {
            "gmacs": info.costs.compute_gmacs(step, object_count) if info.costs else None,
            "frames_seen": step.seen,
            "frames_examined": step.examined,
        }
