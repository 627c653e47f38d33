"""The prediction rows of a segment detector. See docs/recordings.md and docs/untrimmed.md."""

from collections import deque
from collections.abc import Sequence
from itertools import compress, pairwise
from statistics import fmean

from vigat.inference.rows import LabelFields, PredictionRow, Segment, get_predicted_labels, select_labels
from vigat.models.info import ModelInfo
from vigat.settings import Step
from vigat.temporal.events import Detections, Event, Interval, find_overlaps
from vigat.temporal.metrics import LOOSE_IOU, compute_iou
from vigat.temporal.selection import group_classes, resolve_overlaps

MAX_UNKNOWN_FRACTION = 0.5  # of a video's duration


def _select_event_labels(events: Sequence[Event], info: ModelInfo) -> LabelFields:
    """Return the most probable event's label as "label", and all as "labels" if the model allows concurrent events."""
    labels = list(dict.fromkeys(event.label for event in sorted(events, key=lambda event: -event.probability)))
    label_fields: LabelFields = {"label": labels[0] if labels else None}
    if info.multilabel or (info.temporal_detector and len(info.temporal_detector.tracks) > 1):
        label_fields["labels"] = labels
    return label_fields


def build_timeline(detections: Detections, info: ModelInfo) -> list[Segment]:
    """Split the detections' interval into segments at every boundary of an event or of an unknown interval."""
    intervals = [detections.interval, *detections.unknown_intervals, *(event[1:3] for event in detections.events)]
    unknown_intervals = set(detections.unknown_intervals)
    pending_events = deque(detections.events)
    active_events: list[Event] = []
    timeline: list[Segment] = []
    for start, end in pairwise(sorted({time for interval in intervals for time in interval})):
        while pending_events and pending_events[0].start <= start:
            active_events.append(pending_events.popleft())
        active_events = [event for event in active_events if event.end > start]
        probability = max((event.probability for event in active_events), default=None)
        timeline.append(
            {"start": start, "end": end, **_select_event_labels(active_events, info), "probability": probability}
        )
        if (start, end) in unknown_intervals:
            timeline[-1]["unknown"] = True
    return timeline


def _get_highest_probabilities(events: Sequence[Event]) -> dict[str, float]:
    # In ascending order, so that each label's highest probability is assigned last.
    return {event.label: event.probability for event in sorted(events, key=lambda event: event.probability)}


def _build_empty_clip_fields() -> PredictionRow:
    """Return the fields that describe a clip's gates and positions, which a segment detector does not have."""
    return {"exit_step": None, "frames": [], "seen": [], "frames_examined": 0, "gates": []}


def build_detection_fields(detections: Detections, info: ModelInfo) -> PredictionRow:
    """Return the fields of a recording's row that any temporal detector gives.

    A class's score is its highest event probability. A class without events gets that of its best candidate, capped so
    that it ranks below every detected class.
    """
    event_scores = _get_highest_probabilities(detections.events)
    candidate_scores = _get_highest_probabilities(detections.candidates)
    min_event_score = min(event_scores.values(), default=1)
    scores = {name: min(candidate_scores.get(name, 0), min_event_score) for name in info.classes} | event_scores
    row_counts = Step.from_counts(detections.row_counts)
    return {
        **_select_event_labels(detections.events, info),
        "unknown": not detections.events,
        "scores": dict(sorted(scores.items(), key=lambda item: (-item[1], item[0] not in event_scores))),
        "frames_seen": row_counts.seen or round(fmean(detections.row_counts.values())),
        "gmacs": info.costs.compute_gmacs(row_counts, 0) if info.costs else None,
        "timeline": build_timeline(detections, info),
        "events": [event._asdict() for event in detections.events],
    }


def is_mostly_unknown(timeline: Sequence[Segment]) -> bool:
    durations = [(segment["end"] or 0) - (segment["start"] or 0) for segment in timeline]
    unknown_seconds = sum(compress(durations, (segment.get("unknown") for segment in timeline)))
    return unknown_seconds > MAX_UNKNOWN_FRACTION * sum(durations)


