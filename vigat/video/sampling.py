"""Choosing which frames of a file serve a request: evenly spaced positions, bursts, and the black borders."""

import errno
import logging
import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pkgutil import resolve_name
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from vigat.errors import VideoError
from vigat.video.borders import (
    FULL_FRAME,
    Area,
    crop_to_area,
    detect_content_area,
    may_have_borders,
    to_frame_coordinates,
)
from vigat.video.decoding_pass import FrameGroup
from vigat.video.joined import JoinedTimeline, is_joined, read_joined_requests, split_clip
from vigat.video.requests import Bursts, FrameRequest, Frames, SamplingOptions
from vigat.video.timeline import TIME_EPSILON, Clip, FileSummary, Playback, Size, Timeline, find_nearest_grid_points
from vigat.video.timeline_cache import SHARED_TIMELINES, TimelineCache

type VideoOrClip = str | os.PathLike[str] | Clip

LONG_SECONDS = 30  # from this duration on, `nearby` may substitute a frame that is cheaper to decode
BORDER_PROBE_COUNT = 5
BORDER_PROBE_SIZE = (256, 256)
MAX_REGION_ZOOM = 3  # with a region, the whole image may exceed `max_side` by this factor

log = logging.getLogger(__name__)


class CutPart(NamedTuple):
    """The span of one file that a cut includes."""

    path: str
    timeline: Timeline  # of the span's frames only
    end: float  # seconds


