"""Prediction rows as JSON Lines, as CSV and as totals.

Both kinds of file can be appended to, so an interrupted run keeps its finished rows.
"""

import csv
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.annotations.cells import escape_formula, escape_separators
from vigat.inference.rows import PredictionRow, Segment, get_predicted_labels
from vigat.temporal.events import Event

CSV_COLUMNS = (
    "id",
    "label",
    "probability",
    "start",
    "end",
    "exit_step",
    "frames",
    "failed",
    "true_label",
    "span_start",
    "span_end",
)
# The prefix makes a spreadsheet read any class name as text, and its # makes a dataset's reader skip the column.
SCORE_COLUMN_PREFIX = "#score:"


def read_rows(path: Path) -> list[PredictionRow]:
    """Return the valid rows of a JSON Lines file, or [] if it does not exist."""
    if not path.exists():
        return []
    rows = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # a line that a killed command left incomplete
            rows.append(json.loads(line))
    return rows


def encode_rows(rows: Iterable[PredictionRow]) -> bytes:
    """Return `rows` as JSON Lines."""
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows).encode()


def is_timeline_row(row: PredictionRow) -> bool:
    """Return whether the prediction is the row's timeline. That of a clip or of an untrimmed video is its label."""
    return "timeline" in row and not row.get("has_video_label")


def list_row_events(row: PredictionRow) -> list[Event]:
    """Return the events of a row with a timeline or, for a video that was only searched, the span that decided."""
    if "events" in row:
        return [Event(**event) for event in row["events"]]
    if not (span := row.get("span")):
        return []
    label = get_predicted_labels(row)[0]
    return [Event(label, span[0], span[1], row["scores"][label])]


def format_labels(row: PredictionRow) -> str:
    """Return the predicted labels or, if there are none, "(unknown)", "(no event)" or, for multi-label, "(none)"."""
    if labels_text := "; ".join(get_predicted_labels(row)):
        return labels_text
    if is_timeline_row(row):
        return "(unknown)" if all(segment.get("unknown") for segment in row["timeline"]) else "(no event)"
    return "(none)" if "labels" in row and not row.get("unknown") else "(unknown)"


def format_segment_labels(segment: Segment) -> str:
    """Return the labels of a timeline's segment, "(unknown)" if it is marked so, and otherwise "(no event)"."""
    return "; ".join(get_predicted_labels(segment)) or ("(unknown)" if segment.get("unknown") else "(no event)")


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return text such as "1 event" or "1,200 events". `plural` defaults to `noun` with an "s"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_prediction(row: PredictionRow) -> str:
    """Return the labels, any span and the top three scores or, from a detector of recordings, the event counts."""
    if "rows_read" in row and is_timeline_row(row):
        return format_event_counts(row)
    top_scores = ", ".join(f"{name} {score:.2f}" for name, score in list(row["scores"].items())[:3])
    span_text = f" from {span[0]:.1f} to {span[1]:.1f} s" if (span := row.get("span")) else ""
    return f"{format_labels(row)}{span_text}  ({top_scores})"


def format_event_counts(row: PredictionRow) -> str:
    """Return text such as "3 events: walking 2, falling 1" for a row with a timeline."""
    counts = Counter(event["label"] for event in row["events"])
    if not counts:
        return "no event"
    entries = ", ".join(f"{label} {count:,}" for label, count in counts.most_common())
    return f"{format_count(counts.total(), 'event')}: {entries}"


def _sum_durations(segments: Iterable[Segment]) -> float:
    return sum((segment["end"] or 0) - (segment["start"] or 0) for segment in segments)


def count_predictions(rows: Sequence[PredictionRow]) -> dict[str, Any]:
    """Return the "totals" of a result: what was predicted, overall and by class. It needs no ground truth.

    A recording is counted by its events, a clip by its labels, and an untrimmed video by both. `by_class` has the
    classes that were predicted, the most frequent first.
    """
    timeline_rows = [row for row in rows if "timeline" in row]
    clip_rows = [row for row in rows if not is_timeline_row(row)]
    segments = [segment for row in timeline_rows for segment in row["timeline"]]
    clip_counts = Counter(label for row in clip_rows for label in get_predicted_labels(row))
    event_counts = Counter[str]()
    event_seconds = defaultdict[str, float](float)
    for event in (event for row in timeline_rows for event in row["events"]):
        event_counts[event["label"]] += 1
        event_seconds[event["label"]] += event["end"] - event["start"]
    return {
        "clips": len(clip_rows),
        "unknown_clips": sum(row["unknown"] for row in clip_rows),
        "untrimmed": sum("timeline" in row for row in clip_rows),
        "recordings": len(rows) - len(clip_rows),
        "events": event_counts.total(),
        "seconds": _sum_durations(segments),
        "unknown_seconds": _sum_durations(segment for segment in segments if segment.get("unknown")),
        "gmacs": sum(row["gmacs"] or 0 for row in rows) or None,
        "by_class": [
            {
                "class": label,
                "clips": clip_counts[label],
                "events": event_counts[label],
                "event_seconds": event_seconds[label],
            }
            for label, _ in (clip_counts + event_counts).most_common()
        ],
    }


def _list_csv_columns(score_classes: Sequence[str]) -> list[str]:
    return [*CSV_COLUMNS, *(SCORE_COLUMN_PREFIX + name for name in score_classes)]


def encode_csv_header(score_classes: Sequence[str] = ()) -> bytes:
    """Return the header line, with a score column for each of `score_classes`."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(_list_csv_columns(score_classes))
    # Without the byte order mark, Excel reads UTF-8 as a legacy code page.
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")


def encode_csv_rows(
    rows: Iterable[PredictionRow], true_labels: Mapping[str, Sequence[str]], score_classes: Sequence[str] = ()
) -> bytes:
    """Return one CSV line for each video, or for each segment of a video whose prediction is a timeline.

    `true_labels` is keyed by row id. Labels are escaped so that the CSV can be read back as a dataset. The scores of
    `score_classes` are those of the whole video, on each of its lines. They are not rounded, so they keep their order.
    """
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, _list_csv_columns(score_classes), extrasaction="ignore")
    for row in rows:
        labels = get_predicted_labels(row)
        score_cells = {SCORE_COLUMN_PREFIX + name: row["scores"].get(name) for name in score_classes}
        video_fields: Any = {
            **row,
            "probability": row["scores"].get(labels[0]) if labels else None,
            "frames": " ".join(map(str, row["frames"])),
        }
        span_fields = dict(zip(("span_start", "span_end"), row.get("span") or (), strict=False))
        for fields in row["timeline"] if is_timeline_row(row) else [video_fields]:
            cells = {
                **fields,
                **span_fields,
                "id": row["id"],
                "label": _join_labels(get_predicted_labels(fields)),
                "true_label": _join_labels(true_labels.get(row["id"], ())),
            }
            writer.writerow({column: _format_cell(value) for column, value in cells.items()} | score_cells)
    return buffer.getvalue().encode(errors="backslashreplace")


def _join_labels(labels: Iterable[str]) -> str:
    return "; ".join(map(escape_separators, labels))


def _format_cell(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 4)
    return escape_formula(value) if isinstance(value, str) else value
