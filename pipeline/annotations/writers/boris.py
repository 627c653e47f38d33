"""Write a BORIS project with an observation for each video."""

import json
import string
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import zip_longest
from typing import Any

from pipeline.annotations.writers.videos import AnnotatedVideo, list_labels, separate_overlaps

PROJECT_FORMAT_VERSION = "7.0"
PLAYER_COUNT = 8


def encode_boris_project(name: str, videos: Mapping[str, AnnotatedVideo]) -> bytes:
    """Return the project `name`. `videos` are by observation name. A class has only point events, or none."""
    date = datetime.now().isoformat(timespec="seconds")
    variable_names = sorted({key for video in videos.values() for key in video.variables})
    observations = {key: _build_observation(video, variable_names, date) for key, video in videos.items()}
    subjects = sorted({event[1] for observation in observations.values() for event in observation["events"]} - {""})
    project = {
        "time_format": "hh:mm:ss",
        "project_date": date,
        "project_name": name,
        "project_description": "",
        "project_format_version": PROJECT_FORMAT_VERSION,
        "subjects_conf": _number_entries([{"key": "", "name": subject, "description": ""} for subject in subjects]),
        "behaviors_conf": _number_entries(_build_ethogram(list(videos.values()))),
        "observations": observations,
        "behavioral_categories": [],
        "behavioral_categories_config": {},
        "independent_variables": _number_entries(
            [
                {"label": label, "description": "", "type": "text", "default value": "", "possible values": ""}
                for label in variable_names
            ]
        ),
        "coding_map": {},
        "behaviors_coding_map": [],
        "converters": {},
    }
    return json.dumps(project).encode()  # ASCII, since BORIS opens the file in the locale's encoding


def _number_entries(entries: Sequence[Any]) -> dict[str, Any]:
    return {str(index): entry for index, entry in enumerate(entries)}


def _build_ethogram(videos: Sequence[AnnotatedVideo]) -> list[dict[str, Any]]:
    labels = list_labels(videos)
    state_labels = set()
    modifiers: dict[str, set[str]] = {label: set() for label in labels}
    for event in (event for video in videos for event in video.events):
        modifiers[event.label].add(event.modifiers)
        if event.start < event.end:
            state_labels.add(event.label)
    ethogram = []
    for label, key in zip_longest(labels, string.ascii_lowercase[: len(labels)], fillvalue=""):
        values = sorted(modifiers[label] - {""})
        modifier_sets = [{"name": "", "description": "", "type": 0, "values": values}] if values else []
        ethogram.append(
            {
                "type": "State event" if label in state_labels else "Point event",
                "key": key,
                "code": label,
                "description": "",
                "color": "",
                "category": "",
                "modifiers": _number_entries(modifier_sets),
                "excluded": "",
                "coding map": "",
            }
        )
    return ethogram


def _build_observation(video: AnnotatedVideo, variable_names: Sequence[str], date: str) -> dict[str, Any]:
    occurrences = []
    # BORIS pairs the occurrences of a subject's behavior in order, so two such events cannot overlap.
    for event in separate_overlaps(video.events, lambda event: (event.track, event.label, event.modifiers)):
        comment = "" if event.probability is None else f"probability {event.probability:.2f}"
        occurrences.append([event.start, event.track, event.label, event.modifiers, comment])
        if event.start < event.end:
            occurrences.append([event.end, event.track, event.label, event.modifiers, ""])
    media_info: dict[str, Any] = {"length": {}, "fps": {}, "hasVideo": {video.name: True}, "hasAudio": {}}
    if video.info:
        media_info["length"][video.name] = round(video.info.duration, 3)
        media_info["fps"][video.name] = video.info.frame_rate
        media_info["hasAudio"][video.name] = video.info.has_audio
    return {
        "file": {str(number): [] for number in range(1, PLAYER_COUNT + 1)} | {"1": [video.name]},
        "type": "MEDIA",
        "date": date,
        "description": "",
        "time offset": 0.0,
        "events": sorted(occurrences, key=lambda occurrence: occurrence[:3]),
        "observation time interval": [0, 0],
        "independent_variables": {key: video.variables.get(key, "") for key in variable_names},
        "visualize_spectrogram": False,
        "visualize_waveform": False,
        "close_behaviors_between_videos": False,
        "media_info": media_info | {"offset": {"1": 0.0}},
    }
