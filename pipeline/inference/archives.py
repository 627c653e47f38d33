"""New footage as joined recordings, and the sections by which a later run does only what has changed."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from cache import compute_fingerprint
from cache.hashing import read_stat_signature
from pipeline.annotations.names import summarize_names
from pipeline.archives.unfinished_files import find_unfinished_files
from pipeline.config import Config
from pipeline.datasets import Video
from pipeline.experiment.file_joiner import FileJoiner, remove_other_videos, write_joined_video
from pipeline.experiment.plan import resolve_videos
from pipeline.experiment.session import Experiment
from pipeline.inference.known_classes import are_classes_known
from pipeline.run_stats import RunStats
from stages.layout import KeyedVideo
from vigat.inference.options import InferenceOptions
from vigat.inference.sections import Section
from vigat.models.info import ModelInfo
from vigat.settings import PAGE_SIZE
from vigat.video import Clip
from vigat.video.joined import JoinedFile, compute_boundaries, is_joined

# A section has the files that start in one period of the clock, so it stays the same when others are added or deleted.
DETECTOR_SECTION_SECONDS = 300
WINDOW_SECTION_SECONDS = 60  # shorter, since all of a section's windows move when it grows
CONTEXT_POINT_COUNT = PAGE_SIZE  # of the grid, that a segment detector reads on each side of a section

log = logging.getLogger(__name__)


class KeyedSection(NamedTuple):
    section: Section
    item: KeyedVideo  # its id is that of its first file
    file_ids: list[str]


class JoinedVideos(NamedTuple):
    videos: list[Video]  # a recording replaces its files, and has the id of the first
    files: dict[str, list[JoinedFile]]  # by the id of each recording


def may_join_files(videos: Sequence[Video], config: Config, options: InferenceOptions, info: ModelInfo) -> bool:
    """Return whether new footage is joined: not if each video gets one label, or if they are sorted by class."""
    gives_timelines = not info.is_video_level_detector if info.segment_detector else options.may_give_timelines
    return config.dataset.join_files != "none" and gives_timelines and not are_classes_known(videos, info)


def join_videos(
    joiner: FileJoiner, videos: Sequence[Video], paths_by_id: Mapping[str, str], stats: RunStats
) -> JoinedVideos:
    """Return `videos` with the consecutive files among `paths_by_id` joined, and record those in `stats`."""
    recordings = joiner.find_recordings(paths_by_id)
    paths = dict(zip((files[0].name for files in recordings), joiner.write_recordings(recordings), strict=True))
    remove_other_videos(joiner.directory, paths.values())
    later_ids = {file.name for files in recordings for file in files[1:]}
    stats.joined |= {files[0].name: len(files) for files in recordings}
    return JoinedVideos(
        [video._replace(path=paths.get(video.id, video.path)) for video in videos if video.id not in later_ids],
        {files[0].name: files for files in recordings},
    )


def _list_unlabelled_files(videos: Sequence[Video]) -> dict[str, str]:
    """Return the paths, by id, of the videos that are whole files and have no ground truth."""
    return {
        video.id: video.path
        for video in videos
        if video.path and not (video.is_labelled or video.start or video.end or is_joined(video.path))
    }


class Archive:
    """The unlabelled videos of a dataset job."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._directory = experiment.workdir.joined / compute_fingerprint(experiment.scope)
        self._joiner = FileJoiner(
            self._directory / "recordings",
            lambda: experiment.index,
            experiment.config.compute.decode_timeout,
            experiment.recipe.frames.player_clock,
            experiment.options.retry_failed,
        )
        self._file_items: dict[str, KeyedVideo] = {}
        self._recordings: dict[str, list[JoinedFile]] = {}

    def drop_unfinished_files(self, videos: Sequence[Video]) -> list[Video]:
        """Return `videos` without the unlabelled files that are still being written, which the RunStats get."""
        paths_by_id = _list_unlabelled_files(videos)
        paths = find_unfinished_files(paths_by_id.values(), self._joiner.read_summaries)
        ids = dict.fromkeys(id for id, path in paths_by_id.items() if path in paths)
        self._experiment.stats.unfinished += ids
        for note in summarize_names("Files that are still being written, left for the next run", ids):
            log.info(note)
        return [video for video in videos if video.id not in ids]

    def join_files(self, videos: Sequence[Video]) -> list[Video]:
        """Return `videos` with consecutive unlabelled files joined. A file that is known to fail is a gap."""
        paths_by_id = _list_unlabelled_files(videos)
        self._file_items = resolve_videos(
            self._experiment, [video for video in videos if video.id in paths_by_id]
        ).items
        readable_paths = {id: item.clip.path for id, item in self._file_items.items() if item.clip}
        joined_videos, self._recordings = join_videos(self._joiner, videos, readable_paths, self._experiment.stats)
        return joined_videos

    def split_into_sections(self, info: ModelInfo) -> dict[str, list[KeyedSection]]:
        """Return the sections of each recording that `join_files` made, by its id."""
        period = DETECTOR_SECTION_SECONDS if info.temporal_detector else WINDOW_SECTION_SECONDS
        events = info.recipe.events
        context = CONTEXT_POINT_COUNT * events.step if events and info.segment_detector else 0
        directory = self._directory / f"sections-{period}"
        sections = {
            id: self._split_recording(files, period, context, directory) for id, files in self._recordings.items()
        }
        paths = [item.clip.path for parts in sections.values() for _, item, _ in parts if item.clip]
        remove_other_videos(directory, paths)
        return sections

    def _split_recording(
        self, files: Sequence[JoinedFile], period: float, context: float, directory: Path
    ) -> list[KeyedSection]:
        """Return a recording's sections. Each is a joined video of its files and of `context` seconds on both sides."""
        boundaries = compute_boundaries([file.duration for file in files]).tolist()
        sections = []
        for _, group in groupby(range(len(files)), lambda index: files[index].clock // period):
            indices = list(group)
            start = boundaries[indices[0]]
            end = boundaries[indices[-1] + 1]
            context_start = max(0, round(start - context, 6))
            context_end = min(boundaries[-1], round(end + context, 6))
            first_index = bisect_right(boundaries, context_start) - 1
            context_files = files[first_index : bisect_left(boundaries, context_end)]
            offset = boundaries[first_index]
            first_file = files[indices[0]]
            clip = Clip(write_joined_video(directory, first_file.path, context_files))
            if context:
                clip = Clip(clip.path, round(context_start - offset, 3), round(context_end - offset, 3))
            item = self._make_section_item(first_file.name, context_files, clip)
            section = Section(round(start, 3), round(end, 3), offset)
            sections.append(KeyedSection(section, item, [files[index].name for index in indices]))
        return sections

    def _make_section_item(self, id: str, files: Sequence[JoinedFile], clip: Clip) -> KeyedVideo:
        """Return a section as an item. Its key depends only on the contents of `files` and on the span of `clip`."""
        items = tuple(self._file_items[file.name]._replace(seconds=file.duration) for file in files)
        key = items[0].file_prefix + compute_fingerprint([[item.key for item in items], clip.start, clip.end])
        file_seconds = float(compute_boundaries([file.duration for file in files])[-1])
        return KeyedVideo(
            id,
            f"{self._file_items[id].name}, section",
            key,
            clip,
            read_stat_signature(clip.path),
            seconds=min(clip.end or file_seconds, file_seconds) - (clip.start or 0),
            file_seconds=file_seconds,
            files=items,
        )
