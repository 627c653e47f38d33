"""Parse a BORIS project (.boris or .boris.gz), which is JSON."""

import json
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from math import inf, isfinite
from pathlib import Path
from typing import Any

from pipeline.annotations.boris_observation import CodedEvent, Observation, Playlist, build_observation_rows
from pipeline.annotations.context import ReadContext
from pipeline.annotations.errors import STRUCTURE_ERRORS, build_file_error
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.text import read_text
from vigat.errors import VigatError

PROJECT_SUFFIXES = (".boris", ".boris.gz")


def is_boris_project(document: Any) -> bool:
    return isinstance(document, dict) and "behaviors_conf" in document and "observations" in document


def parse_boris_project(path: Path, project: dict[str, Any], context: ReadContext) -> list[AnnotationRow]:
    location = "its ethogram"
    try:
        is_state = {entry["code"]: "STATE" in entry["type"].upper() for entry in project["behaviors_conf"].values()}
        observations = []
        for name, content in project["observations"].items():
            location = f"observation {name!r}"
            if context.is_selected("observations", name):
                observations.append(_parse_observation(path, name, content, is_state))
    except STRUCTURE_ERRORS as error:
        message = f"{location} is not as BORIS writes it ({error!r}). Open the project in BORIS, and save it again."
        raise build_file_error(path, 0, message) from error
    return build_observation_rows(path, observations, context)


def read_neighbouring_playlists(directory: Path) -> dict[str, list[Playlist]]:
    """Return the playlists of the readable projects in `directory`, by observation name."""
    playlists: dict[str, list[Playlist]] = {}
    for path in sorted(path for suffix in PROJECT_SUFFIXES for path in directory.glob(f"*{suffix}")):
        with suppress(VigatError, *STRUCTURE_ERRORS):
            for name, content in json.loads(read_text(path))["observations"].items():
                playlists.setdefault(name, []).append(_parse_playlist(content))
    return playlists


def get_file_name(path: str) -> str:
    """Return the last component of a POSIX or Windows path."""
    return posixpath.basename(path.replace("\\", "/"))


def _parse_playlist(content: Mapping[str, Any]) -> Playlist:
    players = content.get("file") or {}
    if isinstance(players, list):  # BORIS 1 has one file for each player
        players = {str(number): [file] for number, file in enumerate(players, 1)}
    media_info = content.get("media_info") or {}
    files = [str(file) for file in players.get("1", ())]
    lengths = media_info.get("length", {})
    playlist = Playlist(
        files,
        {file: float(lengths[file]) for file in files if lengths.get(file)},
        float(content.get("time offset") or 0),
        other_files=[str(file) for number, other_files in players.items() if number != "1" for file in other_files],
    )
    if not all(map(isfinite, (playlist.offset, *playlist.durations.values()))):
        raise ValueError("its time offset or a media length is not a finite number")
    if files and content.get("media_creation_date_as_offset"):
        # The keys are absolute paths, even if the project has relative ones.
        times = media_info["media_creation_time"]
        times = {get_file_name(file): time for file, time in times.items()} | times
        times_by_file = {file: float(times.get(file) or times[get_file_name(file)]) for file in files}
        playlist.files.sort(key=times_by_file.__getitem__)
        playlist.creation_times = [times_by_file[file] for file in playlist.files]
    return playlist


def _parse_observation(path: Path, name: str, content: Mapping[str, Any], is_state: Mapping[str, bool]) -> Observation:
    playlist = _parse_playlist(content)
    observation = Observation(name, content["type"], playlist, variables=dict(content.get("independent_variables", {})))
    if observation.media_type == "IMAGES":
        return observation
    start, end = (float(time or 0) for time in content.get("observation time interval") or (0, 0))
    if (start or end) and not playlist.creation_times:
        observation.coded_interval = (playlist.offset + start, playlist.offset + (end or inf))
    open_events: dict[tuple[str, str, str], CodedEvent] = {}
    for raw_time, subject, behavior, modifiers, *_ in sorted(content["events"], key=lambda event: float(event[0])):
        time = float(raw_time)
        if not isfinite(time):
            raise ValueError(f"an event of {behavior} has no time")
        if behavior not in is_state:
            message = (
                f"observation {name!r} has the behavior {behavior!r}, which is not in the ethogram, so it could be a "
                "state or a point event. Add it to the ethogram in BORIS."
            )
            raise build_file_error(path, 0, message)
        # As in BORIS, the occurrences of one subject, behavior and modifiers alternate between start and stop.
        key = (str(subject), str(behavior), str(modifiers))
        if not is_state[behavior]:
            observation.events.append(CodedEvent(0, *key, time, time))
        elif key in open_events:
            observation.events.append(open_events.pop(key)._replace(end=time))
        else:
            open_events[key] = CodedEvent(0, *key, time, time)
    for event in open_events.values():
        observation.record_unpaired_event(event, "STOP")
    return observation