class Sampler:
    """Translates requests into frame numbers. All file access goes through `run(function, path, *arguments)`.

    `function` is an import path within vigat.video, so that a process which decodes elsewhere never imports PyAV.
    """

    def __init__(self, run: Callable[..., Any], timelines: TimelineCache | None = None) -> None:
        self._run = run
        self._content_areas: WeakKeyDictionary[Timeline, Area] = WeakKeyDictionary()
        self._timelines = timelines or TimelineCache()

    def read_requests(
        self, video: VideoOrClip, count: int, requests: Sequence[FrameRequest], options: SamplingOptions
    ) -> list[Frames | Bursts]:
        """Return each request's result, from one decoding pass. `count` is the clip's number of sampled positions."""
        clip = _to_clip(video)
        positions = [position for request in requests for position in request.positions]
        _check_positions(clip, count, positions, options)
        path = os.path.abspath(clip.path)
        timeline = self._load_timeline(clip.path, options.player_clock, options.convert_primaries)
        if isinstance(timeline, JoinedTimeline):
            return read_joined_requests(
                timeline, clip, count, requests, lambda part, parts: self.read_requests(part, count, parts, options)
            )
        start, end = timeline.resolve_span(clip)
        area = self._find_content_area(path, timeline, options)
        boundaries = np.cumsum([len(request.positions) for request in requests])[:-1]
        indices = np.split(_choose_frames(timeline, clip, count, positions, options), boundaries)
        groups = [
            _plan_frame_group(timeline, clip, request, request_indices, area, options)
            for request, request_indices in zip(requests, indices, strict=True)
        ]
        results: list[Frames | Bursts] = []
        for group, values in zip(groups, self._decode_groups(path, timeline, groups, options), strict=True):
            times = timeline.times[group.indices]
            if group.burst:
                results.append(Bursts(values, times.reshape(len(values), -1)[:, 1], end - start))
            else:
                results.append(Frames(values, group.indices, times, end - start, area))
        return results

    def read_frames(
        self, video: VideoOrClip, count: int, positions: Sequence[int] | None, options: SamplingOptions
    ) -> Frames:
        """Return the images at `positions`, by default at all `count`."""
        request = FrameRequest(tuple(range(count) if positions is None else positions))
        [frames] = self.read_requests(video, count, [request], options)
        assert isinstance(frames, Frames)
        return frames

    def measure_duration(self, video: VideoOrClip, player_clock: bool = True) -> float:
        clip = _to_clip(video)
        start, end = self._load_timeline(clip.path, player_clock).resolve_span(clip)
        return end - start

    def read_summary(self, path: str, player_clock: bool) -> FileSummary:
        timeline = self._load_timeline(path, player_clock)
        return FileSummary(float(timeline.duration), *timeline.size, timeline.creation_time)

    def find_browser_origin(self, path: str, player_clock: bool) -> float | None:
        """Return the time at which a browser's `currentTime` is 0, or None if browsers cannot play the file."""
        timeline = self._load_timeline(path, player_clock)
        if not timeline.is_browser_playable:
            return None
        return round(timeline.playback.delay - timeline.first_timestamp, 3)

    def read_playback(self, path: str) -> Playback:
        if stat.S_ISDIR(_stat_video(path).st_mode) or is_joined(path):
            return Playback()
        return self._run("playback:read_playback", os.path.abspath(path))

    def cut_clip(self, clip: Clip, max_side: int | None, player_clock: bool = True, with_audio: bool = False) -> bytes:
        """Return the clip as an MP4 file."""
        parts = [self._select_cut_part(file_clip, player_clock) for file_clip in split_clip(clip)]
        size = parts[0].timeline.compute_scaled_size(max_side)
        return self._run("cut:encode_mp4", os.path.abspath(clip.path), parts, size, with_audio)

    def _select_cut_part(self, clip: Clip, player_clock: bool) -> CutPart:
        timeline = self._load_timeline(clip.path, player_clock)
        start, end = timeline.resolve_span(clip)
        first, last = timeline.find_displayed_frames(np.array([start, end - 2 * TIME_EPSILON]))
        selected = timeline.select_frames(np.arange(first, max(first, last) + 1))
        if start < timeline.playback.delay:  # extend the first frame, so that the clip starts at `start`
            selected = replace(selected, times=np.concatenate([[start], selected.times[1:]]))
        return CutPart(os.path.abspath(clip.path), selected, end)

    def _decode_groups(
        self, path: str, timeline: Timeline, groups: Sequence[FrameGroup], options: SamplingOptions
    ) -> list[np.ndarray]:
        selected = timeline.select_frames(np.concatenate([group.indices for group in groups]))
        return self._run("decoding_pass:decode_groups", path, selected, groups, options.tone_map)

    def _find_content_area(self, path: str, timeline: Timeline, options: SamplingOptions) -> Area:
        """Return the region, or the area inside the whole file's black borders. It is equal for all requests."""
        if options.region:
            return options.region
        if not options.trim:
            return FULL_FRAME
        if (area := self._content_areas.get(timeline)) is not None:
            return area

        def decode_probes(indices: np.ndarray) -> np.ndarray:
            return self._decode_groups(path, timeline, [FrameGroup(indices, BORDER_PROBE_SIZE)], options)[0]

        area = FULL_FRAME
        if may_have_borders(decode_probes(np.array([0]))[0]):  # one frame rules borders out in most files
            nearby = _uses_nearby_frames(timeline, timeline.duration, options._replace(nearby=True))
            indices = timeline.choose_frame_indices(0, timeline.duration, BORDER_PROBE_COUNT, nearby)
            area = detect_content_area(decode_probes(indices))
        self._content_areas[timeline] = area
        return area

    def _load_timeline(self, path: str, player_clock: bool = True, convert_primaries: bool = True) -> Timeline:
        status = _stat_video(path)
        reader = "frame_directory:read_timeline" if stat.S_ISDIR(status.st_mode) else "index:read_timeline"
        if is_joined(path):
            reader = "joined:read_timeline"
        path = os.path.abspath(path)
        key = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        timeline = self._timelines.get_timeline(key, partial(self._read_timeline, reader, path))
        playback = timeline.playback.apply_settings(player_clock, convert_primaries)
        return timeline if playback == timeline.playback else _apply_playback(timeline, playback)

    def _read_timeline(self, reader: str, path: str) -> Timeline:
        timeline = self._run(reader, path)
        if timeline.is_truncated:
            log.warning(f"{path!r} is truncated. Only its first {timeline.duration:.1f} s are read.")
        return timeline


def _check_positions(clip: Clip, count: int, positions: Sequence[int], options: SamplingOptions) -> None:
    if count < 1 or (options.max_side is not None and options.max_side < 1):
        raise ValueError(f"count and max_side must be at least 1, not {count} and {options.max_side}")
    if not clip.step and not all(0 <= position < count for position in positions):
        raise ValueError(f"positions must lie between 0 and {count - 1}, not {positions}")


def _uses_nearby_frames(timeline: Timeline, duration: float, options: SamplingOptions) -> bool:
    """Return whether `nearby` applies: only where decoding is expensive, since it spaces frames less evenly."""
    is_large = options.nearby_side is not None and min(timeline.size) >= options.nearby_side
    return options.nearby and (duration >= LONG_SECONDS or is_large)


def _choose_frames(
    timeline: Timeline, clip: Clip, count: int, positions: Sequence[int], options: SamplingOptions
) -> np.ndarray:
    """Return the frame number of each position."""
    start, end = timeline.resolve_span(clip)
    selected = np.array(positions, int)
    if clip.step:
        return timeline.find_displayed_frames(start + (selected + 0.5) * clip.step)
    if clip.snap:
        points = find_nearest_grid_points(start, end, count, timeline.duration, clip.snap)
        return timeline.find_displayed_frames((points[selected] + 0.5) * clip.snap)
    nearby = _uses_nearby_frames(timeline, end - start, options)
    return timeline.choose_frame_indices(start, end, count, nearby)[selected]


