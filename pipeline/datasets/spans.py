"""Validate a dataset's spans against the durations of their files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from math import inf

from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import summarize_names
from pipeline.annotations.times import CLIP_SEGMENTS_OPTION, END_TOLERANCE
from pipeline.datasets.types import Dataset, ListedSpan, Video
from vigat.errors import VigatError

MAX_FRAME_RATE = 240  # times that exceed a file's duration by a larger factor are not frame numbers
MAX_COMMON_FRAME_RATE = 60  # times that exceed it by a larger factor may be milliseconds
MAX_TYPO_FRACTION = 0.1  # if a larger fraction of the spans overrun their files, the error is systematic


def fit_spans_to_durations(dataset: Dataset, durations: Mapping[str, float], clip_segments: bool) -> Dataset:
    """Raise VigatError if spans overrun their files, or with `clip_segments` return the dataset clipped.

    Only the files in `durations` are checked.
    """
    measured_spans = [span for span in dataset.spans if span.path in durations]
    if dataset.recordings:
        _check_untimed_rows(measured_spans, durations)
    spans = [span for span in measured_spans if span.is_timed]
    overruns = [span for span in spans if _overruns_file(span, durations)]
    if not overruns:
        return dataset
    outside_count = sum((span.start or 0) >= durations[span.path] for span in overruns)
    can_clip = 2 * outside_count <= len(spans)  # otherwise the times are in another unit, and clipping would hide it
    if not (clip_segments and can_clip):
        raise _build_overrun_error(spans, overruns, durations, can_clip)
    videos = [video for video in dataset.videos if (video.start or 0) < durations.get(video.path or "", inf)]
    videos = [
        video._replace(end=durations[video.path]) if video.path and _overruns_file(video, durations) else video
        for video in videos
    ]
    recordings = []
    for recording in dataset.recordings:
        duration = durations.get(recording.path or "", inf)
        clipped_events = (event.clip_to(0, duration) for event in recording.events)
        events = tuple(event for event in clipped_events if event.duration)
        intervals = tuple(part for part in recording.split_intervals if part.start < duration or part.end == inf)
        if intervals:
            recordings.append(recording._replace(events=events, split_intervals=intervals))
    warning = summarize_names(
        "Spans past the end of their file, clipped or removed (dataset.clip_segments)",
        [f"{span.name} {span.start or 0:g}-{span.end or inf:g}" for span in overruns],
    )
    return replace(dataset, videos=videos, recordings=recordings, warnings=dataset.warnings + warning)


def _overruns_file(span: ListedSpan | Video, durations: Mapping[str, float]) -> bool:
    duration = durations.get(span.path or "", inf)
    return (span.start or 0) >= duration or (span.end or 0) > duration + END_TOLERANCE


def _check_untimed_rows(spans: Sequence[ListedSpan], durations: Mapping[str, float]) -> None:
    """Raise VigatError at one of a few rows with no times, if its file is over twice as long as every timed event."""
    untimed_spans = [span for span in spans if not span.is_timed]
    if not 0 < 4 * len(untimed_spans) <= len(spans):
        return
    max_event_duration = max((span.end or durations[span.path]) - (span.start or 0) for span in spans if span.is_timed)
    for span in untimed_spans:
        if durations[span.path] > 2 * max_event_duration:
            raise build_file_error(
                span.source,
                span.line,
                f"this row has a label but no times, so its event would cover all {durations[span.path]:g} s of "
                f"{span.name}, and the longest timed event lasts {max_event_duration:g} s. "
                "Give it a `start` and an `end`.",
            )


def _build_overrun_error(
    spans: Sequence[ListedSpan], overruns: Sequence[ListedSpan], durations: Mapping[str, float], can_clip: bool
) -> VigatError:
    overrun = overruns[0]
    time_range = f"{overrun.start or 0:g} to {overrun.end:g} s" if overrun.end else f"{overrun.start:g} s"
    message = (
        f"the span from {time_range} lies past the end of {overrun.name}, which lasts {durations[overrun.path]:g} s."
    )
    if len(overruns) > 1:
        message += f" The times of {len(overruns):,} of {len(spans):,} spans lie past their files' ends."
    is_systematic = not can_clip or len(overruns) > max(1, MAX_TYPO_FRACTION * len(spans))
    time_bases = _infer_time_bases(spans, durations) if is_systematic else []
    if time_bases:
        message += f" The times may be {', or '.join(time_bases)}."
    remedy = "Correct the times to seconds from the start of each file"
    if can_clip:
        remedy += f", or let {CLIP_SEGMENTS_OPTION} clip them at its end"
    return build_file_error(overrun.source, overrun.line, f"{message} {remedy}.")


def _infer_time_bases(spans: Sequence[ListedSpan], durations: Mapping[str, float]) -> list[str]:
    """Return descriptions of the other units or origins under which all times would fit their files."""
    times_by_path: dict[str, list[float]] = defaultdict(list)
    for span in spans:
        times_by_path[span.path] += [time for time in (span.start, span.end) if time is not None]
    ranges = [(min(times), max(times), durations[path]) for path, times in times_by_path.items()]
    cumulative_ends = accumulate(duration for _, _, duration in ranges)
    if all(
        end - duration - END_TOLERANCE <= min_time and max_time <= end + END_TOLERANCE
        for (min_time, max_time, duration), end in zip(ranges, cumulative_ends, strict=True)
    ):
        return ["cumulative across the files"]
    time_bases = []
    ratio = max(max_time / duration for _, max_time, duration in ranges)
    are_integers = all(time.is_integer() for times in times_by_path.values() for time in times)
    if are_integers and 2 < ratio <= MAX_FRAME_RATE:
        time_bases.append("frame numbers")
    fit_as_milliseconds = all(max_time / 1000 <= duration + END_TOLERANCE for _, max_time, duration in ranges)
    if are_integers and ratio > MAX_COMMON_FRAME_RATE and fit_as_milliseconds:
        time_bases.append("milliseconds, which need `(ms)` in their headers")
    if all(
        max_time - min_time <= duration + END_TOLERANCE and min_time >= duration
        for min_time, max_time, duration in ranges
    ):
        time_bases.append("clock times, or offsets from the start of a longer recording")
    return time_bases
