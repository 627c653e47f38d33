"""How often and how long each class occurs in each recording, as a CSV and as an ethogram."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.output.agreement import AGREEMENT_COLUMNS, Annotation, compute_agreement, pair_measures
from pipeline.output.directory import OutputDirectory
from pipeline.output.ethogram import draw_ethogram
from pipeline.output.events import RecordingEvents
from pipeline.output.png import render_png
from pipeline.output.result_tables import Cell, Table, encode_csv
from pipeline.run_stats import Result
from vigat.models.info import ModelInfo
from vigat.temporal.events import Event, Interval

SUMMARY_CSV_NAME = "summary.csv"
AGREEMENT_CSV_NAME = "agreement.csv"
ETHOGRAM_NAME = "ethogram.png"
CSV_DECIMALS = 7  # a second is 0.0000116 of a day
SUMMARY_COLUMNS = (
    "recording",
    "class",
    "count",
    "total_seconds",
    "mean_seconds",
    "time_fraction",
    "latency_seconds",
    "observed_seconds",
    "unknown_seconds",
    "clock_start",
)


def list_event_classes(info: ModelInfo) -> list[str]:
    """Return the model's classes that can label an event."""
    negative_class = info.segment_detector and info.segment_detector.negative_class
    return [name for name in info.classes if name != negative_class]


def _sum_durations(intervals: Sequence[Interval]) -> float:
    return float(sum(end - start for start, end in intervals))


def _summarize_recording(recording: RecordingEvents, classes: Sequence[str]) -> Iterator[list[Cell]]:
    """Yield the SUMMARY_COLUMNS for each of `classes`. An undefined value, such as the mean of no events, is None."""
    unknown_seconds = _sum_durations(recording.unknown_intervals)
    observed_seconds = round(_sum_durations(recording.intervals) - unknown_seconds, 6)
    recording_start = min(start for start, _ in recording.intervals)
    events_by_label: dict[str, list[Event]] = {label: [] for label in classes}
    for event in recording.events:
        events_by_label[event.label].append(event)
    for label, events in events_by_label.items():
        total_seconds = float(sum(event.duration for event in events))
        yield [
            recording.name,
            label,
            len(events),
            total_seconds,
            total_seconds / len(events) if events else None,
            total_seconds / observed_seconds if observed_seconds else None,
            float(min(event.start for event in events) - recording_start) if events else None,
            observed_seconds,
            unknown_seconds,
            recording.clock_start,
        ]


def write_summary(
    outputs: OutputDirectory,
    recordings: Sequence[RecordingEvents],
    classes: Sequence[str],
    annotations: Mapping[str, Annotation],
) -> Result:
    """Write the summary and the ethogram of those `recordings` that have a timeline. Return {} if there are none.

    `annotations` has the true events of the scored recordings, by path. With any, their agreement is reported too.
    """
    recordings = [recording for recording in recordings if recording.intervals]
    if not recordings:
        return {}
    outputs.check_names([SUMMARY_CSV_NAME, ETHOGRAM_NAME])
    rows = [row for recording in recordings for row in _summarize_recording(recording, classes)]
    summary_csv = encode_csv(Table("summary", SUMMARY_COLUMNS, rows), CSV_DECIMALS)
    result: Result = {
        "summary_csv": str(outputs.write(SUMMARY_CSV_NAME, summary_csv)),
        "ethogram": str(outputs.write(ETHOGRAM_NAME, render_png(draw_ethogram(recordings, annotations)))),
    }
    if pairs := pair_measures(recordings, classes, annotations):
        result["agreement"] = compute_agreement(pairs)
        result["agreement_csv"] = str(
            outputs.write(AGREEMENT_CSV_NAME, encode_csv(Table("agreement", AGREEMENT_COLUMNS, pairs)))
        )
    return result
