"""Segments from the activations of an instance scorer."""

import numpy as np
import pytest

from vigat.temporal.activations import propose_from_activations


@pytest.mark.parametrize("seed", range(10))
def test_best_segments_are_the_plateaus_of_their_class(seed):
    rng = np.random.default_rng(seed)
    activations = rng.uniform(0, 0.1, (200, 3))
    starts = np.array([5, 70, 140]) + rng.integers(0, 20, 3)
    expected = np.stack([starts, starts + rng.integers(4, 30, 3)], 1)
    for start, stop in expected:
        activations[start:stop, 1] += 0.8
    segments = propose_from_activations(activations)
    best = segments.select(np.argsort(-segments.scores)[:3])
    assert best.labels.tolist() == [1, 1, 1]
    assert np.sort(best.bounds, 0) == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("point_count", [1, 2, 50])
def test_constant_activation_gives_whole_video_with_probability(point_count):
    segments = propose_from_activations(np.full((point_count, 1), 3.0))
    assert segments.bounds[segments.scores.argmax()] == pytest.approx([0, point_count])
    assert segments.scores.max() <= 1


def test_inactive_class_has_no_segment():
    assert not len(propose_from_activations(np.zeros((20, 2))).scores)
