"""Detection in one recording of synthetic features: its gates, its unknown state, and files of any length."""

import numpy as np
import pytest
import torch

from tests.support.synthetic_recordings import (
    SCENE_FEATURE,
    STEP,
    assert_events_match,
    detect_events,
    make_recording,
    make_sparse_recording,
    project_rows,
    select_points,
    train_sparse_model,
)
from vigat.errors import VigatError
from vigat.inference.options import InferenceOptions
from vigat.inference.recording import scan_interval
from vigat.inference.recording_rows import build_recording_row, get_row_interval
from vigat.models.model import Model
from vigat.temporal.events import Event
from vigat.temporal.scan import Scanner, make_memory_reader
from vigat.temporal.stillness import Stillness
from vigat.temporal.thresholds import OperatingPoint

pytestmark = pytest.mark.slow

for_gated_and_ungated = pytest.mark.parametrize("gated", [True, False])


@pytest.fixture(scope="module")
def model():
    return train_sparse_model()


def make_black(recording, points):
    recording.read_rows("motion")["signal"][points, 0] = 0


def make_frozen(recording, points):
    recording.read_rows("motion")["signal"][points, 1] = 0


def make_unfamiliar(recording, points):
    recording.read_rows("global")["features"][points, SCENE_FEATURE] = -1


def test_gates_read_under_half_of_rows_once_each_and_find_same_events(model):
    recording = make_sparse_recording(9)
    read_memory = make_memory_reader(project_rows(model, recording))
    read_points = []

    def read_rows(requested):
        read_points.extend((stream, point) for stream, points in requested.items() for point in points)
        return read_memory(requested)

    gated = scan_interval(model, recording.grid, (0, 240), read_rows, InferenceOptions()).detections
    ungated = detect_events(model, recording, gated=False)
    assert ungated.row_counts == {"global": 480, "motion": 480}
    assert len(read_points) == len(set(read_points)) == sum(gated.row_counts.values()) < 480
    assert_events_match(gated.events, ungated.events)


def list_read_points(model, recording, stillness):
    """Return the detections, and each stream's sorted grid points."""
    read_memory = make_memory_reader(project_rows(model, recording))
    points = {"global": [], "motion": []}

    def read_rows(requested):
        for stream, stream_points in requested.items():
            points[stream].extend(stream_points)
        return read_memory(requested)

    interval = (0, recording.grid.duration)
    detections = scan_interval(model, recording.grid, interval, read_rows, InferenceOptions(), stillness).detections
    return detections, {stream: np.sort(stream_points) for stream, stream_points in points.items()}


@pytest.fixture
def _always_uncertain(monkeypatch):
    monkeypatch.setattr(Scanner, "_compute_uncertainty", lambda self, scan, _: np.full(len(scan.is_unknown), 1e9))


