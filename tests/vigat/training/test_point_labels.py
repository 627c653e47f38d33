"""Tracks, targets and folds of the grid points of annotated recordings."""

from vigat.temporal.events import Event
from vigat.temporal.grid import Grid
from vigat.training.point_labels import AnnotatedRecording, assign_point_folds, assign_tracks, build_point_targets


def make_recording(grid, events, training_start=0):
    return AnnotatedRecording(grid, events, [(training_start, grid.duration)], group="", read_rows=None)


def test_only_concurrent_classes_get_separate_tracks():
    events = [Event("a", 0, 5), Event("b", 4.8, 9), Event("c", 6, 8)]
    assert assign_tracks([make_recording(Grid(10, 0.5), events)], "abc") == [[0, 1], [2]]


def test_single_recording_splits_into_folds_between_events():
    events = [Event("ab"[index % 2], 10 * index + 2, 10 * index + 6) for index in range(10)]
    [folds] = assign_point_folds([make_recording(Grid(100, 0.5), events)], "ab", fold_count=5, seed=0)
    assert len(set(folds)) == 5
    for event in events:
        assert len(set(folds[2 * event.start : 2 * event.end])) == 1


def test_targets_ignore_validation_only_class():
    recording = make_recording(Grid(8, 1), [Event("rare", 2, 5), Event("walk", 2, 6)], training_start=2)
    assert build_point_targets(recording, [[0]], ["walk"])[:, 0].tolist() == [0, 0, 1, 1, 1, 1, 0, 0]
    assert recording.training_mask.tolist() == [False] * 2 + [True] * 6
