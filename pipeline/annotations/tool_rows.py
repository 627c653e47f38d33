"""Build the rows of annotation tools, and apply the settings that are the same for all tools."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Any

from pipeline.annotations.context import ReadContext
from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import normalize_class_name, parse_split_name
from pipeline.annotations.row import AnnotationRow

CHECKED_LABEL = "checked"
SPLIT_KEY = "split"
GROUP_KEY = "split_group"  # in a study, a variable named `group` is usually the treatment
LABEL_FIELD = re.compile(r"\{(label|track|modifiers)\}")
OVERLAP_SUFFIX = re.compile(r" ?\(overlap \d+\)$")  # of the tracks that the writers add for overlapping events
POINT_TOLERANCE = 0.25  # seconds within which the point events of two observations are the same event


def build_video_row(name: str, origin: str, variables: Mapping[str, Any] | None = None) -> AnnotationRow:
    """Return a row that lists a video with no events. `variables` are the tool's metadata, which may give its split."""
    variables = variables or {}
    split = parse_split_name(str(variables.get(SPLIT_KEY) or ""))
    return AnnotationRow(0, name, split=split, group=str(variables.get(GROUP_KEY) or ""), origin=origin)


def build_event_row(video: AnnotationRow, label: str, start: float, end: float, **fields: Any) -> AnnotationRow:
    """Return the row of an event in `video`. It is a point event if `start` equals `end`."""
    label = normalize_class_name(label)
    start = round(start, 6) + 0.0  # adding 0.0 turns -0.0 into 0.0
    end = round(end, 6) + 0.0
    fields.setdefault("kind", "point" if start == end else "state")
    return video._replace(labels=(label,) if label else (), start=start, end=end, **fields)


def finalize_rows(source: Path, rows: Iterable[AnnotationRow], context: ReadContext) -> list[AnnotationRow]:
    """Return the rows of the selected tracks, with formatted labels. Only a video with no events keeps its own row."""
    videos: dict[str, AnnotationRow] = {}
    events = []
    for row in rows:
        if not (row.labels or row.is_timed):
            videos.setdefault(row.name, row)
        elif row.kind == "checked":
            events.append(row)
        else:
            track = OVERLAP_SUFFIX.sub("", row.track)
            if context.is_selected("tracks", track):
                labels = _format_labels(context.options.label_format, row, track)
                is_unchanged = (track, labels) == (row.track, row.labels)
                events.append(row if is_unchanged else row._replace(track=track, labels=labels))
    context.check_selections(source)
    _check_repeated_events(source, events, context)
    _describe_events(events, context)
    annotated_files = {context.get_file_key(name) for name in {row.name for row in events}}
    empty_videos = [row for name, row in videos.items() if context.get_file_key(name) not in annotated_files]
    context.add_warning(
        "Videos with no annotation, read as having no events. Remove any that is not annotated yet",
        *(row.name for row in empty_videos),
    )
    return sorted([*events, *empty_videos], key=lambda row: (row.name, row.start or 0))


def _format_labels(label_format: str, row: AnnotationRow, track: str) -> tuple[str, ...]:
    if label_format == "{label}" or not (row.labels or "{label}" not in label_format):
        return row.labels
    fields = {"label": "".join(row.labels), "track": track, "modifiers": row.modifiers}
    label = normalize_class_name(LABEL_FIELD.sub(lambda match: fields[match[1]], label_format))
    return (label,) if label else ()


def _describe_events(events: Sequence[AnnotationRow], context: ReadContext) -> None:
    """Add messages on the distinctions that the labels do not keep."""
    label_format = context.options.label_format
    tracks = dict.fromkeys(row.track for row in events if row.kind != "checked")
    if len(tracks) > 1 and "{track}" not in label_format and not context.options.tracks:
        context.add_warning(
            "Subjects or tiers whose events share one set of classes. annotations.tracks selects some, and "
            "annotations.label_format keeps them apart",
            *map(repr, tracks),
        )
    if "{modifiers}" not in label_format:
        context.add_note(
            "Classes whose modifiers are not part of the label (annotations.label_format)",
            *(label for row in events if row.modifiers for label in row.labels),
        )


def _check_repeated_events(source: Path, events: Sequence[AnnotationRow], context: ReadContext) -> None:
    """Raise VigatError if two observations, tasks or files mark the same event, as two raters' would."""
    origins_by_file = defaultdict(set)
    for row in events:
        origins_by_file[context.get_file_key(row.name)].add(row.origin)
    groups = defaultdict(list)
    for row in events:
        file = context.get_file_key(row.name)
        if len(origins_by_file[file]) > 1 and row.kind != "checked":
            groups[file, row.labels, row.track].append(row)
    for rows in groups.values():
        previous, *later_rows = sorted(rows, key=lambda row: row.start or 0)
        for row in later_rows:
            margin = POINT_TOLERANCE if row.kind == "point" else 0
            if row.origin != previous.origin and (row.start or 0) < _get_end(previous) + margin:
                raise build_file_error(
                    source,
                    0,
                    f"{previous.origin} and {row.origin} both mark {''.join(row.labels)!r} at {row.start or 0:g} s of "
                    f"{row.name}, so it would count twice. Remove one of them, or select BORIS observations with "
                    "--set annotations.observations=[NAME].",
                )
            previous = max(previous, row, key=_get_end)
    names = (rows[0].name for rows in groups.values())
    context.add_note("Videos that are annotated more than once, whose events are combined", *names)


def _get_end(row: AnnotationRow) -> float:
    return inf if row.end is None else row.end


def widen_points(rows: Sequence[AnnotationRow], seconds: float) -> list[AnnotationRow]:
    """Return `rows` with each point event as a span of `seconds` around it.

    Neighbouring points of one class and track meet at their midpoint, so that they stay separate events.
    """
    times_by_key: dict[tuple[object, ...], set[float]] = defaultdict(set)
    for row in rows:
        if row.kind == "point":
            times_by_key[row.name, row.labels, row.track].add(row.start or 0)
    starts = {}
    ends = {}
    for key, times in times_by_key.items():
        for time, next_time in pairwise([-inf, *sorted(times), inf]):
            midpoint = (time + next_time) / 2
            ends[key, time] = round(min(time + seconds / 2, midpoint), 6)
            starts[key, next_time] = round(max(next_time - seconds / 2, midpoint, min(next_time, 0.0)), 6)
    widened_rows = []
    for row in rows:
        if row.kind == "point":
            point = ((row.name, row.labels, row.track), row.start or 0)
            row = row._replace(start=starts[point], end=ends[point], kind="state")
        widened_rows.append(row)
    return widened_rows
