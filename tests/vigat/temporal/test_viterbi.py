"""Viterbi decoding, compared with an exhaustive search."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vigat.temporal.viterbi import decode_viterbi

STATE_COUNT = 3
DECODING_COUNT = 2


@given(seed=st.integers(0, 10_000), point_count=st.integers(1, 6), period=st.integers(1, 7))
def test_each_decoding_matches_exhaustive_search(seed, point_count, period):
    rng = np.random.default_rng(seed)
    points = np.arange(point_count)
    log_probabilities = rng.normal(size=(point_count, STATE_COUNT))
    offsets = rng.normal(size=(period, DECODING_COUNT, STATE_COUNT))
    switch_costs = 2 * rng.random((point_count, DECODING_COUNT))
    all_paths = np.array(list(product(range(STATE_COUNT), repeat=point_count)))

    def score_paths(paths, decoding):
        scores = log_probabilities + offsets[points % period, decoding]
        return scores[points, paths].sum(-1) - (np.diff(paths) != 0) @ switch_costs[1:, decoding]

    paths = decode_viterbi(log_probabilities, offsets, switch_costs)
    for decoding in range(DECODING_COUNT):
        assert score_paths(paths[decoding], decoding) == pytest.approx(score_paths(all_paths, decoding).max())
