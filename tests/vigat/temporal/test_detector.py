"""The segment detector's evidence, computed in chunks and at once."""

import numpy as np
import pytest
import torch

from tests.support.synthetic_recordings import make_random_detector
from vigat.temporal import detector as detector_module
from vigat.temporal.detector import GridInputs


def make_inputs(detector, point_count):
    features = np.random.default_rng(point_count).normal(size=(point_count, 8))
    return GridInputs({"global": detector.projections["global"]({"features": features})}, torch.ones(point_count, 1))


def sort_anchors(evidence):
    """Return the points and the predictions of the anchors. Within a point, they stay ordered by level."""
    order = evidence.anchor_points.argsort(stable=True)
    return [values[order] for values in (evidence.anchor_points, evidence.segments, evidence.objectness)]


@pytest.mark.parametrize(("point_count", "chunk_size"), [(65, 64), (257, 64), (300, 100), (301, 37)])
def test_chunks_give_same_evidence(monkeypatch, point_count, chunk_size):
    """The tolerances allow for the convolutions that wrap around at the ends of the grid."""
    _, detector = make_random_detector({"global": 8})
    inputs = make_inputs(detector, point_count)
    expected = detector(inputs)
    monkeypatch.setattr(detector_module, "CHUNK_SIZE", chunk_size)
    actual = detector(inputs)
    torch.testing.assert_close(actual.path_logits, expected.path_logits, atol=0.05, rtol=0)
    torch.testing.assert_close(sort_anchors(actual), sort_anchors(expected), atol=0.75, rtol=0)


@pytest.mark.parametrize("point_count", [1, 2, 8, 9])
def test_every_point_has_anchor_and_segments_stay_inside_grid(point_count):
    _, detector = make_random_detector({"global": 8})
    evidence = detector(make_inputs(detector, point_count))
    assert len(evidence.path_logits) == point_count
    assert set(evidence.anchor_points.tolist()) == set(range(point_count))
    assert 0 <= evidence.segments.min() <= evidence.segments.max() <= point_count
