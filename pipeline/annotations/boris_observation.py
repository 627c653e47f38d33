"""A BORIS observation, and the conversion of its events from the observation's clock to times in its video files."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.annotations.context import ReadContext
from pipeline.annotations.errors import MissingVideoError, build_file_error
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.times import END_TOLERANCE
from pipeline.annotations.tool_rows import CHECKED_LABEL, build_event_row, build_video_row
from vigat.temporal.events import Interval

NO_SUBJECT = "No focal subject"
TIME_RESOLUTION = 0.001  # seconds, of BORIS's times
PROJECT_REMEDY = "Put the BORIS project (.boris) beside this file, or read the project itself."


class CodedEvent(NamedTuple):
    line: int
    subject: str
    behavior: str
    modifiers: str
    start: float  # seconds on the observation's clock
    end: float  # equal to `start` for a point event


@dataclass
class Playlist:
    """The files that the first player shows in sequence."""

    files: list[str] = field(default_factory=list)
    durations: dict[str, float] = field(default_factory=dict)  # in seconds, where BORIS recorded them
    offset: float = 0.0  # the observation's time at the start of the first file
    creation_times: list[float] | None = None  # of each file, if the observation's clock is the date and time
    other_files: list[str] = field(default_factory=list)  # of the other players
    total_duration: float | None = None  # set if `files` may omit the files in which no event starts


@dataclass
class Observation:
    name: str
    media_type: str  # MEDIA, LIVE or IMAGES
    playlist: Playlist
    events: list[CodedEvent] = field(default_factory=list)
    variables: Mapping[str, Any] = field(default_factory=dict)
    coded_interval: Interval | None = None  # on the observation's clock, if only a part was coded
    pairing_error: tuple[int, str] | None = None  # the line and the cause; raised only if the observation is read

    def record_unpaired_event(self, event: CodedEvent, missing_status: str) -> None:
        subject = f" of {event.subject}" if event.subject else ""
        cause = f"the state event {event.behavior!r}{subject} at {event.start:g} s has no {missing_status}"
        self.pairing_error = self.pairing_error or (event.line, cause)


def build_observation_rows(
    source: Path, observations: Sequence[Observation], context: ReadContext
) -> list[AnnotationRow]:
    """Return a row for each file and each event of the selected observations.

    A live observation has no media file. It is read, with its name as the video's, only if `annotations.observations`
    selects it or no observation has media.
    """
    selected = [observation for observation in observations if context.is_selected("observations", observation.name)]
    reads_live = context.options.observations or not any(observation.playlist.files for observation in selected)
    rows: list[AnnotationRow] = []
    for observation in selected:
        if observation.media_type == "IMAGES":
            context.add_warning("Observations of still images, skipped", observation.name)
        elif observation.playlist.files or reads_live:
            rows += _build_rows(source, observation, context)
        else:
            description = "Live observations, which have no video, skipped. annotations.observations can select them"
            context.add_warning(description, observation.name)
    if selected and not rows:
        raise build_file_error(source, 0, "has only observations of still images. Code videos in BORIS instead.")
    return rows


def _build_rows(source: Path, observation: Observation, context: ReadContext) -> Iterator[AnnotationRow]:
    if observation.pairing_error:
        line, cause = observation.pairing_error
        remedy = "Pair it in BORIS and export all of its time, or select others with annotations.observations."
        raise build_file_error(source, line, f"in observation {observation.name!r}, {cause}. {remedy}")
    playlist = observation.playlist
    if not playlist.files:
        context.add_warning("Live observations, whose names are taken as their videos' names", observation.name)
    context.add_note("Videos of BORIS's other players, which get no events", *playlist.other_files)
    origin = f"observation {observation.name!r} of {source.name}"
    names = [context.register_video(source, file) for file in playlist.files or [observation.name]]
    videos = [build_video_row(name, origin, observation.variables) for name in names]
    intervals = _compute_file_intervals(source, observation, names, context)
    starts = [start for start, _ in intervals]
    if observation.coded_interval:
        for index, start, end in _divide_interval(intervals, starts, *observation.coded_interval):
            duration = playlist.durations.get(playlist.files[index], inf) if playlist.files else inf
            row = build_event_row(videos[index], CHECKED_LABEL, max(start, 0), min(end, duration), kind="checked")
            yield row._replace(end=None) if row.end == inf else row
    else:
        yield from videos
    for event in observation.events:
        pieces = list(_divide_interval(intervals, starts, event.start, event.end))
        if len(pieces) > 1:
            description = "Events that cross files, divided into one for each file"
            context.add_note(description, f"{event.behavior} at {event.start:g} s of {observation.name}")
        subject = "" if event.subject == NO_SUBJECT else event.subject
        modifiers = " ".join(part for part in event.modifiers.split("|") if part not in ("", "None"))
        for index, start, end in pieces:
            yield build_event_row(
                videos[index], event.behavior, start, end, line=event.line, track=subject, modifiers=modifiers
            )
    _check_event_times(source, observation, intervals)


def _compute_file_intervals(
    source: Path, observation: Observation, names: Sequence[str], context: ReadContext
) -> list[Interval]:
    """Return each file's start and end on the observation's clock. The last end is infinite if it is unknown."""
    playlist = observation.playlist
    intervals = []
    end = playlist.offset
    for index, (file, name) in enumerate(zip(playlist.files or names, names, strict=True)):
        is_last = index == len(names) - 1
        duration = playlist.durations.get(file)
        if not duration and (playlist.total_duration or not is_last) and (info := context.get_video_info(name)):
            duration = info.duration
        if not (duration or is_last):
            raise MissingVideoError(
                f"{source}: the times of observation {observation.name!r} run across several files, and the duration "
                f"of {file} is not in this file. {PROJECT_REMEDY} "
                "With the videos under --root, they are measured instead."
            )
        start = playlist.offset + playlist.creation_times[index] if playlist.creation_times else end
        end = start + (duration or inf)
        intervals.append((start, end))
    measured_duration = end - playlist.offset
    if playlist.total_duration and END_TOLERANCE < abs(measured_duration - playlist.total_duration) < inf:
        message = (
            f"observation {observation.name!r} lasts {playlist.total_duration:g} s, but the files that this export "
            f"names last {measured_duration:g} s, so their start times are unknown. {PROJECT_REMEDY}"
        )
        raise build_file_error(source, 0, message)
    return intervals


def _divide_interval(
    intervals: Sequence[Interval], starts: Sequence[float], start: float, end: float
) -> Iterator[tuple[int, float, float]]:
    """Yield the index of each file that `start` to `end` overlaps, and the overlap in seconds from that file's start.

    `intervals` are the files', and `starts` their sorted starts. The outer boundaries are not clipped.
    """
    margin = TIME_RESOLUTION / 2
    first_index = max(0, bisect_right(starts, start + margin) - 1)
    last_index = max(first_index, bisect_right(starts, end - margin) - 1)
    for index in range(first_index, last_index + 1):
        file_start, file_end = intervals[index]
        piece_start = start if index == first_index else file_start
        piece_end = end if index == last_index else file_end
        yield index, round(piece_start - file_start, 3), round(piece_end - file_start, 3)


def _check_event_times(source: Path, observation: Observation, intervals: Sequence[Interval]) -> None:
    """Raise VigatError at an event that lies wholly outside the observation's files."""
    first_start = intervals[0][0]
    last_end = intervals[-1][1]
    for event in observation.events:
        if event.end < first_start - TIME_RESOLUTION or event.start > last_end + END_TOLERANCE:
            message = (
                f"in observation {observation.name!r}, {event.behavior!r} at {event.start:.3f} s lies outside its "
                f"videos, which run from {first_start:.3f} to {last_end:.3f} s. Correct the event or the observation's "
                "time offset. An export of an older BORIS omits the offset: put the project (.boris) beside it."
            )
            raise build_file_error(source, event.line, message)