def _plan_frame_group(
    timeline: Timeline,
    clip: Clip,
    request: FrameRequest,
    indices: np.ndarray,
    content_area: Area,
    options: SamplingOptions,
) -> FrameGroup:
    """Return the frames to decode for a request whose positions have the frame numbers `indices`."""
    image_size = _compute_image_size(timeline, options)
    if not request.burst:
        return FrameGroup(indices, image_size)
    if clip.step or clip.snap:  # a grid point's burst must not depend on the page or span that requests it
        start = 0.0
        end = timeline.duration
        nearby = False
    else:
        start, end = timeline.resolve_span(clip)
        nearby = _uses_nearby_frames(timeline, end - start, options)
    if request.burst.on_keyframes:
        burst_indices = timeline.choose_keyframe_bursts(indices, request.burst.gap)
    else:
        burst_indices = timeline.choose_burst_indices(indices, start, end, request.burst.gap, nearby)
    crop = (
        request.crop.compute_area(*_measure_content(image_size, content_area)).tolist() if request.crop else FULL_FRAME
    )
    left, top, right, bottom = to_frame_coordinates(np.array(crop), content_area).tolist()
    side = request.burst.side
    size = (round(side / (right - left)), round(side / (bottom - top))) if side else timeline.size
    group = FrameGroup(burst_indices.ravel(), size, request.burst, (left, top, right, bottom))
    if options.region and size[0] * size[1] > timeline.size[0] * timeline.size[1]:
        return group._replace(size=timeline.size, crop_side=side)  # enlarging the whole frame could take gigabytes
    return group


def _compute_image_size(timeline: Timeline, options: SamplingOptions) -> Size:
    """Return the size of the whole image. With a region, `max_side` limits the region's shorter side instead."""
    if not (options.region and options.max_side):
        return timeline.compute_scaled_size(options.max_side)
    zoom = min(timeline.size) / min(_measure_content(timeline.size, options.region))
    return timeline.compute_scaled_size(round(options.max_side * min(zoom, MAX_REGION_ZOOM)))


def _measure_content(image_size: Size, area: Area) -> tuple[int, int]:
    """Return the height and width in pixels of `area`, as `crop_to_area` rounds them."""
    width, height = image_size
    return crop_to_area(np.empty((height, width, 0)), area).shape[:2]


@lru_cache(maxsize=32)
def _apply_playback(timeline: Timeline, playback: Playback) -> Timeline:
    """Return the timeline under other settings. It is cached, since it is the key of a file's content area."""
    return timeline.with_playback(playback)


def _stat_video(path: str) -> os.stat_result:
    """Return the status of a file or directory. Raises VideoError if there is nothing that a decoder could read."""
    try:
        status = os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        raise VideoError(f"{path} is missing. Correct the path, or download the video.") from None
    except PermissionError:
        status = None
    except OSError as error:
        if error.errno not in (errno.ELOOP, errno.ENAMETOOLONG):
            raise
        raise VideoError(f"{path} leads to no file ({error.strerror}). Correct the path or the link.") from None
    if status is None or not os.access(path, os.R_OK):
        raise VideoError(f"{path} may not be read. Change its permissions.")
    if not stat.S_ISDIR(status.st_mode) and not status.st_size:  # pipes and devices too, which would block
        raise VideoError(f"{path} is empty. Download or copy it again.")
    return status


def _to_clip(video: VideoOrClip) -> Clip:
    return video if isinstance(video, Clip) else Clip(os.fspath(video))


def run_in_process(function: str, path: str, *arguments: Any) -> Any:
    return resolve_name(f"vigat.video.{function}")(path, *arguments)


_IN_PROCESS = Sampler(run_in_process, SHARED_TIMELINES)


def sample_frames(
    video: VideoOrClip,
    count: int,
    *,
    positions: Sequence[int] | None = None,
    max_side: int | None = None,
    nearby: bool = False,
    tone_map: bool = False,
    trim: bool = False,
) -> Frames:
    """Return the frame displayed in the middle of each of `count` equal spans of a video or directory of frames.

    `positions` selects which of them to decode, and in what order. `max_side` caps the shorter side.
    With `nearby`, a long video may give another frame of the same span that is much cheaper to decode.
    `tone_map` converts HDR to SDR. `trim` detects the `area` inside constant black borders.
    """
    return _IN_PROCESS.read_frames(video, count, positions, SamplingOptions(max_side, nearby, tone_map, trim))


def measure_duration(video: VideoOrClip) -> float:
    """Return the duration in seconds of a video or a clip, on a player's clock."""
    return _IN_PROCESS.measure_duration(video)
