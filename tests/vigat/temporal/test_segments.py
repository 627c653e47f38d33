"""Soft-NMS and the merging of votes, by block and over the whole grid."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vigat.temporal import segments as segments_module
from vigat.temporal.segments import BLOCK_SIZE, Segments, merge_votes, suppress_overlaps

for_each_reduction = pytest.mark.parametrize("reduce_segments", [suppress_overlaps, merge_votes])


def make_segments(*rows):
    """Each row is a start, an end, a score and a label."""
    table = np.array(rows, float).reshape(-1, 4)
    return Segments(table[:, :2], table[:, 2], table[:, 3].astype(int))


def make_sorted_table(segments):
    table = np.column_stack([segments.labels, segments.bounds, segments.scores])
    return table[np.lexsort(table.round(4).T)]


@for_each_reduction
@given(seed=st.integers(0, 10_000), jitter=st.sampled_from([0.5, 4]))
def test_result_does_not_depend_on_block_boundaries(reduce_segments, seed, jitter):
    rng = np.random.default_rng(seed)
    count = rng.integers(20, 80)
    centres = rng.choice(np.array([-40, 0, 25, BLOCK_SIZE, BLOCK_SIZE + 30]) + BLOCK_SIZE, count)
    bounds = centres[:, None] + [-10, 10] + rng.uniform(-jitter, jitter, (count, 2))
    segments = Segments(bounds, rng.uniform(0.01, 0.05, count), rng.integers(0, 2, count))
    with patch.object(segments_module, "BLOCK_SIZE", 10 * BLOCK_SIZE):
        expected = make_sorted_table(reduce_segments(segments))
    np.testing.assert_allclose(make_sorted_table(reduce_segments(segments)), expected, atol=1e-4)


@for_each_reduction
@pytest.mark.parametrize("count", [0, 3])
def test_adjacent_segments_are_unchanged(reduce_segments, count):
    segments = make_segments(*[(5 * index, 5 * index + 5, 0.5, 0) for index in range(count)])
    np.testing.assert_allclose(make_sorted_table(reduce_segments(segments)), make_sorted_table(segments))


def test_suppression_lowers_score_of_duplicate_and_drops_reversed_segment():
    result = suppress_overlaps(make_segments((0, 10, 0.6, 0), (1, 10, 0.9, 1), (30, 28, 0.9, 2)))
    assert result.labels.tolist() == [1, 0]
    assert result.scores[0] == 0.9
    assert result.scores[1] < 0.3
    assert 0.5 < result.bounds[0, 0] < 1


def test_votes_add_up_within_label():
    result = merge_votes(make_segments((0, 20, 0.3, 0), (1, 20, 0.1, 0), (0, 20, 0.2, 1)))
    np.testing.assert_allclose(make_sorted_table(result), [(1, 0, 20, 0.2), (0, 0.25, 20, 0.4)])
