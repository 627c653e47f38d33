"""Detecting the events of one recording with a model of release 0.2.0."""

import torch
from torch import Tensor

from vigat.features.batching import iter_grid_rows
from vigat.features.extractor import FeatureExtractor
from vigat.inference.recording_rows import build_detection_fields
from vigat.inference.rows import PredictionRow
from vigat.inference.windows import make_window
from vigat.models.info import ModelInfo
from vigat.models.model import Model
from vigat.temporal.events import Detections, Event
from vigat.temporal.grid import Grid
from vigat.temporal.legacy.coarse_to_fine import CoarseToFineScan
from vigat.temporal.legacy.decoding import decode_events
from vigat.temporal.legacy.detector import LegacyDetector
from vigat.video import Clip
from vigat.video.source import VideoSource


def detect_legacy_events(
    model: Model, extractor: FeatureExtractor, source: VideoSource, duration: float, gated: bool
) -> tuple[Detections, Clip]:
    """Return a recording's detections, and the window that explains them. Raise VideoError if it cannot be read.

    The window is the most probable event or, with no event, the surroundings of the most probable point. The candidates
    only carry each class's highest probability at any point.
    """
    info = model.info
    detector = model.temporal_detector
    assert isinstance(detector, LegacyDetector) and info.temporal_detector and info.recipe.events
    grid = Grid(duration, info.recipe.events.step)
    scan = CoarseToFineScan(detector, grid, info.temporal_detector.uncertainty_threshold)
    for step in info.recipe.events.schedule if gated else info.recipe.events.schedule[-1:]:
        points = scan.plan_points(step)
        projected: dict[str, list[Tensor]] = {stream: [] for stream in points}
        for stream, arrays in iter_grid_rows(extractor, source, grid, points):
            projected[stream].append(
                detector.projections[stream](torch.from_numpy(arrays["features"]).to(model.device))
            )
        scores = scan.add_features(points, {stream: torch.cat(pages) for stream, pages in projected.items()})

    events = decode_events(scores, grid, info.temporal_detector.tracks, info.classes)
    probabilities = scores.log_probabilities.exp().cpu().numpy()[:, detector.layout.class_columns]
    if events:
        _, start, end, _ = max(events, key=lambda event: event.probability)
    else:
        point = int(probabilities.max(1).argmax())
        margin = info.temporal_detector.typical_seconds / 2
        start = max(0, grid.get_start_time(point) - margin)
        end = min(duration, grid.get_start_time(point + 1) + margin)
    peaks = zip(info.classes, probabilities.max(0).tolist(), strict=True)
    peak_events = [Event(label, start, end, probability) for label, probability in peaks]
    row_counts = {stream: len(points) for stream, points in scores.points.items()}
    detections = Detections((0.0, duration), events, peak_events, [], row_counts)
    return detections, make_window(source.clip.path, start, end, info.recipe)


def build_legacy_row(detections: Detections, window: Clip, window_row: PredictionRow, info: ModelInfo) -> PredictionRow:
    """Return a recording's row, with the positions and gates of `window_row`, which is that of `window`."""
    row = build_detection_fields(detections, info)
    return {**window_row, **row, "window": {"start": window.start, "end": window.end}}
