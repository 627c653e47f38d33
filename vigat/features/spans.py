"""A span of a recording takes its rows from the recording's grid, so that changing its times computes nothing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vigat.settings import PAGE_SIZE
from vigat.temporal.grid import Grid
from vigat.video.source import VideoSource
from vigat.video.timeline import find_nearest_grid_points


class PageSlice(NamedTuple):
    """The positions of a span that fall on one page of the grid."""

    span_positions: list[int]
    page: VideoSource
    page_positions: list[int]  # one for each of span_positions; a short span repeats them


class SpanLocation(NamedTuple):
    """Where a span with `clip.snap` lies on its file's grid."""

    span: VideoSource
    duration: float  # of the span, in seconds
    file_duration: float
    position_count: int  # sampled from the span

    def split_by_page(self, positions: Sequence[int]) -> Iterator[PageSlice]:
        clip = self.span.clip
        assert clip.snap
        grid = Grid(self.file_duration, clip.snap)
        start = clip.start or 0
        points = find_nearest_grid_points(start, start + self.duration, self.position_count, grid.duration, grid.step)
        pages = points // PAGE_SIZE
        for page in sorted({int(pages[position]) for position in positions}):
            span_positions = [position for position in positions if pages[position] == page]
            page_source = self.span.select_part(grid.make_page_clip(clip.path, page))
            yield PageSlice(span_positions, page_source, (points[span_positions] % PAGE_SIZE).tolist())
