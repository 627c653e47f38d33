"""Parse ActivityNet's JSON format."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.annotations.cells import parse_split_cell
from pipeline.annotations.errors import STRUCTURE_ERRORS, build_file_error
from pipeline.annotations.names import normalize_class_name
from pipeline.annotations.row import AnnotationRow
from vigat.temporal.events import Event

EXPECTED_STRUCTURE = '{"database": {id: {"subset": ..., "annotations": [{"label": ..., "segment": [start, end]}]}}}'


def parse_activitynet_json(path: Path, lines: list[str]) -> Iterator[AnnotationRow]:
    """Yield one row for each video, with all its labels and segments."""
    location = ""
    try:
        document = json.loads("\n".join(lines), object_pairs_hook=_build_json_object)
        for name, video in document["database"].items():
            location = f" at the video {name!r}"
            yield _parse_video(path, name, video)
    except json.JSONDecodeError as error:
        raise build_file_error(path, error.lineno, f"not valid JSON ({error.msg}). Download the file again.") from error
    except STRUCTURE_ERRORS as error:
        message = f"not an ActivityNet list{location} ({error!r}). Expected {EXPECTED_STRUCTURE}."
        raise build_file_error(path, 0, message) from error


def _parse_video(path: Path, name: str, video: dict[str, Any]) -> AnnotationRow:
    annotations = video.get("annotations") or ()
    labels = [normalize_class_name(annotation["label"]) for annotation in annotations]
    if "" in labels:
        raise build_file_error(path, 0, f"an annotation of {name} has an empty `label`. Add its label, or delete it.")
    segments = tuple(
        Event(label, *map(float, annotation["segment"][:2]))
        for label, annotation in zip(labels, annotations, strict=True)
        if "segment" in annotation
    )
    split = parse_split_cell(video["subset"].strip())
    return AnnotationRow(0, name, tuple(dict.fromkeys(labels)), split, segments=segments)


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dictionary. Raises ValueError for a duplicate key whose first value would be lost."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if members.setdefault(key, value) is not value and members[key] != value:
            raise ValueError(f"the key {key} occurs twice")
    return members
