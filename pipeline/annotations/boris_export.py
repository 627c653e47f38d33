"""Parse BORIS's tabular export, which has START and STOP rows, and its aggregated export, which has a row an event.

Up to BORIS 7, the tabular export has the observation's files and time offset above its header, and the aggregated one
has only the file in which each event starts. Later versions list the files and their durations in every row.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain, islice, zip_longest
from math import inf
from pathlib import Path

from pipeline.annotations.boris_observation import CodedEvent, Observation, Playlist, build_observation_rows
from pipeline.annotations.boris_project import get_file_name, read_neighbouring_playlists
from pipeline.annotations.cells import parse_seconds
from pipeline.annotations.columns import VIDEO_NAME_ROLES, normalize_header
from pipeline.annotations.context import ReadContext
from pipeline.annotations.errors import build_file_error
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.sheet import HEADER_SEARCH_LINES, Header, list_header_candidates, split_lines
from pipeline.annotations.tool_rows import GROUP_KEY, SPLIT_KEY

# The normalised headers of each field, in all versions. The user's independent variables lie between the observation's
# columns and the event's, and may have any name. So the first match counts for the former, and the last for the latter.
OBSERVATION_HEADERS = {
    "observation": "observationid",
    "type": "observationtype",
    "source": "source",
    "offset": "timeoffsets?",
    "durations": "mediadurations?",
    "file": "mediafile(path|name)?",
    "total": "(media)?total(media)?length",
    SPLIT_KEY: normalize_header(SPLIT_KEY),
    GROUP_KEY: normalize_header(GROUP_KEY),
}
EVENT_HEADERS = {
    "subject": "subject",
    "behavior": "behaviou?r",
    "status": "status|behaviou?rtype",
    "time": "time",
    "start": "starts?",
    "stop": "stops?",
}
MODIFIER_HEADER = re.compile(r"modifiers?\d*")
PLAYER_PREFIX = re.compile(r"\|?\s*player #(\d):\s*", re.IGNORECASE)
FILE_SEPARATOR = re.compile(r"(?:(?<=\.\w{2})|(?<=\.\w{3})|(?<=\.\w{4}));")  # a name may contain a semicolon
MISSING_FILES = ("", "NA", "LIVE", "Not found")

type Record = Mapping[str, str]  # a row's cells, by field


def _find_field_indices(names: Sequence[str]) -> dict[str, int]:
    headers = list(enumerate(map(normalize_header, names)))
    indices = {}
    for patterns, ordered_headers in ((OBSERVATION_HEADERS, headers), (EVENT_HEADERS, headers[::-1])):
        for name, pattern in patterns.items():
            if matches := [index for index, header in ordered_headers if re.fullmatch(pattern, header)]:
                indices[name] = matches[0]
    return indices


def find_boris_header(lines: list[str]) -> Header | None:
    """Return the header of a BORIS export, or None if `lines` are not one."""
    numbered_lines = enumerate(lines)
    if not any("observationid" in normalize_header(line[:20]) for line in lines[:HEADER_SEARCH_LINES]):
        numbered_lines = enumerate(lines[:HEADER_SEARCH_LINES])
    candidates = ((index, line) for index, line in numbered_lines if "behavio" in line.lower())
    for index, line in islice(candidates, HEADER_SEARCH_LINES):
        for header in list_header_candidates(index, line):
            fields = _find_field_indices(header.names).keys()
            has_times = {"time", "status"} <= fields or {"start", "stop"} <= fields
            # A user's own sheet, such as `video,behavior,start,stop`, is not an export.
            is_own_sheet = header.roles.intersection(VIDEO_NAME_ROLES) and not {"observation", "status"} <= fields
            if "behavior" in fields and has_times and fields & {"observation", "file"} and not is_own_sheet:
                return header
    return None


def parse_boris_export(
    path: Path, sheets: Sequence[tuple[list[str], Header]], context: ReadContext
) -> list[AnnotationRow]:
    """Return the rows of `sheets`, each a list of lines with its header. A workbook has one for each observation."""
    get_project_playlists = cache(partial(read_neighbouring_playlists, path.parent))
    observations = [
        observation
        for lines, header in sheets
        for observation in _parse_sheet(path, lines, header, get_project_playlists, context)
    ]
    return build_observation_rows(path, observations, context)


def _parse_sheet(
    path: Path,
    lines: list[str],
    header: Header,
    get_project_playlists: Callable[[], Mapping[str, list[Playlist]]],
    context: ReadContext,
) -> Iterator[Observation]:
    preamble = _parse_preamble(path, lines, header)
    records_by_name: dict[str, list[tuple[int, Record]]] = defaultdict(list)
    if preamble.get("source"):
        records_by_name[preamble.get("observation", path.stem)] = []
    for line, record in _read_records(path, lines, header):
        records_by_name[record.get("observation", preamble.get("observation", path.stem))].append((line, record))
    for name, records in records_by_name.items():
        line, first_record = records[0] if records else (0, {})
        fields = {**preamble, **first_record}
        if not name:
            raise build_file_error(path, line, "the row has no `Observation id`. Correct or delete it.")
        if re.search("image|picture", fields.get("type", ""), re.IGNORECASE):
            yield Observation(name, "IMAGES", Playlist())
            continue
        events = [_parse_event(path, *entry) for entry in records]
        try:
            playlist = _parse_playlist(fields, [record for _, record in records], events)
        except ValueError as error:
            raise build_file_error(path, line, str(error)) from error
        has_durations = all(file in playlist.durations for file in playlist.files[:-1])
        is_outside = any(event.start > playlist.offset + sum(playlist.durations.values()) for event in events[-1:])
        if playlist.files and ("offset" not in fields or not has_durations or (playlist.durations and is_outside)):
            if project_playlist := _match_playlist(playlist, get_project_playlists().get(name, [])):
                playlist = project_playlist
                context.add_note("Observations whose files and times are taken from the project beside them", name)
            elif "offset" not in fields:
                context.add_note("Observations whose time offset is not in the export, and is taken as 0", name)
        observation = Observation(name, "MEDIA", playlist, events, fields)
        if _is_tabular(fields):
            _pair_events(observation, [record["status"].upper() for _, record in records])
        yield observation


def _is_tabular(record: Record) -> bool:
    return not ("start" in record and "stop" in record)


def _parse_preamble(path: Path, lines: list[str], header: Header) -> dict[str, str]:
    """Return the fields above the header, with the players' files in the form of the later column `Source`."""
    fields: dict[str, str] = {}
    players = defaultdict(list)
    for _, cells in split_lines(path, lines[: header.data_start - 1], header.separator):
        key, value, *_ = (*filter(None, cells), "")
        if match := re.fullmatch(r"player(\d)", normalize_header(key)):
            players[match[1]].append(value)
        for name in ("observation", "offset", SPLIT_KEY, GROUP_KEY):
            if value and re.fullmatch(OBSERVATION_HEADERS[name], normalize_header(key)):
                fields.setdefault(name, value)
    if players:
        fields["source"] = "|".join(f"player #{number}:{';'.join(files)}" for number, files in players.items())
    return fields