def _build_segment_detector_row(detections: Detections, deciding_event: Event | None, info: ModelInfo) -> PredictionRow:
    best_event = deciding_event or next(iter(detections.candidates), None)
    start, end = best_event[1:3] if best_event else detections.interval
    return {
        **build_detection_fields(detections, info),
        **_build_empty_clip_fields(),
        "rows_read": detections.row_counts,
        "window": {"start": start, "end": end},
        "span": [start, end] if deciding_event else None,
        "candidates": [event._asdict() for event in detections.candidates],
    }


def _build_video_label_row(detections: Detections, info: ModelInfo, may_reject: bool) -> PredictionRow:
    """Return a row whose labels are the whole video's.

    Each label's best candidate is an event, whatever its threshold, and takes precedence over those that it overlaps.
    A video with no label but the negative class has no events.
    """
    detector = info.segment_detector
    assert detector and detections.video_scores
    is_unknown = may_reject and not detections.events and is_mostly_unknown(build_timeline(detections, info))
    label_fields = select_labels(detections.video_scores, info, is_unknown)
    event_labels = [label for label in get_predicted_labels(label_fields) if label != detector.negative_class]
    best_candidates = {event.label: event for event in reversed(detections.candidates)}
    deciding_events = [best_candidates[label] for label in event_labels if label in best_candidates]
    other_events = sorted(detections.events if event_labels else (), key=lambda event: -event.probability)
    groups = group_classes(detector, info.classes, by_track=True)
    events = sorted(resolve_overlaps([*deciding_events, *other_events], groups), key=lambda event: (event.start, event))
    row = _build_segment_detector_row(detections._replace(events=events), next(iter(deciding_events), None), info)
    row.pop("label")
    row.pop("labels", None)
    return {**label_fields, **row, "unknown": is_unknown, "scores": detections.video_scores, "has_video_label": True}


def build_recording_row(detections: Detections, info: ModelInfo, may_reject: bool = False) -> PredictionRow:
    """Return the row of a segment detector, without its id.

    With `may_reject`, a model of video-level labels gives none to a video that is mostly unknown and has no event.
    """
    if detections.video_scores:
        return _build_video_label_row(detections, info, may_reject)
    best_event = max(detections.events, key=lambda event: event.probability, default=None)
    return _build_segment_detector_row(detections, best_event, info)


def get_row_interval(row: PredictionRow) -> Interval:
    """Return the time that the timeline of `row` covers."""
    return row["timeline"][0]["start"] or 0, row["timeline"][-1]["end"] or 0


def build_span_rows(recording_row: PredictionRow, spans: Sequence[Interval], info: ModelInfo) -> list[PredictionRow]:
    """Return a row for each of a recording's `spans`, without its id.

    A class's score is the highest product of a candidate's probability and its IoU with the span. A span has its
    fraction of the recording's cost.
    """
    _, duration = get_row_interval(recording_row)
    candidates = [Event(**event) for event in recording_row["candidates"]]
    events = [Event(**event) for event in recording_row["events"]]
    candidate_indices = find_overlaps(spans, [event[1:3] for event in candidates])
    event_indices = find_overlaps(spans, [event[1:3] for event in events])
    rows: list[PredictionRow] = []
    for (start, end), nearby_candidates, nearby_events in zip(spans, candidate_indices, event_indices, strict=True):
        span = Event("", start, min(end, duration))
        scores = dict.fromkeys(info.classes, 0.0)
        for candidate in map(candidates.__getitem__, nearby_candidates):
            scores[candidate.label] = max(scores[candidate.label], candidate.probability * compute_iou(candidate, span))
        scores = dict(sorted(scores.items(), key=lambda item: -item[1]))
        top_class = next(iter(scores))
        label_fields: LabelFields = {"label": top_class if scores[top_class] else None}
        if info.multilabel:
            labels = {events[index].label for index in nearby_events if compute_iou(events[index], span) >= LOOSE_IOU}
            label_fields = {"labels": [name for name in scores if name in labels]}
        fraction = span.duration / duration
        rows.append(
            {
                **label_fields,
                "unknown": not scores[top_class],
                "scores": scores,
                **_build_empty_clip_fields(),
                "frames_seen": round(recording_row["frames_seen"] * fraction),
                "gmacs": recording_row["gmacs"] and recording_row["gmacs"] * fraction,
            }
        )
    return rows
