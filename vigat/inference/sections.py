"""The row of a long recording, merged from the rows of its consecutive sections. See docs/archives.md."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vigat.inference.recording_rows import build_recording_row, build_timeline
from vigat.inference.rows import PredictionRow, get_predicted_labels
from vigat.models.info import ModelInfo
from vigat.temporal.events import Detections, Event, Interval

MIN_OVERLAP_FRACTION = 0.5  # of the shorter of two sections' events, for them to be one event


class Section(NamedTuple):
    """A part of a recording that is predicted alone. All times are seconds of the recording."""

    start: float
    end: float
    offset: float  # where the times of its row count from; before `start` if the model also saw some context

    def shift_time(self, time: float | None) -> float:
        return round((time or 0) + self.offset, 3)


def merge_section_rows(
    sections: Sequence[Section], rows: Sequence[PredictionRow | None], info: ModelInfo
) -> PredictionRow:
    """Return the row of the recording, without its id. A section whose row is None failed, and its time is unknown."""
    pairs = [(section, row) for section, row in zip(sections, rows, strict=True) if row]
    events = [list(_read_events(section, row)) if row else [] for section, row in zip(sections, rows, strict=True)]
    candidates = [candidate for section, row in pairs for candidate in _read_candidates(section, row)]
    row_counts = Counter[str]()
    for _, row in pairs:
        row_counts.update(row.get("rows_read", {}))
    detections = Detections(
        (sections[0].start, sections[-1].end),
        _merge_events(sections, events),
        sorted(candidates, key=lambda event: -event.probability),
        _merge_unknown_intervals(sections, rows),
        dict(row_counts),
    )
    if info.segment_detector:
        return build_recording_row(detections, info)
    section, best_row = max(pairs, key=lambda pair: (not pair[1]["unknown"], max(pair[1]["scores"].values())))
    window = best_row.get("window", {"start": 0, "end": section.end - section.offset})
    merged_row: PredictionRow = {
        **best_row,
        "window": {name: section.shift_time(time) for name, time in window.items()},
        "span": None if best_row["unknown"] else [*map(section.shift_time, best_row.get("span") or window.values())],
        "gmacs": best_row["gmacs"] and sum(row["gmacs"] or 0 for _, row in pairs),
        "frames_seen": sum(row["frames_seen"] for _, row in pairs),
        "frames_examined": sum(row["frames_examined"] for _, row in pairs),
        "timeline": build_timeline(detections, info),
        "events": [event._asdict() for event in detections.events],
    }
    if candidates:
        merged_row["candidates"] = [event._asdict() for event in detections.candidates]
    return merged_row


def _read_events(section: Section, row: PredictionRow) -> Iterator[Event]:
    """Yield the row's events that reach into the section. A row without a timeline gives its labels to all of it."""
    if "timeline" not in row:
        for label in get_predicted_labels(row):
            yield Event(label, section.start, section.end, row["scores"][label])
        return
    for label, start, end, probability in (Event(**event) for event in row["events"]):
        event = Event(label, section.shift_time(start), section.shift_time(end), probability)
        if event.clip_to(section.start, section.end).duration:
            yield event


def _read_candidates(section: Section, row: PredictionRow) -> Iterator[Event]:
    """Yield the row's candidates whose midpoints are in the section."""
    for candidate in row.get("candidates", ()):
        start = section.shift_time(candidate["start"])
        end = section.shift_time(candidate["end"])
        if section.start <= (start + end) / 2 < section.end:
            yield Event(candidate["label"], start, end, candidate["probability"])


def _is_same_event(earlier: Event, later: Event, boundary: float) -> bool:
    """Return whether the sections before and after `boundary` have both found one event."""
    overlap = earlier.clip_to(later.start, later.end).duration
    return earlier.label == later.label and (
        earlier.end >= boundary >= later.start or overlap > MIN_OVERLAP_FRACTION * min(earlier.duration, later.duration)
    )


def _merge_events(sections: Sequence[Section], events_by_section: Sequence[Sequence[Event]]) -> list[Event]:
    """Return the recording's events in time order.

    An event that adjacent sections both found takes its start from the first and its end from the last. One that only
    one section found is clipped to it, and is dropped if most of it lies outside.
    """
    chains: list[list[tuple[Section, Event]]] = []  # each has one event, as consecutive sections found it
    open_chains: list[list[tuple[Section, Event]]] = []
    for section, events in zip(sections, events_by_section, strict=True):
        previous_chains = open_chains
        open_chains = []
        for event in events:
            chain = next((chain for chain in previous_chains if _is_same_event(chain[-1][1], event, section.start)), [])
            if chain:
                previous_chains.remove(chain)
            else:
                chains.append(chain)
            chain.append((section, event))
            open_chains.append(chain)
    merged_events = []
    for chain in chains:
        first_section, first_event = chain[0]
        last_section, last_event = chain[-1]
        whole_event = first_event._replace(end=last_event.end, probability=max(event.probability for _, event in chain))
        clipped_event = whole_event.clip_to(first_section.start, last_section.end)
        if 2 * clipped_event.duration >= whole_event.duration:
            merged_events.append(clipped_event)
    return sorted(merged_events, key=lambda event: (event.start, event))


def _merge_unknown_intervals(sections: Sequence[Section], rows: Sequence[PredictionRow | None]) -> list[Interval]:
    merged_intervals: list[Interval] = []
    for section, row in zip(sections, rows, strict=True):
        if row and "timeline" in row:
            segments = [segment for segment in row["timeline"] if segment.get("unknown")]
            intervals = [(section.shift_time(part["start"]), section.shift_time(part["end"])) for part in segments]
        else:
            intervals = [] if row and not row["unknown"] else [(section.start, section.end)]
        for start, end in ((max(start, section.start), min(end, section.end)) for start, end in intervals):
            if end > start:
                is_continued = merged_intervals and merged_intervals[-1][1] == start
                merged_intervals.append((merged_intervals.pop()[0] if is_continued else start, end))
    return merged_intervals
