"""Output of detected events: a CSV that training can read, WebVTT subtitles, and ranked candidates."""

import csv
import html
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cache import compute_fingerprint
from pipeline.annotations.cells import escape_formula, escape_separators
from pipeline.output.directory import OutputDirectory
from pipeline.output.event_clocks import CLOCK_COLUMNS, locate_events
from pipeline.output.predictions import list_row_events
from pipeline.run_stats import Result
from vigat import __version__
from vigat.inference.recording_rows import get_row_interval
from vigat.inference.rows import PredictionRow
from vigat.temporal.events import Event, Interval

EVENTS_CSV_NAME = "events.csv"
DETECTIONS_JSON_NAME = "detections.json"
MAX_STEM_BYTES = 150  # leaves room for a hash, two timestamps and an extension in a 255-byte file name


class RecordingEvents(NamedTuple):
    path: str
    file_stem: str  # of the recording's subtitle file and clips; unique among the recordings
    events: list[Event]
    name: str = ""  # as the user knows the recording
    intervals: Sequence[Interval] = ()  # the time that has a timeline. A video that was only searched has none
    unknown_intervals: Sequence[Interval] = ()  # the parts of `intervals` in which no event can be detected
    clock_start: str | None = None  # in ISO 8601


def _sanitize_file_name(text: str) -> str:
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", text).strip(". ") or "_"
    return name.encode(errors="replace")[:MAX_STEM_BYTES].decode(errors="ignore")


def make_unique_names(stems: Mapping[str, str]) -> dict[str, str]:
    """Return a valid file name for each key. Names that collide, ignoring case, get a hash of their key appended."""
    names = {key: _sanitize_file_name(stem) for key, stem in stems.items()}
    counts = Counter(name.casefold() for name in names.values())
    return {
        key: f"{name}-{compute_fingerprint(key)[:8]}" if counts[name.casefold()] > 1 else name
        for key, name in names.items()
    }


def make_file_stems(paths: Iterable[str]) -> dict[str, str]:
    """Return each path's `RecordingEvents.file_stem`."""
    return make_unique_names({path: Path(path).stem for path in paths})


def _list_unknown_intervals(row: PredictionRow) -> list[Interval]:
    """Return the footage that a segment detector rejected. A classifier's unknown windows are time with no event."""
    segments = row["timeline"] if "rows_read" in row else []
    return [(segment["start"] or 0, segment["end"] or 0) for segment in segments if segment.get("unknown")]


def group_events_by_recording(rows: Sequence[PredictionRow], paths: Mapping[str, str | None]) -> list[RecordingEvents]:
    """Group the events of `rows` by source video, skipping the rows of clips. `paths` maps row ids to files."""
    rows_by_path: dict[str, list[PredictionRow]] = {}
    for row in rows:
        if "events" in row or "span" in row:
            rows_by_path.setdefault(paths[row["id"]] or row["id"], []).append(row)
    file_stems = make_file_stems(rows_by_path)
    return [
        RecordingEvents(
            path,
            file_stems[path],
            [event for row in file_rows for event in list_row_events(row)],
            file_rows[0]["id"] if len(file_rows) == 1 else path,
            [get_row_interval(row) for row in file_rows if "timeline" in row],
            [interval for row in file_rows for interval in _list_unknown_intervals(row)],
            file_rows[0].get("clock_start"),
        )
        for path, file_rows in rows_by_path.items()
    ]


def _encode_events_csv(recordings: Sequence[RecordingEvents]) -> bytes:
    """Return one row for each event. A file in which no event starts gets one row that holds only its path."""
    lines = [
        line
        for recording in recordings
        for line in locate_events(
            recording.path, recording.events, max((end for _, end in recording.intervals), default=0)
        )
    ]
    columns = ["path", *Event._fields, *(CLOCK_COLUMNS if any(line.clocks for line in lines) else ())]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    for path, event, clocks in lines:
        cells: list[object] = [escape_formula(path)]
        if event:
            cells += [escape_formula(escape_separators(event.label)), *(round(number, 3) for number in event[1:])]
        writer.writerow([*cells, *clocks, *[""] * len(columns)][: len(columns)])
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")


def _format_timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _encode_webvtt(events: Sequence[Event]) -> bytes:
    blocks = ["WEBVTT\n"]
    for label, start, end, probability in sorted(events, key=lambda event: event.start):
        timing = f"{_format_timestamp(start)} --> {_format_timestamp(end)}"
        blocks.append(f"{timing}\n{html.escape(label, quote=False)} ({probability:.0%})\n")
    return "\n".join(blocks).encode(errors="replace")


def write_events(outputs: OutputDirectory, recordings: Sequence[RecordingEvents]) -> Result:
    """Write events.csv and one .vtt file for each recording. Return their paths, or {} if `recordings` is empty."""
    if not recordings:
        return {}
    subtitle_names = [f"{recording.file_stem}.vtt" for recording in recordings]
    outputs.check_names([EVENTS_CSV_NAME, *subtitle_names])
    subtitle_paths = [
        str(outputs.write(name, _encode_webvtt(recording.events)))
        for name, recording in zip(subtitle_names, recordings, strict=True)
    ]
    csv_path = outputs.write(EVENTS_CSV_NAME, _encode_events_csv(recordings))
    return {"events_csv": str(csv_path), "subtitles": subtitle_paths}


def write_detections(outputs: OutputDirectory, rows: Sequence[PredictionRow]) -> Result:
    """Write every candidate of the `rows` of long videos, in ActivityNet's result format, and return the path."""
    results = {
        row["id"]: [
            {"label": event["label"], "score": event["probability"], "segment": [event["start"], event["end"]]}
            for event in (row["candidates"] if "candidates" in row else row["events"])
        ]
        for row in rows
        if "candidates" in row or "events" in row
    }
    if not results:
        return {}
    # ActivityNet's evaluator requires all three keys.
    content = {"version": f"gated-vigat {__version__}", "results": results, "external_data": {}}
    return {"detections_json": str(outputs.write(DETECTIONS_JSON_NAME, json.dumps(content).encode()))}
