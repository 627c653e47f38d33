"""Find the files that follow each other by the clock in their names or in their metadata."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from pipeline.archives.clocks import NameClock, parse_name_clock
from vigat.video.joined import JoinedFile
from vigat.video.timeline import FileSummary

type SummaryReader = Callable[[Collection[str]], Mapping[str, FileSummary]]
"""Returns the summary of each path whose file is readable."""

# A file follows another if it starts within less than a tolerance of that one's end. These are in seconds.
MIN_TOLERANCE = 1  # a clock of whole seconds is wrong by less than this
NAME_TOLERANCE = 2
MINUTE_NAME_TOLERANCE = 5  # a name without seconds does not show that a file ran on to the next keyframe
MAX_WRITE_DELAY = 300  # seconds between the end of a file's footage and its modification time
MIN_METADATA_SECONDS = 5  # shorter clips that were converted one after another can have consecutive creation times
COUNTER_PATTERN = re.compile(r"(.*\D)(\d+)([^\d/\\]*)")  # the last number in a file's stem


class TimedFile(NamedTuple):
    file: JoinedFile
    camera: Hashable  # only files of one camera are joined
    tolerance: float


def find_recordings(
    paths_by_name: Mapping[str, str], read_summaries: SummaryReader, partitions: Mapping[str, Hashable] | None = None
) -> list[list[JoinedFile]]:
    """Return each run of two or more consecutive files. Paths that differ in `partitions` are never joined."""
    names = {path: name for name, path in paths_by_name.items()}
    clocks = {path: clock for path in names if (clock := parse_name_clock(path))}
    unnamed_paths = [path for path in names if path not in clocks]
    timed_files = [
        *_list_files_by_name(clocks, names, read_summaries),
        *_list_files_by_metadata(unnamed_paths, names, read_summaries),
    ]
    if partitions:
        timed_files = [timed._replace(camera=(timed.camera, partitions[timed.file.path])) for timed in timed_files]
    return [run for run in group_consecutive_files(timed_files) if len(run) > 1]


def resolve_start_times(path: str, clock: NameClock, duration: float) -> list[float]:
    """Return the Unix times at which a file may start. Its modification time may decide a repeated hour."""
    times = clock.list_unix_times()
    if len(times) > 1:
        with suppress(OSError):
            write_time = os.path.getmtime(path) - duration
            return [time for time in times if abs(write_time - time) < MAX_WRITE_DELAY] or times
    return times


def _list_files_by_name(
    clocks: Mapping[str, NameClock], names: Mapping[str, str], read_summaries: SummaryReader
) -> Iterator[TimedFile]:
    for path, summary in read_summaries(clocks).items():
        clock = clocks[path]
        tolerance = NAME_TOLERANCE if clock.has_seconds else MINUTE_NAME_TOLERANCE
        camera = clock.camera, summary.width, summary.height
        for start in resolve_start_times(path, clock, summary.duration):
            yield TimedFile(JoinedFile(names[path], path, summary.duration, start), camera, tolerance)


def _list_files_by_metadata(
    paths: Iterable[str], names: Mapping[str, str], read_summaries: SummaryReader
) -> Iterator[TimedFile]:
    """Yield the files of each numbered series in which most files follow another by their creation times."""
    paths_by_series = defaultdict(list)
    for path in sorted(paths):
        stem, suffix = os.path.splitext(path)
        if match := COUNTER_PATTERN.fullmatch(stem):
            paths_by_series[match[1], match[3], suffix].append(path)
    candidates = {members[0]: members for members in paths_by_series.values() if len(members) > 1}
    # One file shows whether a series has the metadata, so most files of a dataset of clips are not opened.
    dated_series = [candidates[path] for path, summary in read_summaries(candidates).items() if summary.creation_time]
    summaries = read_summaries([path for members in dated_series for path in members])
    for members in dated_series:
        timed_files = [
            TimedFile(
                JoinedFile(names[path], path, summary.duration, summary.creation_time),
                (members[0], summary.width, summary.height),
                MIN_TOLERANCE,
            )
            for path in members
            if (summary := summaries.get(path)) and summary.creation_time
        ]
        followed_files = [file for run in group_consecutive_files(timed_files) for file in run[:-1]]
        if 2 * sum(file.duration >= MIN_METADATA_SECONDS for file in followed_files) >= len(members):
            yield from timed_files


def group_consecutive_files(timed_files: Iterable[TimedFile]) -> list[list[JoinedFile]]:
    """Return the runs of consecutive files, by their starts. Each path is in exactly one.

    A file whose start is ambiguous is given once for each possible start, and keeps the one in the longest run.
    """
    runs: list[list[JoinedFile]] = []
    open_runs: defaultdict[Hashable, list[list[JoinedFile]]] = defaultdict(list)  # by camera
    for file, camera, tolerance in sorted(timed_files, key=lambda timed: (timed.file.clock, timed.file.path)):
        open_runs[camera] = [run for run in open_runs[camera] if _compute_gap(run[-1], file) < tolerance]
        matching_runs = [run for run in open_runs[camera] if _is_followed_by(run[-1], file, tolerance)]
        if matching_runs:
            min(matching_runs, key=lambda run: abs(_compute_gap(run[-1], file))).append(file)
        else:
            runs.append([file])
            open_runs[camera].append(runs[-1])
    return sorted(_remove_repeated_files(runs), key=lambda run: (run[0].clock, run[0].path))


def _compute_gap(previous: JoinedFile, file: JoinedFile) -> float:
    return file.clock - previous.clock - previous.duration


def _is_followed_by(previous: JoinedFile, file: JoinedFile, tolerance: float) -> bool:
    """Return whether `file` continues `previous`. Short files lower the tolerance, so that a missing one is a gap."""
    max_gap = min(tolerance, max(MIN_TOLERANCE, previous.duration / 2, file.duration / 2))
    return file.clock > previous.clock and abs(_compute_gap(previous, file)) < max_gap


def _remove_repeated_files(runs: Iterable[list[JoinedFile]]) -> Iterator[list[JoinedFile]]:
    """Yield `runs`, split where a file is in a longer run too, or later in the same one.

    The later start takes precedence, since a camera overwrites the file when a name repeats.
    """
    assigned: dict[str, JoinedFile] = {}
    for run in sorted(runs, key=lambda run: (len(run), run[0].clock), reverse=True):
        for file in sorted(run, key=attrgetter("clock"), reverse=True):
            assigned.setdefault(file.path, file)
        for is_assigned, files in groupby(run, lambda file: assigned[file.path] is file):
            if is_assigned:
                yield list(files)
