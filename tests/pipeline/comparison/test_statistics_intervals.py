"""Confidence intervals of a comparison table."""

import numpy as np
import pytest

from pipeline.comparison.methods import MethodPrediction
from pipeline.comparison.statistics import Scorer

TARGETS = np.eye(8, dtype=bool)[np.arange(24) // 3]


def make_noisy_predictions(rng):
    return [MethodPrediction(logits, 1, 0, 1) for logits in rng.normal(size=TARGETS.shape) + TARGETS]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("group_count", [4, 6, 24])
@pytest.mark.parametrize("multilabel", [False, True])
def test_interval_contains_estimate_or_is_omitted(seed, group_count, multilabel):
    rng = np.random.default_rng(seed)
    groups = [str(index * group_count // 24) for index in range(24)]
    scorer = Scorer(TARGETS, groups, list("abcdefgh"), multilabel)
    [row] = scorer.build_table({"gated": make_noisy_predictions(rng)}, make_noisy_predictions(rng))
    for estimate, interval in ((row["accuracy"], row["interval"]), (row["difference"], row["difference_interval"])):
        assert interval is None or (group_count > 4 and interval[0] <= estimate <= interval[1])
    assert row["interval"] or group_count == 4 or multilabel
