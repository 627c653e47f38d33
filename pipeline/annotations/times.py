"""Validate the times of a list's rows. `pipeline.datasets.spans` later checks them against the files' durations."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from math import inf
from pathlib import Path

from pipeline.annotations.cells import describe_ambiguous_time
from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import summarize_names
from pipeline.annotations.row import AnnotationRow

type MeasureDurations = Callable[[Collection[str]], Mapping[str, float]]  # seconds by path, for readable files

END_TOLERANCE = 1.0  # seconds by which a span may exceed the duration of its file
CLIP_SEGMENTS_OPTION = "--set dataset.clip_segments=true"


def remove_empty_spans(
    source: Path, rows: Sequence[AnnotationRow], clip_segments: bool, warnings: list[str]
) -> list[AnnotationRow]:
    """Raise VigatError at a span or segment that does not end after its start, or with `clip_segments` remove it."""
    removed_spans = []

    def validate_span(row: AnnotationRow, start: float, end: float) -> bool:
        if max(start, 0) < end and (start >= 0 or clip_segments):
            return True
        if not clip_segments:
            cause = "starts before 0" if start < 0 else f"ends at {end:g} s, which is not after its start"
            remedy = f"Correct the times, or let {CLIP_SEGMENTS_OPTION} remove what is invalid."
            raise build_file_error(source, row.line, f"the span of {row.name} from {start:g} s {cause}. {remedy}")
        removed_spans.append(f"{row.name} {start:g}-{end:g}")
        return False

    valid_rows = []
    for row in rows:
        if row.segments:
            segments = [event.clip_to(0, inf) for event in row.segments if validate_span(row, event.start, event.end)]
            removed_labels = {event.label for event in row.segments} - {event.label for event in segments}
            labels = tuple(label for label in row.labels if label not in removed_labels)
            valid_rows.append(row._replace(labels=labels, segments=tuple(segments)))
        elif row.end is None or (row.kind == "point" and row.end >= 0) or validate_span(row, row.start or 0, row.end):
            valid_rows.append(row)
    warnings += summarize_names("Spans that do not end after their start, removed", removed_spans)
    return valid_rows


def check_ambiguous_times(
    source: Path, rows: Sequence[AnnotationRow], paths: Sequence[str | None], measure_durations: MeasureDurations
) -> None:
    """Raise VigatError at a time such as 4,300, unless one such time would lie past its file's end as 4300 s."""
    ambiguous_rows = [(row, path) for row, path in zip(rows, paths, strict=True) if row.ambiguous_time]
    if not ambiguous_rows:
        return
    durations = measure_durations({path for _, path in ambiguous_rows if path})
    for row, path in ambiguous_rows:
        if int(row.ambiguous_time.replace(",", "")) > durations.get(path or "", inf) + END_TOLERANCE:
            return
    first_row, _ = ambiguous_rows[0]
    raise build_file_error(source, first_row.line, describe_ambiguous_time(first_row.ambiguous_time))


def check_missing_times(source: Path, rows: Sequence[AnnotationRow], file_keys: Sequence[Hashable]) -> None:
    """Raise VigatError at a row whose missing time would extend it over another row of its file.

    `file_keys` identifies each row's file.
    """
    last_starts: dict[Hashable, float] = {}
    first_ends: dict[Hashable, float] = {}
    for row, file_key in zip(rows, file_keys, strict=True):
        if row.is_timed:
            last_starts[file_key] = max(last_starts.get(file_key, 0), row.start or 0)
            first_ends[file_key] = min(first_ends.get(file_key, inf), row.end or inf)
    for row, file_key in zip(rows, file_keys, strict=True):
        if file_key not in last_starts or not (row.is_timed or row.labels):
            continue
        if not row.is_timed:
            message = f"this row has a label but no times, and other rows of {row.name} have times."
            raise build_file_error(source, row.line, f"{message} Give it a `start` and an `end`, or delete it.")
        if row.end is None and (row.start or 0) < last_starts[file_key]:
            message = f"this span has no `end`, and {row.name} has a later one."
            raise build_file_error(source, row.line, f"{message} Give each span an `end`.")
        if row.start is None and (row.end or 0) > first_ends[file_key]:
            raise build_file_error(
                source,
                row.line,
                f"this span has no `start`, and {row.name} has an earlier one. Give each span a `start`.",
            )
