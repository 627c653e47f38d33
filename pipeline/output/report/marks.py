"""Marks for a recording's misses and false alarms, from the matcher that the `timelines` metrics use."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from vigat.temporal.events import Event, Interval
from vigat.temporal.metrics import mark_events, split_recording


def mark_recording(
    true_events: Sequence[Event], predicted_events: Sequence[Event], intervals: Sequence[Interval]
) -> dict[str, Any]:
    """Return the keys that a report adds to the row of a recording that is scored within `intervals`.

    "true_events" and "scored_events" are the parts of the true and of the predicted events that lie in an interval.
    Each has "matched", which is False for a miss or a false alarm. The "event" of a scored event is its index in
    `predicted_events`.
    """
    indices_by_key = defaultdict(list)
    for index, event in enumerate(predicted_events):
        indices_by_key[event.label, event.probability].append(index)

    def find_event_index(part: Event) -> int:
        indices = indices_by_key[part.label, part.probability]
        return next(index for index in indices if predicted_events[index].clip_to(part.start, part.end) == part)

    true_parts = []
    scored_parts = []
    for pair in split_recording(true_events, predicted_events, intervals):
        true_marks, predicted_marks = mark_events(pair.true_events, pair.predicted_events)
        for part, is_matched in zip(pair.true_events, true_marks, strict=True):
            true_parts.append(part._asdict() | {"matched": is_matched})
        for part, is_matched in zip(pair.predicted_events, predicted_marks, strict=True):
            scored_parts.append(part._asdict() | {"matched": is_matched, "event": find_event_index(part)})
    return {
        "scored_intervals": [[start, end] for start, end in intervals if start < end],
        "true_events": true_parts,
        "scored_events": scored_parts,
    }


def _build_bar(track: str, event: Mapping[str, Any], error_name: str) -> dict[str, Any]:
    outcome = None
    if "matched" in event:
        outcome = "match" if event["matched"] else error_name
    fields = {key: event[key] for key in ("label", "start", "end", "probability", "event") if key in event}
    return {"track": track, **fields, "outcome": outcome}


def build_bars(row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the bars of a row's timeline on the page, sorted by start: one for each true and each predicted event.

    A predicted event is drawn whole, unless several intervals score it: each part then has its own bar and outcome.
    "outcome" is "match", "miss", "false_alarm", or None for an event that is not scored.
    """
    parts_by_index = defaultdict(list)
    for part in row.get("scored_events", ()):
        parts_by_index[part["event"]].append(part)
    bars = [_build_bar("true", event, "miss") for event in row.get("true_events", ())]
    for index, event in enumerate(row["events"]):
        parts = parts_by_index[index] or [{"event": index}]
        if len(parts) == 1:
            parts = [parts[0] | event]
        bars += [_build_bar("predicted", part, "false_alarm") for part in parts]
    return sorted(bars, key=lambda bar: bar["start"])
