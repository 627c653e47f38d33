"""Where and when the events of a recording are: in which file of an archive, and at what time of day."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.archives.clocks import format_clock, parse_name_clock
from pipeline.archives.joining import resolve_start_times
from vigat.inference.rows import PredictionRow
from vigat.temporal.events import Event
from vigat.video.joined import JoinedFile, compute_boundaries, is_joined, read_joined_files

CLOCK_COLUMNS = ("clock_start", "clock_end")


class FileEvent(NamedTuple):
    """A line of events.csv."""

    path: str  # of the file in which the event starts
    event: Event | None  # in that file's times, so it may end after the file; None: no event starts in the file
    clocks: tuple[str, ...] = ()  # of its start and end; empty if the file has no clock


def list_clocked_files(path: str, duration: float) -> list[JoinedFile]:
    """Return the files of the video at `path`, or an empty list if it is a single file with no clock in its name."""
    if is_joined(path):
        return read_joined_files(path)
    clock = parse_name_clock(path)
    if not clock or clock.is_unix_time:
        return []
    return [JoinedFile(path, path, duration, resolve_start_times(path, clock, duration)[-1])]


def add_clock_fields(row: PredictionRow, path: str) -> None:
    """Set the "clock_start" and "file_count" of a row with a timeline. A stored row may have those of another name."""
    row.pop("clock_start", None)
    if "timeline" in row and (files := list_clocked_files(path, row["timeline"][-1]["end"] or 0)):
        row["clock_start"] = format_clock(files[0].clock)
        if len(files) > 1:
            row["file_count"] = len(files)


def locate_events(path: str, events: Sequence[Event], duration: float) -> list[FileEvent]:
    """Return the events of the video at `path` by file, with one entry for each file in which none starts.

    A time of day counts from the clock of its own file, so it does not drift over a long recording.
    """
    files = list_clocked_files(path, duration)
    if not files:
        return [FileEvent(path, event) for event in events] or [FileEvent(path, None)]
    offsets = compute_boundaries([file.duration for file in files]).round(3).tolist()[:-1]
    events_by_file: list[list[FileEvent]] = [[] for _ in files]
    for event in events:
        start_index = max(0, bisect_right(offsets, event.start) - 1)
        end_index = max(start_index, bisect_left(offsets, event.end) - 1)
        offset = offsets[start_index]
        start_clock = files[start_index].clock + event.start - offset
        end_clock = max(start_clock, files[end_index].clock + event.end - offsets[end_index])
        file_event = event._replace(start=event.start - offset, end=event.end - offset)
        clocks = format_clock(start_clock), format_clock(end_clock)
        events_by_file[start_index].append(FileEvent(files[start_index].path, file_event, clocks))
    return [
        line
        for file, lines in zip(files, events_by_file, strict=True)
        for line in lines or [FileEvent(file.path, None)]
    ]
