"""The weighted mAP that bootstrap intervals are computed from."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from pipeline.comparison.statistics import compute_weighted_map


@pytest.mark.parametrize("seed", range(10))
def test_weighted_map_matches_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    scores = generator.random((30, 3))
    targets = generator.random((30, 3)) < 0.5
    sample_weight = generator.integers(1, 4, 30)
    expected = 100 * average_precision_score(targets, scores, sample_weight=sample_weight)
    assert compute_weighted_map(scores, targets, sample_weight[None].astype(float))[0] == pytest.approx(expected)
