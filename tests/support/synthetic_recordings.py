"""Annotated recordings with synthetic grid features, and segment detectors that are trained on them."""

from functools import cache

import numpy as np
import pytest
import torch

from pipeline import config
from stages.pretrained_metadata import PretrainedMetadata
from stages.train_detector import detect_in_memory, train_detector
from tests.support.short_training import UPDATE_COUNT, shorten_detector_training
from vigat.inference.options import InferenceOptions
from vigat.temporal.detector import SegmentDetector
from vigat.temporal.events import Event
from vigat.temporal.grid import Grid
from vigat.temporal.info import SegmentDetectorInfo, StreamInfo
from vigat.training.point_labels import AnnotatedRecording

STEP = 0.5  # seconds
WIDTH = 16
SCHEDULE = [{"global": 16, "motion": 16}, {"global": 64, "motion": 64}]
# The stream and the feature that an event of each class raises. All other features are noise, or the scene's.
CLASS_FEATURES = {"a": ("global", 0), "b": ("global", 1), "c": ("motion", 2)}
SCENE_FEATURE = -1
LIVE_SIGNAL = (50, 100)  # contrast and change, in grey levels
METADATA = PretrainedMetadata(costs=None, detector_names=[], class_vectors={})


@cache
def make_recipe():
    return config.load({"head": {"folds": 2}, "events": {"step": STEP, "schedule": SCHEDULE}}).method


def select_points(start, end):
    return slice(round(start / STEP), round(end / STEP))


def make_recording(events, duration, seed, noise_std=0.1):
    """Return a fully annotated recording. `read_rows` returns the same arrays each time, so a test may modify them."""
    rng = np.random.default_rng(seed)
    grid = Grid(duration, STEP)
    arrays = {
        stream: {"features": rng.normal(0, noise_std, (grid.point_count, WIDTH)) + np.eye(WIDTH)[SCENE_FEATURE]}
        for stream in SCHEDULE[-1]
    }
    arrays["motion"]["signal"] = np.tile(LIVE_SIGNAL, (grid.point_count, 1))
    for event in events:
        stream, feature = CLASS_FEATURES[event.label]
        arrays[stream]["features"][select_points(event.start, event.end), feature] += 1
    events = sorted(events, key=lambda event: event.start)
    return AnnotatedRecording(grid, events, [(0, duration)], str(seed), arrays.__getitem__)


def make_sparse_recording(seed):
    """Return four minutes with six events. One of the two events of class `c` overlaps one of class `a`."""
    events = [Event("ab"[index % 2], start, start + 8) for index, start in enumerate(range(15 + seed, 220, 55))]
    events += [Event("c", 17 + seed, 25 + seed), Event("c", 100, 108)]
    return make_recording(events, 240, seed)


def train_model(recordings, update_count=UPDATE_COUNT):
    """Return a model for the classes that occur in `recordings`."""
    classes = sorted({event.label for recording in recordings for event in recording.events})
    with pytest.MonkeyPatch.context() as monkeypatch:
        shorten_detector_training(monkeypatch, update_count)
        return train_detector(make_recipe(), classes, False, recordings, METADATA, torch.device("cpu"))


@cache
def train_sparse_model():
    """Return the model of four sparse recordings. It is trained once, so a test must not modify it."""
    return train_model([make_sparse_recording(seed) for seed in range(4)])


def detect_events(model, recording, **options):
    return detect_in_memory(model, recording, InferenceOptions(**options))


def assert_events_match(actual, expected, tolerance=2 * STEP):
    """Compare labels exactly, and times within `tolerance` seconds."""
    assert [event[:3] for event in actual] == [pytest.approx(event[:3], abs=tolerance) for event in expected], actual


def project_rows(model, recording):
    projections = model.temporal_detector.projections
    return {stream: projection(recording.read_rows(stream)) for stream, projection in projections.items()}


def make_random_detector(stream_widths):
    """Return the metadata and an untrained detector for three classes, whose streams all have text vectors."""
    torch.manual_seed(0)
    streams = {
        stream: StreamInfo(width=width, takes_square_root=False, has_text=True, is_appearance=True)
        for stream, width in stream_widths.items()
    }
    info = SegmentDetectorInfo(
        tracks=[[0, 1], [2]], streams=streams, fold_count=2, width=8, level_count=4, centre_count=4, typical_seconds=2
    )
    detector = SegmentDetector(info).eval().requires_grad_(False)
    detector.kernels.coefficients.normal_()
    for projection in detector.projections.values():
        torch.nn.init.orthogonal_(projection.axes)
        projection.text_vectors.normal_()
    return info, detector
