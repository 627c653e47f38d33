"""Read the cached arrays of a clip, of a recording's or an untrimmed video's grid, or of a long video's windows."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from cache.record import Record, concatenate_records
from pipeline.datasets import Video
from pipeline.experiment.last_inference import LastInference
from pipeline.experiment.recordings import make_item_grid, resolve_with_durations
from pipeline.experiment.session import Experiment
from pipeline.experiment.untrimmed import resolve_grid_videos
from stages.layout import KeyedVideo
from vigat.imported import unqualify_stream_name
from vigat.inference.windows import choose_search_step, is_searched, split_into_windows
from vigat.settings import PAGE_SIZE
from vigat.streams.stream import Arrays
from vigat.video import Clip
from vigat.video.borders import to_frame_coordinates
from vigat.video.timeline import find_nearest_grid_points


def _index_pages(item: KeyedVideo, step: float) -> dict[int, KeyedVideo]:
    """Return the pages of the item's grid, by their first point."""
    return {index * PAGE_SIZE: page for index, page in enumerate(item.list_pages(make_item_grid(item, step)))}


class StreamReader:
    """Reads a video's records. `last_inference` gives the window length, if an external model classified the videos."""

    def __init__(self, experiment: Experiment, last_inference: LastInference | None = None) -> None:
        self.experiment = experiment
        self.last_inference = last_inference

    def read_streams(self, video: Video, item: KeyedVideo) -> dict[str, Arrays]:
        """Return each stream's arrays, with their `positions` and `times`."""
        recording_item = self._recording_items.get(video.path) if video.start or video.end else None
        if recording_item and video.snap:
            records = self._read_span_records(video, recording_item, video.snap)
        elif self.experiment.dataset.is_untrimmed:
            records = self._read_untrimmed_records(video)
        else:
            records = self._read_records({0: item}) or self._read_records(self._list_parts(video))
        frames_record = records.get("frames")
        streams = {}
        for name, record in records.items():
            arrays = {"positions": np.array(record.positions), **record.arrays}
            if frames_record and set(record.positions) <= set(frames_record.positions):
                arrays.setdefault("times", frames_record.select_rows(record.positions)["times"])
            if frames_record and "boxes" in arrays and "areas" in frames_record.arrays:  # all rows have one area
                arrays["boxes"] = to_frame_coordinates(arrays["boxes"], frames_record.arrays["areas"][0])
            streams[unqualify_stream_name(name)] = arrays
        return streams

    def _read_records(self, parts: dict[int, KeyedVideo]) -> dict[str, Record]:
        """Return the concatenated records of `parts`, by stream. Each part's positions are offset by its key."""
        layout = self.experiment.layout
        records = {}
        for stream in layout.namespaces:
            shifted_records = [
                replace(record, positions=[offset + position for position in record.positions])
                for offset, item in parts.items()
                if (record := layout.store.read_record(layout.namespaces[stream], item.key))
            ]
            if shifted_records:
                records[stream] = self._add_imported_times(concatenate_records(shifted_records))
        return records

    def _read_untrimmed_records(self, video: Video) -> dict[str, Record]:
        """Return the cached rows of the video's grid points. A span's positions are points of its whole file's grid."""
        grid_video = resolve_grid_videos(self.experiment, [video]).videos.get(video.id)
        if not grid_video:
            return {}
        pages = {index * PAGE_SIZE: page for index, page in zip(grid_video.pages, grid_video.list_pages(), strict=True)}
        records = {}
        for stream, record in self._read_records(pages).items():
            if positions := sorted(set(record.positions).intersection(grid_video.points)):
                records[stream] = Record(positions, record.select_rows(positions))
        return records

    def _list_parts(self, video: Video) -> dict[int, KeyedVideo]:
        """Return the pages of a recording or a searched video, or a long video's windows, by their first position."""
        recipe = self.experiment.recipe
        is_recording = recipe.events and video.start is None and video.end is None
        if not (is_recording or self.last_inference):
            return {}
        item = resolve_with_durations(self.experiment, [video._replace(snap=None)]).items.get(video.id)
        if not (item and item.seconds):
            return {}
        if is_recording and recipe.events:
            return _index_pages(item, recipe.events.step)
        assert self.last_inference
        info = self.last_inference.info
        duration = min(video.end or item.seconds, item.seconds) - (video.start or 0)
        if self.last_inference.window == 0 and is_searched(duration, info):
            return _index_pages(item, choose_search_step(info))
        clip = item.clip or Clip("")
        windows = split_into_windows(clip, duration, info, self.last_inference.window)
        return {index * recipe.frames.count: item.select_part(window) for index, window in enumerate(windows)}

    @cached_property
    def _recording_items(self) -> dict[str | None, KeyedVideo]:
        """The dataset's recordings with their durations, by path."""
        videos = [recording.to_video() for recording in self.experiment.dataset.recordings]
        items = resolve_with_durations(self.experiment, videos).items
        return {video.path: items[video.id] for video in videos if video.id in items}

    def _read_span_records(self, video: Video, recording_item: KeyedVideo, step: float) -> dict[str, Record]:
        """Return the rows of a span's positions, each from the nearest point of the grid if that is cached."""
        grid = make_item_grid(recording_item, step)
        end = min(video.end or grid.duration, grid.duration)
        frame_count = self.experiment.recipe.frames.count
        points = find_nearest_grid_points(video.start or 0, end, frame_count, grid.duration, step).tolist()
        page_indices = sorted({point // PAGE_SIZE for point in points})
        pages = {
            index * PAGE_SIZE: recording_item.select_part(grid.make_page_clip("", index)) for index in page_indices
        }
        records = {}
        for stream, record in self._read_records(pages).items():
            if positions := [position for position, point in enumerate(points) if point in record.positions]:
                records[stream] = Record(positions, record.select_rows([points[position] for position in positions]))
        return records

    def _add_imported_times(self, record: Record) -> Record:
        """Return a record of grid points with their `times`. Imported streams have no `frames` record to give them."""
        events = self.experiment.recipe.events
        if not (events and self.experiment.recipe.imported_streams):
            return record
        return replace(record, arrays=record.arrays | {"times": (np.array(record.positions) + 0.5) * events.step})