def _read_records(path: Path, lines: list[str], header: Header) -> Iterator[tuple[int, Record]]:
    indices = _find_field_indices(header.names)
    modifier_indices = [
        index for index, name in enumerate(header.names) if MODIFIER_HEADER.fullmatch(normalize_header(name))
    ]
    width = len(header.names)
    for line, cells in split_lines(path, lines, header.separator, header.data_start):
        if any(cells[width:]):
            message = "more cells than the header has. Export the events again, and keep each export in its own file."
            raise build_file_error(path, line, message)
        cells += [""] * (width - len(cells))
        if cells[:width] != header.names:  # concatenated exports repeat the header
            record = {name: cells[index] for name, index in indices.items()}
            record["modifiers"] = "|".join(cells[index] for index in modifier_indices)
            yield line, record


def _parse_signed_seconds(cell: str) -> float | None:
    seconds = None if cell == "NA" else parse_seconds(cell.removeprefix("-"))
    return -seconds if seconds and cell.startswith("-") else seconds


def _parse_event(path: Path, line: int, record: Record) -> CodedEvent:
    """Return the event of an aggregated row, or the instant of a tabular row as a point event."""
    status = record.get("status", "").upper()
    try:
        if _is_tabular(record):
            if status not in ("START", "STOP", "POINT"):
                raise ValueError(f"the status {record['status']!r} is not START, STOP or POINT. Correct the row.")
            start = end = _parse_signed_seconds(record["time"])
        else:
            start = _parse_signed_seconds(record["start"])
            end = start if status == "POINT" else _parse_signed_seconds(record["stop"])
        if start is None or end is None or not record["behavior"]:
            raise ValueError("the row has no time or no behavior. Correct or delete it.")
        if end < start:
            raise ValueError(f"the event stops at {end:g} s, before its start at {start:g} s. Correct the row.")
    except ValueError as error:
        raise build_file_error(path, line, str(error)) from error
    return CodedEvent(line, record.get("subject", ""), record["behavior"], record["modifiers"], start, end)


