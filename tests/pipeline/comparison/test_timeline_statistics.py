"""The resampled metrics of timelines, against scoring each resample directly."""

import numpy as np
import pytest

from pipeline.comparison.bootstrap import draw_group_weights
from pipeline.comparison.timeline_statistics import resample_metrics
from vigat.temporal.events import Event
from vigat.temporal.metrics import score_timelines, split_recording


def draw_recording(rng):
    true_events = [
        Event(str(rng.choice(["a", "b"])), start, start + rng.uniform(2, 6))
        for start in rng.uniform(0, 30, rng.integers(5))
    ]
    candidates = [
        Event(event.label, event.start + rng.normal(), event.end + rng.normal(), rng.random())
        for event in true_events * 2
    ]
    predictions = [event for event in candidates if event.probability > 0.5]
    # The two parts of a divided candidate would tie, and repeating a recording changes the order of ties.
    undivided_candidates = [event for event in candidates if event.end < 20 or event.start > 22]
    return split_recording(true_events, predictions, [(0, 20), (22, 40)], undivided_candidates)


@pytest.mark.parametrize("seed", range(8))
def test_resampled_metrics_equal_metrics_of_repeated_recordings(seed):
    rng = np.random.default_rng(seed)
    recordings = [draw_recording(rng) for _ in range(4)]
    weights = draw_group_weights(len(recordings), 6)
    resampled = resample_metrics(recordings, "ab", weights)
    for index, counts in enumerate(weights):
        timelines = [pair for pairs, count in zip(recordings, counts, strict=True) for pair in pairs * count]
        expected = score_timelines(timelines, "ab")
        for metric, values in resampled.items():
            assert (None if np.isnan(values[index]) else values[index]) == pytest.approx(expected[metric], abs=1e-9)
