"""The pages that hold the rows of a video's grid: its own or, for a joined video, those of its files."""

import numpy as np

from vigat.temporal.grid import Grid, group_by_page
from vigat.video.joined import compute_boundaries, locate_times
from vigat.video.source import VideoSource

type PageId = tuple[int, int]  # the index of a file, and that of a page of its grid. They sort in time order


class GridPages:
    """A file's features do not depend on which files it is joined to, so a growing recording extracts none twice."""

    def __init__(self, source: VideoSource, grid: Grid) -> None:
        files = source.list_files()
        self._grid = grid
        self._files = files or [source]
        self._durations = [file.duration or 0 for file in files] or [grid.duration]

    def group_points(self, points: np.ndarray) -> dict[PageId, list[int]]:
        """Return, for each page, the positions on it of the sorted `points`. Two points may share a position."""
        if len(self._files) == 1:
            return {(0, page): positions for page, positions in group_by_page(points).items()}
        times = self._grid.get_center_times(points)
        file_indices, file_points = locate_times(compute_boundaries(self._durations), times, self._grid.step)
        return {
            (file_index, page): positions
            for file_index in np.unique(file_indices).tolist()
            for page, positions in group_by_page(file_points[file_indices == file_index]).items()
        }

    def make_source(self, page_id: PageId) -> VideoSource:
        file_index, page = page_id
        file = self._files[file_index]
        return file.select_part(Grid(self._durations[file_index], self._grid.step).make_page_clip(file.clip.path, page))
