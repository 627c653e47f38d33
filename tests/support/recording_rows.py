"""Prediction rows of recordings, built from events with no model."""

from itertools import pairwise


def make_recording_row(id, events, duration, unknown_interval=(0, 0)):
    """Return the row of a segment detector that found the non-overlapping `events`, without an explanation."""
    boundaries = {0, duration, *unknown_interval, *(time for event in events for time in (event.start, event.end))}
    labels_by_start = {event.start: event.label for event in events}
    timeline = [
        {"start": start, "end": end, "label": labels_by_start.get(start), "unknown": (start, end) == unknown_interval}
        for start, end in pairwise(sorted(boundaries))
    ]
    event_fields = [event._asdict() for event in events]
    return {
        "id": id,
        "label": events[0].label if events else None,
        "unknown": not events,
        "scores": {events[0].label: events[0].probability} if events else {"fall": 0.1},
        "gmacs": 10.0,
        "frames": [],
        "rows_read": {"global": duration},
        "timeline": timeline,
        "events": event_fields,
        "candidates": event_fields,
    }


def make_threshold_row(label):
    """Return an entry of a result's `thresholds`, whose second point is in use."""
    keys = "threshold", "recall", "precision", "false_alarms_per_hour"
    points = (0.9, 20.0, 100.0, 0.0), (0.4, 60.0, 75.0, 6.5), (0.1, 90.0, 10.0, 240.0)
    curve = [dict(zip(keys, point, strict=True)) for point in points]
    return {"class": label, "events": 10, **curve[1], "curve": curve}


def make_video_level_row(id, label, events, duration):
    """Return the row of a model of video-level labels. Its span is the first of `events` that has `label`."""
    span = next(([event.start, event.end] for event in events if event.label == label), None)
    fields = {"label": label, "unknown": False, "scores": {label: 0.75}, "span": span, "has_video_label": True}
    return make_recording_row(id, events, duration) | fields


def make_searched_row(id, event, duration):
    """Return the row of a clip model that searched a long video, and was decided by `event`."""
    row = make_video_level_row(id, event.label, [event], duration)
    omitted_keys = ("timeline", "events", "rows_read", "has_video_label")
    fields = {"window": {"start": event.start, "end": event.end}, "interval": [0, duration]}
    return {key: value for key, value in row.items() if key not in omitted_keys} | fields