@pytest.mark.usefixtures("_always_uncertain")
def test_still_footage_has_frames_read_at_both_ends_and_motion_once_in_each_page(model):
    is_still = np.ones(512, bool)
    _, points = list_read_points(model, make_recording([], 256, 9), Stillness(is_still, is_still))
    assert points["global"].tolist() == [0, 1, 509, 511]  # those of both steps
    assert len(points["motion"]) == 4 + 8
    assert set(points["motion"] // 64) == set(range(8))


@pytest.mark.usefixtures("_always_uncertain")
def test_small_subject_is_read_by_motion_streams_only(model):
    _, points = list_read_points(model, make_recording([], 256, 9), Stillness(np.zeros(512, bool), np.ones(512, bool)))
    assert (len(points["global"]), len(points["motion"])) == (4, 512)


def test_event_between_still_intervals_keeps_its_boundaries(model):
    events = [Event("a", 100, 108), Event("c", 200, 208)]
    is_still = np.ones(512, bool)
    for event in events:
        is_still[select_points(event.start, event.end)] = False
    detections, points = list_read_points(model, make_recording(events, 256, 9), Stillness(is_still, is_still))
    assert_events_match(detections.events, events)
    assert len(points["global"]) < 50


def test_still_footage_that_is_frozen_at_times_is_read_sparsely(model):
    recording = make_recording([], 256, 9)
    make_frozen(recording, np.arange(512) % 256 < 128)
    is_still = np.ones(512, bool)
    detections, points = list_read_points(model, recording, Stillness(is_still, is_still))
    assert len(detections.unknown_intervals) == 2
    assert len(points["motion"]) < 16


def test_span_has_events_in_times_of_its_file(model):
    recording = make_recording([Event("a", 10, 18), Event("b", 50, 58), Event("a", 70, 78)], 100, 9)
    read_rows = make_memory_reader(project_rows(model, recording))
    detections = scan_interval(model, recording.grid, (40.2, 74.1), read_rows, InferenceOptions()).detections
    assert_events_match(detections.events, [Event("b", 50, 58), Event("a", 70, 74.1)])
    assert get_row_interval(build_recording_row(detections, model.info)) == (40.2, 74.1)


@for_gated_and_ungated
@pytest.mark.parametrize("corrupt_points", [make_black, make_frozen, make_unfamiliar])
def test_unusable_footage_is_unknown_although_it_resembles_event(model, corrupt_points, gated):
    recording = make_recording([Event("a", 0, 60), Event("c", 20, 28)], 60, 9)
    corrupt_points(recording, slice(None))
    row = build_recording_row(detect_events(model, recording, gated=gated), model.info)
    assert (row["label"], row["unknown"], row["events"], row["candidates"]) == (None, True, [], [])
    [segment] = row["timeline"]
    assert (segment["start"], segment["end"], segment["label"], segment["unknown"]) == (0, 60, None, True)


@for_gated_and_ungated
def test_events_next_to_blackout_are_kept(model, gated):
    events = [Event("a", 12, 20), Event("b", 28, 36)]
    recording = make_recording([*events, Event("a", 20, 28)], 60, 9)
    for corrupt_points in (make_black, make_frozen, make_unfamiliar):
        corrupt_points(recording, select_points(20, 28))
    detections = detect_events(model, recording, gated=gated)
    assert detections.unknown_intervals == [pytest.approx((20, 28), abs=STEP)]
    assert_events_match(detections.events, events)


def test_one_repeated_frame_is_not_unknown(model):
    recording = make_recording([Event("a", 12, 20)], 30, 9)
    make_frozen(recording, slice(None, None, 3))
    assert not detect_events(model, recording, gated=False).unknown_intervals


def test_unknown_0_accepts_unfamiliar_footage_but_not_black(model):
    recording = make_recording([], 60, 9)
    make_unfamiliar(recording, slice(None))
    make_black(recording, select_points(50, 60))
    assert detect_events(model, recording, gated=False, false_reject_percent=0).unknown_intervals == [(50, 60)]


@pytest.mark.parametrize("duration", [0.04, STEP, 1.2, 5, 10, 33])
def test_background_of_any_length_gets_timeline_without_events(model, duration):
    row = build_recording_row(detect_events(model, make_recording([], duration, 9)), model.info)
    [segment] = row["timeline"]
    assert (segment["start"], segment["end"], segment["label"], segment.get("unknown")) == (0, duration, None, None)


@pytest.mark.parametrize("event", [Event("b", 0, 5), Event("b", 1, 4)])
def test_event_in_five_second_file_is_found(model, event):
    assert_events_match(detect_events(model, make_recording([event], 5, 9)).events, [event])


def test_lower_target_recall_selects_fewer_of_same_candidates(model):
    recording = make_sparse_recording(9)
    strict, lenient = (detect_events(model, recording, operating_point=OperatingPoint(target)) for target in (1, 100))
    assert strict.candidates == lenient.candidates
    assert len(strict.events) < len(recording.events) <= len(lenient.events)


@pytest.mark.parametrize(
    ("operating_point", "option"),
    [
        *((OperatingPoint(target_recall=value), "--target-recall") for value in (0, 101, np.nan)),
        *((OperatingPoint(max_false_alarms_per_hour=value), "--max-false-alarms-per-hour") for value in (-1, np.nan)),
    ],
)
def test_operating_point_out_of_range_is_rejected(operating_point, option):
    with pytest.raises(VigatError, match=option):
        InferenceOptions(operating_point=operating_point)


def test_saved_model_gives_same_detections(model, tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(model.to_bytes())
    loaded = Model.load(path)
    recording = make_sparse_recording(9)
    expected = detect_events(model, recording)
    assert loaded.info.model_dump() == model.info.model_dump()
    assert detect_events(loaded, recording) == expected
    loaded.prepare_for_inference(torch.device("cpu"))
    assert_events_match(detect_events(loaded, recording).events, expected.events, tolerance=0.01)