def _parse_playlist(fields: Record, records: Sequence[Record], events: Sequence[CodedEvent]) -> Playlist:
    """Return the playlist from an observation's `fields`, or else from the files that its `records` name."""
    playlist = Playlist(offset=_parse_signed_seconds(fields.get("offset", "")) or 0)
    total_duration = _parse_signed_seconds(fields.get("total", ""))
    if fields.get("source", "") in MISSING_FILES:
        files = (record.get("file", "") for _, record in sorted(zip(events, records, strict=True), key=_get_start))
        playlist.files = [file for file in dict.fromkeys(files) if file not in MISSING_FILES]
        playlist.total_duration = total_duration
        return playlist
    unnumbered_files, *parts = PLAYER_PREFIX.split(fields["source"])
    players = {"1": unnumbered_files} | dict(zip(parts[::2], parts[1::2], strict=True))
    playlist.files = [file.strip() for file in FILE_SEPARATOR.split(players.pop("1"))]
    playlist.other_files = [*chain.from_iterable(map(FILE_SEPARATOR.split, players.values()))]
    durations = [_parse_signed_seconds(cell.strip()) for cell in fields.get("durations", "").split("|")[0].split(";")]
    if len(durations) == len(playlist.files):
        playlist.durations = {file: seconds for file, seconds in zip(playlist.files, durations, strict=True) if seconds}
    elif _is_tabular(fields) and all(record.get("file") == playlist.files[0] for record in records):
        playlist.durations = dict.fromkeys(playlist.files, inf)  # no event reaches the end of the first file
    return playlist


def _get_start(entry: tuple[CodedEvent, Record]) -> float:
    return entry[0].start


def _match_playlist(playlist: Playlist, candidates: Sequence[Playlist]) -> Playlist | None:
    """Return the candidate that has all files of `playlist`, if all such candidates agree."""
    names = set(map(get_file_name, playlist.files))
    matches = [candidate for candidate in candidates if names <= set(map(get_file_name, candidate.files))]
    return matches[0] if matches and all(match == matches[0] for match in matches) else None


def _pair_events(observation: Observation, statuses: Sequence[str]) -> None:
    """Replace the observation's START and STOP instants by state events. The order of the rows does not matter."""
    instants: dict[tuple[str, str, str], dict[str, list[CodedEvent]]] = defaultdict(lambda: {"START": [], "STOP": []})
    events = []
    for event, status in sorted(zip(observation.events, statuses, strict=True), key=lambda entry: entry[0].start):
        if status == "POINT":
            events.append(event)
        else:
            instants[event.subject, event.behavior, event.modifiers][status].append(event)
    for by_status in instants.values():
        starts = by_status["START"]
        for start, stop, next_start in zip_longest(starts, by_status["STOP"], starts[1:]):
            if stop and (not start or stop.start < start.start):
                observation.record_unpaired_event(stop, "START")
            elif start and (not stop or (next_start and next_start.start < stop.start)):
                observation.record_unpaired_event(start, "STOP")
            elif start and stop:
                events.append(start._replace(end=stop.start))
    observation.events = events
