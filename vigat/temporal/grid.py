"""A recording's time grid: a point every `step` seconds, in pages of PAGE_SIZE points.

A page is decoded and cached as a clip is, with its points as positions. Features are stored by point, so windows may
overlap and annotations may change with nothing extracted again.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, floor

import numpy as np

from vigat.settings import PAGE_SIZE
from vigat.streams.positions import select_spaced_positions
from vigat.video.timeline import Clip, count_grid_points


def clamp_positions(positions: Iterable[int], points: int | None) -> list[int]:
    """Return `positions` limited to a page of `points` points: those past its end become its last point."""
    return list(positions) if points is None else sorted({min(position, points - 1) for position in positions})


def compute_max_spacing(points_per_page: int) -> int:
    """Return the largest distance between consecutive points of `Grid.select_points`."""
    positions = select_spaced_positions(PAGE_SIZE, points_per_page)
    return int(np.diff(positions, append=positions[0] + PAGE_SIZE).max())


@dataclass(frozen=True)
class Grid:
    """Point i covers the time from i to i + 1 steps, and is sampled in the middle of it."""

    duration: float
    step: float

    @property
    def point_count(self) -> int:
        return count_grid_points(self.duration, self.step)

    @property
    def pages(self) -> range:
        return range(ceil(self.point_count / PAGE_SIZE))

    def count_page_points(self, page: int) -> int:
        return min(PAGE_SIZE, self.point_count - page * PAGE_SIZE)

    def make_page_clip(self, path: str, page: int) -> Clip:
        return Clip(
            path, page * PAGE_SIZE * self.step, min((page + 1) * PAGE_SIZE * self.step, self.duration), step=self.step
        )

    def select_points(self, points_per_page: int, points: range | None = None) -> np.ndarray:
        """Return `points_per_page` evenly spread points of every page. Each set contains all smaller ones.

        They are limited to `points`, by default the whole grid: those outside become its first or last point.
        """
        points = points or range(self.point_count)
        page_starts = np.arange(points.start - points.start % PAGE_SIZE, points.stop, PAGE_SIZE)
        selected = page_starts[:, None] + select_spaced_positions(PAGE_SIZE, points_per_page)
        return np.unique(selected.clip(points.start, points.stop - 1))

    def find_points(self, start: float, end: float) -> range:
        """Return the points that cover the time from `start` to `end`. There is always one."""
        first = min(floor(start / self.step), self.point_count - 1)
        return range(first, min(max(first + 1, ceil(end / self.step)), self.point_count))

    def get_center_times(self, points: np.ndarray) -> np.ndarray:
        return (points + 0.5) * self.step

    def get_start_time(self, point: int) -> float:
        """Return the start of `point`, rounded as events' times are. The last point extends to the recording's end."""
        return self.duration if point >= self.point_count else round(point * self.step, 3)


def group_by_page(points: np.ndarray) -> dict[int, list[int]]:
    """Return, for each page, the positions on it of the sorted `points`."""
    pages, start_indices = np.unique(points // PAGE_SIZE, return_index=True)
    return {
        int(page): positions.tolist()
        for page, positions in zip(pages, np.split(points % PAGE_SIZE, start_indices[1:]), strict=False)
    }
