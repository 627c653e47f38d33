"""Detecting the events of one recording with a segment detector."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from vigat.errors import VideoError
from vigat.features.batching import iter_grid_rows
from vigat.features.extractor import FeatureExtractor
from vigat.inference.options import InferenceOptions
from vigat.inference.windows import get_span_start
from vigat.models.model import Model
from vigat.streams.frame_change import FRAME_CHANGE, PROBES_PER_PAGE
from vigat.streams.stream import Arrays, concatenate_arrays
from vigat.temporal.attribution import EventAttribution, attribute_event
from vigat.temporal.candidates import list_candidates, list_unknown_intervals
from vigat.temporal.detector import SegmentDetector
from vigat.temporal.events import Detections, Interval, clip_events
from vigat.temporal.grid import Grid
from vigat.temporal.projection import ProjectedRows, concatenate_rows
from vigat.temporal.scan import RowReader, Scan, Scanner
from vigat.temporal.selection import group_classes, select_events
from vigat.temporal.stillness import Stillness, measure_stillness
from vigat.temporal.thresholds import choose_thresholds
from vigat.video import Clip
from vigat.video.source import VideoSource

PAGES_PER_PROJECTION = 32  # a page may have only a few rows, and then reading the weights takes most of the time


class ScannedRecording(NamedTuple):
    grid: Grid
    scan: Scan
    detections: Detections


def _get_detector(model: Model) -> SegmentDetector:
    assert isinstance(model.temporal_detector, SegmentDetector)
    return model.temporal_detector


@torch.inference_mode()
def scan_interval(
    model: Model,
    grid: Grid,
    interval: Interval,
    read_rows: RowReader,
    options: InferenceOptions,
    stillness: Stillness | None = None,
) -> ScannedRecording:
    """Detect the events in `interval` of a recording, whose rows `read_rows` gives."""
    classes = model.info.classes
    detector = _get_detector(model)
    info = model.info.segment_detector
    assert info and model.info.recipe.events
    schedule = list(map(model.info.drop_pruned_streams, model.info.recipe.events.schedule))
    scanner = Scanner(detector, info, schedule if options.gated else schedule[-1:], options.false_reject_percent)
    scan = scanner.scan_points(grid, grid.find_points(*interval), read_rows, stillness=stillness)
    [candidates] = clip_events(list_candidates(detector, info, scan, grid, classes), [interval])
    unknown_intervals = [
        (max(start, interval[0]), min(end, interval[1])) for start, end in list_unknown_intervals(scan, grid)
    ]
    operating_point = model.info.resolve_operating_point(options.operating_point)
    # Under a target, an event is never suppressed by one of another class, as in the curves that set its threshold.
    groups = group_classes(info, classes, by_track=operating_point.is_default)
    thresholds = choose_thresholds(info, classes, operating_point)
    events = select_events(candidates, thresholds, groups, info, grid.step, unknown_intervals)
    video_scores = None
    if scan.video_probabilities is not None:
        scores = zip(classes, scan.video_probabilities.tolist(), strict=True)
        video_scores = dict(sorted(scores, key=lambda item: -item[1]))
    detections = Detections(interval, events, candidates, unknown_intervals, scan.row_counts, video_scores)
    return ScannedRecording(grid, scan, detections)


def _read_projected_rows(
    model: Model, extractor: FeatureExtractor, source: VideoSource, grid: Grid, points: Mapping[str, np.ndarray]
) -> dict[str, ProjectedRows]:
    projected: dict[str, list[ProjectedRows]] = {stream: [] for stream in points}
    pending: dict[str, list[Arrays]] = {stream: [] for stream in points}

    def project_pending_pages(stream: str) -> None:
        if pages := pending[stream]:
            projected[stream].append(_get_detector(model).projections[stream](concatenate_arrays(pages)))
            pages.clear()

    for stream, page in iter_grid_rows(extractor, source, grid, points):
        pending[stream].append(page)
        if len(pending[stream]) == PAGES_PER_PROJECTION:
            project_pending_pages(stream)
    for stream in points:
        project_pending_pages(stream)
    return {stream: concatenate_rows(rows) for stream, rows in projected.items()}


def _probe_stillness(extractor: FeatureExtractor, source: VideoSource, grid: Grid, points: range) -> Stillness | None:
    """Return where `points` are still, or None if the file cannot be read. Its other rows may be cached even so."""
    probes = grid.select_points(PROBES_PER_PAGE, points)
    try:
        pages = [page for _, page in iter_grid_rows(extractor, source, grid, {FRAME_CHANGE.name: probes})]
    except VideoError:
        return None
    return measure_stillness(concatenate_arrays(pages), probes - points.start, len(points))


def measure_file_duration(extractor: FeatureExtractor, source: VideoSource, duration: float) -> float:
    """Return the duration of the file of `source`, which lasts `duration` seconds and may be a span."""
    if source.clip.start is None and source.clip.end is None:
        return duration
    whole_file = source.select_part(Clip(source.clip.path))
    if not (durations := extractor.measure_durations([whole_file])):
        raise VideoError(extractor.failure_reasons[whole_file])
    return durations[whole_file]


def make_file_grid(model: Model, extractor: FeatureExtractor, source: VideoSource, duration: float) -> Grid:
    """Return the grid of the whole file of `source`, which lasts `duration` seconds and may be a span.

    Raise VideoError if the file is unreadable.
    """
    assert model.info.recipe.events
    return Grid(measure_file_duration(extractor, source, duration), model.info.recipe.events.step)


def scan_source(
    model: Model, extractor: FeatureExtractor, source: VideoSource, duration: float, options: InferenceOptions
) -> ScannedRecording:
    """Detect the events in a file, or in a span of one, of `duration` seconds. Raise VideoError if it is unreadable."""
    grid = make_file_grid(model, extractor, source, duration)
    start = get_span_start(source.clip, duration)
    interval = (start, start + duration)
    info = model.info.segment_detector
    assert info
    stillness = None
    if options.gated and info.uncertainty_threshold and info.skips_still_footage:
        stillness = _probe_stillness(extractor, source, grid, grid.find_points(*interval))
    read_rows = partial(_read_projected_rows, model, extractor, source, grid)
    return scan_interval(model, grid, interval, read_rows, options, stillness)


def attribute_events(model: Model, recording: ScannedRecording) -> list[EventAttribution]:
    """Return the attributions of each event or, if there is none, of the most probable candidate, if any."""
    info = model.info.segment_detector
    assert info
    grid, scan, detections = recording
    return [
        attribute_event(
            _get_detector(model), scan, event, model.info.classes.index(event.label), grid, info.point_weight
        )
        for event in detections.events or detections.candidates[:1]
    ]
