"""A joined video: consecutive files that are read as one. Its path is that of a JSON file which lists them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vigat.errors import VideoError
from vigat.video.requests import Bursts, FrameRequest, Frames
from vigat.video.timeline import TIME_EPSILON, Clip, Timeline, find_nearest_grid_points

JOINED_SUFFIX = ".vigat-joined"
CLIP_TIME_RESOLUTION = 0.001  # seconds, to which the positions of a clip that has no grid are rounded


class JoinedFile(NamedTuple):
    """One file of a joined video. It is stored as an array, so the field order must not change."""

    name: str  # as the user knows the file
    path: str  # absolute
    duration: float  # in seconds
    clock: float  # the Unix time of the file's start


@dataclass(frozen=True, eq=False)
class JoinedTimeline(Timeline):
    """The timeline of a joined video. It has an entry for each file, where other timelines have one for each frame."""

    files: list[JoinedFile]


def is_joined(path: str) -> bool:
    return path.endswith(JOINED_SUFFIX)


def encode_joined_files(files: Sequence[JoinedFile]) -> bytes:
    return json.dumps(files).encode()


def read_joined_files(path: str) -> list[JoinedFile]:
    """Return the files that the joined video at `path` lists. Raises VideoError if it is unreadable."""
    try:
        return [JoinedFile(*fields) for fields in json.loads(Path(path).read_bytes())]
    except (OSError, ValueError, TypeError) as error:
        raise VideoError(f"{path}, a list of joined files, is missing or damaged. Run the command again.") from error


def compute_boundaries(durations: Sequence[float]) -> np.ndarray:
    """Return the (n + 1,) times at which n consecutive files of `durations` start, and at which the last one ends."""
    return np.cumsum([0, *durations]).round(6)


def read_timeline(path: str) -> JoinedTimeline:
    """Return the timeline of a joined video, without opening its files. Its `size` is not known."""
    files = read_joined_files(path)
    boundaries = compute_boundaries([file.duration for file in files])
    return JoinedTimeline(boundaries[:-1], float(boundaries[-1]), np.zeros(len(files)), (0, 0), False, False, files)


def locate_times(boundaries: np.ndarray, times: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of a joined video's `times`, its file's index and the nearest point of that file's own grid.

    So a joined video has the frames, and the features, that its files have when they are read one by one.
    """
    file_indices = (np.searchsorted(boundaries, times + TIME_EPSILON) - 1).clip(0, len(boundaries) - 2)
    point_counts = (np.diff(boundaries).round(6) / step).round().clip(1)[file_indices]
    points = ((times + TIME_EPSILON - boundaries[file_indices]) // step).clip(0, point_counts - 1)
    return file_indices, points.astype(int)


def split_clip(clip: Clip) -> list[Clip]:
    """Return the consecutive spans of video files that `clip` covers: `clip` itself, unless it is of a joined video."""
    if not is_joined(clip.path):
        return [clip]
    timeline = read_timeline(clip.path)
    start, end = timeline.resolve_span(clip)
    first_index, last_index = timeline.find_displayed_frames(np.array([start, max(start, end - 2 * TIME_EPSILON)]))
    indices = slice(first_index, last_index + 1)
    return [
        Clip(file.path, max(0, start - offset), min(file.duration, end - offset))
        for file, offset in zip(timeline.files[indices], timeline.times[indices].tolist(), strict=True)
    ]


def _compute_position_times(timeline: Timeline, clip: Clip, count: int, positions: np.ndarray) -> np.ndarray:
    start, end = timeline.resolve_span(clip)
    if clip.step:
        return start + (positions + 0.5) * clip.step
    if clip.snap:
        return (find_nearest_grid_points(start, end, count, timeline.duration, clip.snap)[positions] + 0.5) * clip.snap
    return start + (positions + 0.5) * (end - start) / count


def read_joined_requests(
    timeline: JoinedTimeline,
    clip: Clip,
    count: int,
    requests: Sequence[FrameRequest],
    read_file_requests: Callable[[Clip, Sequence[FrameRequest]], Sequence[Frames | Bursts]],
) -> list[Frames | Bursts]:
    """Return each request's result, from one decoding pass over each file that has any of their positions.

    Times are the joined video's, and frame numbers are those in each file. A burst never crosses into another file.
    """
    step = clip.step or clip.snap or CLIP_TIME_RESOLUTION
    positions = np.array([position for request in requests for position in request.positions], int)
    times = _compute_position_times(timeline, clip, count, positions)
    file_indices, points = locate_times(np.append(timeline.times, timeline.duration), times, step)
    owners = [request for request in requests for _ in request.positions]
    position_results: dict[int, Frames | Bursts] = {}
    for file_index in np.unique(file_indices).tolist():
        indices = np.flatnonzero(file_indices == file_index).tolist()
        file_requests = [owners[index]._replace(positions=(int(points[index]),)) for index in indices]
        file_results = read_file_requests(Clip(timeline.files[file_index].path, step=step), file_requests)
        for index, result in zip(indices, file_results, strict=True):
            position_results[index] = replace(result, times=result.times + timeline.times[file_index])
    start, end = timeline.resolve_span(clip)
    ordered_results = (position_results[index] for index in range(len(positions)))
    return [
        _concatenate_results([next(ordered_results) for _ in request.positions], end - start) for request in requests
    ]


def _concatenate_results(results: Sequence[Frames | Bursts], duration: float) -> Frames | Bursts:
    """Return the results of single positions as that of one request, for a clip of `duration` seconds."""
    array_names = [name for name, value in vars(results[0]).items() if isinstance(value, np.ndarray)]
    fields: dict[str, Any] = vars(results[0]) | {"duration": duration}
    for name in array_names:
        fields[name] = np.concatenate([getattr(result, name) for result in results])
    return type(results[0])(**fields)
