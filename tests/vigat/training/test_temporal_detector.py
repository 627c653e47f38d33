"""Training of the segment detector on synthetic grid features."""

from itertools import pairwise

import numpy as np
import pytest

from pipeline.experiment.detector_results import report_thresholds
from pipeline.run_stats import RunStats
from tests.support.synthetic_recordings import (
    STEP,
    assert_events_match,
    detect_events,
    make_recording,
    make_sparse_recording,
    select_points,
    train_model,
    train_sparse_model,
)
from vigat.temporal.events import Event
from vigat.temporal.thresholds import OperatingPoint

pytestmark = pytest.mark.slow

PHASE_FEATURE = 5


def list_warnings(model):
    stats = RunStats()
    report_thresholds(stats, model.info, OperatingPoint())
    return stats.build_summary()["warnings"]


def test_concurrent_events_are_found():
    recording = make_sparse_recording(9)
    model = train_sparse_model()
    assert model.info.segment_detector.tracks == [[0, 1], [2]]
    assert_events_match(detect_events(model, recording).events, recording.events)


def test_highest_gate_threshold_within_max_drop_is_selected():
    info = train_sparse_model().info.segment_detector
    trials = [
        info.gate_trials[0].model_copy(update={"threshold": threshold, "drop": drop})
        for threshold, drop in [(0, 0), (0.1, 0.5), (0.2, 3)]
    ]
    info = info.model_copy(update={"gate_trials": trials})
    assert [info.select_gate(max_drop).uncertainty_threshold for max_drop in (0, 0.5, 2, 9)] == [0, 0.1, 0.1, 0.2]


def test_rare_class_is_found_among_recordings_without_events():
    events = [Event("a", 40, 42)]
    model = train_model([make_recording(events if seed < 4 else [], 100, seed, noise_std=0.25) for seed in range(8)])
    assert not list_warnings(model)
    new_events = [Event("a", start, start + 2) for start in (11, 60, 95)]
    assert_events_match(detect_events(model, make_recording(new_events, 120, 9, noise_std=0.25)).events, new_events)


def test_constant_features_give_finite_model_that_warns():
    events = [Event("a", 20, 22), Event("a", 50, 52)]
    recordings = [make_recording([], 80, seed, noise_std=0)._replace(events=events) for seed in range(2)]
    model = train_model(recordings, update_count=5)
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())
    [warning] = list_warnings(model)
    assert "held-out" in warning and "Annotate more" in warning


def test_two_events_in_one_recording_suffice():
    model = train_model([make_recording([Event("a", 10, 15), Event("a", 40, 44)], 60, 0)])
    events = [Event("a", 22, 28)]
    assert_events_match(detect_events(model, make_recording(events, 40, 1)).events, events)


def test_events_of_one_grid_point_are_found():
    def make_brief_recording(seed):
        starts = np.arange(5, 55, 10) + STEP * np.random.default_rng(seed).integers(0, 8, 5)
        return make_recording([Event("a", start, start + STEP) for start in starts.tolist()], 60, seed)

    model = train_model([make_brief_recording(seed) for seed in range(4)], update_count=100)
    recording = make_brief_recording(9)
    assert_events_match(detect_events(model, recording).events, recording.events, tolerance=STEP)


def test_consecutive_events_of_one_class_stay_apart():
    def make_repetition_recording(seed):
        """Return two sets of four repetitions. One feature rises from -1 to 1 during each repetition."""
        durations = np.random.default_rng(seed).integers(3, 6, (2, 4))
        boundaries = np.column_stack([[6, 40], durations]).cumsum(1).tolist()
        events = [Event("a", start, end) for times in boundaries for start, end in pairwise(times)]
        recording = make_recording(events, 70, seed)
        for event in events:
            phases = recording.read_rows("global")["features"][select_points(event.start, event.end), PHASE_FEATURE]
            phases += np.linspace(-1, 1, len(phases))
        return recording

    model = train_model([make_repetition_recording(seed) for seed in range(4)], update_count=100)
    recording = make_repetition_recording(9)
    assert_events_match(detect_events(model, recording).events, recording.events)


def test_unannotated_time_is_neither_learned_nor_scored():
    """Only the first of five events is annotated. As background, the others would outnumber it."""
    events = [Event("a", start, start + 6) for start in (10, 35, 45, 55, 65)]
    recordings = [
        make_recording(events, 75, seed)._replace(events=events[:1], training_intervals=[(0, 30)]) for seed in range(4)
    ]
    model = train_model(recordings)
    info = model.info.segment_detector
    assert info.held_out_hours == pytest.approx(4 * 30 / 3600)
    assert (info.gate_trials[0].events, info.gate_trials[0].f1_50) == (4, 100)
    detections = detect_events(model, make_recording(events, 75, 9))
    assert_events_match(detections.events, events)
    assert min(event.probability for event in detections.events) > 0.5


def make_gapless_recording(seed):
    boundaries = [0, *np.random.default_rng(seed).integers(4, 9, 9).cumsum().tolist()]
    events = [Event("ab"[index % 2], *times) for index, times in enumerate(pairwise(boundaries))]
    return make_recording(events, boundaries[-1], seed)


@pytest.fixture(scope="module")
def gapless_model():
    return train_model([make_gapless_recording(seed) for seed in range(4)])


@pytest.mark.parametrize("operating_point", [OperatingPoint(), OperatingPoint(max_false_alarms_per_hour=0)])
def test_events_without_gaps_give_timeline_without_gaps(gapless_model, operating_point):
    recording = make_gapless_recording(9)
    events = detect_events(gapless_model, recording, operating_point=operating_point).events
    assert_events_match(events, recording.events)
    assert all(before.end >= after.start for before, after in pairwise(events))
