"""The search stage: embedding moments. A short video is one moment, and a long one has one every few seconds."""

from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

import numpy as np

from stages.layout import compute_video_key
from vigat.encoders.text import l2_normalize
from vigat.errors import VideoError
from vigat.features.batching import iter_grid_rows
from vigat.features.extractor import FeatureExtractor
from vigat.settings import PAGE_SIZE, Recipe
from vigat.streams.positions import select_spaced_positions
from vigat.temporal.grid import Grid
from vigat.video.source import Failure, VideoSource

VERSION = 1
MAX_SINGLE_MOMENT_SECONDS = 16  # a video up to this long is one moment
GRID_STEP = 0.5  # seconds, as in the recipes, so that training and search share cached frames
POINTS_PER_PAGE = 16
NO_POINT = -1


class Moments(NamedTuple):
    vectors: np.ndarray  # n×D, unit, float16
    times: np.ndarray  # n×2 seconds, in order and without gaps
    points: np.ndarray  # n, of the grid; NO_POINT for a whole video


def list_clip_positions(recipe: Recipe) -> list[int]:
    """Return the positions that a zero-shot model uses, so that `infer --labels` and `search` share their rows."""
    return select_spaced_positions(recipe.frames.count, recipe.schedule[-1].seen)


def _compute_grid_moments(extractor: FeatureExtractor, source: VideoSource, grid: Grid) -> Moments:
    points = grid.select_points(POINTS_PER_PAGE)
    frames = l2_normalize(
        np.concatenate([rows["features"] for _, rows in iter_grid_rows(extractor, source, grid, {"global": points})])
    )
    padded = np.pad(frames, [(1, 1), (0, 0)], "edge")
    center_times = grid.get_center_times(points)
    boundaries = np.concatenate([[0], (center_times[1:] + center_times[:-1]) / 2, [grid.duration]])
    vectors = l2_normalize(2 * frames + padded[:-2] + padded[2:])  # smoothed, since one frame is too noisy
    return Moments(vectors.astype(np.float16), np.stack([boundaries[:-1], boundaries[1:]], 1), points)


def compute_moments(
    sources: Sequence[VideoSource], extractor: FeatureExtractor
) -> dict[VideoSource, Moments | Failure]:
    """The ShardTask of `search`."""
    durations = extractor.measure_durations(sources)
    short_sources = [source for source, duration in durations.items() if duration <= MAX_SINGLE_MOMENT_SECONDS]
    positions = list_clip_positions(extractor.pretrained.recipe)
    results: dict[VideoSource, Moments | Failure] = {}
    for source, rows in extractor.extract({"global": dict.fromkeys(short_sources, positions)})["global"].items():
        vector = l2_normalize(l2_normalize(rows["features"]).mean(0, keepdims=True)).astype(np.float16)
        results[source] = Moments(vector, np.array([[0, durations[source]]]), np.array([NO_POINT]))
    for source in sources:
        if source in extractor.failure_reasons:
            results[source] = Failure(extractor.failure_reasons[source])
        elif source not in results:
            try:
                results[source] = _compute_grid_moments(extractor, source, Grid(durations[source], GRID_STEP))
            except VideoError as error:
                results[source] = Failure(str(error))
    return results


def locate_preview(key: str, seconds: float, point: int, recipe: Recipe) -> tuple[str, int]:
    """Return the key of the `frames` record that has a moment's preview, and the position in it."""
    if point == NO_POINT:
        return key, median_high(list_clip_positions(recipe))
    return compute_video_key(key, Grid(seconds, GRID_STEP).make_page_clip("", point // PAGE_SIZE)), point % PAGE_SIZE
