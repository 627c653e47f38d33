"""Whether training lets the gate skip still footage."""

import numpy as np
import pytest
import torch

from tests.support.synthetic_recordings import make_recording, select_points
from vigat.temporal.events import Event
from vigat.training.point_dataset import PointDataset
from vigat.training.visible_boundaries import has_visible_boundaries

EVENTS = [Event("a", 0, 20), Event("b", 40, 50), Event("a", 70, 100)]
DATASET = PointDataset.build([make_recording(EVENTS, 100, seed) for seed in range(2)], ["a", "b"], 2, 0)


@pytest.mark.parametrize(
    ("change_times", "expected"),
    [([20, 40, 50, 70], True), ([21, 39, 51, 69], True), ([20, 70], False), ([20, 40, 70], False), ([], False)],
)
def test_each_class_needs_change_near_its_boundaries(change_times, expected):
    signal = np.tile([50.0, 4.0], (200, 1))
    for time in change_times:
        signal[select_points(time, time + 0.5), 1] = 40
    rows = {"layout_motion": {"signal": torch.from_numpy(np.tile(signal, (2, 1)))}}
    assert has_visible_boundaries(DATASET, rows) is expected


def test_streams_without_signal_are_never_skipped():
    assert not has_visible_boundaries(DATASET, {"global": {"components": torch.ones(400, 1)}})
