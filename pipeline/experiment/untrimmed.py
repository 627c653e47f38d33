"""The part of its file's grid that an untrimmed video covers, and the pages of it that need extraction."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.datasets import Video
from pipeline.experiment.plan import find_pending_items, resolve_videos
from pipeline.experiment.recordings import resolve_with_durations
from pipeline.experiment.session import Experiment
from stages.extract import CacheRequest
from stages.layout import KeyedVideo
from vigat.settings import PAGE_SIZE
from vigat.temporal.events import Interval
from vigat.temporal.grid import Grid


class GridVideo(NamedTuple):
    """A whole file or a span of one, on the grid of that file. All spans of a file share its pages."""

    item: KeyedVideo  # with its own `seconds`, and with `file_seconds` and `file_key`
    grid: Grid
    interval: Interval

    @property
    def points(self) -> range:
        return self.grid.find_points(*self.interval)

    @property
    def pages(self) -> range:
        return range(self.points[0] // PAGE_SIZE, self.points[-1] // PAGE_SIZE + 1)

    @property
    def page_rows(self) -> slice:
        """The rows of `points` within the concatenated rows of `pages`."""
        first_row = self.points.start % PAGE_SIZE
        return slice(first_row, first_row + len(self.points))

    def list_pages(self) -> list[KeyedVideo]:
        return self.item.list_pages(self.grid)[self.pages.start : self.pages.stop]


class ResolvedGridVideos(NamedTuple):
    videos: dict[str, GridVideo]  # by id
    failed: dict[str, str]  # the failure reason of each other video, by id

    @property
    def items(self) -> dict[str, KeyedVideo]:
        return {id: video.item for id, video in self.videos.items()}


def find_video_interval(video: Video, file_seconds: float) -> Interval:
    """Return the start and end of `video` in its file. The end is not after the start if the file is too short."""
    start, end = video.interval
    if video.maybe_cut and file_seconds <= 2 * (end - start):  # as in `Clip`
        return 0, file_seconds
    return start, min(end, file_seconds)


def _get_whole_file(experiment: Experiment, video: Video) -> Video:
    """Return the video whose duration and key are those of the file. An imported span's item already has both."""
    if experiment.recipe.imported_streams or (video.start is None and video.end is None):
        return video
    return Video(f"{video.id}, whole file", video.path, video.split, (), video.group)


def resolve_grid_videos(experiment: Experiment, videos: Sequence[Video], read_new: bool = True) -> ResolvedGridVideos:
    """Return each readable video with its grid. The index caches durations, so the files may be missing later."""
    assert experiment.recipe.events
    whole_files = [_get_whole_file(experiment, video) for video in videos]
    files = resolve_with_durations(experiment, whole_files, read_new)
    span_videos = [video for video, whole_file in zip(videos, whole_files, strict=True) if video is not whole_file]
    spans = resolve_videos(experiment, span_videos, read_new)
    resolved = ResolvedGridVideos({}, {})
    for video, whole_file in zip(videos, whole_files, strict=True):
        if reason := spans.failed.get(video.id) or files.failed.get(whole_file.id):
            resolved.failed[video.id] = reason
            continue
        file_item = files.items[whole_file.id]
        file_seconds = file_item.file_seconds or file_item.seconds or 0
        start, end = find_video_interval(video, file_seconds)
        if end <= start:
            resolved.failed[video.id] = (
                f"{video.path} lasts {file_seconds:g} s, and has no span from {start:g} s. Correct the start and end."
            )
            continue
        item = spans.items.get(video.id, file_item)._replace(
            seconds=end - start, file_seconds=file_seconds, file_key=file_item.file_key or file_item.key
        )
        resolved.videos[video.id] = GridVideo(item, Grid(file_seconds, experiment.recipe.events.step), (start, end))
    return resolved


def plan_page_extraction(
    experiment: Experiment, videos: Sequence[Video], request: CacheRequest
) -> tuple[dict[str, GridVideo], list[KeyedVideo]]:
    """Return the readable `videos` by id, and their pages that lack part of `request`. The RunStats get the others."""
    resolved = resolve_grid_videos(experiment, videos, read_new=not experiment.options.dry_run)
    experiment.stats.add_videos(videos, resolved.failed)
    readable_videos = {id: video for id, video in resolved.videos.items() if id not in experiment.stats.failed}
    pages = (page for video in readable_videos.values() for page in video.list_pages())
    return readable_videos, find_pending_items(experiment, pages, request)
